"""Deriving a policy's spec from training settings."""

from hoverpilot.flight.channels import ChannelOptions
from hoverpilot.identification.control_range import (
    REAL_TIME_CONTROL_RANGES,
    estimate_control_ranges,
)
from hoverpilot.learn.plugins import load_plugins
from hoverpilot.learn.presets import get_presets
from hoverpilot.learn.settings import Settings
from hoverpilot.pilot.policies import PolicySpec
from hoverpilot.sim.plant import SimPlant
from hoverpilot.sim.twin import Twin
from hoverpilot.task.options import RewardTerm, TaskOptions

DELAY_SAMPLE_COUNT = 256
"""The number of aircraft that are sampled to estimate a scenario's maximum delay."""


def build_policy_spec(
    settings: Settings,
    twin: Twin | None,
    source_spec: PolicySpec | None = None,
    is_resumed: bool = False,
    changes_plant: bool = False,
) -> PolicySpec:
    """Return the spec of the policy that `settings` train on `twin`.

    `source_spec` is that of the resumed checkpoint if `is_resumed`, and else that of the parent.
    `changes_plant` is true for a run that is resumed in another simulator.
    """
    capabilities = settings.plant.backend.capabilities
    delay_s = source_spec.delay_s if source_spec else None
    if capabilities.has_privileged_state:
        delay_s = _estimate_max_delay_s(settings, twin)

    control_ranges = source_spec.get_control_ranges() if source_spec else REAL_TIME_CONTROL_RANGES
    if capabilities.has_configurable_conditions:
        control_ranges = estimate_control_ranges(settings.plant.build_scenario("mix", twin))

    condition_overrides = settings.plant.get_condition_overrides()
    if source_spec and not capabilities.has_configurable_conditions:
        # The source's wind and spreads are for later simulated flights.
        merged_options = settings.plant.inherit_conditions(source_spec.condition_overrides)
        condition_overrides = merged_options.get_condition_overrides()

    has_disturbance_observer = bool(source_spec and source_spec.has_disturbance_observer)
    is_new_plant = changes_plant or not is_resumed
    if is_new_plant and capabilities.is_real_time and settings.policy.policy_preset == "none":
        # A real-time simulator's aircraft has its own trim and wind, which gains cannot cancel.
        has_disturbance_observer = True

    spec = PolicySpec(
        task=_build_task(settings, source_spec if is_resumed else None),
        preset=settings.policy.policy_preset,
        hidden_sizes=settings.policy.hidden_sizes,
        frames=settings.policy.frames,
        seed=settings.run.seed,
        environment=get_presets()[settings.policy.policy_preset].environment,
        privileged=source_spec.privileged if source_spec else SimPlant.privileged_names,
        twin=twin,
        condition_overrides=condition_overrides,
        channels=ChannelOptions.parse_known_fields(dict(settings.plant)),
        delay_s=delay_s,
        control_ranges=control_ranges,
        has_disturbance_observer=has_disturbance_observer,
    )
    for plugin in load_plugins().values():
        spec = plugin.amend_spec(spec, settings)
    return spec


def _build_task(settings: Settings, resumed_spec: PolicySpec | None) -> TaskOptions:
    """Return the task of `settings`, with the preset's observations and the `effort` term."""
    task = settings.task
    scales = resumed_spec.task.scales if resumed_spec else task.scales
    if get_presets()[settings.policy.policy_preset].observes_controls:
        configured_names = {*task.observations(), *scales, *task.observe}
        scales = scales | {
            channel: 1.0 for channel in task.mode.channels if channel not in configured_names
        }
    reward = task.reward
    tilt_channels = sorted({"elevator", "rudder"}.intersection(task.mode.channels))
    if settings.ppo.effort_weight and tilt_channels:
        expression = " + ".join(f"{channel}_recent ** 2" for channel in tilt_channels)
        effort_term = RewardTerm(weight=-settings.ppo.effort_weight, expression=expression)
        reward = {"effort": effort_term} | reward
    return task.model_copy(update={"scales": scales, "reward": reward})


def _estimate_max_delay_s(settings: Settings, twin: Twin | None) -> float:
    plant = SimPlant(DELAY_SAMPLE_COUNT, settings.plant.build_scenario("mix", twin), seed=0)
    delays_s = plant.privileged_state[plant.privileged_names.index("delay_s")]
    return round(float(delays_s.max()), 3)
