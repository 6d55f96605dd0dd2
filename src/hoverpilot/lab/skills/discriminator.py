"""The DIAYN discriminator q(z | s), which infers the skill z from features of the state s.

The policy's intrinsic reward is log q(z | s') - log p(z), where s' is the next state and the prior
p is uniform. See Eysenbach, Gupta, Ibarz and Levine, "Diversity Is All You Need", 2019.
"""

import math

import numpy as np
import torch
from torch import Tensor

from hoverpilot.flight.state import Floats
from hoverpilot.learn.auxiliary import Auxiliary
from hoverpilot.learn.optimizers import Adam
from hoverpilot.learn.policies.mlp import Mlp
from hoverpilot.learn.rollout import Rollout
from hoverpilot.learn.settings import Settings
from hoverpilot.task.rows import Feature

HIDDEN_SIZES = (32, 32)
LEARNING_RATE = 3e-3
BATCHES_PER_UPDATE = 4
BATCH_SIZE = 1024
RANDOM_STREAM_ID = 3
"""Separates this module's random numbers from other streams derived from the run's seed."""
NOISE_RAMP_FRACTION = 0.4
"""The fraction of the run over which the input noise rises from 0 to `skill_blur`. Full noise from
the start would mask the small initial differences between skills."""
MIN_ANGULAR_RATE_NOISE_FRACTION = 0.6
"""The minimum noise on angular rates, as a fraction of `skill_blur`. They respond to the controls
fastest, so without initial noise nearly all skills would differ only in angular rate."""
ANGULAR_RATE_DEADBAND_DPS = 6.0
"""Without a deadband, a position-holding skill could be identified by a slow roll, and would then
drift around the origin."""


class Discriminator(Auxiliary):
    """A classifier from the `skill_features` of a state to the skill that produced it.

    It is trained on noisy inputs, so that only large differences between skills earn the full
    reward. The inputs saturate, so that a single feature cannot separate all skills.
    """

    # Checkpoints store these two buffers under their names.
    sizes: Tensor
    """(feature_count,): the normalization scale of each feature, in the feature's unit."""
    rates: Tensor
    """(feature_count,): 1 for each feature that is an angular rate, otherwise 0."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        options = settings.plugin_options["skills"]
        feature_scales = options.get_feature_scales()
        self.feature_names = tuple(feature_scales)
        self.skill_count = options.skills
        self._final_noise_std = options.skill_blur
        self._seed = settings.run.seed
        self._total_steps = settings.ppo.timesteps
        angular_rate_mask = [float(name.endswith("_dps")) for name in self.feature_names]
        self.register_buffer("sizes", torch.tensor(list(feature_scales.values())))
        self.register_buffer("rates", torch.tensor(angular_rate_mask))
        layer_sizes = [len(self.feature_names), *HIDDEN_SIZES, self.skill_count]
        self.network = Mlp(layer_sizes, output_gain=0.0)
        self.optimizer = Adam(self.parameters(), LEARNING_RATE)

    def normalize_features(self, features: Floats) -> Tensor:
        """Apply the deadband, the scale and tanh to `features`, of shape (..., feature_count)."""
        values = torch.from_numpy(features).to(self.sizes.device)
        deadband = ANGULAR_RATE_DEADBAND_DPS * self.rates
        return torch.tanh((values - values.clamp(-deadband, deadband)) / self.sizes)

    @torch.no_grad()
    def compute_log_ratios(self, features: Floats) -> Floats:
        """Return log q(z | s) - log p(z) in nats, for every skill z.

        `features` has shape (..., feature_count), and the result (..., skill_count).
        """
        # With few classes, torch's softmax is much faster along the first axis than the last.
        logits = self.network(self.normalize_features(features)).movedim(-1, 0).contiguous()
        log_ratios = logits.log_softmax(0) + math.log(self.skill_count)
        return log_ratios.movedim(0, -1).cpu().numpy()

    def compute_log_ratios_from_table(self, feature_table: Floats) -> Floats:
        """Like `compute_log_ratios`, for a table of shape (rows, ...) indexed by `Feature`."""
        rows = [feature_table[Feature[name]] for name in self.feature_names]
        return self.compute_log_ratios(np.stack(rows, axis=-1))

    def shape_rewards(self, rollout: Rollout) -> None:
        """Add the intrinsic reward of each step's active skill to `rollout.reward`, in place."""
        log_ratios = self.compute_log_ratios(rollout.infos["features"])
        rollout.reward += np.einsum("tnk,tnk->tn", log_ratios, rollout.observations["skill"])

    def learn(self, rollout: Rollout) -> dict[str, float]:
        """Train on random minibatches of `rollout`, and return the metrics to log."""
        # Seeding by the step count makes a resumed run draw the same samples.
        rng = np.random.default_rng([self._seed, RANDOM_STREAM_ID, self.completed_steps])
        step_count, aircraft_count = rollout.reward.shape
        step_indices = rng.integers(step_count, size=(BATCHES_PER_UPDATE, BATCH_SIZE))
        aircraft_indices = rng.integers(aircraft_count, size=(BATCHES_PER_UPDATE, BATCH_SIZE))
        features = rollout.infos["features"][step_indices, aircraft_indices]
        one_hot_skills = rollout.observations["skill"][step_indices, aircraft_indices]
        # Measured before the update, so that the samples are held out.
        metrics = self._compute_metrics(features, one_hot_skills)

        device = self.sizes.device
        noise = torch.from_numpy(rng.standard_normal(features.shape, np.float32)).to(device)
        input_batches = self.normalize_features(features) + self._compute_noise_std() * noise
        label_batches = torch.from_numpy(one_hot_skills.argmax(-1)).to(device)
        for inputs, labels in zip(input_batches, label_batches, strict=True):
            loss = torch.nn.functional.cross_entropy(self.network(inputs), labels)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        return metrics | {"loss": loss.item()}

    def _compute_noise_std(self) -> Tensor:
        """Return the current standard deviation of the input noise, of shape (feature_count,)."""
        ramp_progress = min(1.0, self.completed_steps / (NOISE_RAMP_FRACTION * self._total_steps))
        noise_fraction = (MIN_ANGULAR_RATE_NOISE_FRACTION * self.rates).clamp(min=ramp_progress)
        return self._final_noise_std * noise_fraction

    def _compute_metrics(self, features: Floats, one_hot_skills: Floats) -> dict[str, float]:
        """Return the accuracy, the mutual information bound and each skill's sample fraction.

        Both arguments have the leading axes (batch_count, batch_size).
        """
        log_ratios = self.compute_log_ratios(features)
        labels = one_hot_skills.argmax(-1)
        is_correct = log_ratios.argmax(-1) == labels
        metrics = {
            "accuracy": float(is_correct.mean()),
            "information_nats": float((log_ratios * one_hot_skills).sum(-1).mean()),
        }
        for skill_index, sample_count in enumerate(one_hot_skills.sum((0, 1))):
            correct_count = is_correct[labels == skill_index].sum()
            metrics[f"share/{skill_index}"] = float(sample_count / labels.size)
            metrics[f"accuracy/{skill_index}"] = float(correct_count / max(sample_count, 1))
        return metrics
