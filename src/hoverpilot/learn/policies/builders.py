"""The functions that build each preset's encoder and actor from a `PolicySpec`."""

import torch

from hoverpilot.flight.channels import CHANNELS
from hoverpilot.learn.policies.actors import Actor, GainActor, GruActor, MlpActor, ResidualActor
from hoverpilot.learn.policies.disturbance_observer import DisturbanceObserver
from hoverpilot.learn.policies.encoders import Encoder, FrameStack, OracleEncoder
from hoverpilot.pilot.policies import PolicySpec

type PolicyModules = tuple[Encoder, Actor]

GRU_FRAME_COUNT = 2
"""A GRU learns the small difference between consecutive frames slowly, so it is an input."""


def build_gain_policy(spec: PolicySpec) -> PolicyModules:
    """Build a linear controller, behind a disturbance observer if `spec` has one."""
    scales = spec.get_observation_scales()
    names = list(scales)
    encoder = Encoder(names)
    if spec.has_disturbance_observer:
        weight, expression = spec.task.get_reward_terms().get("tracking", (0.0, ""))
        is_squared_error = (
            expression == f"(tracking_long_deg / {scales.get('tracking_long_deg')}) ** 2"
        )
        encoder = DisturbanceObserver(scales, weight if is_squared_error else 0.0)
    return encoder, GainActor(spec.task.mode, names)


def build_residual_policy(spec: PolicySpec) -> PolicyModules:
    """Build a fixed controller with a learned residual."""
    names = list(spec.get_observation_scales())
    return Encoder(names), ResidualActor(spec.task.mode, names, spec.hidden_sizes)


@torch.no_grad()
def build_network_policy(
    spec: PolicySpec, encoder: Encoder, actor_class: type[MlpActor | GruActor] = MlpActor
) -> PolicyModules:
    """Build an `actor_class` on the outputs of `encoder`.

    An action that has a channel's name is initialized to that channel's trim, and any other to 0.
    Inputs that the encoder adds to the observation get zero weights; random ones would add noise.
    """
    trims: dict[str, float | None] = {axis.channel: axis.trim for axis in spec.task.mode.axes}
    if spec.twin:
        trims = dict(zip(CHANNELS, spec.twin.hover_trim, strict=True))
    initial_actions = [trims.get(name) or 0.0 for name in spec.get_action_names()]
    actor = actor_class(len(encoder.output_names), spec.hidden_sizes, initial_actions)

    observation_names = spec.get_observation_scales().keys()
    is_added_input = [name not in observation_names for name in encoder.output_names]
    input_weights, _ = actor.network.get_layers()[0]
    input_weights[is_added_input] = 0
    return encoder, actor


def build_mlp_policy(spec: PolicySpec) -> PolicyModules:
    """Build a perceptron on the current observation."""
    return build_network_policy(spec, Encoder(list(spec.get_observation_scales())))


def build_history_policy(spec: PolicySpec) -> PolicyModules:
    """Build a perceptron on the last `spec.frames` observations."""
    return build_network_policy(spec, FrameStack(list(spec.get_observation_scales()), spec.frames))


def build_gru_policy(spec: PolicySpec) -> PolicyModules:
    """Build a recurrent actor on the last `GRU_FRAME_COUNT` observations."""
    encoder = FrameStack(list(spec.get_observation_scales()), GRU_FRAME_COUNT)
    return build_network_policy(spec, encoder, GruActor)


def build_oracle_policy(spec: PolicySpec) -> PolicyModules:
    """Build a perceptron on the last `spec.frames` observations and the privileged values."""
    encoder = OracleEncoder(list(spec.get_observation_scales()), spec.frames, spec.privileged)
    return build_network_policy(spec, encoder)
