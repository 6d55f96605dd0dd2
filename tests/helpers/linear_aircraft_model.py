"""The tracking errors of a hovering aircraft, and linear models of how its controls change them."""

from typing import NamedTuple

import numpy as np

from hoverpilot.control.conventions import ELEVATOR, RUDDER, THROTTLE
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.state import GRAVITY_MPS2, State
from hoverpilot.sim.rows import Row
from hoverpilot.support.kernels import compute_body_axes

CHANNEL_INDICES = np.arange(len(CHANNELS))[:, None]
IS_TILT_CHANNEL = np.isin(CHANNEL_INDICES, (ELEVATOR, RUDDER))

CONTROL_GRID_SIZE = 401
SLOPE_HALF_WIDTH_POINTS = 20
SLOPE_WIDTH = 0.2
"""The range of controls that twice `SLOPE_HALF_WIDTH_POINTS` of the grid spans."""

IDENTIFICATION_STEP_S = 0.006
CONTROL_PERTURBATION = 0.1
RATE_PERTURBATION = 0.1
SPEED_PERTURBATION_MPS = 0.2


class LinearModel(NamedTuple):
    """Coefficients about a hover, each a (channel, aircraft) array.

    rate' = effectiveness * control - damping_per_s * rate + weathervane * velocity
    velocity' = g * angle - side_force_mps2 * control - drag_per_s * velocity
    """

    effectiveness: np.ndarray
    damping_per_s: np.ndarray
    weathervane: np.ndarray
    side_force_mps2: np.ndarray
    drag_per_s: np.ndarray
    delay_s: np.ndarray
    lag_s: np.ndarray
    trim: np.ndarray


def compute_heading(state):
    """Return the direction of the belly with the nose vertical, as a unit north + i east."""
    w, x, y, z = state[State.qw : State.qz + 1]
    direction = (w + y + 1j * (z - x)) ** 2
    return direction / (abs(direction) + 1e-9)


def compute_errors(state, reference_heading):
    """Return the angle, rate, position and velocity errors, as a (4, channel, aircraft) array.

    A positive control increases each. The throttle's angle and rate are height and climb rate.
    """
    _, wing_axis, belly_axis = compute_body_axes.py_func(*state[State.qw : State.qz + 1])
    to_heading_frame = compute_heading(state).conj()
    roll = np.angle(reference_heading * to_heading_frame)
    position = (state[State.north] + 1j * state[State.east]) * to_heading_frame
    velocity = (state[State.velocity_north] + 1j * state[State.velocity_east]) * to_heading_frame
    zeros = np.zeros_like(state[0])
    return np.array(
        [
            [roll, belly_axis[2], -state[State.down], wing_axis[2]],
            [state[State.p], -state[State.q], -state[State.velocity_down], state[State.r]],
            [zeros, position.real, zeros, position.imag],
            [zeros, velocity.real, zeros, velocity.imag],
        ]
    )


