import pytest

from hoverpilot.control.conventions import ELEVATOR, RUDDER
from hoverpilot.control.motion import reset_motion, update_motion
from hoverpilot.control.parameters import MotionParameters
from hoverpilot.flight.state import GRAVITY_MPS2, STEP_S, State


def test_accelerations_are_differences_over_the_step(inputs):
    reset_motion(inputs.motion, inputs.state, inputs.axes)
    inputs.state[[State.velocity_east, State.velocity_down, State.q]] = 0.02, -0.04, 0.1
    update_motion(inputs.motion, inputs.state, inputs.axes, MotionParameters())
    assert inputs.motion.thrust_mps2 == pytest.approx(GRAVITY_MPS2 + 0.04 / STEP_S)
    assert inputs.motion.channels[RUDDER].lateral_acceleration_mps2 == pytest.approx(0.02 / STEP_S)
    assert inputs.motion.channels[ELEVATOR].acceleration_rps2 == pytest.approx(-0.1 / STEP_S)
    assert inputs.motion.pressure_ratio > 1


@pytest.mark.parametrize(
    ("height_m", "sink_rate_mps", "expected"),
    [(1.3, 0.0, True), (1.3, 0.01, False), (2.0, 0.0, False)],
)
def test_floor_is_detected_from_a_constant_low_height(inputs, height_m, sink_rate_mps, expected):
    inputs.state[[State.height, State.velocity_down]] = height_m, sink_rate_mps
    update_motion(inputs.motion, inputs.state, inputs.axes, MotionParameters())
    assert inputs.motion.is_on_floor == expected
