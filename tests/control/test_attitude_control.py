import math

import pytest

from hoverpilot.control.attitude_control import (
    UNLIMITED_ANGLE_RAD,
    compute_rate_correction,
    update_angle_of_attack_limit,
    update_attitude_errors,
)
from hoverpilot.control.conventions import AILERON, ELEVATOR, RUDDER
from hoverpilot.control.parameters import AttitudeParameters
from hoverpilot.flight.setpoint import Setpoint

PARAMETERS = AttitudeParameters()


@pytest.fixture
def attitude(autopilot_state):
    return autopilot_state.attitude


def test_tilt_and_roll_errors_are_independent(attitude, inputs):
    inputs.setpoint[Setpoint.roll] = 0.4
    update_attitude_errors(attitude, inputs, math.tan(0.1) * (0.6 - 0.8j), PARAMETERS)
    assert attitude.error_rad[[AILERON, ELEVATOR, RUDDER]] == pytest.approx([0.4, 0.06, -0.08])


def test_roll_error_takes_the_shorter_direction(attitude, inputs):
    inputs.setpoint[Setpoint.roll] = 4 * math.pi - 0.2
    update_attitude_errors(attitude, inputs, 0j, PARAMETERS)
    assert attitude.error_rad[AILERON] == pytest.approx(-0.2)


def test_aircraft_banks_only_into_a_large_tilt_error(attitude, inputs):
    direction = 0.6 + 0.8j
    update_attitude_errors(attitude, inputs, math.tan(0.5) * direction, PARAMETERS)
    assert attitude.error_rad[AILERON] == 0
    update_attitude_errors(attitude, inputs, math.tan(1.2) * direction, PARAMETERS)
    expected_error = -PARAMETERS.bank_gain * math.atan2(0.8, 0.6)
    assert attitude.error_rad[AILERON] == pytest.approx(expected_error)


def test_rate_correction_is_linear_until_braking_limits_it(autopilot_state, attitude, inputs):
    rate = autopilot_state.rates[ELEVATOR]
    rate.gain_per_s = 20.0
    attitude.error_rad[ELEVATOR] = 1e-4
    correction = compute_rate_correction(attitude, inputs, ELEVATOR, rate, PARAMETERS)
    assert correction == pytest.approx(1e-4 * PARAMETERS.attitude_gain_ratio * 20, rel=1e-3)

    inputs.estimators[ELEVATOR].effectiveness = 2.0
    attitude.error_rad[ELEVATOR] = 1.5
    correction = compute_rate_correction(attitude, inputs, ELEVATOR, rate, PARAMETERS)
    stopping_angle_rad = correction**2 / (2 * 2.0)
    assert 1.0 < stopping_angle_rad < 1.5


def test_saturated_elevator_makes_a_recovery_wing_borne(attitude, inputs, build_body_axes):
    level_flight = inputs._replace(axes=build_body_axes(math.pi / 2), is_recovering=True)
    inputs.motion.horizontal_velocity_mps = 15 + 0j
    inputs.motion.axial_airspeed_mps = 15.0
    inputs.estimators[ELEVATOR].trim = -0.9
    update_angle_of_attack_limit(attitude, level_flight, PARAMETERS)
    assert attitude.max_angle_of_attack_rad == UNLIMITED_ANGLE_RAD

    for _ in range(20):
        update_angle_of_attack_limit(attitude, level_flight, PARAMETERS)
    update_attitude_errors(attitude, level_flight, 0j, PARAMETERS)
    assert attitude.error_rad[ELEVATOR] == pytest.approx(-PARAMETERS.stall_angle_rad, abs=0.01)

    inputs.motion.horizontal_velocity_mps = 1 + 0j
    update_angle_of_attack_limit(attitude, level_flight, PARAMETERS)
    assert not attitude.is_wing_borne
