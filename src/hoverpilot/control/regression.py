"""Weighted least squares with ridge terms, for each actuator model of one channel.

The regression is

    ACCELERATION = c0 TRANSIENT + c1 CROSS_FLOW + c2 RATE + c3 CONTROL

Its data is the Gram matrix: the weighted sums of the products of these five signals.
"""

from typing import NamedTuple

from hoverpilot.control.actuator_models import MODEL_COUNT
from hoverpilot.control.compilation import compile_in_kernels
from hoverpilot.control.records import Array

SIGNAL_COUNT = 5
TRANSIENT, CROSS_FLOW, RATE, CONTROL, ACCELERATION = range(SIGNAL_COUNT)

# Keep the solution finite while a signal is zero.
TRANSIENT_RIDGE = 1e-3
CONTROL_RIDGE = 1e-9


class ModelFit(NamedTuple):
    """The solution for one actuator model."""

    transient_coefficient: float
    cross_flow_coefficient: float
    rate_coefficient: float
    control_coefficient: float
    residual_energy: float
    """The sum of squared residuals."""
    input_energy: float
    """The sum of squares of the part of the control that the other regressors do not explain."""


@compile_in_kernels
def accumulate_gram_matrix(
    gram: Array[float], signals: Array[float], sample_weight: float, forgetting_factor: float
) -> None:
    """Multiply `gram` by `forgetting_factor`, and add one sample.

    Args:
        gram: Shape (SIGNAL_COUNT, SIGNAL_COUNT, MODEL_COUNT). Only the upper triangle is used.
        signals: Shape (SIGNAL_COUNT, MODEL_COUNT).
    """
    for row in range(SIGNAL_COUNT):
        for column in range(row, SIGNAL_COUNT):
            for model in range(MODEL_COUNT):
                product = sample_weight * signals[row, model] * signals[column, model]
                gram[row, column, model] = forgetting_factor * gram[row, column, model] + product


@compile_in_kernels
def solve_regression(
    gram: Array[float], model: int, cross_flow_ridge: float, rate_ridge: float
) -> ModelFit:
    """Solve the normal equations of `model` by Gaussian elimination, unrolled for speed.

    `g_ij` is the element of the upper triangular factor in row i and column j. The indices are
    those of the signals: 0 TRANSIENT, 1 CROSS_FLOW, 2 RATE, 3 CONTROL and 4 ACCELERATION.
    """
    g_00 = gram[0, 0, model] + TRANSIENT_RIDGE
    g_01 = gram[0, 1, model]
    g_02 = gram[0, 2, model]
    g_03 = gram[0, 3, model]
    g_04 = gram[0, 4, model]
    ratio_1 = g_01 / g_00
    ratio_2 = g_02 / g_00
    ratio_3 = g_03 / g_00
    ratio_4 = g_04 / g_00

    g_11 = gram[1, 1, model] - ratio_1 * g_01 + cross_flow_ridge
    g_12 = gram[1, 2, model] - ratio_1 * g_02
    g_13 = gram[1, 3, model] - ratio_1 * g_03
    g_14 = gram[1, 4, model] - ratio_1 * g_04

    g_22 = gram[2, 2, model] - ratio_2 * g_02 - g_12 * g_12 / g_11 + rate_ridge
    g_23 = gram[2, 3, model] - ratio_2 * g_03 - g_12 * g_13 / g_11
    g_24 = gram[2, 4, model] - ratio_2 * g_04 - g_12 * g_14 / g_11

    g_33 = gram[3, 3, model] - ratio_3 * g_03 - g_13 * g_13 / g_11 - g_23 * g_23 / g_22
    g_33 += CONTROL_RIDGE
    g_34 = gram[3, 4, model] - ratio_3 * g_04 - g_13 * g_14 / g_11 - g_23 * g_24 / g_22

    g_44 = gram[4, 4, model] - ratio_4 * g_04 - g_14 * g_14 / g_11 - g_24 * g_24 / g_22
    g_44 -= g_34 * g_34 / g_33

    # Back substitution.
    control = g_34 / g_33
    rate = (g_24 - g_23 * control) / g_22
    cross_flow = (g_14 - g_13 * control - g_12 * rate) / g_11
    transient = ratio_4 - ratio_3 * control - ratio_2 * rate - ratio_1 * cross_flow
    return ModelFit(transient, cross_flow, rate, control, max(g_44, 0.0), g_33)
