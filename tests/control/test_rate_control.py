import pytest

from hoverpilot.control.conventions import AILERON, ELEVATOR
from hoverpilot.control.gain_adaptation import MAX_GAIN_REDUCTION, update_gain_reduction
from hoverpilot.control.parameters import GainAdaptationParameters, RateParameters
from hoverpilot.control.rate_control import (
    compute_angular_acceleration,
    predict_rate_error,
    schedule_rate_gain,
)
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import STEP_S

PARAMETERS = RateParameters()


def compute_acceleration(autopilot_state, inputs, channel, rate_correction=0.0):
    rate = autopilot_state.rates[channel]
    rate.gain_per_s = 10.0
    predict_rate_error(rate, inputs, channel)
    return compute_angular_acceleration(rate, inputs, channel, rate_correction, PARAMETERS)


@pytest.mark.parametrize(
    ("effectiveness", "lag_s", "gain_reduction", "expected_gain"),
    [
        (3000.0, 0.18, 0.0, PARAMETERS.gain_lag_product / 0.2),
        (-3000.0, 0.18, 1.0, PARAMETERS.gain_lag_product / 0.4),
        (1.0, 0.0, 0.0, PARAMETERS.gain_effectiveness_ratio),
    ],
)
def test_gain_follows_the_tighter_limit(
    autopilot_state, effectiveness, lag_s, gain_reduction, expected_gain
):
    rate = autopilot_state.rates[ELEVATOR]
    estimator = autopilot_state.estimators[ELEVATOR]
    estimator.effectiveness = effectiveness
    estimator.lag_s = lag_s
    schedule_rate_gain(rate, estimator, ELEVATOR, gain_reduction, PARAMETERS)
    assert rate.gain_per_s == pytest.approx(expected_gain, rel=0.01)


def test_acceleration_is_proportional_to_the_predicted_rate_error(autopilot_state, inputs):
    inputs.motion.channels[ELEVATOR].rate_rps = 0.2
    inputs.estimators[ELEVATOR].pending_rate_change = 0.1
    assert compute_acceleration(autopilot_state, inputs, ELEVATOR, 0.5) == pytest.approx(2.0)


def test_reference_roll_rate_applies_only_to_the_aileron(autopilot_state, inputs):
    inputs.setpoint[Setpoint.roll_rate] = 1.0
    assert compute_acceleration(autopilot_state, inputs, AILERON) == pytest.approx(10.0)
    assert compute_acceleration(autopilot_state, inputs, ELEVATOR) == 0


def test_feedforward_opposes_only_the_cross_flow_that_the_trim_lacks(autopilot_state, inputs):
    inputs.estimators[ELEVATOR].weathervane = 2.0
    inputs.motion.channels[ELEVATOR].cross_flow_mps = 1.0
    assert compute_acceleration(autopilot_state, inputs, ELEVATOR) < -2
    inputs.estimators[ELEVATOR].mean_cross_flow = 1.0
    assert compute_acceleration(autopilot_state, inputs, ELEVATOR) == 0


@pytest.mark.parametrize(
    ("half_period_steps", "velocity_error_mps", "is_enabled", "expected_reduction"),
    [(1, 0.0, True, MAX_GAIN_REDUCTION), (25, 0.0, True, 0), (1, 0.5, True, 0), (1, 0.0, False, 0)],
)
def test_gain_is_reduced_only_by_chatter_in_a_still_hover(
    autopilot_state, half_period_steps, velocity_error_mps, is_enabled, expected_reduction
):
    adaptation = autopilot_state.gain_adaptations[ELEVATOR]
    for step in range(100):
        control = 0.05 * (-1) ** (step // half_period_steps)
        update_gain_reduction(
            adaptation, control, velocity_error_mps, is_enabled, STEP_S, GainAdaptationParameters()
        )
    assert adaptation.gain_reduction == expected_reduction
