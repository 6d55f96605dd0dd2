"""The rate controller: from one surface's rate error to its desired angular acceleration.

    acceleration = gain * (rate_correction - predicted_rate_error) + feedforward

The gain is scheduled on the estimates, as a smooth minimum of the limits that the lag and the
effectiveness impose:

    gain^-2 = (gain_lag_product / (lag + STEP_S))^-2 + (gain_effectiveness_ratio^2 effectiveness)^-1

The prediction adds the rate that the controls already sent will still cause, as a Smith predictor
does. The feedforward cancels the change in the aerodynamic moments that the filtered trim does not
contain yet. As in Paparazzi's `stabilization_indi_simple.c`, the output is an acceleration, and
there is no integral term.
"""

import math

from hoverpilot.control.compilation import compile_in_kernels
from hoverpilot.control.control_inputs import ControlInputs
from hoverpilot.control.conventions import AILERON
from hoverpilot.control.effectiveness_estimator import EstimatorState
from hoverpilot.control.parameters import RateParameters
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import STEP_S


class RateControlState:
    """The values of one surface in the last step."""

    gain_per_s: float
    rate_error_rps: float
    """Measured rate minus reference rate. Only the roll has a nonzero reference rate."""
    predicted_rate_error_rps: float
    """The rate error once the controls already sent have taken effect."""


@compile_in_kernels
def schedule_rate_gain(
    rate: RateControlState,
    estimator: EstimatorState,
    channel: int,
    gain_reduction: float,
    parameters: RateParameters,
) -> None:
    """Set `rate.gain_per_s` from the estimates and the `gain_reduction` of `channel`."""
    lag_limit = parameters.gain_lag_product / (estimator.lag_s + STEP_S)
    effectiveness_limit_squared = parameters.gain_effectiveness_ratio**2 * abs(
        estimator.effectiveness
    )
    gain = 1 / math.sqrt(lag_limit**-2 + 1 / effectiveness_limit_squared)
    gain /= 1 + gain_reduction
    rate.gain_per_s = gain * parameters.roll_gain_scale if channel == AILERON else gain


@compile_in_kernels
def predict_rate_error(rate: RateControlState, inputs: ControlInputs, channel: int) -> None:
    """Set the measured and the predicted rate error of `channel`."""
    reference_rate = inputs.setpoint[Setpoint.roll_rate] if channel == AILERON else 0.0
    pending_change = inputs.motion.pressure_ratio * inputs.estimators[channel].pending_rate_change
    rate.rate_error_rps = inputs.motion.channels[channel].rate_rps - reference_rate
    rate.predicted_rate_error_rps = rate.rate_error_rps + pending_change


@compile_in_kernels
def compute_angular_acceleration(
    rate: RateControlState,
    inputs: ControlInputs,
    channel: int,
    rate_correction_rps: float,
    parameters: RateParameters,
) -> float:
    """Return the desired angular acceleration of `channel` in rad/s^2.

    Args:
        rate_correction_rps: What `attitude_control` adds to the reference rate.
    """
    estimator = inputs.estimators[channel]
    channel_motion = inputs.motion.channels[channel]
    acceleration = rate.gain_per_s * (rate_correction_rps - rate.predicted_rate_error_rps)

    # The estimator's signals are normalized to a hover, so they are scaled back by the airspeed.
    airspeed_ratio = math.sqrt(inputs.motion.pressure_ratio)
    rate_setpoint = channel_motion.rate_rps - rate.rate_error_rps + rate_correction_rps
    rate_change = rate_setpoint - airspeed_ratio * estimator.mean_rate
    damping_gain = parameters.damping_feedforward * estimator.damping_per_s * airspeed_ratio
    acceleration += damping_gain * rate_change
    if channel != AILERON:
        flow_change = channel_motion.cross_flow_mps - airspeed_ratio * estimator.mean_cross_flow
        weathervane_gain = 2 * parameters.weathervane_feedforward * estimator.weathervane
        acceleration -= weathervane_gain * airspeed_ratio * flow_change
    return acceleration
