"""Sampling of new table columns from a scenario: airframe, wind and initial state.

A horizontal vector is a complex number: north + i east in the world frame, and
belly + i right wing relative to a hovering aircraft's heading.
"""

import numpy as np
from numpy.typing import NDArray

from hoverpilot.flight.channels import IDLE_CONTROLS, convert_throttle_to_control
from hoverpilot.flight.rotations import compute_hover_attitude
from hoverpilot.flight.state import GRAVITY_MPS2, Doubles, Floats, Mask, State
from hoverpilot.sim.airframe_sampler import compute_max_wind_mps, sample_airframes
from hoverpilot.sim.conditions import Conditions, Scenario, StartConditions, StartValue
from hoverpilot.sim.dynamics import compute_attached_fraction, compute_flow_ratio
from hoverpilot.sim.rows import (
    CONTROL_COUNT,
    DELAY_QUEUE_LENGTH,
    GROUND_CLEARANCE_M,
    PARKED_PITCH_DEG,
    ROW_COUNT,
    Row,
)
from hoverpilot.support.kernels import compute_body_axes

DEFAULT_SAFE_SINK_MPS = 2.5
"""The `safe_sink_mps` of an airframe that has none, if it starts on the runway."""
PEAK_GUST_STANDARD_DEVIATIONS = 3
VELOCITY_DIRECTION_NOISE = 0.3
"""The standard deviation of the velocity's direction about the nose, at a random attitude."""
MIN_OFFSET_HEIGHT_M = 1.0
"""A vertical offset from a range is directed upward if it would otherwise start below this."""
_EPSILON = 1e-9
_PITCH_GRID_RAD = np.radians(np.linspace(0, 90, 361, dtype=np.float32))[:, None]

type Complex = NDArray[np.complexfloating]


def sample_initial_table(
    scenario: Scenario, count: int, active_channels: Mask, rng: np.random.Generator
) -> Floats:
    """Return a table of shape (`ROW_COUNT`, `count`) with new aircraft from `scenario`.

    A start in a hover has no offset or motion along the axis of an inactive channel.
    """
    weights = np.array([conditions.weight for conditions in scenario])
    component_indices = rng.choice(len(scenario), count, p=weights / weights.sum())
    table = np.empty((ROW_COUNT, count), np.float32)
    for index, conditions in enumerate(scenario):
        columns = np.flatnonzero(component_indices == index)
        component_table = np.zeros((ROW_COUNT, len(columns)), np.float32)
        _sample_parameters(component_table, conditions, rng)
        match conditions.start.attitude:
            case "hover" | "level":
                _sample_steady_start(component_table, conditions.start, active_channels, rng)
            case "any":
                _sample_tumbling_start(component_table, conditions.start, rng)
            case "parked":
                _sample_parked_start(component_table, rng)
        if len(columns) == count:
            return component_table
        table[:, columns] = component_table
    return table


def initialize_actuators(table: Floats, controls: Floats) -> None:
    """Set the servos, the motor and the delay queue to `controls`, of shape (4, count or 1)."""
    table[Row.aileron : Row.rudder + 1] = controls
    table[Row.motor] = (controls[2] + 1) / 2
    table[Row.queue :] = np.tile(controls, (DELAY_QUEUE_LENGTH, 1))


def _sample_parameters(table: Floats, conditions: Conditions, rng: np.random.Generator) -> None:
    """Fill the airframe, wind and reversal rows, and set the actuators to the hover trim."""
    count = table.shape[1]
    airframes = sample_airframes(count, rng) if conditions.samples_airframes else {}
    for name, value in conditions.airframe:
        table[Row[name]] = airframes.get(name, value)
    for field_range in conditions.randomization_ranges:
        rows = [Row[name] for name in field_range.fields]
        quantiles = rng.random(count)
        if field_range.is_multiplicative:
            table[rows] *= field_range.low * (field_range.high / field_range.low) ** quantiles
        else:
            table[rows] = field_range.low + (field_range.high - field_range.low) * quantiles

    peak_wind_mps = max(
        conditions.wind_mps + PEAK_GUST_STANDARD_DEVIATIONS * conditions.gust_mps, _EPSILON
    )
    wind_scale = (
        np.minimum(compute_max_wind_mps(airframes) / peak_wind_mps, 1) if airframes else 1.0
    )
    wind = wind_scale * conditions.wind_mps * rng.random(count) * _sample_directions(count, rng)
    table[Row.wind_north] = wind.real
    table[Row.wind_east] = wind.imag
    table[Row.gust_mps] = wind_scale * conditions.gust_mps
    table[[Row.gust_north, Row.gust_east]] = table[Row.gust_mps] * rng.standard_normal((2, count))

    if conditions.reversal_probability:
        is_reversed = rng.random((CONTROL_COUNT, count)) < conditions.reversal_probability
        table[Row.reversed] = 2 ** np.arange(CONTROL_COUNT) @ is_reversed

    hover_trim = table[[Row.aileron_trim, Row.elevator_trim, Row.hover_throttle, Row.rudder_trim]]
    hover_trim[2] = convert_throttle_to_control(hover_trim[2])
    initialize_actuators(table, hover_trim)


