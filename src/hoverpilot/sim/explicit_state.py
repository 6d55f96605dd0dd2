"""Validation of a flight state that a user supplies to reset the built-in simulator."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hoverpilot.errors import HoverpilotError, suggest_nearest
from hoverpilot.flight.rotations import compute_hover_attitude
from hoverpilot.flight.state import START_HEIGHT_M, FlightState, State, create_empty_state

SETTABLE_NAMES = tuple(row.name for row in State if row < State.dt)
"""The rows from `dt` on describe the last step, and are 0 after a reset."""
QUATERNION_NAMES = ("qw", "qx", "qy", "qz")
MAX_MAGNITUDE = 10_000
MIN_QUATERNION_NORM = 1e-6


def parse_state(values: Mapping[str, ArrayLike] | ArrayLike, aircraft_count: int) -> FlightState:
    """Return `values` as a `FlightState` with a unit quaternion, or raise `HoverpilotError`.

    `values` is a `FlightState`, one column of it, or a mapping from names of `State` to a number or
    to one number for each aircraft. Omitted rows are those of a stationary hover at the origin,
    `START_HEIGHT_M` above the ground, with the belly toward north.
    """
    rows = values if isinstance(values, Mapping) else _name_rows(values)
    state = create_empty_state(aircraft_count)
    attitude = state[State.qw : State.qz + 1]
    attitude[:] = compute_hover_attitude(0.0)[:, None]
    for name, value in rows.items():
        if name not in SETTABLE_NAMES:
            hint = suggest_nearest(str(name), SETTABLE_NAMES)
            raise HoverpilotError(f"A state has no {name!r}; {hint}")
        state[State[name]] = _parse_row(name, value, aircraft_count)
    if "height" not in rows:
        state[State.height] = START_HEIGHT_M - state[State.down]
    if (state[State.height] < 0).any():
        raise HoverpilotError("The state is below the ground; give a height of at least 0.")

    component_count = sum(name in rows for name in QUATERNION_NAMES)
    norm = np.linalg.norm(attitude, axis=0)
    if 0 < component_count < len(QUATERNION_NAMES) or (norm < MIN_QUATERNION_NORM).any():
        raise HoverpilotError("Give a state's attitude as all of qw, qx, qy and qz, not all 0.")
    attitude /= norm
    return state


def _name_rows(state: Any) -> dict[str, ArrayLike]:
    """Return the settable rows of a `FlightState`, or of one column, by name."""
    is_sequence = isinstance(state, list | tuple) or getattr(state, "ndim", 0) > 0
    if not is_sequence or len(state) != len(State):
        raise HoverpilotError(
            f"Give a state as a dict such as {{'height': 5}}, or as an array of {len(State)} rows."
        )
    return {name: state[State[name]] for name in SETTABLE_NAMES}


def _parse_row(name: str, value: ArrayLike, aircraft_count: int) -> ArrayLike:
    """Return `value` with shape (aircraft_count,). `name` identifies it in the error."""
    try:
        row = np.broadcast_to(np.asarray(value, float), aircraft_count)
    except TypeError, ValueError:
        row = np.array(np.nan)
    if not (abs(row) <= MAX_MAGNITUDE).all():
        raise HoverpilotError(
            f"Give the state's {name} as a number, or an array of shape ({aircraft_count},), "
            f"from -{MAX_MAGNITUDE} to {MAX_MAGNITUDE}."
        )
    return row