def linearize_simulator(table):
    """Return the `LinearModel` of each aircraft in the built-in simulator's parameter `table`."""

    def stack_channels(**rows_by_channel):
        stacked = np.zeros((len(CHANNELS), table.shape[1]))
        for channel, row in rows_by_channel.items():
            stacked[CHANNELS.index(channel)] = table[row]
        return stacked

    # Each channel's static response on a grid of controls, as (control, channel, aircraft).
    controls = np.linspace(-1, 1, CONTROL_GRID_SIZE)[:, None, None]
    is_surface = CHANNEL_INDICES != THROTTLE
    dead_band = table[Row.dead_band]
    deflection = (controls - controls.clip(-dead_band, dead_band)) / (1 - dead_band)
    deflection += table[Row.expo] * (deflection**3 - deflection)
    motor_speed = 1 / table[Row.hover_throttle] * (controls + 1) / 2
    thrust = motor_speed * (1 + table[Row.thrust_curve] * (motor_speed - 1))
    moment = deflection * (1 - table[Row.saturation] * deflection**2)
    response = np.where(is_surface, moment, thrust - 1)

    trim_response = stack_channels(
        aileron=Row.aileron_trim, elevator=Row.elevator_trim, rudder=Row.rudder_trim
    )
    trim_index = abs(response - trim_response).argmin(axis=0)
    low, high = (
        np.take_along_axis(response, (trim_index[None] + offset).clip(0, len(controls) - 1), 0)[0]
        for offset in (-SLOPE_HALF_WIDTH_POINTS, SLOPE_HALF_WIDTH_POINTS)
    )
    slope = (high - low) / SLOPE_WIDTH

    surface_power_dps2 = stack_channels(
        aileron=Row.aileron_power_dps2,
        elevator=Row.elevator_power_dps2,
        rudder=Row.rudder_power_dps2,
    )
    weathervane_dps2 = IS_TILT_CHANNEL * table[Row.weathervane_dps2_per_mps]
    weathervane_dps2 = weathervane_dps2 + stack_channels(rudder=Row.fin_weathervane_dps2_per_mps)
    side_force_mps2 = stack_channels(elevator=Row.elevator_push_mps2, rudder=Row.rudder_push_mps2)
    drag_ratio = np.where(CHANNEL_INDICES == RUDDER, table[Row.fuselage_drag_ratio], 1)
    return LinearModel(
        effectiveness=slope * np.where(is_surface, np.radians(surface_power_dps2), GRAVITY_MPS2),
        damping_per_s=stack_channels(
            aileron=Row.roll_damping_per_s,
            elevator=Row.pitch_damping_per_s,
            throttle=Row.axial_drag_per_s,
            rudder=Row.yaw_damping_per_s,
        ),
        weathervane=np.radians(weathervane_dps2),
        side_force_mps2=slope * side_force_mps2,
        drag_per_s=table[Row.side_drag_per_s] * drag_ratio,
        delay_s=stack_channels(**dict.fromkeys(CHANNELS, Row.delay_s)),
        lag_s=stack_channels(
            **dict.fromkeys(CHANNELS, Row.servo_lag_s) | {"throttle": Row.motor_lag_s}
        ),
        trim=controls.ravel()[trim_index],
    )


def identify_model(plant, delay_s, lag_s):
    """Return the `LinearModel` of a single-aircraft `plant` by finite differences.

    The plant must have no delay or servo lag; `delay_s` and `lag_s` are copied into the model.
    """
    initial_state = plant.state.copy()
    heading = compute_heading(initial_state)
    hover_controls = np.zeros((len(CHANNELS), 1), np.float32)
    hover_controls[THROTTLE] = 2 * plant.privileged_state[0, 0] - 1

    def measure_accelerations(control_offsets=0, **state_offsets):
        """Return the derivatives of the rate and velocity errors, as (2, channel)."""
        state = initial_state.copy()
        for name, offset in state_offsets.items():
            state[State[name]] += offset
        plant.place(state)
        controls = hover_controls + np.float32(control_offsets)
        plant.step(controls, IDENTIFICATION_STEP_S)
        errors = compute_errors(plant.state, heading)
        plant.step(controls, IDENTIFICATION_STEP_S)
        return (compute_errors(plant.state, heading) - errors)[1::2, :, 0] / IDENTIFICATION_STEP_S

    def compute_derivatives(perturbations, size):
        """Return each channel's response to its own entry of `perturbations`, per unit `size`."""
        responses = np.array([measure_accelerations(**offsets) - bias for offsets in perturbations])
        return np.einsum("kek->ek", responses / size)[..., None]

    bias = measure_accelerations()
    effectiveness, lateral_acceleration = compute_derivatives(
        [
            {"control_offsets": CONTROL_PERTURBATION * unit[:, None]}
            for unit in np.eye(len(CHANNELS))
        ],
        CONTROL_PERTURBATION,
    )
    rate_signs = {"p": 1, "q": -1, "velocity_down": -1, "r": 1}
    rate_feedback, _ = compute_derivatives(
        [{name: sign * RATE_PERTURBATION} for name, sign in rate_signs.items()], RATE_PERTURBATION
    )
    velocities = SPEED_PERTURBATION_MPS * heading[0] * np.array([1, 1, 1, 1j])
    weathervane, velocity_feedback = compute_derivatives(
        [
            {"velocity_north": velocity.real, "velocity_east": velocity.imag}
            for velocity in velocities
        ],
        SPEED_PERTURBATION_MPS,
    )
    trim = hover_controls - bias[0, :, None] / effectiveness
    return LinearModel(
        effectiveness=effectiveness,
        damping_per_s=-rate_feedback,
        weathervane=weathervane * IS_TILT_CHANNEL,
        side_force_mps2=-lateral_acceleration,
        drag_per_s=np.where(IS_TILT_CHANNEL, np.maximum(-velocity_feedback, 0), 1),
        delay_s=np.full_like(trim, delay_s),
        lag_s=lag_s,
        trim=trim,
    )
