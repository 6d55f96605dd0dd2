"""The kernel that integrates six-degree-of-freedom flight for every column of a table.

Forces are per unit mass and moments per unit inertia, so that an airframe is described by
quantities that can be measured in flight. Thrust is in units of the weight, and the dynamic
pressure of the prop wash is proportional to it. (u, v, w) is the velocity relative to the air and
(p, q, r) the angular velocity, both along the nose, right wing and belly axes.

Each stage loops over the first `count` columns of a tile, and must stay vectorizable; see
`support.kernels`. `active_channels` has one flag for each of aileron, elevator, throttle and
rudder. The axis of an inactive channel is locked, as in RealFlight's Hover Trainer.
"""

import math

import numpy as np

from hoverpilot.flight.state import GRAVITY_MPS2, Event, Floats, Mask, State
from hoverpilot.sim.rows import (
    CONTROL_COUNT,
    DELAY_QUEUE_LENGTH,
    DYNAMIC_ROW_COUNT,
    GROUND_CLEARANCE_M,
    PARKED_PITCH_DEG,
    SUBSTEP_S,
    Row,
)
from hoverpilot.support.kernels import (
    HALF,
    ONE,
    TILE_WIDTH,
    TWO,
    ZERO,
    check_tile_width,
    clamp,
    compute_body_axes,
    count_tile_columns,
    f32,
    inline_function,
    kernel_stage,
    load_tile,
    round_up_to_vector_width,
    store_tile,
    tile_kernel,
)

GRAVITY = f32(GRAVITY_MPS2)
RADIANS_PER_DEGREE = f32(math.pi / 180)
CRASH_EVENT = f32(Event.crashed)
GUST_CORRELATION_TIME_S = f32(2.0)
INERTIA_COUPLING = f32(0.8)
"""(Iz - Ix) / Iy of a nearly planar airframe."""
TANGENT_CUBIC_COEFFICIENT = f32(0.44)
"""tan(x) is about x (1 + 0.44 x^2) over the range of stall angles."""
STALL_EPSILON_M2PS2 = f32(1e-6)
CEILING_OFFSET = f32(0.9999)
"""Adding this before truncation rounds up, except for a rounding error above an integer."""

CLEARANCE_M = f32(GROUND_CLEARANCE_M)
PARKED_PITCH_SINE = f32(math.sin(math.radians(PARKED_PITCH_DEG)))
MAX_TOUCHDOWN_NOSE_DOWN_SINE = f32(0.4)
TYRE_DAMPING_PER_S = f32(8.0)
ROLLING_FRICTION_MPS2 = f32(0.5)
FRICTION_EPSILON_M2PS2 = f32(0.01)
GEAR_STIFFNESS_PER_S2 = f32(400.0)
"""The angular acceleration from the landing gear for each radian of attitude error."""
NOSE_DROP_RAD_PER_S2 = f32(2.0)
"""The angular acceleration with which the weight lowers a raised nose on the ground."""

# A tile has the table's rows up to the delay queue, then these scratch rows, then the delay queue.
# The new controls directly precede the queue, and so serve as its slot 0.
QUEUE_START_ROW = int(Row.queue)
DELAY_SLOTS_ROW = QUEUE_START_ROW
FORCE_ROW = DELAY_SLOTS_ROW + 1
MOMENT_ROW = FORCE_ROW + 3
DAMPING_ROW = MOMENT_ROW + 3
PRECESSION_ROW = DAMPING_ROW + 3
DELAYED_CONTROLS_ROW = PRECESSION_ROW + 1
NEW_CONTROLS_ROW = DELAYED_CONTROLS_ROW + CONTROL_COUNT
TILE_QUEUE_ROW = NEW_CONTROLS_ROW + CONTROL_COUNT
TILE_ROW_COUNT = TILE_QUEUE_ROW + CONTROL_COUNT * DELAY_QUEUE_LENGTH


