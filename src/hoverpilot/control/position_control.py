"""The horizontal position controller: from the position error to the direction of the nose.

It is a cascade of two proportional loops with feedforward and disturbance cancellation:

    velocity_setpoint = reference_velocity - position_gain_ratio * gain * position_error
    acceleration = reference_acceleration + gain * (velocity_setpoint - velocity) - disturbance
    tilt = acceleration / thrust

`tilt` is a horizontal vector whose length is the tangent of the tilt angle.

A surface at the tail first accelerates the centre of gravity in the wrong direction, which is a
right-half-plane zero at sqrt(g / percussion_distance). The controller therefore uses the velocity
of the centre of percussion, and keeps its bandwidth below that zero.

Tal and Karaman (arXiv 2207.13218) apply incremental dynamic inversion to a tailsitter; here the
disturbance term has that role in the position loop.
"""

import math

from hoverpilot.control.compilation import compile_in_kernels
from hoverpilot.control.control_inputs import ControlInputs
from hoverpilot.control.conventions import TILT_CHANNELS
from hoverpilot.control.effectiveness_estimator import compute_available_acceleration
from hoverpilot.control.geometry import (
    clip,
    compute_norm,
    get_horizontal,
    get_lateral_axis,
    limit_norm,
)
from hoverpilot.control.parameters import PositionParameters
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import GRAVITY_MPS2, State

MAX_POSITION_ERROR_M = 3.0
MIN_SPEED_LIMIT_MPS = 0.05
MAX_LEAD_MPS2 = 1.0
MAX_RELIEF_TRIM = 0.5
MIN_THRUST_G = 0.7
"""Lower limit of the thrust in the conversion from acceleration to tilt."""


class PositionControlState:
    """The values of the last step. Errors are measured minus setpoint, in the world frame."""

    position_error_m: complex
    velocity_error_mps: complex
    """At the centre of percussion."""
    attitude_bandwidth_rps: float
    """The bandwidth with which a change of tilt produces a horizontal acceleration."""
    reference_acceleration_mps2: complex


@compile_in_kernels
def reset_position_control(position: PositionControlState) -> None:
    """Start a flight with no reference acceleration."""
    position.reference_acceleration_mps2 = 0j


@compile_in_kernels
def _compute_attitude_bandwidth(
    inputs: ControlInputs, attitude_gain_per_s: float, parameters: PositionParameters
) -> float:
    """Return the attitude gain, reduced for the right-half-plane zero, in rad/s."""
    distance_m = max(
        inputs.estimators[inputs.pitch_channel].percussion_distance_m,
        inputs.estimators[inputs.yaw_channel].percussion_distance_m,
    )
    response_time_squared = distance_m / GRAVITY_MPS2 * parameters.percussion_bandwidth_weight
    response_time_squared += parameters.min_attitude_response_s**2
    return (attitude_gain_per_s**-2 + response_time_squared) ** -0.5


@compile_in_kernels
def _compute_velocity_gain(
    position: PositionControlState, inputs: ControlInputs, parameters: PositionParameters
) -> float:
    """Return the velocity gain in 1/s, reduced for large errors to avoid saturating the surfaces.

    The surfaces control the fourth derivative of the position, the snap. Correcting the errors
    takes a snap of about gain^4 * position_error or gain^3 * velocity_error. The result is a smooth
    minimum of the two gains that this allows and the gain for small errors.
    """
    available_snap = GRAVITY_MPS2 * min(
        compute_available_acceleration(inputs.estimators[inputs.pitch_channel]),
        compute_available_acceleration(inputs.estimators[inputs.yaw_channel]),
    )
    position_snap = parameters.position_snap_fraction * available_snap
    velocity_snap = parameters.velocity_snap_fraction * available_snap
    bandwidth_term = (parameters.velocity_gain_ratio * position.attitude_bandwidth_rps) ** -4
    position_term = compute_norm(position.position_error_m) / position_snap
    velocity_term = (compute_norm(position.velocity_error_mps) / velocity_snap) ** (4 / 3)
    gain = (bandwidth_term + position_term + velocity_term) ** -0.25
    return gain * parameters.recovery_gain_scale if inputs.is_recovering else gain


@compile_in_kernels
def _compute_saturation_speed(inputs: ControlInputs) -> float:
    """Return the speed in m/s at which the weathervane moment saturates a tilt channel."""
    pitch = inputs.estimators[inputs.pitch_channel]
    yaw = inputs.estimators[inputs.yaw_channel]
    return min(
        compute_available_acceleration(pitch) / (pitch.weathervane + 1e-3),
        compute_available_acceleration(yaw) / (yaw.weathervane + 1e-3),
    )


