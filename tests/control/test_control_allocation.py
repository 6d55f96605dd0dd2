import numpy as np
import pytest

from hoverpilot.control.control_allocation import (
    add_residual_acceleration,
    compute_feedback_control,
)
from hoverpilot.control.conventions import CHANNEL_COUNT, ELEVATOR
from hoverpilot.control.excitation import (
    MAX_EXTENSION_S,
    PERIODS_S,
    add_square_wave,
    is_excitation_required,
    start_excitation,
)
from hoverpilot.control.parameters import AllocationParameters, ExcitationParameters

PARAMETERS = AllocationParameters()
EXCITATION = ExcitationParameters()


@pytest.mark.parametrize(("effectiveness", "expected_control"), [(40.0, 0.3), (-20.0, -0.3)])
def test_control_inverts_the_effectiveness(autopilot_state, effectiveness, expected_control):
    allocation = autopilot_state.allocations[ELEVATOR]
    estimator = autopilot_state.estimators[ELEVATOR]
    allocation.desired_acceleration = 8.0
    estimator.trim = 0.1
    control = compute_feedback_control(allocation, estimator, effectiveness, False, PARAMETERS)
    assert control == pytest.approx(expected_control)


@pytest.mark.parametrize(("is_recovering", "expected_control"), [(False, 0.1), (True, 0.2)])
def test_evidence_of_reversal_reduces_feedback_in_a_hover(
    autopilot_state, is_recovering, expected_control
):
    allocation = autopilot_state.allocations[ELEVATOR]
    estimator = autopilot_state.estimators[ELEVATOR]
    allocation.desired_acceleration = 8.0
    estimator.sign_reversal_score = PARAMETERS.half_feedback_reversal_score
    control = compute_feedback_control(allocation, estimator, 40.0, is_recovering, PARAMETERS)
    assert control == pytest.approx(expected_control)


def test_residual_can_undo_a_deep_saturation(autopilot_state):
    allocation = autopilot_state.allocations[ELEVATOR]
    allocation.desired_acceleration = 400.0
    add_residual_acceleration(allocation, trim=0.0, effectiveness=40.0, residual=-12.0)
    assert allocation.desired_acceleration / 40 == pytest.approx(0.8)
    assert allocation.residual_control == pytest.approx(-0.2)


@pytest.mark.parametrize("channel", range(CHANNEL_COUNT))
def test_square_wave_is_symmetric_and_survives_saturation(channel):
    times_s = 1.0 + PERIODS_S[channel] * (np.arange(20) + 0.3) / 20
    controls = [add_square_wave(5.0, channel, 400.0, t, False, EXCITATION) for t in times_s]
    assert max(controls) == pytest.approx(1)
    assert np.mean(controls) == pytest.approx(1 - EXCITATION.min_amplitude)


@pytest.mark.parametrize(
    ("time_s", "t_statistic", "expected"),
    [(0.1, 50.0, True), (1.0, 50.0, False), (1.0, 1.0, True), (MAX_EXTENSION_S + 1, 1.0, False)],
)
def test_excitation_is_extended_while_the_estimate_is_not_significant(
    autopilot_state, time_s, t_statistic, expected
):
    excitation = autopilot_state.excitation
    start_excitation(excitation, 10.0, EXCITATION)
    assert is_excitation_required(excitation, t_statistic, 10.0 + time_s, EXCITATION) == expected
