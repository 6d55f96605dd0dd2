"""The kernel stages that compute features and termination codes from the flight state.

Each stage updates the first `count` columns of `tile` in place; `rows.py` defines its rows. The
loops have no branches or library calls, so that LLVM vectorizes them.
"""

import math

import numpy as np

from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import GRAVITY_MPS2, STEP_S, Event, Floats, State
from hoverpilot.support.kernels import (
    HALF,
    ONE,
    TWO,
    ZERO,
    clamp,
    compute_body_axes,
    f32,
    inline_function,
    kernel_stage,
)
from hoverpilot.task.rows import (
    CONTROLS_ROW,
    PREVIOUS_STATE_ROW,
    SETPOINT_ROW,
    SUCCESS_CODES,
    Feature,
    Memory,
    Termination,
)

DEG_PER_RAD = f32(180 / math.pi)
PI = f32(math.pi)
EPSILON = f32(1e-12)
"""Added to a denominator that can be zero."""
SINGULARITY_THRESHOLD = f32(1e-5)
"""Below this quaternion magnitude the nose points straight down, and the heading is undefined."""

# The gains and limit of the PD controller with feedforward that defines the target tilt.
TARGET_DEG_PER_M = f32(2.0)
TARGET_DEG_PER_MPS = f32(3.0)
TARGET_DEG_PER_MPS2 = f32(math.degrees(1 / GRAVITY_MPS2))
TARGET_LIMIT_DEG = f32(30.0)

AIRBORNE_HEIGHT_M = f32(1.0)
"""Exceeds the height of any airplane that rests on its wheels."""
TELEPORT_DISTANCE_M = f32(1.0)
TELEPORT_SPEED_MPS = f32(30.0)
"""A displacement above the distance plus `dt` times this speed is a teleport."""
MAX_QUANTIZATION_NOISE_MPS = f32(0.01)
"""The velocity noise that quantized positions are allowed to cause."""
INTEGRAL_TIME_CONSTANT_S = f32(8.0)
INTEGRAL_CUTOFF_M = f32(0.6)
"""Larger horizontal errors are attenuated, to prevent integral windup during upset recovery."""
INTEGRAL_INPUT_LIMIT_M = f32(0.5)
INTEGRAL_INPUT_LIMIT_DEG = f32(30.0)
CONTROL_FILTER_TIME_CONSTANT_S = f32(0.08)

CHANNEL_COUNT = len(CHANNELS)
FIRST_SUCCESS_CODE = f32(SUCCESS_CODES.start)
SETPOINT_ROW_COUNT = len(Setpoint)
VELOCITY_ROW = int(Memory.velocity)
PREVIOUS_POSITION_ROW = PREVIOUS_STATE_ROW + State.north
PREVIOUS_VELOCITY_ROW = PREVIOUS_STATE_ROW + State.velocity_north


@inline_function
def _approximate_atan2(y: f32, x: f32) -> f32:
    """Return atan2(y, x) within about 2e-6 rad. The library function would not vectorize.

    The argument is reduced to at most tan(pi / 8), where the Taylor series converges quickly.
    """
    is_steep = abs(y) > abs(x)
    ratio = (abs(x) if is_steep else abs(y)) / ((abs(y) if is_steep else abs(x)) + EPSILON)
    is_reduced = ratio > f32(math.tan(math.pi / 8))
    ratio = (ratio - ONE) / (ratio + ONE) if is_reduced else ratio
    square = ratio * ratio
    tail = f32(1 / 9) - square * f32(1 / 12)  # 1/12 instead of 1/11 offsets the truncation error
    angle = ratio * (
        ONE - square * (f32(1 / 3) - square * (f32(1 / 5) - square * (f32(1 / 7) - square * tail)))
    )
    angle = angle + HALF * HALF * PI if is_reduced else angle
    angle = HALF * PI - angle if is_steep else angle
    angle = PI - angle if x < ZERO else angle
    return -angle if y < ZERO else angle


