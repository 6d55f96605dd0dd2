"""Select the steps of a recording that are valid data for identification.

A recording is a `FlightState` with one column for each step of one aircraft.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from hoverpilot.flight.state import Event, FlightState, Floats, Mask, State
from hoverpilot.identification.kinematics import compute_axis_rates, compute_tilt_deg
from hoverpilot.sim.airframe import MAX_DELAY_S

MOTION_THRESHOLDS = np.array([0.2, 0.2, 0.005, 0.2])
"""For each axis, the rate change in deg/s or m/s that shows the trainer released the aircraft."""
MAX_HOVER_TILT_DEG = 45.0
MAX_HOVER_SPEED_MPS = 4.0
"""Horizontal speed."""
FLOOR_TOLERANCE_M = 0.01
MIN_HEIGHT_RANGE_M = 0.05
"""A recording with a smaller range has a locked throttle axis, and shows no floor."""


@dataclass(frozen=True)
class UsableSteps:
    """The steps of a recording that are in free flight and near a hover.

    Attributes:
        state: The whole recording.
        controls: The (4, steps) controls of the whole recording.
        columns: The indices of the usable steps.
        flight_offsets: For each flight, the index of its first entry in `columns`.
    """

    state: FlightState
    controls: Floats
    columns: NDArray[np.intp]
    flight_offsets: NDArray[np.intp]


def has_moved(state: FlightState, initial_state: FlightState) -> Mask:
    """Return, for each column, whether any rate differs from that of the single `initial_state`."""
    rate_changes = abs(compute_axis_rates(state) - compute_axis_rates(initial_state))
    return np.max(rate_changes - MOTION_THRESHOLDS[:, None], axis=0) > 0


def find_free_flights(state: FlightState) -> list[slice]:
    """Return the columns of each continuous flight, without an initial hold or a final event."""
    is_discontinuity = (state[State.dt] <= 0) | (state[State.event] != Event.none)
    boundaries = sorted({0, *np.flatnonzero(is_discontinuity).tolist(), state.shape[1]})
    flights = []
    for start, stop in pairwise(boundaries):
        if state[State.event, start] == Event.none:
            hold_step_count = int(has_moved(state[:, start:stop], state[:, [start]]).argmax())
            flights.append(slice(start + hold_step_count, stop))
    return flights


def is_hovering(state: FlightState) -> Mask:
    """Return, for each column, whether the aircraft is nose up, slow and off the floor."""
    horizontal_speed_mps = np.hypot(state[State.velocity_north], state[State.velocity_east])
    return (
        (compute_tilt_deg(state) < MAX_HOVER_TILT_DEG)
        & (horizontal_speed_mps < MAX_HOVER_SPEED_MPS)
        & ~_is_on_floor(state)
    )


def _is_on_floor(state: FlightState) -> Mask:
    """Return, for each column, whether the aircraft rests at the recording's minimum height."""
    clearance_m = state[State.height] - state[State.height].min()
    return (
        (clearance_m < FLOOR_TOLERANCE_M)
        & (state[State.velocity_down] == 0)
        & (clearance_m.max() > MIN_HEIGHT_RANGE_M)
    )


def select_usable_steps(state: FlightState, controls: Floats) -> UsableSteps:
    """Select the hovering steps of each free flight, after its first `MAX_DELAY_S`.

    Until then, the aircraft may be responding to controls that were sent before the flight.
    """
    times_s = np.cumsum(state[State.dt], dtype=float)
    hover_mask = is_hovering(state)
    flight_columns = []
    for flight in find_free_flights(state):
        is_usable = hover_mask[flight] & (times_s[flight] > times_s[flight.start] + MAX_DELAY_S)
        if is_usable.any():
            flight_columns.append(np.arange(flight.start, flight.stop)[is_usable])
    step_counts = np.array([len(columns) for columns in flight_columns], np.intp)
    columns = np.concatenate([np.empty(0, np.intp), *flight_columns])
    return UsableSteps(state, controls, columns, np.cumsum(step_counts) - step_counts)
