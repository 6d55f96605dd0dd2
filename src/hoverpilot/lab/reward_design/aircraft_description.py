"""Measurement of the aircraft's initial states and step responses, for the system prompt."""

from itertools import product

import numpy as np

from hoverpilot.envs.core import BuiltinCore
from hoverpilot.flight.channels import Channel
from hoverpilot.flight.state import STEP_S
from hoverpilot.sim.conditions import Scenario
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import Feature

AIRCRAFT_COUNT = 256
RANGE_PERCENTILES = (5, 95)
INITIAL_STATE_FEATURES = (
    Feature.radial_m,
    Feature.altitude_error_m,
    Feature.speed_mps,
    Feature.tilt_deg,
    Feature.roll_rate_dps,
)
STEP_RESPONSES: dict[Channel, tuple[Feature, float]] = {
    "aileron": (Feature.roll_rate_dps, 2.0),
    "elevator": (Feature.pitch_rate_dps, 0.3),
    "throttle": (Feature.climb_mps, 0.5),
    "rudder": (Feature.yaw_rate_dps, 0.3),
}
"""For each channel, the feature that is measured and the duration of the input in seconds."""


def describe_aircraft(task: TaskOptions, scenario: Scenario) -> str:
    """Simulate the scenario, and describe its initial states and responses to full deflection.

    The result is prompt text, which stored searches depend on; see `prompts`.
    """
    core = _create_core(task, scenario, task.control_mode)
    neutral_controls = np.array([task.get_initial_controls()] * AIRCRAFT_COUNT, np.float32)
    core.step(neutral_controls[:, task.mode.channel_indices])
    initial_ranges = ", ".join(_format_range(core, feature) for feature in INITIAL_STATE_FEATURES)
    lines = [f"At the start: {initial_ranges}."]
    for channel, deflection in product(task.mode.channels, (-1, 1)):
        feature, duration_s = STEP_RESPONSES[channel]
        core = _create_core(task, scenario, channel)
        for _ in range(round(duration_s / STEP_S)):
            core.step(np.full((AIRCRAFT_COUNT, 1), deflection, np.float32))
        response_range = _format_range(core, feature)
        lines.append(f"After {duration_s:g} s of {channel} at {deflection:+}: {response_range}.")
    return "\n".join(lines)


def _create_core(task: TaskOptions, scenario: Scenario, control_mode: str) -> BuiltinCore:
    """Return a reset environment for `task` in another control mode."""
    task = task.model_copy(update={"control_mode": control_mode})
    core = BuiltinCore(task, scenario, AIRCRAFT_COUNT, seed=0)
    core.reset()
    return core


def _format_range(core: BuiltinCore, feature: Feature) -> str:
    """Format the `RANGE_PERCENTILES` of the feature's current value over all aircraft."""
    low, high = np.percentile(core.features.table[feature], RANGE_PERCENTILES).round(1)
    return f"{feature.name} {low:zg} to {high:zg}"