@kernel_stage
def estimate_velocity(tile: Floats, count: int) -> None:
    """Update `Memory.velocity` from the finite difference of position over physics time.

    If positions are too coarsely quantized for one step, a complementary filter blends the
    difference with a prediction from the change in the reported velocity, which adds no lag. The
    estimate is zero at the start, after a teleport and after a negative `dt`.
    """
    for column in range(count):
        dt = tile[State.dt, column]
        delta_north = tile[State.north, column] - tile[PREVIOUS_POSITION_ROW, column]
        delta_east = tile[State.east, column] - tile[PREVIOUS_POSITION_ROW + 1, column]
        delta_down = tile[State.down, column] - tile[PREVIOUS_POSITION_ROW + 2, column]
        max_distance = TELEPORT_DISTANCE_M + TELEPORT_SPEED_MPS * dt
        is_continuous = (dt >= ZERO) & (
            delta_north * delta_north + delta_east * delta_east + delta_down * delta_down
            < max_distance * max_distance
        )
        is_continuous &= tile[Memory.started, column] > ZERO
        weight = dt * MAX_QUANTIZATION_NOISE_MPS / (tile[State.resolution, column] + EPSILON)
        weight = weight if weight < ONE else ONE
        for axis in range(3):
            position = tile[State.north.value + axis, column]
            reported = tile[State.velocity_north.value + axis, column]
            previous = tile[VELOCITY_ROW + axis, column]
            predicted = previous + reported - tile[PREVIOUS_VELOCITY_ROW + axis, column]
            difference = (position - tile[PREVIOUS_POSITION_ROW + axis, column]) / (dt + EPSILON)
            estimate = (ONE - weight) * predicted + weight * difference if dt > ZERO else previous
            tile[VELOCITY_ROW + axis, column] = estimate if is_continuous else ZERO


@inline_function
def _wrap_degrees(angle_deg: f32) -> f32:
    """Wrap an angle to [-180, 180]."""
    return angle_deg - f32(360) * np.rint(angle_deg * f32(1 / 360))


@inline_function
def _decompose_attitude(w: f32, x: f32, y: f32, z: f32) -> tuple[f32, f32, f32, f32, f32]:
    """Split a quaternion into a heading (twist) and a tilt (swing) from the nose-up attitude.

    This inverts `compute_hover_attitude`. If the nose points straight down, the heading is the one
    that results from pulling out with the elevator.

    Returns:
        The north and east components of the heading's unit vector, then the tilt and its long
        and lat components in degrees.
    """
    twist_cos = w + y
    twist_sin = z - x
    swing_pitch = y - w
    swing_yaw = x + z
    twist_norm = np.sqrt(twist_cos * twist_cos + twist_sin * twist_sin)
    swing_norm = np.sqrt(swing_pitch * swing_pitch + swing_yaw * swing_yaw)
    is_nose_down = twist_norm < SINGULARITY_THRESHOLD
    inverse_norm = ONE / ((swing_norm if is_nose_down else twist_norm) + EPSILON)
    half_cos = inverse_norm * (-swing_pitch if is_nose_down else twist_cos)  # of half the heading
    half_sin = inverse_norm * (swing_yaw if is_nose_down else twist_sin)
    tilt_deg = TWO * DEG_PER_RAD * _approximate_atan2(swing_norm, twist_norm)
    tilt_scale = tilt_deg / (swing_norm + EPSILON)
    return (
        half_cos * half_cos - half_sin * half_sin,
        TWO * half_cos * half_sin,
        tilt_deg,
        tilt_scale * (half_sin * swing_yaw - half_cos * swing_pitch),
        tilt_scale * (half_sin * swing_pitch + half_cos * swing_yaw),
    )


