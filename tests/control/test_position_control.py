import numpy as np
import pytest

from hoverpilot.control.conventions import ELEVATOR, RUDDER
from hoverpilot.control.disturbance_observer import update_disturbance
from hoverpilot.control.parameters import DisturbanceParameters, PositionParameters
from hoverpilot.control.position_control import compute_tilt_setpoint
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import GRAVITY_MPS2, STEP_S, State

PARAMETERS = PositionParameters()
ATTITUDE_GAIN_PER_S = 10.0


def compute_tilt(autopilot_state, inputs, disturbance=0j):
    return compute_tilt_setpoint(
        autopilot_state.position, inputs, ATTITUDE_GAIN_PER_S, GRAVITY_MPS2, disturbance, PARAMETERS
    )


def test_tilt_cancels_the_disturbance_at_the_setpoint(autopilot_state, inputs):
    assert compute_tilt(autopilot_state, inputs) == 0
    assert compute_tilt(autopilot_state, inputs, 1 - 2j) == pytest.approx((-1 + 2j) / GRAVITY_MPS2)


def test_point_mass_converges_to_a_setpoint_in_the_frame_of_the_start(autopilot_state, inputs):
    inputs.motion.reference_heading = 1j
    inputs.setpoint[[Setpoint.forward, Setpoint.right]] = 1.0, 0.5
    position = 0j
    for _ in range(300):
        acceleration = GRAVITY_MPS2 * compute_tilt(autopilot_state, inputs)
        inputs.motion.horizontal_velocity_mps += acceleration * STEP_S
        position += inputs.motion.horizontal_velocity_mps * STEP_S
        inputs.state[[State.north, State.east]] = position.real, position.imag
    assert position == pytest.approx(-0.5 + 1j, abs=0.005)


@pytest.mark.parametrize("is_recovering", [False, True])
def test_tilt_is_limited(autopilot_state, inputs, is_recovering):
    inputs.motion.horizontal_velocity_mps = 50 + 0j
    limit = PARAMETERS.recovery_max_tilt_tangent if is_recovering else PARAMETERS.max_tilt_tangent
    tilt = compute_tilt(autopilot_state, inputs._replace(is_recovering=is_recovering))
    assert tilt == pytest.approx(-limit)


def test_bandwidth_stays_near_the_right_half_plane_zero(autopilot_state, inputs):
    inputs.estimators[RUDDER].percussion_distance_m = 0.8
    compute_tilt(autopilot_state, inputs)
    zero_rps = np.sqrt(GRAVITY_MPS2 / 0.8)
    assert autopilot_state.position.attitude_bandwidth_rps == pytest.approx(zero_rps, rel=0.1)


def test_weak_channel_reduces_the_gain_unless_it_is_inactive(autopilot_state, inputs):
    inputs.state[State.north] = 1.0
    nominal_tilt = compute_tilt(autopilot_state, inputs)
    inputs.estimators[RUDDER].effectiveness = 0.4
    assert abs(compute_tilt(autopilot_state, inputs)) < 0.5 * abs(nominal_tilt)
    assert compute_tilt(autopilot_state, inputs._replace(yaw_channel=ELEVATOR)) == nominal_tilt


def test_saturated_elevator_is_relieved_by_accelerating_downwind(autopilot_state, inputs):
    inputs.estimators[ELEVATOR].trim = 1.0  # balances the moment of a wind that blows northward
    assert compute_tilt(autopilot_state, inputs).real > 0


def test_disturbance_excludes_the_force_of_the_surfaces(autopilot_state, inputs):
    inputs.estimators[ELEVATOR].percussion_distance_m = 0.2
    inputs.motion.channels[ELEVATOR].acceleration_rps2 = 10.0
    inputs.motion.channels[ELEVATOR].lateral_acceleration_mps2 = -2.0
    inputs.motion.channels[RUDDER].lateral_acceleration_mps2 = 0.7
    for _ in range(100):
        update_disturbance(
            autopilot_state.disturbance,
            inputs.axes,
            inputs.motion,
            inputs.estimators,
            percussion_scale=1.0,
            attitude_bandwidth_rps=8.0,
            dt=STEP_S,
            parameters=DisturbanceParameters(),
        )
    assert autopilot_state.disturbance.filtered_mps2 == pytest.approx(0.7j)
