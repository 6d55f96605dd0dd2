import math

import pytest

from hoverpilot.control.conventions import ELEVATOR, THROTTLE
from hoverpilot.control.height_control import MAX_THRUST_G, compute_thrust
from hoverpilot.control.parameters import HeightParameters
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import GRAVITY_MPS2, STEP_S, State

PARAMETERS = HeightParameters()


def compute_thrust_g(autopilot_state, inputs):
    thrust = compute_thrust(autopilot_state.height, inputs, 0.0, 2 * math.pi, PARAMETERS)
    return thrust / GRAVITY_MPS2


@pytest.mark.parametrize("tilt_rad", [0.0, 0.5])
def test_vertical_thrust_equals_weight(autopilot_state, inputs, build_body_axes, tilt_rad):
    thrust_g = compute_thrust_g(autopilot_state, inputs._replace(axes=build_body_axes(tilt_rad)))
    assert thrust_g * math.cos(tilt_rad) == pytest.approx(1)


def test_point_mass_climbs_to_the_setpoint_without_overshoot(autopilot_state, inputs):
    inputs.setpoint[Setpoint.up] = 2.0
    heights = []
    for _ in range(200):
        acceleration = (compute_thrust_g(autopilot_state, inputs) - 1) * GRAVITY_MPS2
        inputs.motion.sink_rate_mps -= acceleration * STEP_S
        inputs.state[State.down] += inputs.motion.sink_rate_mps * STEP_S
        heights.append(-inputs.state[State.down])
    assert heights[-1] == pytest.approx(2.0, abs=0.005)
    assert max(heights) < 2.005


def test_pending_climb_reduces_the_thrust(autopilot_state, inputs):
    inputs.estimators[THROTTLE].pending_rate_change = 0.2
    assert compute_thrust_g(autopilot_state, inputs) < 0.9


def test_thrust_is_limited(autopilot_state, inputs, build_body_axes):
    inputs.motion.sink_rate_mps = -20.0
    assert compute_thrust_g(autopilot_state, inputs) == pytest.approx(PARAMETERS.min_thrust_g)
    inputs.motion.sink_rate_mps = 20.0
    assert compute_thrust_g(autopilot_state, inputs) == pytest.approx(MAX_THRUST_G)
    diving = inputs._replace(axes=build_body_axes(math.pi))
    assert compute_thrust_g(autopilot_state, diving) == pytest.approx(PARAMETERS.max_dive_thrust_g)


def test_zoom_climb_needs_speed_and_a_nearly_saturated_surface(autopilot_state, inputs):
    inputs.motion.horizontal_velocity_mps = 2 + 0j
    assert compute_thrust_g(autopilot_state, inputs) == pytest.approx(1)
    inputs.estimators[ELEVATOR].trim = 0.9
    assert compute_thrust_g(autopilot_state, inputs) > 2
    inputs.motion.horizontal_velocity_mps = 0j
    assert compute_thrust_g(autopilot_state, inputs) == pytest.approx(1)