@inline_function
def _hash_counter(value: np.uint32) -> np.uint32:
    """Return 32 random bits. Unlike a stream, a counter makes each column's draws independent."""
    for multiplier in (np.uint32(0x9E3779B1), np.uint32(0x85EBCA77)):
        value = np.uint32(np.uint32(value ^ (value >> np.uint32(15))) * multiplier)
    return np.uint32(value ^ (value >> np.uint32(16)))


@inline_function
def _extract_uniform(bits: np.uint32, shift: int) -> f32:
    """Map the ten bits from `shift` upward to a uniform number in (-1, 1)."""
    return (f32(np.int32((bits >> np.uint32(shift)) & np.uint32(1023))) - f32(511.5)) / f32(512)


@kernel_stage
def _reverse_controls(tile: Floats, count: int) -> None:
    """Negate each new control whose bit is set in `Row.reversed`."""
    for i in range(count):
        bits = np.int32(tile[Row.reversed, i])
        for channel in range(CONTROL_COUNT):
            control = tile[NEW_CONTROLS_ROW + channel, i]
            is_reversed = bits & np.int32(1 << channel)
            tile[NEW_CONTROLS_ROW + channel, i] = -control if is_reversed else control


@kernel_stage
def _sample_gusts_and_delays(tile: Floats, count: int, first_counter: np.uint32, dt: f32) -> int:
    """Advance the gusts, draw this step's delay, and return the number of queue slots in use.

    A gust is a first-order Gauss-Markov process. With U uniform in (-1, 1), of variance 1/3:

        a = exp(-dt / GUST_CORRELATION_TIME_S)
        gust <- a gust + sqrt(3 (1 - a^2)) gust_mps U
        delay = delay_s + jitter_s U, clamped to the length of the queue
    """
    slot_count = 0
    decay = f32(math.exp(-dt / GUST_CORRELATION_TIME_S))
    noise_gain = f32(math.sqrt(3.0 * (1.0 - decay * decay)))
    for i in range(count):
        bits = _hash_counter(np.uint32(first_counter + np.uint32(i)))
        noise_mps = noise_gain * tile[Row.gust_mps, i]
        tile[Row.gust_north, i] = decay * tile[Row.gust_north, i] + noise_mps * _extract_uniform(
            bits, 0
        )
        tile[Row.gust_east, i] = decay * tile[Row.gust_east, i] + noise_mps * _extract_uniform(
            bits, 10
        )
        delay_s = tile[Row.delay_s, i] + tile[Row.jitter_s, i] * _extract_uniform(bits, 20)
        delay_slots = delay_s / f32(SUBSTEP_S)
        middle_slot = f32(DELAY_QUEUE_LENGTH) * HALF
        tile[DELAY_SLOTS_ROW, i] = middle_slot + clamp(delay_slots - middle_slot, middle_slot)
        max_slots = (tile[Row.delay_s, i] + tile[Row.jitter_s, i]) / f32(SUBSTEP_S)
        slot_count = max(slot_count, np.int32(max_slots + CEILING_OFFSET))  # type: ignore[assignment]
    return min(slot_count, DELAY_QUEUE_LENGTH)


