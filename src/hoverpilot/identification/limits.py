"""The task's default failure limits, applied to a plant that is flown without a task."""

import math

from hoverpilot.flight.state import BOUNDARY_RADIUS_M, Event, FlightState, State
from hoverpilot.task.rows import MIN_HEIGHT_M

FLOOR_PROXIMITY_HEIGHT_M = 1.5
"""Below this height, an aircraft that does not move vertically may be resting on the floor."""


def has_failed(state: FlightState) -> bool:
    """Return whether the first aircraft meets the task's `crash`, `too_low` or `boundary`."""
    aircraft = state[:, 0]
    has_crashed = aircraft[State.event] == Event.crashed
    is_too_low = aircraft[State.height] < MIN_HEIGHT_M
    is_out_of_bounds = math.hypot(aircraft[State.north], aircraft[State.east]) > BOUNDARY_RADIUS_M
    return bool(has_crashed or is_too_low or is_out_of_bounds)
