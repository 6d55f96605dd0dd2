"""Adapters that train a user's `nn.Module` as the actor or the critic.

A feedforward module maps (rows, input_size) inputs to (rows, output_size) outputs. A recurrent one
has a positive `memory_size`, and computes one step: `module(inputs, hidden_state)` returns the
outputs and the next (rows, memory_size) hidden state. The adapters unroll and reset it.
"""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from hoverpilot.errors import HoverpilotError, format_error
from hoverpilot.learn.extensions import ActorFactory, CriticFactory, get_factory_name
from hoverpilot.learn.policies.actors import Actor
from hoverpilot.learn.policies.critic import Critic
from hoverpilot.learn.policies.weight_transfer import IndexMapping

DEFAULT_SEQUENCE_LENGTH = 16
"""The steps of backpropagation through time, unless the module has a `sequence_length`."""
_TEST_ROW_COUNT = 7
_TEST_WEIGHT_STD = 0.05
_TEST_TOLERANCE = 1e-3


class StepNetwork(nn.Module):
    """Creates and validates `factory(*sizes)`, and gives both kinds of module one interface.

    Args:
        keyword: The keyword of `train` that gave `factory`, for error messages.
        sizes: The factory's arguments. The first is the input size.
    """

    def __init__(
        self,
        keyword: str,
        factory: Callable[..., nn.Module],
        sizes: tuple[int, ...],
        output_size: int,
    ) -> None:
        super().__init__()
        self.label = f"{keyword}={get_factory_name(factory)}"
        is_factory = callable(factory) and not isinstance(factory, nn.Module)
        module = factory(*sizes) if is_factory else None
        if not isinstance(module, nn.Module):
            raise HoverpilotError(
                f"{keyword}= takes a class or function that returns an nn.Module when called with "
                f"the sizes {list(sizes)}; pass that, not an instance."
            )
        self.module = module
        self.memory_size = int(getattr(module, "memory_size", 0))
        self.sequence_length = 1
        if self.memory_size:
            self.sequence_length = int(getattr(module, "sequence_length", DEFAULT_SEQUENCE_LENGTH))
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            copy.deepcopy(self)._check_interface(sizes[0], output_size)

    def forward(self, inputs: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs and the next hidden state. Every tensor has the same rows."""
        if self.memory_size:
            return self.module(inputs, hidden_state)
        return self.module(inputs), hidden_state

    def compute_stateless(self, inputs: Tensor) -> Tensor:
        """Map (..., input_size) `inputs` to (..., output_size), for a feedforward module."""
        outputs = self.module(inputs.reshape(-1, inputs.shape[-1]))
        return outputs.reshape(*inputs.shape[:-1], outputs.shape[-1])

    def unroll(
        self, inputs: Tensor, hidden_state: Tensor, episode_starts: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the outputs of a sequence, and the hidden state after each of its steps.

        The arguments are those of `Actor.forward`.
        """
        outputs = []
        hidden_states = []
        for step_inputs, is_start in zip(inputs, episode_starts, strict=True):
            hidden_state = hidden_state.masked_fill(is_start[:, None], 0)
            step_outputs, hidden_state = self(step_inputs, hidden_state)
            outputs.append(step_outputs)
            hidden_states.append(hidden_state)
        return torch.stack(outputs), hidden_states

    def _check_interface(self, input_size: int, output_size: int) -> None:
        """Raise unless the shapes are right, and each output row depends only on its input row.

        PPO's probability ratio starts at 1 only then. This perturbs the weights, as an output
        layer of zeros would hide a violation.
        """
        for parameter in self.parameters():
            if parameter.is_floating_point():
                parameter.add_(_TEST_WEIGHT_STD * torch.randn_like(parameter))
        inputs = torch.randn(_TEST_ROW_COUNT, input_size)
        hidden_state = torch.randn(_TEST_ROW_COUNT, self.memory_size)
        expected_shapes = [(_TEST_ROW_COUNT, output_size), tuple(hidden_state.shape)]
        expected_text = f"map {tuple(inputs.shape)} inputs to {expected_shapes[0]} outputs"
        if self.memory_size:
            expected_text += f", and take and return a {expected_shapes[1]} hidden state"
        try:
            results = self(inputs, hidden_state)
            shapes = [tuple(tensor.shape) for tensor in results]
        except Exception as error:  # the module may raise any type
            raise HoverpilotError(
                f"{self.label} must {expected_text}, but that failed: {format_error(error)}"
            ) from error
        if shapes != expected_shapes:
            actual_text = " and ".join(map(str, shapes if self.memory_size else shapes[:1]))
            raise HoverpilotError(f"{self.label} must {expected_text}; it returned {actual_text}.")

        rows = slice(_TEST_ROW_COUNT // 2, None)
        subset_results = self(inputs[rows], hidden_state[rows])
        for result, subset_result in zip(results, subset_results, strict=True):
            if not torch.allclose(result[rows], subset_result, _TEST_TOLERANCE, _TEST_TOLERANCE):
                raise HoverpilotError(
                    f"{self.label} gives different outputs for the same input; remove dropout, "
                    "batch normalization, sampling and any state other than the hidden state."
                )


class CustomActor(Actor):
    """An actor whose module, `factory(input_size, action_size)`, outputs means before the tanh."""

    def __init__(self, factory: ActorFactory, input_size: int, action_size: int) -> None:
        super().__init__()
        self.custom = StepNetwork("actor", factory, (input_size, action_size), action_size)
        self.memory_size = self.custom.memory_size
        self.sequence_length = self.custom.sequence_length
        self._sizes = (input_size, action_size)

    def forward(
        self, inputs: Tensor, hidden_state: Tensor, episode_starts: Tensor
    ) -> tuple[Tensor, Tensor]:
        if not self.memory_size:
            return self.compute_mean(inputs), hidden_state
        means, hidden_states = self.custom.unroll(inputs, hidden_state, episode_starts)
        return means, hidden_states[-1]

    def compute_mean(self, inputs: Tensor) -> Tensor:
        return self.custom.compute_stateless(inputs)

    def transfer_weights_from(
        self, source: Self, inputs: IndexMapping, actions: IndexMapping
    ) -> None:
        """Copy all weights. Their layout is unknown, so the inputs and actions must be equal."""
        for mapping, size, source_size in zip(
            (inputs, actions), self._sizes, source._sizes, strict=True
        ):
            is_same_order = mapping.target_indices == mapping.source_indices == list(range(size))
            if size != source_size or not is_same_order or (mapping.scale_factors != 1).any():
                raise HoverpilotError(
                    f"{self.custom.label} cannot be extended to other observations, scales or "
                    "channels; keep those of init_from."
                )
        self.load_state_dict(source.state_dict())


class CustomCritic(Critic):
    """A critic whose module, `factory(input_size)`, outputs (rows, 1) standardized values."""

    def __init__(self, factory: CriticFactory, observation_size: int, privileged_size: int) -> None:
        nn.Module.__init__(self)
        self._create_statistics(observation_size, privileged_size)
        self.custom = StepNetwork("critic", factory, (self.input_size,), output_size=1)
        self.memory_size = self.custom.memory_size
        self.hidden_state = torch.zeros(0, self.memory_size)
        """The state after the last rollout, with a row for each aircraft."""

    def predict_standardized(self, inputs: Tensor) -> Tensor:
        return self.custom.compute_stateless(inputs).squeeze(-1)

    @torch.no_grad()
    def advance_hidden_state(self, inputs: Tensor, episode_starts: Tensor) -> tuple[Tensor, Tensor]:
        """Run a recurrent module over the next rollout, of shape (steps, aircraft, ...).

        Returns the values, and the (steps + 1, aircraft, memory_size) hidden states: the one
        before each step, then the final one.
        """
        initial_state = self.hidden_state.to(inputs.device)
        if len(initial_state) != inputs.shape[1]:
            initial_state = inputs.new_zeros(inputs.shape[1], self.memory_size)
        outputs, hidden_states = self.custom.unroll(inputs, initial_state, episode_starts)
        self.hidden_state = hidden_states[-1]
        return self.unstandardize(outputs.squeeze(-1)), torch.stack([initial_state, *hidden_states])

    def get_extra_state(self) -> Any:
        return self.hidden_state

    def set_extra_state(self, state: Any) -> None:
        self.hidden_state = state

    def _preserve_values(self, new_mean: Tensor, new_std: Tensor) -> None:
        """Do nothing: the output layer is unknown, so the next regression absorbs the change."""


def get_weight_matrices(network: nn.Module) -> list[nn.Parameter]:
    """Return the two-dimensional parameters of any user's module inside `network`."""
    return [
        parameter
        for submodule in network.modules()
        if isinstance(submodule, StepNetwork)
        for parameter in submodule.parameters()
        if parameter.ndim == 2
    ]
