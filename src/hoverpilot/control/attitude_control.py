"""The attitude controller: from the desired tilt and heading to the body rates.

The tilt error is the shortest rotation from the nose to its desired direction, and is split
between the elevator and the rudder. The roll error is treated separately. PX4's `AttitudeControl`
separates the thrust direction from the rotation about it in the same way. For each surface,

    predicted_error = error - lag * (rate_error + predicted_rate_error) / 2
    rate_correction = compute_approach_rate(predicted_error, attitude_gain_ratio * rate_gain)

Two rules are specific to airplanes. With a large tilt error the aircraft banks, so that the
elevator and the wing make the turn instead of the rudder and the fuselage. And if the elevator is
too weak to raise the nose directly, a recovery becomes wing-borne: the angle of attack is limited,
and the wing's lift curves the flight path upward.
"""

import cmath
import math
from typing import Annotated

from hoverpilot.control.compilation import compile_in_kernels
from hoverpilot.control.control_inputs import ControlInputs
from hoverpilot.control.conventions import AILERON, CHANNEL_COUNT, DOWN, ELEVATOR, RUDDER
from hoverpilot.control.effectiveness_estimator import compute_available_acceleration
from hoverpilot.control.geometry import (
    clip,
    compute_approach_rate,
    compute_heading,
    compute_norm,
    project_onto_axis,
)
from hoverpilot.control.parameters import AttitudeParameters
from hoverpilot.control.rate_control import RateControlState
from hoverpilot.control.records import Array
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import State

UNLIMITED_ANGLE_RAD = 2 * math.pi
MIN_WING_BORNE_SPEED_MPS = 2.0
HOVER_BANK_MARGIN_RAD = 0.4
"""Added to `bank_threshold_rad` outside a recovery."""

# Banking is blended in linearly above each of its thresholds.
BANK_WEIGHT_PER_RAD = 3.0
KNIFE_EDGE_TRIM_RANGE = 0.2
KNIFE_EDGE_AIRSPEED_RANGE_MPS = 3.0


class AttitudeControlState:
    """The state of one aircraft. Errors are setpoint minus measured, and indexed by channel."""

    error_rad: Annotated[Array[float], CHANNEL_COUNT]
    predicted_error_rad: Annotated[Array[float], CHANNEL_COUNT]
    """The error one actuator lag ahead."""
    elevator_saturation_s: float
    """The total time for which the elevator has been saturated in this recovery."""
    is_wing_borne: bool
    max_angle_of_attack_rad: float


@compile_in_kernels
def update_angle_of_attack_limit(
    attitude: AttitudeControlState, inputs: ControlInputs, parameters: AttitudeParameters
) -> None:
    """Decide whether the recovery is wing-borne, and set `max_angle_of_attack_rad`."""
    nose, _, _ = inputs.axes
    motion = inputs.motion
    dt = inputs.state[State.dt]
    speed = math.hypot(compute_norm(motion.horizontal_velocity_mps), motion.sink_rate_mps)
    if not inputs.is_recovering or speed < MIN_WING_BORNE_SPEED_MPS or dt <= 0:
        attitude.elevator_saturation_s = 0.0
        attitude.is_wing_borne = False
    elif abs(inputs.estimators[inputs.pitch_channel].trim) > parameters.saturation_trim_threshold:
        attitude.elevator_saturation_s += dt

    is_elevator_weak = attitude.elevator_saturation_s > parameters.max_saturation_s
    if is_elevator_weak and -nose[DOWN] < math.cos(parameters.wing_borne_min_tilt_rad):
        attitude.is_wing_borne = True

    attitude.max_angle_of_attack_rad = UNLIMITED_ANGLE_RAD
    if attitude.is_wing_borne:
        low_speed_margin = (parameters.stall_limit_speed_mps / speed) ** 4
        attitude.max_angle_of_attack_rad = parameters.stall_angle_rad + low_speed_margin


@compile_in_kernels
def _compute_bank_weight(
    inputs: ControlInputs, tilt_error_rad: float, parameters: AttitudeParameters
) -> float:
    """Return the roll objective: from 0 to hold the heading, to 1 to bank into the tilt error."""
    motion = inputs.motion
    margin_rad = 0.0 if inputs.is_recovering else HOVER_BANK_MARGIN_RAD
    excess_rad = tilt_error_rad - parameters.bank_threshold_rad - margin_rad
    weight = clip(BANK_WEIGHT_PER_RAD * excess_rad, 0.0, 1.0)

    # Banking at a high tilt rate would sustain a spin.
    pitch_rate = motion.channels[inputs.pitch_channel].rate_rps
    yaw_rate = motion.channels[inputs.yaw_channel].rate_rps
    weight /= 1 + (pitch_rate**2 + yaw_rate**2) / parameters.bank_fade_rate_rps**2

    if inputs.is_recovering:
        # Knife edge with a saturated rudder is an equilibrium that only banking can leave.
        yaw_trim = inputs.estimators[inputs.yaw_channel].trim
        excess_trim = abs(yaw_trim) - parameters.knife_edge_trim_threshold
        excess_airspeed = motion.axial_airspeed_mps - parameters.knife_edge_airspeed_mps
        trim_weight = clip(excess_trim / KNIFE_EDGE_TRIM_RANGE, 0.0, 1.0)
        airspeed_weight = clip(excess_airspeed / KNIFE_EDGE_AIRSPEED_RANGE_MPS, 0.0, 1.0)
        weight = max(weight, trim_weight * airspeed_weight)
    return weight


