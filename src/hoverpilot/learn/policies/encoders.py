"""Encoders map observations to the actor's inputs. They receive no gradients from PPO.

A rollout stores the actor's inputs, so PPO's probability ratio starts at 1 for every encoder.
"""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from hoverpilot.flight.state import Floats
from hoverpilot.learn.policies.normalizer import Normalizer
from hoverpilot.learn.policies.weight_transfer import ScaleFactors, match_names

EXTRA_INPUT_SCALE = 0.3
"""Scales standardized inputs, which would otherwise dominate the small errors of a hover."""
MIN_CHANGE_STD = 1e-4


class Encoder(nn.Module):
    """The identity encoder, and the base class of all others."""

    memory_size = 0
    """The width of the hidden state."""
    needs_privileged_state = False
    """Whether inference needs values that only the built-in simulator provides."""

    def __init__(self, observation_names: Sequence[str]) -> None:
        super().__init__()
        self.output_names = list(observation_names)
        """The name of each input of the actor."""

    def forward(
        self, observation: Tensor, hidden_state: Tensor, episode_starts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the actor's (aircraft_count, len(output_names)) inputs and the next hidden state.

        Args:
            observation: (aircraft_count, observation_size).
            hidden_state: (aircraft_count, memory_size).
            episode_starts: (aircraft_count,) booleans. These rows of `hidden_state` are ignored.
        """
        return observation, hidden_state

    def write_privileged_inputs(self, inputs: Tensor, privileged: Tensor) -> None:
        """Overwrite the columns of the actor's `inputs` that hold privileged values, if any."""

    def compute_reward_correction(
        self, observations: Floats, inputs: Floats, next_observations: Floats
    ) -> Floats | float:
        """Return what to add to a rollout's rewards, if this encoder redefines a rewarded error.

        The arguments have shape (steps, aircraft, size), and the result (steps, aircraft).
        """
        return 0.0

    def update(
        self,
        observations: Tensor,
        next_observations: Tensor,
        episode_starts: Tensor,
        privileged: Tensor,
    ) -> None:
        """Update the normalization statistics, if any, from the transitions of a rollout."""

    def transfer_weights_from(self, source: Self, scale_factors: ScaleFactors) -> None:
        """Copy the weights and statistics of `source` for the observations that both have."""


class FrameStack(Encoder):
    """Encodes the last `frame_count` observations, oldest first.

    Consecutive frames are nearly equal, so each frame except the newest is encoded as the
    standardized change from it to the next. An episode's first observation fills the stack.

    Args:
        change_scale: The factor applied to the standardized changes.
    """

    def __init__(
        self,
        observation_names: Sequence[str],
        frame_count: int,
        change_scale: float = EXTRA_INPUT_SCALE,
    ) -> None:
        ages = range(frame_count - 1, 0, -1)
        change_names = [f"{name} change {age}" for age in ages for name in observation_names]
        super().__init__([*change_names, *observation_names])
        self.observation_names = list(observation_names)
        self.frame_count = frame_count
        self.change_scale = change_scale
        self.memory_size = len(change_names)
        self.changes = Normalizer(len(observation_names), MIN_CHANGE_STD)

    def forward(
        self, observation: Tensor, hidden_state: Tensor, episode_starts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """See `Encoder.forward`. The hidden state holds the previous `frame_count - 1` frames."""
        newest_frame = observation[:, None]
        past_frames = hidden_state.unflatten(1, (self.frame_count - 1, len(self.observation_names)))
        past_frames = torch.where(episode_starts[:, None, None], newest_frame, past_frames)
        frames = torch.cat([past_frames, newest_frame], 1)
        changes = self.change_scale * self.changes(frames[:, 1:] - frames[:, :-1])
        return torch.cat([changes, newest_frame], 1).flatten(1), frames[:, 1:].flatten(1)

    def update(
        self,
        observations: Tensor,
        next_observations: Tensor,
        episode_starts: Tensor,
        privileged: Tensor,
    ) -> None:
        # An episode's first observation has no velocity yet, so the change from it is an outlier.
        self.changes.update((next_observations - observations)[~episode_starts])

    def transfer_weights_from(self, source: Self, scale_factors: ScaleFactors) -> None:
        columns = match_names(self.observation_names, source.observation_names, scale_factors)
        self.changes.transfer_weights_from(source.changes, columns)


class OracleEncoder(FrameStack):
    """A frame stack followed by every privileged value, as an upper bound on adaptation.

    The frames are needed for that bound, because they contain the controls that are still in the
    delay queue. The privileged columns are 0, their mean, until `write_privileged_inputs`.
    """

    needs_privileged_state = True

    def __init__(
        self, observation_names: Sequence[str], frame_count: int, privileged_names: Sequence[str]
    ) -> None:
        super().__init__(observation_names, frame_count)
        self.output_names += [f"true {name}" for name in privileged_names]
        self.normaliser = Normalizer(len(privileged_names))
        self.normaliser.gain.zero_()  # disables these inputs until their statistics are known

    def forward(
        self, observation: Tensor, hidden_state: Tensor, episode_starts: Tensor
    ) -> tuple[Tensor, Tensor]:
        frames, hidden_state = super().forward(observation, hidden_state, episode_starts)
        return nn.functional.pad(frames, (0, len(self.normaliser.mean))), hidden_state

    def write_privileged_inputs(self, inputs: Tensor, privileged: Tensor) -> None:
        inputs[:, -privileged.shape[1] :] = EXTRA_INPUT_SCALE * self.normaliser(privileged)

    def update(
        self,
        observations: Tensor,
        next_observations: Tensor,
        episode_starts: Tensor,
        privileged: Tensor,
    ) -> None:
        super().update(observations, next_observations, episode_starts, privileged)
        self.normaliser.update(privileged)

    def transfer_weights_from(self, source: Self, scale_factors: ScaleFactors) -> None:
        super().transfer_weights_from(source, scale_factors)
        self.normaliser.load_state_dict(source.normaliser.state_dict())
