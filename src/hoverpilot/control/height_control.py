"""The height controller: from the height error to the thrust.

It is a cascade of two proportional loops, which act on errors predicted one motor lag ahead:

    gain = gain_lag_product / (lag + LAG_MARGIN_S) / (1 + gain_reduction)
    climb_correction = compute_approach_rate(height_error, height_gain_ratio * gain) + zoom_climb
    thrust = (g + acceleration_setpoint + gain * (climb_correction - climb_rate_error)) / cos(tilt)

The prediction adds the climb rate that the controls already sent will still cause, as a Smith
predictor does. There is no integral term, because the estimated trim cancels constant errors.
"""

from hoverpilot.control.compilation import compile_in_kernels
from hoverpilot.control.control_inputs import ControlInputs
from hoverpilot.control.conventions import DOWN, THROTTLE
from hoverpilot.control.geometry import clip, compute_approach_rate, compute_norm
from hoverpilot.control.parameters import HeightParameters
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import GRAVITY_MPS2, State

LAG_MARGIN_S = 0.1
MAX_SINK_CORRECTION_MPS = 1.5
MAX_CLIMB_CORRECTION_MPS = 2.0
MAX_THRUST_G = 3.0
MIN_TILT_COSINE = 0.5
"""Limits the tilt compensation of the thrust."""
DIVE_BLEND_GAIN = 3.0
"""The dive thrust limit applies fully once the sine of the dive angle reaches the reciprocal."""
ZOOM_TRIM_RANGE = 0.25
"""The zoom climb is blended in over this range of trim above its threshold."""
FULL_ZOOM_ANGLE_OF_ATTACK_RAD = 1.0
"""An angle of attack limit below this selects the full zoom climb."""


class HeightControlState:
    """The errors of the last step."""

    predicted_height_error_m: float
    """Setpoint minus predicted height."""
    climb_rate_error_mps: float
    """Measured climb rate minus setpoint."""


@compile_in_kernels
def _compute_zoom_climb(
    inputs: ControlInputs, max_angle_of_attack_rad: float, parameters: HeightParameters
) -> float:
    """Return the additional climb rate in m/s while the tilt channels are near saturation.

    A climb increases the prop wash on the surfaces, and reduces the angle of attack.
    """
    if inputs.is_recovering:
        gain = parameters.recovery_zoom_gain
        trim_threshold = parameters.recovery_zoom_trim_threshold
    else:
        gain = parameters.zoom_gain
        trim_threshold = parameters.zoom_trim_threshold
    pitch_trim = inputs.estimators[inputs.pitch_channel].trim
    yaw_trim = inputs.estimators[inputs.yaw_channel].trim
    excess_trim = max(abs(pitch_trim), abs(yaw_trim)) - trim_threshold
    weight = clip(excess_trim / ZOOM_TRIM_RANGE, 0.0, 1.0)
    if max_angle_of_attack_rad < FULL_ZOOM_ANGLE_OF_ATTACK_RAD:
        weight = 1.0
    ground_speed = compute_norm(inputs.motion.horizontal_velocity_mps)
    return weight * gain * max(ground_speed - parameters.zoom_min_speed_mps, 0.0)


@compile_in_kernels
def compute_thrust(
    height: HeightControlState,
    inputs: ControlInputs,
    gain_reduction: float,
    max_angle_of_attack_rad: float,
    parameters: HeightParameters,
) -> float:
    """Return the desired specific force along the nose in m/s^2, and store the errors in `height`.

    Args:
        gain_reduction: The throttle's, from `gain_adaptation`.
        max_angle_of_attack_rad: The current limit, from `attitude_control`.
    """
    nose, _, _ = inputs.axes
    tilt_cosine = -nose[DOWN]
    setpoint = inputs.setpoint
    throttle = inputs.estimators[THROTTLE]
    gain = parameters.gain_lag_product / (throttle.lag_s + LAG_MARGIN_S) / (1 + gain_reduction)

    climb_rate_error = -inputs.motion.sink_rate_mps - setpoint[Setpoint.climb]
    pending_climb_rate = tilt_cosine * throttle.pending_rate_change * max(tilt_cosine, 0.0)
    predicted_rate_error = climb_rate_error + pending_climb_rate
    predicted_rate_error -= setpoint[Setpoint.acceleration_up] * throttle.lag_s
    height_error = setpoint[Setpoint.up] + inputs.state[State.down]
    predicted_error = height_error - throttle.lag_s * (climb_rate_error + predicted_rate_error) / 2
    height.predicted_height_error_m = predicted_error
    height.climb_rate_error_mps = climb_rate_error

    height_gain = gain * parameters.height_gain_ratio
    correction = compute_approach_rate(predicted_error, height_gain, parameters.braking_mps2)
    correction = clip(correction, -MAX_SINK_CORRECTION_MPS, MAX_CLIMB_CORRECTION_MPS)
    correction += _compute_zoom_climb(inputs, max_angle_of_attack_rad, parameters)

    vertical_force = GRAVITY_MPS2 + setpoint[Setpoint.acceleration_up]
    vertical_force += gain * (correction - predicted_rate_error)
    thrust = clip(
        vertical_force / max(tilt_cosine, MIN_TILT_COSINE),
        parameters.min_thrust_g * GRAVITY_MPS2,
        MAX_THRUST_G * GRAVITY_MPS2,
    )
    if nose[DOWN] > 0:
        dive_thrust = min(thrust, parameters.max_dive_thrust_g * GRAVITY_MPS2)
        thrust += (dive_thrust - thrust) * min(DIVE_BLEND_GAIN * nose[DOWN], 1.0)
    return thrust