@compile_in_kernels
def _limit_flow_angles(
    attitude: AttitudeControlState, inputs: ControlInputs, parameters: AttitudeParameters
) -> None:
    """Limit the pitch and yaw errors, so that correcting them respects the flow angle limits."""
    _, wing, belly = inputs.axes
    motion = inputs.motion
    belly_flow = project_onto_axis(belly, motion.horizontal_velocity_mps, motion.sink_rate_mps)
    wing_flow = project_onto_axis(wing, motion.horizontal_velocity_mps, motion.sink_rate_mps)
    angle_of_attack = math.atan2(belly_flow, motion.axial_airspeed_mps)
    sideslip = math.atan2(wing_flow, motion.axial_airspeed_mps)

    errors = attitude.error_rad
    pitch_sign = math.copysign(1.0, errors[ELEVATOR])
    max_pitch_error = pitch_sign * angle_of_attack + attitude.max_angle_of_attack_rad
    errors[ELEVATOR] = pitch_sign * min(abs(errors[ELEVATOR]), max_pitch_error)
    max_sideslip = parameters.sideslip_limit_ratio * max(
        attitude.max_angle_of_attack_rad, parameters.stall_angle_rad
    )
    errors[RUDDER] = clip(errors[RUDDER], sideslip - max_sideslip, sideslip + max_sideslip)


@compile_in_kernels
def update_attitude_errors(
    attitude: AttitudeControlState,
    inputs: ControlInputs,
    tilt_setpoint: complex,
    parameters: AttitudeParameters,
) -> None:
    """Set `attitude.error_rad` for the `tilt_setpoint` from `position_control`."""
    nose, wing, belly = inputs.axes

    # The desired direction of the nose, as a unit vector in the body frame.
    scale = 1 / math.sqrt(1 + compute_norm(tilt_setpoint) ** 2)
    along_nose = scale * project_onto_axis(nose, tilt_setpoint, -1.0)
    along_wing = scale * project_onto_axis(wing, tilt_setpoint, -1.0)
    along_belly = scale * project_onto_axis(belly, tilt_setpoint, -1.0)

    tilt_error_sine = math.sqrt(along_belly**2 + along_wing**2) + 1e-9
    tilt_error = math.atan2(tilt_error_sine, along_nose)
    attitude.error_rad[ELEVATOR] = tilt_error * along_belly / tilt_error_sine
    attitude.error_rad[RUDDER] = tilt_error * along_wing / tilt_error_sine
    if inputs.is_recovering:
        _limit_flow_angles(attitude, inputs, parameters)

    roll_rotation = cmath.exp(-1j * inputs.setpoint[Setpoint.roll])
    heading_setpoint = inputs.motion.reference_heading * roll_rotation
    heading_error = cmath.phase(compute_heading(inputs.axes) * heading_setpoint.conjugate())
    bank_error = -parameters.bank_gain * math.atan(along_wing / (along_belly + 1e-9))
    bank_weight = _compute_bank_weight(inputs, tilt_error, parameters)
    attitude.error_rad[AILERON] = heading_error + bank_weight * (bank_error - heading_error)


@compile_in_kernels
def compute_rate_correction(
    attitude: AttitudeControlState,
    inputs: ControlInputs,
    channel: int,
    rate: RateControlState,
    parameters: AttitudeParameters,
) -> float:
    """Return the rate in rad/s that corrects the error of `channel`, and store its prediction."""
    estimator = inputs.estimators[channel]
    rotation = estimator.lag_s * (rate.rate_error_rps + rate.predicted_rate_error_rps) / 2
    predicted_error = attitude.error_rad[channel] - rotation
    attitude.predicted_error_rad[channel] = predicted_error
    gain = parameters.attitude_gain_ratio * rate.gain_per_s
    braking = parameters.braking_ratio * compute_available_acceleration(estimator)
    return compute_approach_rate(predicted_error, gain, braking * inputs.motion.pressure_ratio)