@kernel_stage
def _advance_delay_queue(tile: Floats, count: int, slot_count: int, dt: f32) -> None:
    """Interpolate the queue linearly at each column's delay, then shift it by `dt` seconds.

    delayed = sum over k of max(1 - |delay_slots - k|, 0) queue[k]
    queue[k] <- queue[k] + (dt / SUBSTEP_S) (queue[k - 1] - queue[k])
    """
    shift_fraction = dt / f32(SUBSTEP_S)
    for i in range(count):
        weight = ONE - tile[DELAY_SLOTS_ROW, i]
        for channel in range(CONTROL_COUNT):
            tile[DELAYED_CONTROLS_ROW + channel, i] = tile[NEW_CONTROLS_ROW + channel, i] * (
                weight if weight > ZERO else ZERO
            )
    for slot in range(slot_count, 0, -1):
        # Rows 0 to 3 of this view are the newer slot, and rows 4 to 7 are `slot`.
        slots = tile[NEW_CONTROLS_ROW + CONTROL_COUNT * (slot - 1) :]
        for i in range(count):
            weight = ONE - abs(tile[DELAY_SLOTS_ROW, i] - f32(slot))
            weight = weight if weight > ZERO else ZERO
            tile[DELAYED_CONTROLS_ROW, i] += weight * slots[4, i]
            tile[DELAYED_CONTROLS_ROW + 1, i] += weight * slots[5, i]
            tile[DELAYED_CONTROLS_ROW + 2, i] += weight * slots[6, i]
            tile[DELAYED_CONTROLS_ROW + 3, i] += weight * slots[7, i]
        for i in range(count):
            for channel in range(CONTROL_COUNT):
                slots[CONTROL_COUNT + channel, i] += shift_fraction * (
                    slots[channel, i] - slots[CONTROL_COUNT + channel, i]
                )


@inline_function
def _compute_lag_gain(dt: f32, lag_s: f32) -> f32:
    """Return 1 - exp(-dt / lag_s), with a second-order series in place of the exponential."""
    ratio = dt / lag_s
    return ONE - ONE / (ONE + ratio * (ONE + HALF * ratio))


@inline_function
def _step_servo(tile: Floats, i: int, row: int, control: f32, lag_gain: f32, dt: f32) -> f32:
    """Advance the surface deflection d in `tile[row, i]`, and return d (1 - saturation d^2).

    `control` passes through the dead band, the expo, a first-order lag and the rate limit.
    """
    dead_band = tile[Row.dead_band, i]
    control = (control - clamp(control, dead_band)) / (ONE - dead_band)
    target = control + tile[Row.expo, i] * (control * control * control - control)
    tile[row, i] += clamp(lag_gain * (target - tile[row, i]), dt * tile[Row.servo_rate_per_s, i])
    return tile[row, i] * (ONE - tile[Row.saturation, i] * tile[row, i] * tile[row, i])


@inline_function
def compute_flow_ratio(thrust: f32, airspeed_squared: f32, wash_mps: f32) -> f32:
    """Return sqrt(thrust + (airspeed / wash_mps)^2): local flow speed over that in a hover.

    A force that it scales is linear in airspeed near the hover, and quadratic in forward flight.
    """
    return np.sqrt(thrust + airspeed_squared / (wash_mps * wash_mps))


@inline_function
def compute_attached_fraction(u: f32, w: f32, stall_deg: f32) -> f32:
    """Return the fraction of lift left by the stall: 1 / (1 + (tan(alpha) / tan(stall))^4)."""
    stall_rad = stall_deg * RADIANS_PER_DEGREE
    stall_w = u * stall_rad * (ONE + TANGENT_CUBIC_COEFFICIENT * stall_rad * stall_rad)
    ratio_squared = w * w / (stall_w * stall_w + STALL_EPSILON_M2PS2)
    return ONE / (ONE + ratio_squared * ratio_squared)


