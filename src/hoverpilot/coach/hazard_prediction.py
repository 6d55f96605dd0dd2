"""Closed-form prediction of a recovery that begins after `LOOKAHEAD_S` more of the given controls.

The predicted recovery stops the rotation, returns the nose to vertical, and then stops the drift
and the descent. It uses the autopilot's estimates of this airplane. Each hazard level is a
predicted extreme divided by its limit. The limits and factors were tuned with simulated students
on randomized airframes.
"""

import math
from typing import NamedTuple

from hoverpilot.coach.trim_model import TrimModel, update_trim_model
from hoverpilot.control.conventions import AILERON, ELEVATOR, RUDDER, THROTTLE
from hoverpilot.control.effectiveness_estimator import EstimatorState
from hoverpilot.control.flight_phase import is_recovering
from hoverpilot.control.geometry import clip
from hoverpilot.control.pipeline import AutopilotState
from hoverpilot.control.records import Array
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import GRAVITY_MPS2, Doubles, FlightState, Floats, State
from hoverpilot.support.kernels import compute_body_axes, inline_function, kernel

LOOKAHEAD_S = 0.06

# The limits at which a hazard level is 1.
MAX_TILT_RAD = 1.0
MAX_DISTANCE_M = 4.5
MIN_HEIGHT_M = 0.9
MAX_ROLL_RATE_RPS = 7.0

# The fraction of the available acceleration that holding a slide may use is
# min(BASE_SLIDE_FRACTION + effectiveness / SLIDE_EFFECTIVENESS_SCALE_RPS2, MAX_SLIDE_FRACTION).
BASE_SLIDE_FRACTION = 0.74
SLIDE_EFFECTIVENESS_SCALE_RPS2 = 40.0
MAX_SLIDE_FRACTION = 1.3

RECOVERY_CONTROL_FRACTION = 0.7
"""The fraction of the available acceleration that the recovery is assumed to achieve."""
MIN_CONTROL_MARGIN = 0.1
MAX_DECELERATION_MPS2 = 3.0
DECELERATION_TILT_S = 0.15
"""The tilt that stops a drift, in rad, per square root of the available angular acceleration."""
MIN_PROP_WASH_RATIO = 0.4
MAX_PRESSURE_RATIO = 1.5
MAX_PREDICTED_TILT_RAD = 1.5
POLE_ITERATION_COUNT = 3

# The trim model uses only the samples of a settled hover.
FIT_START_S = 0.8
MAX_FIT_TILT_RAD = 0.5
MAX_FIT_RATE_RPS = 1.0


class _TiltRecovery(NamedTuple):
    """The predicted recovery about one axis."""

    peak_tilt_rad: float
    stop_duration_s: float
    """The time until the rotation stops."""
    return_duration_s: float
    """The time from then until the nose is vertical."""


@inline_function
def _predict_rate(
    estimator: EstimatorState, rate: float, control: float, pressure_ratio: float
) -> float:
    """Return `rate` once the controls already sent, and `LOOKAHEAD_S` of `control`, have acted."""
    lookahead_change = estimator.effectiveness * (control - estimator.trim) * LOOKAHEAD_S
    return rate + pressure_ratio * (estimator.pending_rate_change + lookahead_change)


@inline_function
def _compute_available_acceleration(
    estimator: EstimatorState, hover_trim: float, motion: float
) -> float:
    """Return the magnitude of the acceleration at full deflection against the sign of `motion`."""
    control_margin = 1 + math.copysign(1, motion * estimator.effectiveness) * hover_trim
    return abs(estimator.effectiveness) * max(control_margin, MIN_CONTROL_MARGIN)


@inline_function
def _predict_tilt_recovery(
    estimator: EstimatorState, model: TrimModel, tilt: float, rate: float, prop_wash_ratio: float
) -> _TiltRecovery:
    """Predict a constant deceleration from `rate` (rad/s), then a bang-bang return to vertical."""
    delay_s = LOOKAHEAD_S + estimator.lag_s
    available = _compute_available_acceleration(estimator, model.hover_trim, rate)
    deceleration = (
        RECOVERY_CONTROL_FRACTION * prop_wash_ratio * available
        + model.damping_per_s * abs(rate) / 2
    )
    stop_duration_s = delay_s + abs(rate) / deceleration
    peak_tilt = tilt + rate * (stop_duration_s + delay_s) / 2
    available = _compute_available_acceleration(estimator, model.hover_trim, peak_tilt)
    half_return_s = (abs(peak_tilt) / RECOVERY_CONTROL_FRACTION / available) ** 0.5
    return _TiltRecovery(peak_tilt, stop_duration_s, estimator.lag_s + 2 * half_return_s)


