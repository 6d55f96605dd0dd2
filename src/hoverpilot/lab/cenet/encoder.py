"""The networks of CENet, the context-aided estimator network.

From a window of recent observations, one network estimates the air-relative velocity and a beta-VAE
infers a latent. `CenetTrainer` trains both; policy gradients reach neither. Checkpoints store the
submodules under their attribute names: `stack`, `estimator`, `encoder` and `decoder`.
"""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hoverpilot.learn.policies.builders import PolicyModules, build_network_policy
from hoverpilot.learn.policies.encoders import EXTRA_INPUT_SCALE, Encoder, FrameStack
from hoverpilot.learn.policies.mlp import Mlp
from hoverpilot.learn.policies.weight_transfer import (
    ScaleFactors,
    match_names,
    transfer_network_weights,
)
from hoverpilot.learn.rollout import Rollout
from hoverpilot.pilot.policies import PolicySpec
from hoverpilot.task.rows import Termination

VELOCITY_NAMES = ("air_u", "air_v", "air_w")
"""The privileged values that are estimated: the air-relative velocity in body axes, in m/s."""
LATENT_SIZE = 16
LATENT_NAMES = tuple(f"latent {index}" for index in range(LATENT_SIZE))
HIDDEN_SIZE = 48
ESTIMATOR_OUTPUT_GAIN = 0.01
ENCODER_OUTPUT_GAIN = 0.1
DECODER_LATENT_GAIN = 0.1
"""Scales the decoder's initial weights on the latent, which is pure noise before training."""
MIN_LOG_STD = -6.0
MAX_LOG_STD = 2.0
ACTIVE_DIMENSION_THRESHOLD_NATS = 0.01


class TrainingSamples(NamedTuple):
    """Inputs and targets of the networks. Each tensor has one row per sample."""

    windows: Tensor
    """The output of `FrameStack`: standardized past changes, then the newest observation."""
    actions: Tensor
    """The actions applied after each window, on [-1, 1]."""
    observation_changes: Tensor
    """The decoder's target: the standardized change to the next observation."""
    true_velocities: Tensor
    """The estimator's target, in m/s. It has zero columns without privileged observations."""

    def select_rows(self, indices: Tensor) -> TrainingSamples:
        """Return the samples at `indices`."""
        return TrainingSamples(*(tensor.index_select(0, indices) for tensor in self))