@kernel_stage
def _compute_forces_and_moments(tile: Floats, count: int, dt: f32, active_channels: Mask) -> None:
    """Advance the actuators, and fill the force, moment, damping and precession rows.

    With the `Airframe` fields, and `flow` from `compute_flow_ratio` for each part:

        speed = motor / hover_throttle
        thrust = speed (1 + thrust_curve (speed - 1))
        pressure = thrust + (u / wash)^2, where the last term is times -tail_slide if u < 0
        elevator = pressure (deflection - elevator_trim), and likewise the rudder

        X = g thrust - axial_drag flow u
        Y = -side_drag fuselage_drag_ratio flow v - rudder_push rudder
        Z = -(side_drag flow + lift |u| attached_fraction) w - elevator_push elevator
        L = aileron_power (pressure aileron - aileron_trim thrust)
            - rudder_roll rudder - dihedral flow v
        M = -elevator_power elevator + cross_coupling rudder_power rudder - pitch_stiffness w
        N = rudder_power rudder - cross_coupling elevator_power elevator + yaw_stiffness v
    """
    pitch_enabled = f32(active_channels[1])
    throttle_enabled = f32(active_channels[2])
    yaw_enabled = f32(active_channels[3])
    # A higher drag rate would reverse the velocity within one step.
    max_drag_per_s = ONE / dt
    for i in range(count):
        servo_gain = _compute_lag_gain(dt, tile[Row.servo_lag_s, i])
        aileron = _step_servo(
            tile, i, Row.aileron.value, tile[DELAYED_CONTROLS_ROW, i], servo_gain, dt
        )
        elevator = _step_servo(
            tile, i, Row.elevator.value, tile[DELAYED_CONTROLS_ROW + 1, i], servo_gain, dt
        )
        rudder = _step_servo(
            tile, i, Row.rudder.value, tile[DELAYED_CONTROLS_ROW + 3, i], servo_gain, dt
        )
        throttle = HALF * (tile[DELAYED_CONTROLS_ROW + 2, i] + ONE)
        tile[Row.motor, i] += (
            throttle_enabled
            * _compute_lag_gain(dt, tile[Row.motor_lag_s, i])
            * (throttle - tile[Row.motor, i])
        )
        motor_speed = tile[Row.motor, i] / tile[Row.hover_throttle, i]
        thrust = motor_speed * (ONE + tile[Row.thrust_curve, i] * (motor_speed - ONE))

        nose, wing, belly = compute_body_axes(
            tile[State.qw, i], tile[State.qx, i], tile[State.qy, i], tile[State.qz, i]
        )
        air_north = (
            tile[State.velocity_north, i] - tile[Row.wind_north, i] - tile[Row.gust_north, i]
        )
        air_east = tile[State.velocity_east, i] - tile[Row.wind_east, i] - tile[Row.gust_east, i]
        u = nose[0] * air_north + nose[1] * air_east + nose[2] * tile[State.velocity_down, i]
        v = wing[0] * air_north + wing[1] * air_east + wing[2] * tile[State.velocity_down, i]
        w = belly[0] * air_north + belly[1] * air_east + belly[2] * tile[State.velocity_down, i]
        tile[Row.air_u, i] = u
        tile[Row.air_v, i] = v
        tile[Row.air_w, i] = w

        airspeed_squared = u * u + v * v + w * w
        wash_mps = tile[Row.wash_mps, i]
        wing_flow = compute_flow_ratio(thrust, airspeed_squared, wash_mps)
        fuselage_flow = compute_flow_ratio(thrust, airspeed_squared, tile[Row.fuselage_wash_mps, i])
        pressure = thrust + u * u / (wash_mps * wash_mps) * (
            ONE if u > ZERO else -tile[Row.tail_slide, i]
        )
        elevator = pitch_enabled * pressure * (elevator - tile[Row.elevator_trim, i])
        rudder = yaw_enabled * pressure * (rudder - tile[Row.rudder_trim, i])

        axial_drag = tile[Row.axial_drag_per_s, i] * compute_flow_ratio(
            thrust, airspeed_squared, tile[Row.axial_wash_mps, i]
        )
        lateral_drag = (
            tile[Row.side_drag_per_s, i] * tile[Row.fuselage_drag_ratio, i] * fuselage_flow
        )
        lift_slope = (
            tile[Row.lift_per_m, i]
            * abs(u)
            * compute_attached_fraction(u, w, tile[Row.stall_deg, i])
        )
        normal_drag = tile[Row.side_drag_per_s, i] * wing_flow + lift_slope
        tile[FORCE_ROW, i] = GRAVITY * thrust - clamp(axial_drag, max_drag_per_s) * u
        tile[FORCE_ROW + 1, i] = (
            -clamp(lateral_drag, max_drag_per_s) * v - tile[Row.rudder_push_mps2, i] * rudder
        )
        tile[FORCE_ROW + 2, i] = (
            -clamp(normal_drag, max_drag_per_s) * w - tile[Row.elevator_push_mps2, i] * elevator
        )

        weathervane = tile[Row.weathervane_dps2_per_mps, i]
        pitch_stiffness = weathervane * wing_flow + tile[Row.pitch_stability_deg_per_m2, i] * abs(u)
        yaw_stiffness = (weathervane + tile[Row.fin_weathervane_dps2_per_mps, i]) * fuselage_flow
        elevator_moment = -tile[Row.elevator_power_dps2, i] * elevator
        rudder_moment = tile[Row.rudder_power_dps2, i] * rudder
        coupling = tile[Row.cross_coupling, i]
        roll_moment = tile[Row.aileron_power_dps2, i] * (
            pressure * aileron - tile[Row.aileron_trim, i] * thrust
        )
        roll_moment -= (
            tile[Row.rudder_roll_dps2, i] * rudder
            + tile[Row.dihedral_dps2_per_mps, i] * fuselage_flow * v
        )
        tile[MOMENT_ROW, i] = RADIANS_PER_DEGREE * roll_moment
        tile[MOMENT_ROW + 1, i] = RADIANS_PER_DEGREE * (
            elevator_moment + coupling * rudder_moment - pitch_stiffness * w
        )
        tile[MOMENT_ROW + 2, i] = RADIANS_PER_DEGREE * (
            rudder_moment + coupling * elevator_moment + yaw_stiffness * v
        )

        # At high airspeed, weathervaning is a stiff spring. Adding dt / 2 times its stiffness to
        # the damping integrates it implicitly.
        implicit_gain = HALF * dt * RADIANS_PER_DEGREE * abs(u)
        tile[DAMPING_ROW, i] = wing_flow * tile[Row.roll_damping_per_s, i]
        tile[DAMPING_ROW + 1, i] = wing_flow * tile[
            Row.pitch_damping_per_s, i
        ] + implicit_gain * abs(pitch_stiffness)
        tile[DAMPING_ROW + 2, i] = wing_flow * tile[Row.yaw_damping_per_s, i] + implicit_gain * abs(
            yaw_stiffness
        )
        tile[PRECESSION_ROW, i] = (
            INERTIA_COUPLING * tile[State.p, i] - tile[Row.propeller_gyro_per_s, i] * motor_speed
        )