@inline_function
def _add_predicted_drift(
    offset: complex,
    direction: complex,
    estimator: EstimatorState,
    model: TrimModel,
    recovery: _TiltRecovery,
    tilt: float,
    speed: float,
) -> complex:
    """Return `offset` (m) plus the drift along `direction` during and after `recovery`."""
    peak_tilt, stop_duration_s, return_duration_s = recovery
    tilt_integral = stop_duration_s * (tilt + peak_tilt) + return_duration_s * peak_tilt
    peak_speed = speed + GRAVITY_MPS2 * tilt_integral / 2
    available = _compute_available_acceleration(estimator, model.hover_trim, peak_speed)
    deceleration = min(MAX_DECELERATION_MPS2, DECELERATION_TILT_S * GRAVITY_MPS2 * available**0.5)
    offset += direction * ((speed + peak_speed) / 2 * (stop_duration_s + return_duration_s))
    offset += direction * peak_speed * (abs(peak_speed) / (2 * deceleration) + 2 * estimator.lag_s)
    return offset


@inline_function
def _compute_unstable_pole(model: TrimModel) -> float:
    """Return the growth rate in 1/s of the mode in which tilt and cross flow amplify each other.

    It is the positive root of p^2 (p + damping) = g weathervane, by fixed-point iteration.
    """
    pole = (GRAVITY_MPS2 * model.weathervane) ** (1 / 3)
    for _ in range(POLE_ITERATION_COUNT):
        pole = math.sqrt(GRAVITY_MPS2 * model.weathervane / (pole + model.damping_per_s + 1e-3))
    return pole


@inline_function
def _compute_slide_level(
    estimator: EstimatorState,
    model: TrimModel,
    effective_tilt: float,
    rate: float,
    speed: float,
    prop_wash_ratio: float,
) -> float:
    """Return the acceleration that holds the unstable mode, relative to the allowed one."""
    pole = _compute_unstable_pole(model)
    required = model.weathervane * speed + pole * (
        rate + (pole + model.damping_per_s) * effective_tilt
    )
    required *= math.exp(pole * (LOOKAHEAD_S + estimator.lag_s) / 2)
    allowed_fraction = min(
        BASE_SLIDE_FRACTION + abs(estimator.effectiveness) / SLIDE_EFFECTIVENESS_SCALE_RPS2,
        MAX_SLIDE_FRACTION,
    )
    available = _compute_available_acceleration(estimator, model.hover_trim, required)
    return abs(required) / (allowed_fraction * prop_wash_ratio * available)


@inline_function
def _predict_descent(
    autopilot: AutopilotState, throttle: float, peak_tilt: float, tilted_duration_s: float
) -> tuple[float, float]:
    """Return the peak sink rate in m/s and the height loss in m, given the tilted thrust."""
    motor = autopilot.estimators[THROTTLE]
    lift_loss = GRAVITY_MPS2 * (1 - math.cos(min(peak_tilt, MAX_PREDICTED_TILT_RAD)))
    available = _compute_available_acceleration(motor, motor.hover_trim, -1.0)
    excess_thrust = RECOVERY_CONTROL_FRACTION * clip(available, 1.0, GRAVITY_MPS2)
    climb_rate = _predict_rate(motor, autopilot.height.climb_rate_error_mps, throttle, 1.0)
    sink_rate = max(lift_loss - excess_thrust, 0) * tilted_duration_s - climb_rate
    delay_s = LOOKAHEAD_S + motor.lag_s + tilted_duration_s * min(lift_loss / excess_thrust, 1)
    return sink_rate, max(sink_rate, 0) * (delay_s + sink_rate / (2 * excess_thrust))