class VelocityEstimator(Encoder):
    """Appends the estimated air-relative velocity to the observation: CENet without its latent.

    `latent_names` names any further outputs that a subclass's `compute_context` returns.
    """

    def __init__(self, spec: PolicySpec, latent_names: tuple[str, ...] = ()) -> None:
        observation_names = list(spec.get_observation_scales())
        observation_size = len(observation_names)
        super().__init__([*observation_names, *VELOCITY_NAMES, *latent_names])
        self.stack = FrameStack(observation_names, spec.frames, change_scale=1.0)
        self.memory_size = self.stack.memory_size
        self.window_size = len(self.stack.output_names)
        layer_sizes = [self.window_size, HIDDEN_SIZE, len(VELOCITY_NAMES)]
        self.estimator = Mlp(layer_sizes, ESTIMATOR_OUTPUT_GAIN)
        self.estimate_columns = slice(observation_size, observation_size + len(VELOCITY_NAMES))
        """The columns of the actor's inputs that hold the estimate."""
        self.true_velocity_columns = [spec.privileged.index(name) for name in VELOCITY_NAMES]
        """The columns of the privileged observation that hold the true velocity."""
        self.ground_truth_fraction = 0.0
        """The fraction of aircraft whose actor receives the true velocity; 0 outside training."""

    def compute_context(self, windows: Tensor) -> Tensor:
        """Return the values appended to the observation, of shape (row_count, context_size)."""
        return self.estimator(windows)

    def forward(
        self, observation: Tensor, hidden_state: Tensor, episode_starts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the actor's inputs and the next frame history."""
        windows, next_hidden_state = self.stack(observation, hidden_state, episode_starts)
        context = EXTRA_INPUT_SCALE * self.compute_context(windows)
        return torch.cat([observation, context], 1), next_hidden_state

    def write_privileged_inputs(self, inputs: Tensor, privileged: Tensor) -> None:
        """Overwrite the estimate with the true velocity in `ground_truth_fraction` of the rows."""
        row_count = round(self.ground_truth_fraction * len(inputs))
        true_velocities = privileged[:row_count, self.true_velocity_columns]
        inputs[:row_count, self.estimate_columns] = EXTRA_INPUT_SCALE * true_velocities

    def update(
        self,
        observations: Tensor,
        next_observations: Tensor,
        episode_starts: Tensor,
        privileged: Tensor,
    ) -> None:
        """Update the normalization statistics of the observation changes."""
        self.stack.update(observations, next_observations, episode_starts, privileged)

    def transfer_weights_from(self, source: Self, scale_factors: ScaleFactors) -> None:
        """Copy the statistics and weights of `source` for the inputs that both encoders have."""
        self.stack.transfer_weights_from(source.stack, scale_factors)
        window_mapping = match_names(
            self.stack.output_names, source.stack.output_names, scale_factors
        )
        transfer_network_weights(self.estimator, source.estimator, window_mapping)

    @torch.no_grad()
    def extract_samples(
        self, rollout: Rollout, aircraft_indices: NDArray[np.intp]
    ) -> TrainingSamples:
        """Return the valid steps of the selected aircraft in `rollout`.

        Interrupted steps are excluded. So is the first step of each episode: its observation has
        no velocity yet, so the change that follows it is unpredictable.
        """

        def select_aircraft(array: NDArray[Any]) -> Tensor:
            """Index axis 1 of `array`, and move the result to the networks' device."""
            return torch.from_numpy(array[:, aircraft_indices]).to(self.estimator.packed.device)

        observations = select_aircraft(rollout.observations["policy"])
        next_observations = select_aircraft(rollout.next_observations["policy"])
        episode_starts = select_aircraft(rollout.episode_starts)
        frame_history = select_aircraft(rollout.encoder_hidden_state[None])[0]
        windows = []
        for observation, reset_mask in zip(observations, episode_starts, strict=True):
            window, frame_history = self.stack(observation, frame_history, reset_mask)
            windows.append(window)
        if "privileged" in rollout.observations:
            privileged = select_aircraft(rollout.observations["privileged"])
            true_velocities = privileged[..., self.true_velocity_columns]
        else:
            true_velocities = observations[..., :0]
        is_valid = (
            select_aircraft(rollout.termination) != Termination.interrupted
        ) & ~episode_starts
        return TrainingSamples(
            windows=torch.stack(windows)[is_valid],
            actions=select_aircraft(rollout.pre_tanh).tanh()[is_valid],
            observation_changes=self.stack.changes(next_observations - observations)[is_valid],
            true_velocities=true_velocities[is_valid],
        )


class Cenet(VelocityEstimator):
    """Appends the velocity estimate and the posterior mean of a latent to the observation.

    The VAE shares no weights with the estimator. The estimate therefore stays unchanged when the
    latent is trained without privileged observations, as on a real-time link.
    """

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec, LATENT_NAMES)
        self.encoder = Mlp([self.window_size, HIDDEN_SIZE, 2 * LATENT_SIZE], ENCODER_OUTPUT_GAIN)
        action_names = [f"next {channel}" for channel in spec.get_action_names()]
        self.decoder_input_names = [*self.output_names, *action_names]
        observation_size = len(self.stack.observation_names)
        self.decoder = Mlp([len(self.decoder_input_names), HIDDEN_SIZE, observation_size])
        with torch.no_grad():
            self._get_decoder_latent_weights().mul_(DECODER_LATENT_GAIN)

    def compute_context(self, windows: Tensor) -> Tensor:
        """Return the velocity estimate followed by the latent's posterior mean."""
        velocity_estimates = self.estimator(windows)
        latent_mean, _ = self.encode_windows(windows)
        return torch.cat([velocity_estimates, latent_mean], 1)

    def encode_windows(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the posterior's mean and log standard deviation, each (row_count, LATENT_SIZE)."""
        mean, log_std = self.encoder(windows).chunk(2, -1)
        return mean, log_std.clamp(MIN_LOG_STD, MAX_LOG_STD)

    def compute_prediction_error(
        self, samples: TrainingSamples, velocity_estimates: Tensor, latents: Tensor
    ) -> Tensor:
        """Return the predicted minus the true observation change, (row_count, observation_size).

        The decoder also receives the newest observation and the action, so the latent needs to
        encode only what those do not determine.
        """
        newest_observations = samples.windows[:, self.memory_size :]
        inputs = torch.cat([newest_observations, velocity_estimates, latents, samples.actions], 1)
        return self.decoder(inputs) - samples.observation_changes

    def _get_decoder_latent_weights(self) -> Tensor:
        """Return a view of the decoder's first-layer weights on the latent inputs."""
        weights, _ = self.decoder.get_layers()[0]
        return weights[self.estimate_columns.stop : len(self.output_names)]

    @torch.no_grad()
    def compute_latent_statistics(self, windows: Tensor) -> dict[str, float]:
        """Return the indicators of posterior collapse over `windows`, (row_count, window_size).

        A dimension is active if its mutual information with the window, in a Gaussian
        approximation, exceeds `ACTIVE_DIMENSION_THRESHOLD_NATS`. KL divergence is no test of
        activity, because free bits allow an uninformative dimension a nonzero KL.
        """
        mean, log_std = self.encode_windows(windows)
        signal_to_noise_ratio = mean.var(0, correction=0) / torch.exp(2 * log_std).mean(0)
        information_nats = 0.5 * torch.log1p(signal_to_noise_ratio)
        return {
            "mu_abs": mean.abs().mean().item(),
            "sigma": log_std.exp().mean().item(),
            "kl": compute_kl_divergence(mean, log_std).sum().item(),
            "active_dimensions": (information_nats > ACTIVE_DIMENSION_THRESHOLD_NATS).sum().item(),
            "decoder_z_norm": self._get_decoder_latent_weights().norm().item(),
        }

    def transfer_weights_from(self, source: Self, scale_factors: ScaleFactors) -> None:
        """Copy the estimator and the VAE of `source` for the inputs and outputs that both have."""
        super().transfer_weights_from(source, scale_factors)
        window_mapping = match_names(
            self.stack.output_names, source.stack.output_names, scale_factors
        )
        transfer_network_weights(self.encoder, source.encoder, window_mapping)
        input_mapping = match_names(
            self.decoder_input_names, source.decoder_input_names, scale_factors
        )
        output_mapping = match_names(
            self.stack.observation_names, source.stack.observation_names, {}
        )
        transfer_network_weights(self.decoder, source.decoder, input_mapping, output_mapping)


def build_policy_parts(spec: PolicySpec) -> PolicyModules:
    """Build the encoder and the actor of the `cenet` or `estimator` preset."""
    encoder = Cenet(spec) if spec.preset == "cenet" else VelocityEstimator(spec)
    return build_network_policy(spec, encoder)


def compute_kl_divergence(mean: Tensor, log_std: Tensor) -> Tensor:
    """Return KL(N(mean, std) || N(0, 1)) in nats for each dimension, averaged over the rows."""
    return (0.5 * (mean.square() + torch.exp(2 * log_std) - 1) - log_std).mean(0)
