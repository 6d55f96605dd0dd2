"""Training CENet from privileged observations and next observations, separately from PPO."""

import math
from collections import deque
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.cenet.encoder import (
    Cenet,
    TrainingSamples,
    VelocityEstimator,
    compute_kl_divergence,
)
from hoverpilot.learn.auxiliary import Auxiliary
from hoverpilot.learn.optimizers import Adam
from hoverpilot.learn.ppo import compute_learning_rate_scale
from hoverpilot.learn.rollout import Rollout
from hoverpilot.learn.settings import Settings
from hoverpilot.task.rows import Termination

TARGET_SAMPLES_PER_UPDATE = 4096
BATCH_SIZE = 512
RETURN_HISTORY_LENGTH = 100
MEAN_RETURN_EPSILON = 1e-9
RANDOM_STREAM_ID = 3
"""Separates this module's random numbers from other streams derived from the run's seed."""


class CenetTrainer(Auxiliary):
    """Updates `encoder` after each rollout, and schedules its `ground_truth_fraction`.

    The fraction is the tanh of the coefficient of variation of recent episode returns, so the actor
    changes from the true velocity to the estimate as its returns become consistent.
    """

    needs_privileged_state = True
    partial_returns: NDArray[np.float64]
    """(aircraft_count,): the reward accumulated in each aircraft's current episode."""
    recent_returns: deque[float]
    """The returns of the last `RETURN_HISTORY_LENGTH` completed episodes."""

    def __init__(self, encoder: VelocityEstimator, settings: Settings) -> None:
        super().__init__()
        self.cenet = encoder  # checkpoints store the submodule under this name
        self._options = settings.plugin_options["cenet"]
        self._ppo_options = settings.ppo
        self._seed = settings.run.seed
        self.optimizer = Adam(encoder.parameters(), settings.ppo.learning_rate)
        self.set_extra_state({"running": [], "latest": []})

    def learn(self, rollout: Rollout) -> dict[str, float]:
        """Train for one epoch on a random subset of the aircraft; return the metrics to log."""
        # Seeding by the step count makes a resumed run draw the same samples.
        rng = np.random.default_rng([self._seed, RANDOM_STREAM_ID, self.completed_steps])
        step_count, aircraft_count = rollout.reward.shape
        sampled_aircraft_count = 1 + TARGET_SAMPLES_PER_UPDATE // step_count
        aircraft_indices = rng.permutation(aircraft_count)[:sampled_aircraft_count]
        samples = self.cenet.extract_samples(rollout, aircraft_indices)
        has_targets = isinstance(self.cenet, Cenet) or samples.true_velocities.numel() > 0
        if len(samples.windows) == 0 or not has_targets:
            return {}
        self._update_learning_rate()
        metrics = self._train_epoch(samples, rng)
        if not math.isfinite(sum(metrics.values())):
            raise HoverpilotError(
                "CENet's loss is not finite; reduce --learning-rate "
                f"(currently {self._ppo_options.learning_rate:g})."
            )
        if isinstance(self.cenet, Cenet):
            metrics |= self.cenet.compute_latent_statistics(samples.windows[-BATCH_SIZE:])
        if "privileged" in rollout.observations:
            self.record_returns(rollout)
            metrics["true_share"] = self.cenet.ground_truth_fraction
        return metrics

    def _update_learning_rate(self) -> None:
        """Follow the actor's schedule, so that its inputs change no faster than it can adapt."""
        schedule_scale = compute_learning_rate_scale(
            self.completed_steps / self._ppo_options.timesteps
        )
        self.optimizer.param_groups[0]["lr"] = self._ppo_options.learning_rate * schedule_scale

    def _train_epoch(self, samples: TrainingSamples, rng: np.random.Generator) -> dict[str, float]:
        """Take one gradient step per shuffled minibatch, and return the last minibatch's losses."""
        sample_count = len(samples.windows)
        batch_count = max(1, round(sample_count / BATCH_SIZE))
        permutation = torch.from_numpy(rng.permutation(sample_count)).to(samples.windows.device)
        for batch_indices in permutation.tensor_split(batch_count):
            losses = self.compute_losses(samples.select_rows(batch_indices), rng)
            self.optimizer.zero_grad()
            torch.stack(list(losses.values())).sum().backward()
            self.optimizer.step()
        return {name: loss.item() for name, loss in losses.items()}

    def compute_losses(self, batch: TrainingSamples, rng: np.random.Generator) -> dict[str, Tensor]:
        """Return the applicable losses by name. `rng` samples the latent.

        Each is summed over dimensions and averaged over samples. Averaging the prediction error
        over dimensions instead would multiply the effective beta by the observation size.
        """
        losses = {}
        estimates = self.cenet.estimator(batch.windows)
        if batch.true_velocities.numel() > 0:
            losses["estimate_loss"] = (estimates - batch.true_velocities).square().sum(1).mean()
        if isinstance(self.cenet, Cenet):
            mean, log_std = self.cenet.encode_windows(batch.windows)
            noise = torch.from_numpy(rng.standard_normal(mean.shape, np.float32)).to(mean.device)
            latents = mean + log_std.exp() * noise
            error = self.cenet.compute_prediction_error(batch, estimates.detach(), latents)
            losses["prediction_loss"] = error.square().sum(1).mean()
            kl_nats = compute_kl_divergence(mean, log_std)
            excess_kl_nats = (kl_nats - self._options.cenet_free_bits).relu()
            losses["kl_loss"] = self._options.cenet_beta * excess_kl_nats.sum()
        return losses

    def record_returns(self, rollout: Rollout) -> None:
        """Accumulate the episode returns of `rollout`, and update `ground_truth_fraction`."""
        aircraft_count = rollout.reward.shape[1]
        if self.partial_returns.shape != (aircraft_count,):
            self.partial_returns = np.zeros(aircraft_count)
        for step_index, rewards in enumerate(rollout.reward):
            episode_starts = rollout.episode_starts[step_index]
            episode_ends = rollout.termination[step_index] != Termination.none
            self.partial_returns = np.where(episode_starts, 0, self.partial_returns) + rewards
            self.recent_returns.extend(self.partial_returns[episode_ends].tolist())
        self._update_ground_truth_fraction()

    def _update_ground_truth_fraction(self) -> None:
        """Set the fraction from `recent_returns`. It is 1 until two episodes have completed."""
        if len(self.recent_returns) < 2:
            self.cenet.ground_truth_fraction = 1.0
            return
        returns = np.array(self.recent_returns)
        coefficient_of_variation = returns.std() / (abs(returns.mean()) + MEAN_RETURN_EPSILON)
        self.cenet.ground_truth_fraction = math.tanh(coefficient_of_variation)

    def get_extra_state(self) -> dict[str, Any]:
        """Return the episode returns, which torch adds to the `state_dict`."""
        return {"running": self.partial_returns, "latest": list(self.recent_returns)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Restore the episode returns, and recompute `ground_truth_fraction` from them."""
        self.partial_returns = np.asarray(state["running"])
        self.recent_returns = deque(state["latest"], RETURN_HISTORY_LENGTH)
        self._update_ground_truth_fraction()
