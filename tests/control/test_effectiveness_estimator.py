import math

import numpy as np
import pytest

from hoverpilot.control.actuator_models import (
    DELAYS_S,
    LAGS_S,
    MODEL_COUNT,
    advance_actuator_models,
    reset_actuator_models,
)
from hoverpilot.control.conventions import ELEVATOR, THROTTLE
from hoverpilot.control.effectiveness_estimator import (
    INITIAL_EFFECTIVENESS,
    Measurement,
    alternate_unobserved_sign,
    reset_estimator,
    update_estimator,
)
from hoverpilot.control.parameters import EstimatorParameters
from hoverpilot.control.regression import SIGNAL_COUNT, accumulate_gram_matrix, solve_regression
from hoverpilot.flight.state import STEP_S

TRIM = 0.15
DELAY_STEPS = 2
TIME_CONSTANT_S = 0.06
PERCUSSION_DISTANCE_M = 0.3


@pytest.fixture
def estimator(autopilot_state):
    estimator = autopilot_state.estimators[ELEVATOR]
    reset_estimator(estimator, ELEVATOR)
    return estimator


def identify_surface(estimator, effectiveness, sample_weight=1.0, step_count=40):
    """Apply a square wave to a surface that has a delay and a first-order lag."""
    deflection = 0.0
    delay_line = [0.0] * DELAY_STEPS
    for step in range(step_count):
        control = 0.2 if step // 5 % 2 else -0.2
        delay_line.append(control)
        delayed_control = delay_line.pop(0)
        change = (delayed_control - deflection) * (1 - math.exp(-STEP_S / TIME_CONSTANT_S))
        mean_deflection = delayed_control - change * TIME_CONSTANT_S / STEP_S
        deflection += change
        acceleration = effectiveness * (mean_deflection - TRIM)
        measurement = Measurement(acceleration, 0.0, 0.0, -PERCUSSION_DISTANCE_M * acceleration)
        update_estimator(
            estimator,
            ELEVATOR,
            control,
            measurement,
            sample_weight,
            is_excited=True,
            dt=STEP_S,
            elapsed_s=(step + 1) * STEP_S,
            parameters=EstimatorParameters(),
        )


@pytest.mark.parametrize("effectiveness", [3.0, 60.0, 900.0, -60.0])
def test_estimator_identifies_a_surface_of_any_strength_and_sign(estimator, effectiveness):
    identify_surface(estimator, effectiveness)
    assert estimator.effectiveness == pytest.approx(effectiveness, rel=0.15)
    assert estimator.lag_s == pytest.approx(DELAY_STEPS * STEP_S + TIME_CONSTANT_S, abs=0.01)
    assert estimator.trim == pytest.approx(TRIM, abs=0.03)
    assert estimator.percussion_distance_m == pytest.approx(PERCUSSION_DISTANCE_M)
    assert estimator.sign_reversal_score == 0


def test_sign_is_not_reversed_by_a_few_samples(estimator):
    identify_surface(estimator, -60.0, step_count=5)
    assert estimator.effectiveness > 0


def test_samples_of_zero_weight_leave_the_initial_effectiveness(estimator):
    identify_surface(estimator, -60.0, sample_weight=0.0, step_count=20)
    assert estimator.effectiveness == INITIAL_EFFECTIVENESS[ELEVATOR]
    assert estimator.t_statistic == 0


def test_reset_retains_only_the_sign_and_the_hover_trim(estimator):
    identify_surface(estimator, -60.0, step_count=25)
    estimator.hover_trim = 0.3
    reset_estimator(estimator, ELEVATOR)
    assert estimator.effectiveness == -INITIAL_EFFECTIVENESS[ELEVATOR]
    assert estimator.trim == 0.3
    assert not estimator.gram_matrix.any()


@pytest.mark.parametrize(("sample_count", "expected_sign"), [(0, -1), (1, 1)])
def test_throttle_sign_alternates_only_without_samples(estimator, sample_count, expected_sign):
    estimator.sample_count = sample_count
    for step in range(150):
        alternate_unobserved_sign(estimator, STEP_S, (step + 0.5) * STEP_S)
    assert np.sign(estimator.effectiveness) == expected_sign


def test_regression_agrees_with_numpy_least_squares():
    samples = np.random.default_rng(0).normal(size=(30, SIGNAL_COUNT, MODEL_COUNT))
    gram = np.zeros((SIGNAL_COUNT, SIGNAL_COUNT, MODEL_COUNT))
    for signals in samples:
        accumulate_gram_matrix(gram, signals, sample_weight=1.0, forgetting_factor=1.0)
    for model in range(MODEL_COUNT):
        regressors, accelerations = samples[:, :-1, model], samples[:, -1, model]
        coefficients, residuals, _, _ = np.linalg.lstsq(regressors, accelerations)
        fit = solve_regression(gram, model, cross_flow_ridge=0.0, rate_ridge=0.0)
        assert fit[:4] == pytest.approx(coefficients, abs=1e-4)
        assert fit.residual_energy == pytest.approx(residuals[0], rel=1e-4)


def test_pending_impulse_in_the_steady_state_is_control_times_lag(estimator):
    reset_actuator_models(estimator.actuators, 0.5)
    advance_actuator_models(estimator.actuators, THROTTLE, 0.5, STEP_S, STEP_S)
    assert estimator.actuators.pending_impulse_s == pytest.approx(0.5 * LAGS_S[THROTTLE])


def test_actuator_models_respond_only_after_their_delay(estimator):
    advance_actuator_models(estimator.actuators, ELEVATOR, 1.0, STEP_S, STEP_S)
    np.testing.assert_array_equal(estimator.actuators.output > 0, DELAYS_S[ELEVATOR] < STEP_S)