@kernel
def predict_hazard_levels(
    states: FlightState,
    controls: Floats,
    setpoints: Floats,
    autopilots: Array[AutopilotState],
    trim_moments: Doubles,
    hazard_levels: Floats,
) -> None:
    """Update `trim_moments`, and write the levels into `hazard_levels`.

    Args:
        states: (State, aircraft).
        controls: (channel, aircraft), about to be applied.
        setpoints: (Setpoint, aircraft), from which the distance is measured.
        autopilots: Each aircraft's autopilot state, which is only read.
        trim_moments: (aircraft, 2, *MOMENTS_SHAPE), for the elevator and the rudder.
        hazard_levels: (5, aircraft): tilt, slide, distance, height and roll rate.
    """
    for index in range(len(autopilots)):
        state = states[:, index]
        autopilot = autopilots[index]
        motion = autopilot.motion
        motor = autopilot.estimators[THROTTLE]
        nose_axis, wing_axis, belly_axis = compute_body_axes(
            state[State.qw], state[State.qx], state[State.qy], state[State.qz]
        )
        total_tilt = math.acos(clip(-nose_axis[2], -1.0, 1.0))
        pressure_ratio = min(motion.pressure_ratio, MAX_PRESSURE_RATIO)
        pending_thrust_ratio = motor.pending_rate_change / (GRAVITY_MPS2 * motor.lag_s)
        prop_wash_ratio = clip(pressure_ratio + pending_thrust_ratio, MIN_PROP_WASH_RATIO, 1.0)
        is_hovering = motion.elapsed_s > FIT_START_S and not is_recovering(autopilot.flight)

        peak_tilt_squared = 0.0
        slide_level = 0.0
        tilted_duration_s = 0.0
        final_offset = complex(state[State.north], state[State.east])
        final_offset -= motion.reference_heading * complex(
            setpoints[Setpoint.forward, index], setpoints[Setpoint.right, index]
        )
        for surface_index, channel in enumerate((ELEVATOR, RUDDER)):
            estimator = autopilot.estimators[channel]
            measured_rate = motion.channels[channel].rate_rps
            is_settled = total_tilt < MAX_FIT_TILT_RAD and abs(measured_rate) < MAX_FIT_RATE_RPS
            sample_weight = 1.0 if is_settled and is_hovering else 0.0
            model = update_trim_model(trim_moments[index, surface_index], estimator, sample_weight)

            # The tilt and the speed along the horizontal direction that this surface controls.
            axis = belly_axis if channel == ELEVATOR else wing_axis
            direction = complex(axis[0], axis[1]) * (1 / math.sqrt(1.0001 - axis[2] ** 2))
            tilt = axis[2] * total_tilt / (math.sin(total_tilt) + 1e-6)
            speed = (
                state[State.velocity_north] * direction.real
                + state[State.velocity_east] * direction.imag
            )
            rate = _predict_rate(estimator, measured_rate, controls[channel, index], pressure_ratio)

            recovery = _predict_tilt_recovery(estimator, model, tilt, rate, prop_wash_ratio)
            peak_tilt_squared += max(abs(recovery.peak_tilt_rad), abs(tilt)) ** 2
            tilted_duration_s = max(
                tilted_duration_s, recovery.stop_duration_s + recovery.return_duration_s / 2
            )
            final_offset = _add_predicted_drift(
                final_offset, direction, estimator, model, recovery, tilt, speed
            )

            disturbance = (autopilot.disturbance.filtered_mps2 * direction.conjugate()).real
            effective_tilt = tilt + disturbance / GRAVITY_MPS2 + rate * estimator.lag_s
            slide_level = max(
                slide_level,
                _compute_slide_level(
                    estimator, model, effective_tilt, rate, speed, prop_wash_ratio
                ),
            )

        peak_tilt = math.sqrt(peak_tilt_squared)
        sink_rate, height_loss = _predict_descent(
            autopilot, controls[THROTTLE, index], peak_tilt, tilted_duration_s
        )
        height_error = -state[State.down] - setpoints[Setpoint.up, index]
        height_overshoot = max(height_error - sink_rate * abs(sink_rate) / GRAVITY_MPS2, 0)
        roll_rate = _predict_rate(
            autopilot.estimators[AILERON],
            motion.channels[AILERON].rate_rps,
            controls[AILERON, index],
            pressure_ratio,
        )

        tilt_level = peak_tilt / MAX_TILT_RAD
        distance_level = math.hypot(abs(final_offset), height_overshoot) / MAX_DISTANCE_M
        height_level = max(1 + MIN_HEIGHT_M - state[State.height] + height_loss, 0)
        roll_level = abs(roll_rate) / MAX_ROLL_RATE_RPS
        # The slide model is linear and single-axis, so its margin grows with the other hazards.
        slide_level *= 1 + min(tilt_level, 0.3) + 0.3 * min(distance_level, 1) + 0.5 * roll_level
        hazard_levels[0, index] = tilt_level
        hazard_levels[1, index] = slide_level
        hazard_levels[2, index] = distance_level
        hazard_levels[3, index] = height_level
        hazard_levels[4, index] = roll_level
