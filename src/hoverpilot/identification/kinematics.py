"""Rates and attitude from a flight state, for each of its columns."""

import numpy as np

from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.state import Doubles, FlightState, State
from hoverpilot.support.kernels import compute_body_axes

CHANNEL_COUNT = len(CHANNELS)
THROTTLE_INDEX = CHANNELS.index("throttle")


def compute_axis_rates(state: FlightState) -> Doubles:
    """Return the rate that each channel's positive control increases, as (4, columns).

    The rows follow `CHANNELS`. They are in deg/s, except for the throttle's climb rate in m/s.
    """
    p, q, r = np.degrees(state[State.p : State.r + 1], dtype=float)
    return np.array([p, -q, -state[State.velocity_down], r])


def compute_body_frame(state: FlightState) -> Doubles:
    """Return the nose, right wing and belly directions in north-east-down, as (3, 3, columns)."""
    return np.array(compute_body_axes.py_func(*state[State.qw : State.qz + 1]), float)


def compute_tilt_deg(state: FlightState) -> Doubles:
    """Return the angle between the nose and the vertical, for each column."""
    nose_down = compute_body_frame(state)[0, 2]
    return np.degrees(np.arccos(np.clip(-nose_down, -1, 1)))