def _sample_directions(count: int, rng: np.random.Generator) -> Complex:
    """Return `count` uniformly distributed horizontal unit vectors."""
    angles = (2 * np.pi * rng.random(count)).astype(np.float32)  # float32 sines are much faster
    return np.cos(angles) + 1j * np.sin(angles)


def _normalize_columns(vectors: Doubles) -> Doubles:
    return vectors / np.linalg.norm(vectors, axis=0)


def _sample_value(value: StartValue, count: int, rng: np.random.Generator) -> float | Doubles:
    """Return `count` uniform samples of a range. Return a number unchanged, without a draw."""
    return rng.uniform(*value, count) if isinstance(value, tuple) else value


def _sample_signed_range(
    bounds: tuple[float, float], shape: tuple[int, ...], rng: np.random.Generator
) -> Doubles:
    """Return values with a random sign, and a magnitude that is uniform within `bounds`."""
    return rng.uniform(*bounds, shape) * rng.choice((-1, 1), shape)


def _convert_to_radians(value_deg: StartValue) -> StartValue:
    if isinstance(value_deg, tuple):
        return np.radians(value_deg[0]), np.radians(value_deg[1])
    return np.radians(value_deg)


def _compute_level_pitch_rad(table: Floats, speed_mps: float | Doubles) -> Floats:
    """Return each aircraft's lowest pitch at which its wing balances gravity, at hover thrust."""
    u = speed_mps * np.cos(_PITCH_GRID_RAD)
    w = speed_mps * np.sin(_PITCH_GRID_RAD)
    flow_ratio = compute_flow_ratio.py_func(1.0, speed_mps**2, table[Row.wash_mps])
    attached_fraction = compute_attached_fraction.py_func(u, w, table[Row.stall_deg])
    normal_drag = table[Row.side_drag_per_s] * flow_ratio
    normal_drag = normal_drag + table[Row.lift_per_m] * u * attached_fraction
    is_supported = normal_drag * w >= GRAVITY_MPS2 * np.cos(_PITCH_GRID_RAD)
    is_supported[-1] = True  # With the nose vertical, gravity has no component across the wing.
    return _PITCH_GRID_RAD[is_supported.argmax(0), 0]