@kernel_stage
def _integrate_rigid_body(tile: Floats, count: int, dt: f32, active_channels: Mask) -> None:
    """Advance the `State` rows by `dt` seconds, with ground contact and crash detection.

        acceleration = rotation (X, Y, Z) + g
        position <- position + dt (velocity + dt acceleration / 2)
        velocity <- velocity + dt acceleration
        (q, r) <- (q, r) rotated by the angle dt precession
        rate <- (rate + dt moment) / (1 + dt damping)
        quaternion <- normalize(quaternion (1, dt mean_rates / 2))

    The damping is implicit and the gyroscopic coupling is a pure rotation, so neither can
    diverge. A crashed aircraft stays at rest on the ground.
    """
    roll_enabled = f32(active_channels[0])
    pitch_enabled = f32(active_channels[1])
    throttle_enabled = f32(active_channels[2])
    yaw_enabled = f32(active_channels[3])
    for i in range(count):
        qw, qx, qy, qz = tile[State.qw, i], tile[State.qx, i], tile[State.qy, i], tile[State.qz, i]
        nose, wing, belly = compute_body_axes(qw, qx, qy, qz)
        velocity_north = tile[State.velocity_north, i]
        velocity_east = tile[State.velocity_east, i]
        velocity_down = tile[State.velocity_down, i]
        force_x = tile[FORCE_ROW, i]
        force_y = tile[FORCE_ROW + 1, i]
        force_z = tile[FORCE_ROW + 2, i]
        accel_north = nose[0] * force_x + wing[0] * force_y + belly[0] * force_z
        accel_east = nose[1] * force_x + wing[1] * force_y + belly[1] * force_z
        accel_down = throttle_enabled * (
            nose[2] * force_x + wing[2] * force_y + belly[2] * force_z + GRAVITY
        )

        # A locked pitch or yaw axis also locks the translation that it controls.
        heading_north = tile[Row.belly_north, i]
        heading_east = tile[Row.belly_east, i]
        accel_forward = pitch_enabled * (accel_north * heading_north + accel_east * heading_east)
        accel_right = yaw_enabled * (accel_east * heading_north - accel_north * heading_east)
        accel_north = accel_forward * heading_north - accel_right * heading_east
        accel_east = accel_forward * heading_east + accel_right * heading_north

        height = tile[State.height, i]
        descent = dt * (velocity_down + HALF * dt * accel_down)
        has_contact = height - descent <= CLEARANCE_M
        is_upright = (
            (abs(wing[2]) < HALF) & (nose[2] < MAX_TOUCHDOWN_NOSE_DOWN_SINE) & (belly[2] > -HALF)
        )
        is_safe_contact = is_upright & (abs(velocity_down) < tile[Row.safe_sink_mps, i])
        is_crashed = (tile[State.event, i] == CRASH_EVENT) | (has_contact & (not is_safe_contact))
        descent = height - CLEARANCE_M if has_contact | is_crashed else descent
        intact = ZERO if is_crashed else ONE
        on_ground = ONE if has_contact else ZERO

        # The landing gear resists skidding, levels the wings, and supports the nose from below.
        skid_friction = (
            on_ground * TYRE_DAMPING_PER_S * (wing[0] * velocity_north + wing[1] * velocity_east)
        )
        rolling_friction = (
            on_ground
            * ROLLING_FRICTION_MPS2
            / np.sqrt(
                velocity_north * velocity_north
                + velocity_east * velocity_east
                + FRICTION_EPSILON_M2PS2
            )
        )
        accel_north = accel_north - skid_friction * wing[0] - rolling_friction * velocity_north
        accel_east = accel_east - skid_friction * wing[1] - rolling_friction * velocity_east
        gear_compression = nose[2] + PARKED_PITCH_SINE
        pitch_moment = tile[MOMENT_ROW + 1, i] + on_ground * max(
            GEAR_STIFFNESS_PER_S2 * gear_compression, -NOSE_DROP_RAD_PER_S2
        )
        roll_moment = tile[MOMENT_ROW, i] - on_ground * GEAR_STIFFNESS_PER_S2 * wing[2] * belly[2]
        tyre_damping = on_ground * TYRE_DAMPING_PER_S
        gear_damping = TWO * TWO * tyre_damping

        old_p, old_q, old_r = tile[State.p, i], tile[State.q, i], tile[State.r, i]
        half_angle = HALF * dt * tile[PRECESSION_ROW, i]
        cosine = (ONE - half_angle * half_angle) / (ONE + half_angle * half_angle)
        sine = TWO * half_angle / (ONE + half_angle * half_angle)
        p = (
            roll_enabled
            * (old_p + dt * roll_moment)
            / (ONE + dt * (tile[DAMPING_ROW, i] + gear_damping))
        )
        q = cosine * old_q + sine * old_r + dt * pitch_moment
        r = cosine * old_r - sine * old_q + dt * tile[MOMENT_ROW + 2, i]
        q = (
            pitch_enabled
            * q
            / (
                ONE
                + dt
                * (tile[DAMPING_ROW + 1, i] + (gear_damping if gear_compression > ZERO else ZERO))
            )
        )
        r = yaw_enabled * r / (ONE + dt * (tile[DAMPING_ROW + 2, i] + tyre_damping))

        quarter_dt = HALF * HALF * dt
        half_roll = quarter_dt * (old_p + p)
        half_pitch = quarter_dt * (old_q + q)
        half_yaw = quarter_dt * (old_r + r)
        qw, qx, qy, qz = (
            qw - qx * half_roll - qy * half_pitch - qz * half_yaw,
            qx + qw * half_roll + qy * half_yaw - qz * half_pitch,
            qy + qw * half_pitch + qz * half_roll - qx * half_yaw,
            qz + qw * half_yaw + qx * half_pitch - qy * half_roll,
        )
        inverse_norm = ONE / np.sqrt(qw * qw + qx * qx + qy * qy + qz * qz)
        tile[State.qw, i] = qw * inverse_norm
        tile[State.qx, i] = qx * inverse_norm
        tile[State.qy, i] = qy * inverse_norm
        tile[State.qz, i] = qz * inverse_norm

        tile[State.north, i] += intact * dt * (velocity_north + HALF * dt * accel_north)
        tile[State.east, i] += intact * dt * (velocity_east + HALF * dt * accel_east)
        tile[State.down, i] += descent
        tile[State.height, i] = height - descent
        tile[State.velocity_north, i] = intact * (velocity_north + dt * accel_north)
        tile[State.velocity_east, i] = intact * (velocity_east + dt * accel_east)
        tile[State.velocity_down, i] = (
            intact * (ONE - on_ground) * (velocity_down + dt * accel_down)
        )
        tile[State.p, i] = intact * p
        tile[State.q, i] = intact * q
        tile[State.r, i] = intact * r
        tile[State.event, i] = CRASH_EVENT * (ONE - intact)