@inline_function
def _store_rotated(
    tile: Floats, column: int, row: int, x: f32, y: f32, axis_x: f32, axis_y: f32
) -> None:
    """Store vector (x, y) at `row` and `row + 1`, in a frame with first axis (axis_x, axis_y)."""
    along = x * axis_x + y * axis_y
    across = y * axis_x - x * axis_y
    tile[row, column] = along
    tile[row + 1, column] = across


@kernel_stage
def compute_state_features(tile: Floats, count: int) -> None:
    """Compute the attitude, setpoint, error and target tilt features, and `roll_total_deg`."""
    for column in range(count):
        # Attitude. The first state of a flight defines the forward direction.
        w = tile[State.qw, column]
        x = tile[State.qx, column]
        y = tile[State.qy, column]
        z = tile[State.qz, column]
        belly_north, belly_east, tilt, tilt_long, tilt_lat = _decompose_attitude(w, x, y, z)
        tile[Feature.tilt_deg, column] = tilt
        tile[Feature.lean_long_deg, column] = tilt_long
        tile[Feature.lean_lat_deg, column] = tilt_lat
        has_started = tile[Memory.started, column] > ZERO
        forward_north = tile[Memory.belly_north, column]
        forward_east = tile[Memory.belly_east, column]
        forward_north = forward_north if has_started else belly_north
        forward_east = forward_east if has_started else belly_east
        tile[Memory.belly_north, column] = forward_north
        tile[Memory.belly_east, column] = forward_east
        belly_forward = belly_north * forward_north + belly_east * forward_east
        belly_right = belly_east * forward_north - belly_north * forward_east

        # Position and velocity, independent of the setpoint.
        north = tile[State.north, column]
        east = tile[State.east, column]
        nose, wing, belly = compute_body_axes(w, x, y, z)
        velocity_north = tile[VELOCITY_ROW, column]
        velocity_east = tile[VELOCITY_ROW + 1, column]
        velocity_down = tile[VELOCITY_ROW + 2, column]
        tile[Feature.distance_m, column] = np.sqrt(north * north + east * east)
        tile[Feature.height_m, column] = tile[State.height, column]
        tile[Feature.up_nose, column] = -nose[2]
        tile[Feature.up_wing, column] = -wing[2]
        tile[Feature.up_belly, column] = -belly[2]
        tile[Feature.velocity_nose_mps, column] = (
            velocity_north * nose[0] + velocity_east * nose[1] + velocity_down * nose[2]
        )
        tile[Feature.velocity_wing_mps, column] = (
            velocity_north * wing[0] + velocity_east * wing[1] + velocity_down * wing[2]
        )
        tile[Feature.velocity_belly_mps, column] = (
            velocity_north * belly[0] + velocity_east * belly[1] + velocity_down * belly[2]
        )

        # The setpoint, with angles in degrees and its derivatives in long and lat axes.
        for row in range(SETPOINT_ROW_COUNT):
            tile[Feature.command_forward_m.value + row, column] = tile[SETPOINT_ROW + row, column]
        tile[Feature.command_roll_deg, column] *= DEG_PER_RAD
        tile[Feature.command_roll_rate_dps, column] *= DEG_PER_RAD
        desired_velocity_forward = tile[SETPOINT_ROW + Setpoint.velocity_forward.value, column]
        desired_velocity_right = tile[SETPOINT_ROW + Setpoint.velocity_right.value, column]
        _store_rotated(
            tile,
            column,
            Feature.command_velocity_long_mps.value,
            desired_velocity_forward,
            desired_velocity_right,
            belly_forward,
            belly_right,
        )
        acceleration_forward = tile[Feature.command_acceleration_long_mps2, column]
        acceleration_right = tile[Feature.command_acceleration_lat_mps2, column]
        _store_rotated(
            tile,
            column,
            Feature.command_acceleration_long_mps2.value,
            acceleration_forward,
            acceleration_right,
            belly_forward,
            belly_right,
        )

        # Roll. The heading measures it only near nose-up, and corrects the integrated rate there.
        roll = DEG_PER_RAD * _approximate_atan2(-belly_right, belly_forward)
        roll_rate = DEG_PER_RAD * tile[State.p, column]
        total_roll = tile[Feature.roll_total_deg, column] + (
            tile[State.dt, column] * roll_rate if has_started else ZERO
        )
        heading_weight = HALF + clamp(-TWO * nose[2] - HALF, HALF)
        tile[Feature.roll_total_deg, column] = total_roll + heading_weight * _wrap_degrees(
            roll - total_roll
        )
        tile[Feature.roll_error_deg, column] = _wrap_degrees(
            roll - tile[Feature.command_roll_deg, column]
        )
        tile[Feature.roll_rate_dps, column] = (
            roll_rate - tile[Feature.command_roll_rate_dps, column]
        )
        tile[Feature.pitch_rate_dps, column] = DEG_PER_RAD * tile[State.q, column]
        tile[Feature.yaw_rate_dps, column] = DEG_PER_RAD * tile[State.r, column]

        # Position errors.
        forward = (
            north * forward_north + east * forward_east - tile[Feature.command_forward_m, column]
        )
        right = east * forward_north - north * forward_east - tile[Feature.command_right_m, column]
        tile[Feature.forward_m, column] = forward
        tile[Feature.right_m, column] = right
        _store_rotated(
            tile, column, Feature.position_long_m.value, forward, right, belly_forward, belly_right
        )
        tile[Feature.radial_m, column] = np.sqrt(forward * forward + right * right)
        tile[Feature.altitude_error_m, column] = (
            -tile[State.down, column] - tile[Feature.command_up_m, column]
        )

        # Velocity errors.
        velocity_forward = (
            velocity_north * forward_north + velocity_east * forward_east - desired_velocity_forward
        )
        velocity_right = (
            velocity_east * forward_north - velocity_north * forward_east - desired_velocity_right
        )
        tile[Feature.velocity_forward_mps, column] = velocity_forward
        tile[Feature.velocity_right_mps, column] = velocity_right
        _store_rotated(
            tile,
            column,
            Feature.velocity_long_mps.value,
            velocity_forward,
            velocity_right,
            belly_forward,
            belly_right,
        )
        tile[Feature.speed_mps, column] = np.sqrt(
            velocity_forward * velocity_forward + velocity_right * velocity_right
        )
        tile[Feature.climb_mps, column] = -velocity_down - tile[Feature.command_climb_mps, column]

        # The target tilt and its tracking error, long and then lat.
        for axis in range(2):
            acceleration = tile[Feature.command_acceleration_long_mps2.value + axis, column]
            target = TARGET_DEG_PER_MPS2 * acceleration
            target -= TARGET_DEG_PER_M * tile[Feature.position_long_m.value + axis, column]
            target -= TARGET_DEG_PER_MPS * tile[Feature.velocity_long_mps.value + axis, column]
            target = clamp(target, TARGET_LIMIT_DEG)
            tile[Feature.target_long_deg.value + axis, column] = target
            tracking_error = tile[Feature.lean_long_deg.value + axis, column] - target
            tile[Feature.tracking_long_deg.value + axis, column] = tracking_error


