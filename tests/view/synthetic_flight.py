"""A flight log constructed from given signals, without a simulator."""

import numpy as np

from hoverpilot.flight.log import FlightLog
from hoverpilot.flight.rotations import compute_hover_attitude
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import STEP_S, State, create_empty_state
from hoverpilot.task.options import TaskOptions
from hoverpilot.view.flight_metrics import analyze_last_interval

STEP_COUNT = 500


def analyze_synthetic_flight(
    compute_north_m, setpoint_speed_mps=0.0, arena_radius_m=6.0, controls=0.0
):
    """Return the analysis of a 10 s hover at a height of 2 m, with the belly facing north.

    Args:
        compute_north_m: Maps an array of times in seconds to the north position.
        setpoint_speed_mps: The speed at which the position setpoint moves north.
        arena_radius_m: The radius of the boundary, or 0 for none.
        controls: A constant, or an array of shape (4, `STEP_COUNT`).
    """
    time_s = STEP_S * np.arange(STEP_COUNT)
    state = create_empty_state(STEP_COUNT)
    state[State.qw : State.qz + 1] = compute_hover_attitude(0.0)[:, None]
    state[State.height] = 2
    state[State.north] = compute_north_m(time_s)
    state[State.dt, 1:] = STEP_S
    setpoint = np.zeros((len(Setpoint), STEP_COUNT), np.float32)
    setpoint[Setpoint.forward] = setpoint_speed_mps * time_s
    controls = np.full((4, STEP_COUNT), controls, np.float32)
    flight_numbers = np.ones(STEP_COUNT, int)
    log = FlightLog("all", flight_numbers, time_s, state, controls, setpoint, arena_radius_m)
    return analyze_last_interval(log, np.inf, TaskOptions())
