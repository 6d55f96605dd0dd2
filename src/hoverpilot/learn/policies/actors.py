"""Actors: the part of a policy that PPO trains. Each computes the mean action before the tanh."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from hoverpilot.learn.policies.mlp import Mlp
from hoverpilot.learn.policies.weight_transfer import (
    IndexMapping,
    match_names,
    transfer_network_weights,
)
from hoverpilot.task.modes import ControlMode

OUTPUT_GAIN = 0.01
"""Scales the initial output weights, so that an untrained network's action is nearly constant."""


class Actor(nn.Module):
    """The base class. A feedforward actor overrides `compute_mean`, a recurrent one `forward`."""

    memory_size = 0
    """The width of the hidden state."""
    sequence_length = 1
    """The number of consecutive steps in each of PPO's training sequences."""

    def forward(
        self, inputs: Tensor, hidden_state: Tensor, episode_starts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the (step_count, aircraft_count, action_size) means and the final hidden state.

        Args:
            inputs: (step_count, aircraft_count, input_size).
            hidden_state: (aircraft_count, memory_size), from before the first step.
            episode_starts: (step_count, aircraft_count) booleans that reset the hidden state.
        """
        return self.compute_mean(inputs), hidden_state

    def compute_mean(self, inputs: Tensor) -> Tensor:
        """Map (..., input_size) `inputs` to (..., action_size) means."""
        raise NotImplementedError

    def get_gain_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that use the larger learning rate of controller gains."""
        return []

    def get_named_gains(self) -> dict[str, float]:
        """Return the learned controller gains and trims, as "channel/feature" or "channel/trim"."""
        return {}

    def transfer_weights_from(
        self, source: Self, inputs: IndexMapping, actions: IndexMapping
    ) -> None:
        """Copy the weights of `source` for the `inputs` and `actions` that both actors have."""
        raise NotImplementedError


class GainActor(Actor):
    """A linear controller with learned gains and trims.

    The sign of each gain is fixed, so the feedback is always negative and mirror-symmetric.
    """

    signs: Tensor
    """A result of `_build_gain_signs`."""
    trim_mask: Tensor
    """1 for each action whose trim is learned, otherwise 0."""

    def __init__(self, mode: ControlMode, observation_names: Sequence[str]) -> None:
        super().__init__()
        self.register_buffer("signs", _build_gain_signs(mode, observation_names), persistent=False)
        trim_mask = torch.tensor([float(axis.trim is not None) for axis in mode.axes])
        self.register_buffer("trim_mask", trim_mask, persistent=False)
        self.channels = mode.channels
        self.gain_names = [
            f"{axis.channel}/{gain.feature}" for axis in mode.axes for gain in axis.gains
        ]
        initial_gains = torch.tensor([gain.initial for axis in mode.axes for gain in axis.gains])
        self.raw_gains = nn.Parameter(_invert_softplus(initial_gains))
        self.raw_trims = nn.Parameter(
            torch.tensor([axis.trim or 0.0 for axis in mode.axes]).atanh()
        )

    def compute_mean(self, inputs: Tensor) -> Tensor:
        return inputs @ (self.signs @ softplus(self.raw_gains)) + self.trim_mask * self.raw_trims

    def get_gain_parameters(self) -> list[nn.Parameter]:
        return [self.raw_gains, self.raw_trims]

    def get_named_gains(self) -> dict[str, float]:
        gains = dict(zip(self.gain_names, softplus(self.raw_gains).tolist(), strict=True))
        trims = self.raw_trims.tanh().tolist()
        for channel, trim, is_learned in zip(self.channels, trims, self.trim_mask, strict=True):
            if is_learned:
                gains[f"{channel}/trim"] = trim
        return gains

    def transfer_weights_from(
        self, source: Self, inputs: IndexMapping, actions: IndexMapping
    ) -> None:
        gains = match_names(self.gain_names, source.gain_names, {})
        # Each gain multiplies one input, and is rescaled by that input's factor.
        scale_factors = inputs.scale_factors @ self.signs[inputs.target_indices].abs().sum(1)
        source_gains = softplus(source.raw_gains[gains.source_indices])
        self.raw_gains[gains.target_indices] = _invert_softplus(
            scale_factors[gains.target_indices] * source_gains
        )
        self.raw_trims[actions.target_indices] = source.raw_trims[actions.source_indices]


class ResidualActor(Actor):
    """A fixed linear controller plus a bounded learned residual that is mirror-antisymmetric."""

    PRIOR_LIMIT = 0.5
    RESIDUAL_LIMIT = 0.2

    prior: Tensor
    """The fixed controller's (observation_size, action_size) gain matrix."""
    mirror: Tensor
    """The sign that each observation takes under reflection."""

    def __init__(
        self, mode: ControlMode, observation_names: Sequence[str], hidden_sizes: Sequence[int]
    ) -> None:
        super().__init__()
        gains = torch.tensor([gain.prior for axis in mode.axes for gain in axis.gains])
        self.register_buffer("prior", _build_gain_signs(mode, observation_names) @ gains)
        invariant = {name for axis in mode.axes for name in axis.mirror_invariant_observations}
        mirror_signs = [1.0 if name in invariant else -1.0 for name in observation_names]
        self.register_buffer("mirror", torch.tensor(mirror_signs))
        self.network = Mlp([len(observation_names), *hidden_sizes, len(mode.axes)], OUTPUT_GAIN)

    def compute_mean(self, inputs: Tensor) -> Tensor:
        prior_action = (inputs @ self.prior).clamp(-self.PRIOR_LIMIT, self.PRIOR_LIMIT)
        output, mirrored_output = self.network(torch.stack([inputs, inputs * self.mirror]))
        residual = self.RESIDUAL_LIMIT * torch.tanh(output - mirrored_output)
        return torch.atanh(prior_action + residual)

    def transfer_weights_from(
        self, source: Self, inputs: IndexMapping, actions: IndexMapping
    ) -> None:
        self.prior[inputs.target_indices] = (
            inputs.scale_factors[:, None] * source.prior[inputs.source_indices]
        )
        transfer_network_weights(self.network, source.network, inputs, actions)


class MlpActor(Actor):
    """A multilayer perceptron whose untrained output is `initial_actions`, each in (-1, 1)."""

    def __init__(
        self, input_size: int, hidden_sizes: Sequence[int], initial_actions: Sequence[float]
    ) -> None:
        super().__init__()
        self.network = Mlp([input_size, *hidden_sizes, len(initial_actions)], OUTPUT_GAIN)
        with torch.no_grad():
            _, output_bias = self.network.get_layers()[-1]
            output_bias.copy_(torch.tensor(initial_actions).atanh())

    def compute_mean(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    def transfer_weights_from(
        self, source: Self, inputs: IndexMapping, actions: IndexMapping
    ) -> None:
        transfer_network_weights(self.network, source.network, inputs, actions)


class GruActor(Actor):
    """A multilayer perceptron followed by a gated recurrent unit, with a skip connection.

    The perceptron processes a whole sequence at once. Its outputs are the inputs of the update
    gate, the reset gate and the candidate state, then a feedforward action. A linear readout of
    the hidden state is added to that action. Arguments are those of `MlpActor`.
    """

    memory_size = 16
    sequence_length = 16

    UPDATE_GATE_BIAS_RANGE = (-4, 1)
    """Gives the units initial time constants from 1 s down to one step."""

    def __init__(
        self, input_size: int, hidden_sizes: Sequence[int], initial_actions: Sequence[float]
    ) -> None:
        super().__init__()
        state_size = self.memory_size
        self.action_size = len(initial_actions)
        self.gru_input_size = 3 * state_size
        self.network = Mlp([input_size, *hidden_sizes, self.gru_input_size + self.action_size])
        recurrent_weights = nn.init.orthogonal_(torch.empty(state_size, self.gru_input_size))
        self.recurrent = nn.Parameter(recurrent_weights)
        self.readout = nn.Parameter(OUTPUT_GAIN * torch.randn(state_size, self.action_size))
        with torch.no_grad():
            weights, bias = self.network.get_layers()[-1]
            weights[:, self.gru_input_size :] *= OUTPUT_GAIN
            bias[self.gru_input_size :] = torch.tensor(initial_actions).atanh()
            bias[:state_size] = torch.linspace(*self.UPDATE_GATE_BIAS_RANGE, state_size)

    def forward(
        self, inputs: Tensor, hidden_state: Tensor, episode_starts: Tensor
    ) -> tuple[Tensor, Tensor]:
        gru_sizes = [2 * self.memory_size, self.memory_size]  # both gates, then the candidate
        gate_inputs, candidate_inputs, feedforward = self.network(inputs).split(
            [*gru_sizes, self.action_size], -1
        )
        continuation_masks = (~episode_starts)[..., None].float()
        hidden_states = []
        for gate_input, candidate_input, continuation_mask in zip(
            gate_inputs, candidate_inputs, continuation_masks, strict=True
        ):
            hidden_state = hidden_state * continuation_mask
            gate_feedback, candidate_feedback = (hidden_state @ self.recurrent).split(gru_sizes, -1)
            update_gate, reset_gate = torch.sigmoid(gate_input + gate_feedback).chunk(2, -1)
            candidate = torch.tanh(candidate_input.addcmul(reset_gate, candidate_feedback))
            hidden_state = hidden_state.lerp(candidate, update_gate)
            hidden_states.append(hidden_state)
        return feedforward + torch.stack(hidden_states) @ self.readout, hidden_state

    def transfer_weights_from(
        self, source: Self, inputs: IndexMapping, actions: IndexMapping
    ) -> None:
        def get_output_indices(action_indices: list[int]) -> list[int]:
            """Return the perceptron's outputs that feed the GRU or one of `action_indices`."""
            offset = self.gru_input_size
            return [*range(offset), *(offset + index for index in action_indices)]

        outputs = actions._replace(
            target_indices=get_output_indices(actions.target_indices),
            source_indices=get_output_indices(actions.source_indices),
        )
        transfer_network_weights(self.network, source.network, inputs, outputs)
        self.recurrent.copy_(source.recurrent)
        self.readout[:, actions.target_indices] = source.readout[:, actions.source_indices]


def _build_gain_signs(mode: ControlMode, observation_names: Sequence[str]) -> Tensor:
    """Return the signs with which the gains of `mode` connect observations to actions.

    The shape is (observation_size, action_size, gain_count), with one nonzero entry for each gain.
    """
    gains = [(index, gain) for index, axis in enumerate(mode.axes) for gain in axis.gains]
    signs = torch.zeros(len(observation_names), len(mode.axes), len(gains))
    for gain_index, (action_index, gain) in enumerate(gains):
        signs[observation_names.index(gain.feature), action_index, gain_index] = gain.sign
    return signs


def _invert_softplus(values: Tensor) -> Tensor:
    """Return log(exp(values) - 1), in a form that does not overflow."""
    return values + (-(-values).expm1()).log()
