"""Weight tying that makes the actor equivariant, and the critic invariant, under a symmetry.

A hover is symmetric under a quarter turn about the nose, which maps the elevator to the rudder.
Unlike a reflection, this rotation also preserves the motor's torque. A control mode with only one
of those two channels uses the reflection.

The symmetry is exact in the networks' inputs. Encoders and input normalization are not tied.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hoverpilot.learn.policies.actors import GruActor, MlpActor
from hoverpilot.learn.policies.critic import Critic
from hoverpilot.learn.policies.mlp import Mlp
from hoverpilot.learn.policies.policy import HoverPolicy
from hoverpilot.task.modes import ELEVATOR_AXIS, RUDDER_AXIS, ControlAxis, ControlMode

type Projection = Callable[[Tensor], Tensor]
"""Projects a parameter, or its gradient, onto the subspace of symmetric weights."""

REFLECTION_ORDER = 2
QUARTER_TURN_ORDER = 4

_SIGNED_PRIVILEGED_PAIRS = (("air_w", "air_v"), ("elevator_trim", "rudder_trim"))
"""The elevator's and the rudder's privileged values that transform like those two controls."""
_UNSIGNED_PRIVILEGED_PAIRS = (
    ("elevator_power_dps2", "rudder_power_dps2"),
    ("pitch_damping_per_s", "yaw_damping_per_s"),
)
"""The privileged values that a quarter turn exchanges, and that a reflection preserves."""


class Symmetry(NamedTuple):
    """A signed permutation of observations and actions, which generates a cyclic group."""

    images: dict[str, tuple[str, float]]
    """The name and sign to which each name is mapped. A missing name is invariant."""
    order: int
    """The number of applications that equals the identity."""

    def get_image(self, name: str) -> tuple[str, float]:
        """Return the name to which `name` is mapped, and the sign that it takes.

        A derived input, such as "elevator change 2" or "true air_w", is mapped word by word.
        """
        images = [self.images.get(word, (word, 1.0)) for word in name.split()]
        return " ".join(word for word, _ in images), math.prod(sign for _, sign in images)


class _SignedPermutation(NamedTuple):
    """The index to which each unit of a layer is mapped, and the sign that it takes."""

    indices: list[int]
    signs: list[float]


def build_symmetry(mode: ControlMode) -> Symmetry:
    """Return the quarter turn if `mode` has both elevator and rudder, otherwise the reflection."""
    elevator_signs = _get_response_signs(ELEVATOR_AXIS)
    rudder_signs = _get_response_signs(RUDDER_AXIS)
    for elevator_name, rudder_name in _SIGNED_PRIVILEGED_PAIRS:
        elevator_signs[elevator_name] = 1.0
        rudder_signs[rudder_name] = 1.0
    if not {"elevator", "rudder"} <= set(mode.channels):
        images = {name: (name, -1.0) for name in elevator_signs | rudder_signs}
        return Symmetry(images, REFLECTION_ORDER)
    images = {}
    for elevator_name, rudder_name in zip(elevator_signs, rudder_signs, strict=True):
        sign = elevator_signs[elevator_name] * rudder_signs[rudder_name]
        images[elevator_name] = (rudder_name, sign)
        images[rudder_name] = (elevator_name, -sign)
    for elevator_name, rudder_name in _UNSIGNED_PRIVILEGED_PAIRS:
        images[elevator_name] = (rudder_name, 1.0)
        images[rudder_name] = (elevator_name, 1.0)
    return Symmetry(images, QUARTER_TURN_ORDER)


@torch.no_grad()
def tie_weights(policy: HoverPolicy, critic: Critic, untrained: bool) -> dict[Tensor, Projection]:
    """Return the projection for each parameter of the actor and of the critic.

    If `untrained`, also project those parameters in place.
    """
    actor = policy.actor
    assert isinstance(actor, MlpActor | GruActor)
    spec = policy.spec
    environment_images = spec.get_environment_class().quarter_turn_symmetry
    if environment_images:
        symmetry = Symmetry(environment_images, QUARTER_TURN_ORDER)
    else:
        symmetry = build_symmetry(policy.task.mode)
    order = symmetry.order

    projections: dict[Tensor, Projection] = {}
    actor_outputs = _build_permutation(spec.get_action_names(), symmetry)
    if isinstance(actor, GruActor):
        # Adjacent units are tied, so that their initial time constants keep their range.
        tied_units = _build_cyclic_shift(order, order)
        state = _concatenate_permutations([tied_units] * (actor.memory_size // order))
        gru_inputs = _concatenate_permutations(
            [state] * (actor.gru_input_size // actor.memory_size)
        )
        projections[actor.recurrent] = _build_projection([(state, gru_inputs)], order)
        projections[actor.readout] = _build_projection([(state, actor_outputs)], order)
        actor_outputs = _concatenate_permutations([gru_inputs, actor_outputs])

    critic_input_names = list(spec.get_observation_scales())
    if len(critic.normaliser.mean):
        critic_input_names += [f"true {name}" for name in spec.privileged]
    networks = (
        (actor.network, policy.encoder.output_names, actor_outputs),
        (critic.network, critic_input_names, _build_permutation(["value"], symmetry)),
    )
    for network, input_names, outputs in networks:
        inputs = _build_permutation(input_names, symmetry)
        projections[network.packed] = _build_network_projection(network, inputs, outputs, order)

    if untrained:
        for parameter, project in projections.items():
            parameter.copy_(project(parameter))
        for network, _, _ in networks:
            for matrix in network.get_layer_matrices(network.packed)[:-1]:
                matrix *= order**0.5  # restores the variance that averaging removed
    return projections


def _get_response_signs(axis: ControlAxis) -> dict[str, float]:
    """Return, for each observation of `axis`, the sign of its response to a positive control."""
    signs = dict.fromkeys([*axis.observations, *axis.setpoint_observations], 1.0)
    return signs | {gain.feature: -gain.sign for gain in axis.gains}


def _build_permutation(names: Sequence[str], symmetry: Symmetry) -> _SignedPermutation:
    """Return the action of `symmetry` on a layer whose units have `names`."""
    images = [symmetry.get_image(name) for name in names]
    return _SignedPermutation(
        indices=[names.index(name) for name, _ in images], signs=[sign for _, sign in images]
    )


def _build_cyclic_shift(width: int, order: int) -> _SignedPermutation:
    """Return the action of a symmetry on a hidden layer: a shift by `1 / order` of its width."""
    return _SignedPermutation(np.roll(range(width), width // order).tolist(), [1.0] * width)


def _concatenate_permutations(parts: Sequence[_SignedPermutation]) -> _SignedPermutation:
    """Return the permutation of a layer that consists of `parts`, in order."""
    indices: list[int] = []
    signs: list[float] = []
    for part in parts:
        offset = len(indices)
        indices += [offset + index for index in part.indices]
        signs += part.signs
    return _SignedPermutation(indices, signs)


def _build_network_projection(
    network: Mlp, inputs: _SignedPermutation, outputs: _SignedPermutation, order: int
) -> Projection:
    """Return the projection for `network.packed`."""
    hidden_layers = [_build_cyclic_shift(width, order) for width in network.sizes[1:-1]]
    bias_row = _SignedPermutation([0], [1.0])  # its constant input is invariant
    matrices = [
        (_concatenate_permutations([rows, bias_row]), columns)
        for rows, columns in pairwise([inputs, *hidden_layers, outputs])
    ]
    return _build_projection(matrices, order)


def _build_projection(
    matrices: Sequence[tuple[_SignedPermutation, _SignedPermutation]], order: int
) -> Projection:
    """Return the function that averages a parameter over the cyclic group of size `order`.

    The parameter holds consecutive row-major matrices. `matrices` gives the permutation of the
    rows and that of the columns of each.
    """
    weights = _concatenate_permutations([_flatten_permutations(*matrix) for matrix in matrices])

    # Row k is the signed permutation of the weights after k applications of the symmetry.
    indices = np.tile(np.arange(len(weights.indices)), (order, 1))
    signs = np.ones(indices.shape, np.float32)
    for power in range(1, order):
        indices[power] = np.take(weights.indices, indices[power - 1])
        signs[power] = np.take(weights.signs, indices[power - 1]) * signs[power - 1]
    coefficients = signs / order

    def project_weights(parameter: Tensor) -> Tensor:
        average = (parameter.numpy(force=True).take(indices) * coefficients).sum(0)
        return torch.from_numpy(average).view_as(parameter).to(parameter.device)

    return project_weights


def _flatten_permutations(
    rows: _SignedPermutation, columns: _SignedPermutation
) -> _SignedPermutation:
    """Return the permutation of a row-major matrix's elements, given those of its two axes."""
    row_offsets = np.array(rows.indices) * len(columns.indices)
    return _SignedPermutation(
        indices=np.add.outer(row_offsets, columns.indices).ravel().tolist(),
        signs=np.outer(rows.signs, columns.signs).ravel().tolist(),
    )
