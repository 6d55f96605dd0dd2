"""Conversion of one channel's desired acceleration to a control.

    control = trim + desired_acceleration / effectiveness

The estimator computes trim = filtered_control - filtered_acceleration / effectiveness, so this is
incremental nonlinear dynamic inversion (INDI):

    control = filtered_control + (desired_acceleration - filtered_acceleration) / effectiveness

The measured acceleration replaces an aerodynamic model. Sources: Paparazzi's
`stabilization_indi_simple.c`, and for a tailsitter, Tal and Karaman (arXiv 2207.13218).
"""

from hoverpilot.control.compilation import compile_in_kernels
from hoverpilot.control.conventions import THROTTLE
from hoverpilot.control.effectiveness_estimator import EstimatorState
from hoverpilot.control.geometry import clip
from hoverpilot.control.parameters import AllocationParameters

MAX_RESIDUAL_BASE_CONTROL = 1.1
"""A residual is added to a control of at most this size, so that it can undo a saturation."""


class AllocationState:
    """The demand on one channel."""

    desired_acceleration: float
    residual_control: float
    """The part of the last control that was caused by `add_residual_acceleration`."""


@compile_in_kernels
def scale_effectiveness(estimator: EstimatorState, channel: int, pressure_ratio: float) -> float:
    """Return the effectiveness of `channel` at the current dynamic pressure."""
    if channel == THROTTLE:
        return estimator.effectiveness
    return estimator.effectiveness * pressure_ratio


@compile_in_kernels
def add_residual_acceleration(
    allocation: AllocationState, trim: float, effectiveness: float, residual: float
) -> None:
    """Add the acceleration `residual`, for example a network's output, to the demand.

    The demand is first limited to a control of `MAX_RESIDUAL_BASE_CONTROL`. The change of control
    that `residual` causes is stored in `allocation.residual_control`.

    Args:
        trim: The channel's current trim estimate.
        effectiveness: From `scale_effectiveness`.
    """
    control = trim + allocation.desired_acceleration / effectiveness
    control = clip(control, -MAX_RESIDUAL_BASE_CONTROL, MAX_RESIDUAL_BASE_CONTROL)
    allocation.desired_acceleration = (control - trim) * effectiveness + residual
    corrected_control = clip(control + residual / effectiveness, -1.0, 1.0)
    allocation.residual_control = corrected_control - clip(control, -1.0, 1.0)


@compile_in_kernels
def compute_feedback_control(
    allocation: AllocationState,
    estimator: EstimatorState,
    effectiveness: float,
    is_recovering: bool,
    parameters: AllocationParameters,
) -> float:
    """Return the control that produces the desired acceleration. It can exceed [-1, 1].

    In a hover, evidence of a reversed channel moves the control toward the hover trim, because
    feedback with the wrong sign would increase the error.

    Args:
        effectiveness: From `scale_effectiveness`.
    """
    control = estimator.trim + allocation.desired_acceleration / effectiveness
    if estimator.sign_reversal_score > 0 and not is_recovering:
        deflection = clip(control, -1.0, 1.0) - estimator.hover_trim
        score_ratio = estimator.sign_reversal_score / parameters.half_feedback_reversal_score
        control = estimator.hover_trim + deflection / (1 + score_ratio**2)
    return control