@inline_function
def _integrate_error(tile: Floats, column: int, row: int, error: f32, dt: f32) -> None:
    """Advance the leaky integral in `row` by one backward Euler step of `dt` seconds."""
    tile[row, column] = (tile[row, column] + dt * error) / (ONE + dt / INTEGRAL_TIME_CONSTANT_S)


@inline_function
def _attenuate_large_error(error_m: f32) -> f32:
    """Return error_m / (1 + (error_m / INTEGRAL_CUTOFF_M)^4)."""
    square = error_m * error_m / (INTEGRAL_CUTOFF_M * INTEGRAL_CUTOFF_M)
    return error_m / (ONE + square * square)


@kernel_stage
def update_history_features(tile: Floats, count: int) -> None:
    """Update the timers, the `airborne` flag, the error integrals and the control features."""
    for column in range(count):
        dt = tile[Memory.started, column] * tile[State.dt, column]
        dt = dt if dt > ZERO else ZERO
        tile[Feature.time_s, column] += dt
        tile[Memory.steps, column] += dt / f32(STEP_S)
        is_airborne = tile[State.height, column] >= AIRBORNE_HEIGHT_M
        tile[Feature.airborne, column] = ONE if is_airborne else tile[Feature.airborne, column]
        long_error = _attenuate_large_error(tile[Feature.position_long_m, column])
        _integrate_error(tile, column, Feature.integral_long_ms.value, long_error, dt)
        lat_error = _attenuate_large_error(tile[Feature.position_lat_m, column])
        _integrate_error(tile, column, Feature.integral_lat_ms.value, lat_error, dt)
        altitude_error = clamp(tile[Feature.altitude_error_m, column], INTEGRAL_INPUT_LIMIT_M)
        _integrate_error(tile, column, Feature.integral_altitude_ms.value, altitude_error, dt)
        roll_error = clamp(tile[Feature.roll_error_deg, column], INTEGRAL_INPUT_LIMIT_DEG)
        _integrate_error(tile, column, Feature.integral_roll_degs.value, roll_error, dt)
    for channel in range(CHANNEL_COUNT):
        shifted = tile[channel:]  # In this view, the aileron's row indices select `channel`.
        for column in range(count):
            started = tile[Memory.started, column]
            dt = tile[State.dt, column]
            weight = dt / (dt + CONTROL_FILTER_TIME_CONSTANT_S) if dt > ZERO else ZERO
            control = shifted[CONTROLS_ROW, column]
            filtered = shifted[Feature.aileron_recent, column]
            change = started * (control - shifted[Feature.aileron, column])
            shifted[Feature.aileron_change, column] = change
            shifted[Feature.aileron, column] = control
            filtered = control + started * (ONE - weight) * (filtered - control)
            shifted[Feature.aileron_recent, column] = filtered