@tile_kernel
def step_dynamics(
    tile: Floats, table: Floats, controls: Floats, active_channels: Mask, dt: float, random_key: int
) -> None:
    """Advance every column of `table` in place, in equal substeps of at most `SUBSTEP_S`.

    Args:
        tile: Scratch space from `allocate_tile(TILE_ROW_COUNT)`.
        table: Shape (`ROW_COUNT`, aircraft count).
        controls: Shape (4, aircraft count), on [-1, 1], in the order of `CHANNELS`.
        active_channels: Shape (4,).
        dt: The duration of the step, in seconds.
        random_key: Determines this step's gusts and jitter.
    """
    check_tile_width(tile)
    substep_count = max(1, math.ceil(dt / SUBSTEP_S - 1e-6))
    substep_s = f32(dt / substep_count)
    base_counter = _hash_counter(np.uint32(random_key))
    for start_column in range(0, table.shape[1], TILE_WIDTH):
        count = round_up_to_vector_width(count_tile_columns(table, start_column))
        load_tile(tile, 0, table, 0, QUEUE_START_ROW, start_column)
        load_tile(tile, NEW_CONTROLS_ROW, controls, 0, CONTROL_COUNT, start_column)
        _reverse_controls(tile, count)
        first_counter = np.uint32(base_counter + np.uint32(start_column))
        slot_count = _sample_gusts_and_delays(tile, count, first_counter, f32(dt))
        queue_stop_row = QUEUE_START_ROW + CONTROL_COUNT * slot_count
        load_tile(tile, TILE_QUEUE_ROW, table, QUEUE_START_ROW, queue_stop_row, start_column)
        for _ in range(substep_count):
            _advance_delay_queue(tile, count, slot_count, substep_s)
            _compute_forces_and_moments(tile, count, substep_s, active_channels)
            _integrate_rigid_body(tile, count, substep_s, active_channels)
        for i in range(count):
            tile[State.dt, i] = dt
        store_tile(tile, 0, table, 0, DYNAMIC_ROW_COUNT, start_column)
        store_tile(tile, TILE_QUEUE_ROW, table, QUEUE_START_ROW, queue_stop_row, start_column)
