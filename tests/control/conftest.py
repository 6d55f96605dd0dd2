"""Fixtures that run the controllers' functions in the interpreter, on one aircraft's records."""

import math

import numpy as np
import pytest

from hoverpilot.control.autopilot import STATE_DTYPE
from hoverpilot.control.control_inputs import ControlInputs
from hoverpilot.control.conventions import ELEVATOR, RUDDER
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import STEP_S, State


@pytest.fixture
def build_body_axes():
    """`build_body_axes(tilt_rad)` gives axes with the belly facing north, tilted northward."""

    def build_axes(tilt_rad):
        sine, cosine = math.sin(tilt_rad), math.cos(tilt_rad)
        return (sine, 0.0, -cosine), (0.0, 1.0, 0.0), (cosine, 0.0, sine)

    return build_axes


@pytest.fixture
def autopilot_state():
    """The `AutopilotState` of an identified airplane in a steady hover."""
    states = np.zeros(1, STATE_DTYPE)
    states["active_channels"] = True
    states["motion"]["reference_heading"] = 1
    states["motion"]["pressure_ratio"] = 1
    states["estimators"]["effectiveness"] = (40, 40, 12, 40)
    states["estimators"]["lag_s"] = (0.06, 0.06, 0.15, 0.06)
    states["attitude"]["max_angle_of_attack_rad"] = 2 * math.pi
    return states.view(np.recarray)[0]


@pytest.fixture
def inputs(autopilot_state, build_body_axes):
    """The `ControlInputs` of that airplane, 2 m above the ground and exactly at its setpoint."""
    state = np.zeros(len(State))
    state[State.height] = 2.0
    state[State.dt] = STEP_S
    return ControlInputs(
        state=state,
        axes=build_body_axes(0.0),
        setpoint=np.zeros(len(Setpoint)),
        motion=autopilot_state.motion,
        estimators=autopilot_state.estimators,
        active_channels=autopilot_state.active_channels,
        pitch_channel=ELEVATOR,
        yaw_channel=RUDDER,
        is_recovering=False,
    )