@kernel_stage
def detect_terminations(tile: Floats, count: int, step_limit: f32) -> None:
    """Set the termination code for an interruption, a crash or the time limit, in that priority.

    The time limit applies on the step nearest to `step_limit`. This also sets `Memory.started`, so
    it must follow the feature stages.
    """
    for column in range(count):
        tile[Memory.started, column] = ONE
        is_past_limit = tile[Memory.steps, column] + HALF > step_limit
        code = f32(Termination.time_limit.value) if is_past_limit else ZERO
        has_crashed = tile[State.event, column] == f32(Event.crashed.value)
        code = f32(Termination.crash.value) if has_crashed else code
        is_interrupted = tile[State.event, column] == f32(Event.interrupted.value)
        tile[Memory.ending, column] = f32(Termination.interrupted.value) if is_interrupted else code
        tile[Feature.failed, column] = ONE if has_crashed else ZERO


@kernel_stage
def apply_termination_condition(
    tile: Floats, count: int, condition: Floats, code: f32, is_failure: f32
) -> None:
    """Set `code` where `condition` is positive. It overrides no code but the time limit.

    A NaN condition also sets `code`, unless that is a success. `is_failure`, 0 or 1, is written to
    `Feature.failed` in the same columns.
    """
    applies_to_nan = code < FIRST_SUCCESS_CODE
    for column in range(count):
        current_code = tile[Memory.ending, column]
        applies = (current_code == ZERO) | (current_code == f32(Termination.time_limit.value))
        applies &= (not condition[column] <= ZERO) & (applies_to_nan | (condition[column] > ZERO))
        tile[Memory.ending, column] = code if applies else current_code
        tile[Feature.failed, column] = is_failure if applies else tile[Feature.failed, column]
