"""The torch policy that training, evaluation, real-time flight and export share."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pkgutil import resolve_name

import numpy as np
import torch
from torch import Tensor, nn

from hoverpilot.envs.protocol import ArrayGroups
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import STEP_S, Floats, Mask
from hoverpilot.learn.extensions import ActorFactory
from hoverpilot.learn.policies.actors import Actor, MlpActor
from hoverpilot.learn.policies.custom_networks import CustomActor
from hoverpilot.learn.policies.encoders import Encoder
from hoverpilot.learn.policies.mlp import single_threaded_maths
from hoverpilot.learn.policies.weight_transfer import match_names
from hoverpilot.learn.presets import get_presets
from hoverpilot.pilot.policies import Policy, PolicySpec

ROWS_AT_ONCE = 4096
"""The most rows in one forward pass. It bounds the memory use of intermediate tensors."""


class GaussianPolicy(nn.Module):
    """A tanh-squashed Gaussian policy. The caller holds the hidden state.

    Args:
        actions: The number of actions.
        std: The initial standard deviation of each action, before the tanh.
    """

    def __init__(self, encoder: Encoder, actor: Actor, actions: int, std: float = 1.0) -> None:
        nn.Module.__init__(self)
        self.encoder = encoder
        self.actor = actor
        self.memory_size = encoder.memory_size + actor.memory_size
        """The width of the hidden state: the encoder's columns, then the actor's."""
        self.needs_privileged_state = encoder.needs_privileged_state
        self.log_std = nn.Parameter(torch.full((actions,), math.log(std)))

    def compute_mean(
        self,
        observation: Tensor,
        hidden_state: Tensor,
        episode_starts: Tensor,
        privileged: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the actor's inputs, the mean action before the tanh, and the next hidden state.

        Args:
            observation: (aircraft_count, observation_size).
            hidden_state: (aircraft_count, memory_size).
            episode_starts: (aircraft_count,) booleans. These rows of `hidden_state` are ignored.
            privileged: (aircraft_count, privileged_size), if the simulator provides it.
        """
        encoder = self.encoder
        actor = self.actor
        # A feedforward actor skips the slicing and concatenation, which cost as much as a layer.
        is_recurrent = actor.memory_size > 0
        encoder_state = hidden_state[:, : encoder.memory_size] if is_recurrent else hidden_state
        inputs, encoder_state = encoder.forward(observation, encoder_state, episode_starts)
        if privileged is not None:
            encoder.write_privileged_inputs(inputs, privileged)
        if not is_recurrent:
            return inputs, actor.compute_mean(inputs), encoder_state
        actor_state = hidden_state[:, encoder.memory_size :]
        means, actor_state = actor(inputs[None], actor_state, episode_starts[None])
        return inputs, means[0], torch.cat([encoder_state, actor_state], 1)

    def forward(self, observation: Tensor, memory: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        """Return the deterministic action on [-1, 1] and the next hidden state.

        The parameters have the names of the ONNX inputs: `memory` is the hidden state, and `first`
        marks episode starts. Their shapes are those of `compute_mean`.
        """
        _, mean, next_hidden_state = self.compute_mean(observation, memory, first)
        return torch.tanh(mean), next_hidden_state

    def compute_mean_from_arrays(
        self,
        observations: ArrayGroups,
        hidden_state: Floats,
        episode_starts: Mask,
        inputs: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        """Return the mean action before the tanh and the next hidden state, as NumPy arrays.

        Args:
            observations: The "policy" group and, optionally, the "privileged" group.
            inputs: A buffer that receives the actor's inputs, (aircraft_count, input_size).
        """
        if type(self.encoder) is Encoder and type(self.actor) is MlpActor:  # bypasses torch
            if inputs is not None:
                inputs[:] = observations["policy"]
            return self.actor.network.compute_outputs(observations["policy"]), hidden_state

        arguments = [observations["policy"], hidden_state, episode_starts]
        if "privileged" in observations:
            arguments.append(observations["privileged"])
        aircraft_count = len(episode_starts)
        mean = np.empty((aircraft_count, len(self.log_std)), np.float32)
        next_hidden_state = np.empty_like(hidden_state)
        for start_row in range(0, aircraft_count, ROWS_AT_ONCE):
            rows = slice(start_row, start_row + ROWS_AT_ONCE)
            tensors = [torch.from_numpy(array[rows]) for array in arguments]
            with torch.no_grad():
                block_inputs, block_mean, block_state = self.compute_mean(*tensors)
            mean[rows] = block_mean.numpy()
            next_hidden_state[rows] = block_state.numpy()
            if inputs is not None:
                inputs[rows] = block_inputs.numpy()
        return mean, next_hidden_state

    def compute_actions(
        self, observations: ArrayGroups, hidden_state: Floats, episode_starts: Mask
    ) -> tuple[Floats, Floats]:
        """Return the deterministic actions on [-1, 1] and the next hidden state."""
        mean, next_state = self.compute_mean_from_arrays(observations, hidden_state, episode_starts)
        return np.tanh(mean), next_state


class HoverPolicy(GaussianPolicy, Policy):
    """The policy that `spec` describes. Its initial weights depend only on `spec`.

    `create_actor` replaces the preset's actor with a `CustomActor` on the preset's encoder.
    """

    def __init__(
        self, spec: PolicySpec, std: float = 1.0, create_actor: ActorFactory | None = None
    ) -> None:
        if spec.preset not in get_presets():
            raise HoverpilotError(
                f"The preset {spec.preset!r} is not installed; upgrade or reinstall hoverpilot."
            )
        build_modules = resolve_name(get_presets()[spec.preset].build)
        action_size = len(spec.get_action_names())
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(spec.seed)
            encoder, actor = build_modules(spec)
            if create_actor is not None:
                actor = CustomActor(create_actor, len(encoder.output_names), action_size)
        GaussianPolicy.__init__(self, encoder, actor, action_size, std)
        Policy.__init__(self, spec)
        self.create_actor = create_actor

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Load a checkpoint's `weights`, with a one-line error if a custom actor has others."""
        try:
            self.load_state_dict(weights)
        except RuntimeError as error:
            if not isinstance(self.actor, CustomActor):
                raise
            raise HoverpilotError(
                f"{self.actor.custom.label} has other parameters than the checkpoint's actor; "
                "pass the class that it was trained with."
            ) from error

    def create_untrained(self) -> Policy:
        """Return this policy with its initial weights."""
        return HoverPolicy(self.spec, create_actor=self.create_actor)

    def get_identity(self) -> object:
        """Return a value that is equal for policies that compute the same actions."""
        weights = [weight.tolist() for weight in self.state_dict().values()]
        return self.spec.model_copy(update={"seed": 0, "delay_s": None}), self.create_actor, weights

    def limit_threads(self) -> AbstractContextManager[None]:
        """Return a context in which inference uses one thread."""
        return single_threaded_maths()

    @torch.no_grad()
    def transfer_weights_from(self, source: HoverPolicy) -> None:
        """Copy the weights of `source`, which may have fewer actions and other observations."""
        _check_transferable(source.spec, self.spec)
        source_scales = source.spec.get_observation_scales()
        scale_factors = {
            name: scale / source_scales[name]
            for name, scale in self.spec.get_observation_scales().items()
            if name in source_scales
        }
        self.encoder.transfer_weights_from(source.encoder, scale_factors)
        inputs = match_names(self.encoder.output_names, source.encoder.output_names, scale_factors)
        actions = match_names(self.spec.get_action_names(), source.spec.get_action_names(), {})
        self.actor.transfer_weights_from(source.actor, inputs, actions)


def _check_transferable(source: PolicySpec, target: PolicySpec) -> None:
    """Raise `HoverpilotError` unless a `source` policy can initialize a `target` policy."""
    if target.preset != source.preset or target.hidden_sizes != source.hidden_sizes:
        raise HoverpilotError(
            f"--init-from has --policy-preset {source.preset} and --hidden-sizes "
            f"{source.hidden_sizes}; use the same values, or omit --init-from."
        )
    if target.frames != source.frames:
        raise HoverpilotError(
            f"--init-from has --history-s {source.frames * STEP_S:g}; use the same value."
        )
    if not set(source.get_action_names()) <= set(target.get_action_names()):
        raise HoverpilotError(
            f"--init-from has --control-mode {source.task.control_mode}; choose a mode with all of "
            "those channels."
        )
