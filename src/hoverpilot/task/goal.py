"""A task's `goal` table, and the sampler of each episode's random, stationary setpoint."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import Channel
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import Doubles, Floats
from hoverpilot.support.options import Options
from hoverpilot.support.ranges import accept_range
from hoverpilot.task.modes import ControlMode


class _GoalOptions(Options):
    """The keys of `goal`. Each is a number or a range, relative to the flight's origin."""

    forward_m: Annotated[Any, accept_range(-1000, 1000)] = 0
    right_m: Annotated[Any, accept_range(-1000, 1000)] = 0
    up_m: Annotated[Any, accept_range(-1000, 1000)] = 0
    roll_deg: Annotated[Any, accept_range(-180, 180)] = 0


class _GoalAxis(NamedTuple):
    row: Setpoint
    channel: Channel
    """The channel that must be active for the aircraft to move along this axis."""
    unit_scale: float = 1.0
    """Converts the key's unit to that of `row`."""


_GOAL_AXES = {
    "forward_m": _GoalAxis(Setpoint.forward, "elevator"),
    "right_m": _GoalAxis(Setpoint.right, "rudder"),
    "up_m": _GoalAxis(Setpoint.up, "throttle"),
    "roll_deg": _GoalAxis(Setpoint.roll, "aileron", math.radians(1)),
}


def parse_goal(table: Mapping[str, Any], mode: ControlMode) -> Doubles:
    """Validate a `goal` table, and return the bounds of each setpoint row, (len(Setpoint), 2)."""
    bounds = np.zeros((len(Setpoint), 2))
    for name, value in _GoalOptions.parse(table, "goal").get_explicit_values().items():
        axis = _GOAL_AXES[name]
        bounds[axis.row] = np.multiply(value, axis.unit_scale)
        if bounds[axis.row].any() and axis.channel not in mode.channels:
            raise HoverpilotError(
                f"goal: {name} needs the {axis.channel}; set it to 0, or use a control_mode with "
                "that channel."
            )
    return bounds


class GoalSampler:
    """Samples setpoints uniformly within `bounds`, a result of `parse_goal`.

    Raises `HoverpilotError` if a goal can lie outside `arena_radius_m`, where 0 is an open field.
    """

    def __init__(self, bounds: Doubles, arena_radius_m: float) -> None:
        max_distance_m = math.hypot(*abs(bounds[[Setpoint.forward, Setpoint.right]]).max(1))
        if 0 < arena_radius_m <= max_distance_m:
            raise HoverpilotError(
                f"goal: it lies up to {max_distance_m:.3g} m from the origin, but arena_radius_m "
                f"is {arena_radius_m:g}; reduce forward_m and right_m, or enlarge the arena."
            )
        self.rng = np.random.default_rng()
        self._bounds = bounds

    def sample_setpoints(self, count: int) -> Floats:
        """Return a setpoint table of shape (len(Setpoint), `count`)."""
        low, high = self._bounds.T
        return self.rng.uniform(low, high, (count, len(Setpoint))).T.astype(np.float32)
