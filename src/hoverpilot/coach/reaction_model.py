"""Identification of the student as a delayed linear feedback law:

    control[t] = -gains . errors[t - delay] + offset + noise[t]

The noise is a second-order autoregressive process, so the gains are fitted by the Cochrane-Orcutt
method. The delay maximizes the log-likelihood ratio against a model without the errors.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hoverpilot.coach.input_history import (
    IDLE_WINDOW_STEPS,
    ORIENTATIONS,
    PilotInputHistory,
    compute_moving_sum,
)
from hoverpilot.flight.state import Doubles

MAX_DELAY_STEPS = 50
NOISE_ORDER = 2
FIT_ITERATION_COUNT = 4
MIN_SAMPLE_COUNT = 100
MAX_SAMPLE_COUNT = 15_000
SATURATED_CONTROL = 0.9
SATURATION_MARGIN_STEPS = 3
"""Samples this near to a control above `SATURATED_CONTROL` are excluded."""
MIN_LOG_LIKELIHOOD_RATIO = 35.0
MIN_LOG_LIKELIHOOD_RATIO_PER_SAMPLE = 0.01
"""A fit is significant if its ratio exceeds the sum of the fixed and the per-sample minimum."""

type Gains = dict[tuple[int, int], Doubles]
"""The four gains and the negated offset, by (channel index, orientation index)."""


class ReactionModel(NamedTuple):
    delay_steps: int
    gains: Gains


def _solve_monic_least_squares(gram_matrix: Doubles) -> Doubles:
    """Return the w that minimizes `w @ gram_matrix @ w` subject to `w[0] == 1`."""
    regularized = gram_matrix[1:, 1:] + 1e-9 * np.eye(len(gram_matrix) - 1)
    return np.append(1.0, -np.linalg.solve(regularized, gram_matrix[1:, 0]))


def _fit_gains(
    controls: Doubles, errors: Doubles, sample_weights: Doubles
) -> tuple[float, Doubles]:
    """Return the residual sum of squares and the gains, alternating with the noise model's fit.

    Args:
        controls: (lag, sample), for the lags 0 to `NOISE_ORDER`.
        errors: (error, lag, sample).
        sample_weights: (sample,).
    """
    variables = np.concatenate([controls[None], errors, np.ones_like(controls[None])])
    variables = variables * sample_weights
    flattened = variables.reshape(-1, variables.shape[-1])
    gram = (flattened @ flattened.T).reshape(variables.shape[:2] * 2)  # (variable, lag) twice
    coefficients = np.eye(len(variables))[0]
    for _ in range(FIT_ITERATION_COUNT):
        residual_gram = np.einsum("j,jakb,k->ab", coefficients, gram, coefficients)
        whitening_filter = _solve_monic_least_squares(residual_gram)
        whitened_gram = np.einsum("a,jakb,b->jk", whitening_filter, gram, whitening_filter)
        coefficients = _solve_monic_least_squares(whitened_gram)
    return max(coefficients @ whitened_gram @ coefficients, 1e-9), coefficients[1:]


def _compute_sample_weights(controls: Doubles, steps: NDArray[np.intp]) -> Doubles:
    """Weight `steps` by the inverse of the stick's RMS speed, as large inputs are nonlinear."""
    activity = compute_moving_sum(np.gradient(controls) ** 2, 2 * IDLE_WINDOW_STEPS)[steps]
    return (activity + np.quantile(activity, 0.1) + 1e-6) ** -0.5


def estimate_reaction(history: PilotInputHistory, channels: list[int]) -> ReactionModel | None:
    """Fit one delay, and gains for each of `channels` in each orientation that is significant.

    Returns None if no fit is significant: the controls do not depend on the errors.
    """
    is_active = compute_moving_sum(history.detect_idle_steps(channels), IDLE_WINDOW_STEPS) == 0
    is_active[: MAX_DELAY_STEPS + NOISE_ORDER] = False
    total_likelihood_ratios = np.zeros(MAX_DELAY_STEPS)
    gains_by_delay = {}
    for channel, orientation in product(channels, range(len(ORIENTATIONS))):
        is_saturated = abs(history.controls[channel]) > SATURATED_CONTROL
        is_linear = compute_moving_sum(is_saturated, SATURATION_MARGIN_STEPS) == 0
        is_usable = is_active & (history.orientation == orientation) & is_linear
        steps = np.flatnonzero(is_usable)[-MAX_SAMPLE_COUNT:]
        if len(steps) < MIN_SAMPLE_COUNT:
            continue
        lagged_steps = steps - np.arange(NOISE_ORDER + 1)[:, None]
        controls = history.controls[channel, lagged_steps]
        errors = history.errors[:, channel]
        weights = _compute_sample_weights(history.controls[channel], steps)
        fits = [
            _fit_gains(controls, errors.take(lagged_steps - delay, axis=1), weights)
            for delay in range(MAX_DELAY_STEPS)
        ]
        residuals, gains = zip(*fits, strict=True)
        null_residual, _ = _fit_gains(controls, errors[:0, lagged_steps], weights)
        likelihood_ratios = len(steps) * np.log(null_residual / np.array(residuals))
        threshold = MIN_LOG_LIKELIHOOD_RATIO + MIN_LOG_LIKELIHOOD_RATIO_PER_SAMPLE * len(steps)
        if likelihood_ratios.max() > threshold:
            total_likelihood_ratios += likelihood_ratios
            gains_by_delay[channel, orientation] = gains
    if not gains_by_delay:
        return None
    delay = int(total_likelihood_ratios.argmax())
    return ReactionModel(delay, {key: gains[delay] for key, gains in gains_by_delay.items()})