@compile_in_kernels
def _compute_relief_acceleration(inputs: ControlInputs, parameters: PositionParameters) -> complex:
    """Return the downwind acceleration in m/s^2 that unloads nearly saturated surfaces."""
    relief = 0j
    for channel in TILT_CHANNELS:
        if inputs.active_channels[channel]:
            estimator = inputs.estimators[channel]
            excess_trim = abs(estimator.trim) - parameters.relief_trim_threshold
            excess_trim = clip(excess_trim, 0.0, MAX_RELIEF_TRIM)
            direction = get_horizontal(get_lateral_axis(inputs.axes, channel))
            trim_moment = estimator.trim * estimator.effectiveness
            relief += direction * math.copysign(excess_trim, trim_moment)
    return parameters.relief_gain_mps2 * relief


@compile_in_kernels
def compute_tilt_setpoint(
    position: PositionControlState,
    inputs: ControlInputs,
    attitude_gain_per_s: float,
    thrust_mps2: float,
    disturbance_mps2: complex,
    parameters: PositionParameters,
) -> complex:
    """Return the desired tilt, and update `position`.

    The tilt is a horizontal vector, north + i east, whose length is the tangent of the tilt angle.

    Args:
        attitude_gain_per_s: The attitude gain of the slower tilt channel.
        thrust_mps2: The desired thrust, from `height_control`.
        disturbance_mps2: The horizontal aerodynamic force, from `disturbance_observer`.
    """
    state = inputs.state
    setpoint = inputs.setpoint
    motion = inputs.motion
    dt = state[State.dt]

    # Rotate the setpoint into the world frame.
    heading = motion.reference_heading
    reference_position = heading * complex(setpoint[Setpoint.forward], setpoint[Setpoint.right])
    reference_velocity = heading * complex(
        setpoint[Setpoint.velocity_forward], setpoint[Setpoint.velocity_right]
    )
    reference_acceleration = heading * complex(
        setpoint[Setpoint.acceleration_forward], setpoint[Setpoint.acceleration_right]
    )

    position_error = complex(state[State.north], state[State.east]) - reference_position
    position_error = limit_norm(position_error, MAX_POSITION_ERROR_M)
    velocity_error = motion.horizontal_velocity_mps - reference_velocity
    for channel in TILT_CHANNELS:
        distance_m = parameters.percussion_scale * inputs.estimators[channel].percussion_distance_m
        direction = get_horizontal(get_lateral_axis(inputs.axes, channel))
        velocity_error += direction * (distance_m * motion.channels[channel].rate_rps)
    position.position_error_m = position_error
    position.velocity_error_mps = velocity_error
    position.attitude_bandwidth_rps = _compute_attitude_bandwidth(
        inputs, attitude_gain_per_s, parameters
    )
    gain = _compute_velocity_gain(position, inputs, parameters)

    # Limit the velocity setpoint to what the surfaces can hold against the weathervane moment.
    saturation_speed = _compute_saturation_speed(inputs)
    unlimited_setpoint = reference_velocity - limit_norm(
        parameters.position_gain_ratio * gain * position_error,
        parameters.correction_speed_fraction * saturation_speed + MIN_SPEED_LIMIT_MPS,
    )
    velocity_setpoint = limit_norm(
        unlimited_setpoint,
        parameters.tracking_speed_fraction * saturation_speed + MIN_SPEED_LIMIT_MPS,
    )

    # The lead term compensates the attitude loop's lag. The speed limit fades the feedforward out.
    lead = 0j
    if dt > 0:
        change = reference_acceleration - position.reference_acceleration_mps2
        lead = change * (1 / (attitude_gain_per_s * dt))
    position.reference_acceleration_mps2 = reference_acceleration
    speed_ratio = (compute_norm(velocity_setpoint) + 1e-6) / (
        compute_norm(unlimited_setpoint) + 1e-6
    )
    feedforward_weight = min(1.0, speed_ratio) ** 4
    acceleration = feedforward_weight * (reference_acceleration + limit_norm(lead, MAX_LEAD_MPS2))
    acceleration -= gain * (velocity_error + reference_velocity - velocity_setpoint)
    acceleration += _compute_relief_acceleration(inputs, parameters) - disturbance_mps2

    # In a climb, a tilt produces wing lift as well as horizontal thrust.
    lift_g = (max(motion.axial_airspeed_mps, 0.0) / parameters.wing_lift_speed_mps) ** 2
    acceleration_per_tilt = max(thrust_mps2, MIN_THRUST_G * GRAVITY_MPS2) + GRAVITY_MPS2 * lift_g
    max_tilt = parameters.max_tilt_tangent
    if inputs.is_recovering:
        max_tilt = parameters.recovery_max_tilt_tangent
    return limit_norm(acceleration * (1 / acceleration_per_tilt), max_tilt)