def _sample_steady_start(
    table: Floats, start: StartConditions, active_channels: Mask, rng: np.random.Generator
) -> None:
    """Fill the state rows with a perturbed hover or level flight, at a random heading."""
    count: int = table.shape[1]
    roll_enabled, pitch_enabled, throttle_enabled, yaw_enabled = active_channels
    heading = _sample_directions(count, rng)
    outward_direction = _sample_directions(count, rng)

    def project_on_active_axes(vector: Complex) -> Complex:
        return pitch_enabled * vector.real + 1j * yaw_enabled * vector.imag

    def sample_horizontal(value: StartValue) -> Complex:
        magnitude = _sample_value(value, count, rng)
        if start.outward:
            direction = project_on_active_axes(outward_direction)
        elif isinstance(value, tuple):
            direction = project_on_active_axes(_sample_directions(count, rng))
        else:
            radius = magnitude * np.sqrt(rng.random(count))  # uniform over a disc
            return project_on_active_axes(radius * _sample_directions(count, rng))
        return magnitude * direction / np.maximum(abs(direction), _EPSILON)

    def sample_vertical(value: StartValue) -> Doubles:
        if isinstance(value, tuple):  # The horizontal vector has this magnitude, if there is one.
            is_vertical = throttle_enabled and not (pitch_enabled or yaw_enabled)
            return _sample_signed_range(value, (count,), rng) if is_vertical else np.zeros(count)
        limit = value if throttle_enabled and not start.outward else 0.0
        return rng.uniform(-1, 1, count) * limit

    position = sample_horizontal(start.distance_m) * heading
    velocity = sample_horizontal(start.speed_mps) * heading
    tilt = sample_horizontal(_convert_to_radians(start.tilt_deg))
    tilt_rate = sample_horizontal(_convert_to_radians(start.tipping_dps))
    table[State.north] = position.real
    table[State.east] = position.imag
    table[State.down] = sample_vertical(start.distance_m)
    if isinstance(start.height_m, tuple):
        table[State.height] = rng.uniform(*start.height_m, count)
    else:
        if isinstance(start.distance_m, tuple):
            is_too_low = start.height_m - table[State.down] < MIN_OFFSET_HEIGHT_M
            table[State.down, is_too_low] = -abs(table[State.down, is_too_low])
        table[State.height] = start.height_m - table[State.down]
    if start.attitude == "level":
        speed_mps = _sample_value(start.speed_mps, count, rng)
        velocity = np.asarray(speed_mps * heading, np.complex128)
        tilt = tilt + (np.pi / 2 - _compute_level_pitch_rad(table, speed_mps))
    else:
        table[State.velocity_down] = sample_vertical(start.speed_mps)
    table[State.velocity_north] = velocity.real
    table[State.velocity_east] = velocity.imag
    table[State.p] = roll_enabled * np.radians(_sample_value(start.roll_rate_dps, count, rng))
    table[State.q] = -tilt_rate.real
    table[State.r] = tilt_rate.imag
    table[State.qw : State.qz + 1] = compute_hover_attitude(np.angle(heading), tilt.real, tilt.imag)
    table[Row.belly_north] = heading.real
    table[Row.belly_east] = heading.imag


def _sample_tumbling_start(table: Floats, start: StartConditions, rng: np.random.Generator) -> None:
    """Fill the state rows with a random attitude and rates, and a velocity near the nose axis."""
    count = table.shape[1]
    attitude = _normalize_columns(rng.standard_normal((4, count)))
    nose = np.array(compute_body_axes.py_func(*attitude)[0])
    direction = _normalize_columns(
        nose + VELOCITY_DIRECTION_NOISE * rng.standard_normal((3, count))
    )
    speed_range = start.speed_mps if isinstance(start.speed_mps, tuple) else (0, start.speed_mps)
    min_speed_mps, max_speed_mps = speed_range
    speed_mps = rng.uniform(min_speed_mps, max_speed_mps, count)
    tipping_radps = _convert_to_radians(start.tipping_dps)
    if isinstance(tipping_radps, tuple):
        body_rates = _sample_signed_range(tipping_radps, (3, count), rng)
    else:
        body_rates = tipping_radps * rng.uniform(-1, 1, (3, count))
    table[State.qw : State.qz + 1] = attitude
    table[State.velocity_north : State.velocity_down + 1] = speed_mps * direction
    table[State.p : State.r + 1] = body_rates
    table[State.height] = _sample_value(start.height_m, count, rng)
    table[Row.belly_north] = 1


def _sample_parked_start(table: Floats, rng: np.random.Generator) -> None:
    """Fill the state rows with an aircraft on its landing gear, with the throttle closed."""
    heading = _sample_directions(table.shape[1], rng)
    tilt_rad = np.radians(90 - PARKED_PITCH_DEG)
    table[State.qw : State.qz + 1] = compute_hover_attitude(np.angle(heading), tilt_rad)
    table[Row.belly_north] = heading.real
    table[Row.belly_east] = heading.imag
    table[State.height] = GROUND_CLEARANCE_M
    safe_sink_mps = table[Row.safe_sink_mps]
    table[Row.safe_sink_mps] = np.where(safe_sink_mps, safe_sink_mps, DEFAULT_SAFE_SINK_MPS)
    initialize_actuators(table, np.array(IDLE_CONTROLS, np.float32)[:, None])
