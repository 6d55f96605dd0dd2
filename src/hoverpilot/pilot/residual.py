"""The observations of the residual network, and the scaling of its actions.

    residual_acceleration = residual_gain * action * action_scale / (1 + gain_reduction)^2

The residual gain, from 0 to 1, enables the network only where it improves on the autopilot. It is
the product of four factors, which are 0 respectively

- beyond 1 m or 1 m/s of error, where the network was not trained;
- during a recovery, where the controls are saturated, and until the estimates have converged;
- at rest, so that the controls are still in a calm hover;
- in a self-induced oscillation. There the aerodynamic force is correlated with the velocity error,
  whereas in gusts it is not.
"""

import math

import numpy as np
from numpy.typing import NDArray

from hoverpilot.control.compilation import compile_in_kernels
from hoverpilot.control.conventions import CHANNEL_COUNT, DOWN, THROTTLE, TILT_CHANNELS, Vector
from hoverpilot.control.flight_phase import is_recovering
from hoverpilot.control.geometry import clip, get_horizontal, get_lateral_axis
from hoverpilot.control.pipeline import AutopilotState
from hoverpilot.control.records import Array, build_record_dtype
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.state import Doubles, FlightState, Floats, State
from hoverpilot.support.kernels import compute_body_axes, kernel, kernel_stage

# Checkpoints and ONNX files store these names. The `_compute_*_observations` functions define them.
CHANNEL_OBSERVATIONS = ("error", "rate", "wanted", "trim", "pending", "authority", "lag")
TILT_OBSERVATIONS = (
    "up",
    "flow",
    "position",
    "drift",
    "push",
    "force",
    "lever",
    "weathervane",
    "damping",
)
FLIGHT_OBSERVATIONS = ("airspeed", "pressure", "age", "unrest")
UNSIGNED_OBSERVATIONS = ("authority", "lag", "lever", "weathervane", "damping")
"""The observations that do not change sign when their axis is mirrored."""
OBSERVATION_NAMES = (
    *(f"{channel}_{name}" for channel in CHANNELS for name in CHANNEL_OBSERVATIONS),
    *(f"{CHANNELS[channel]}_{name}" for channel in TILT_CHANNELS for name in TILT_OBSERVATIONS),
    *FLIGHT_OBSERVATIONS,
)
MAX_RAW_OBSERVATION = 25.0
MAX_OBSERVATION = 4.9

ACTION_TILT_RAD = 0.2
"""A full surface action equals the autopilot's response to an attitude error of this size."""
ACTION_GAIN_RATIO = 0.4
"""The attitude gain, divided by the rate gain, that this response assumes."""
ACTION_THRUST_MPS2 = 3.0

STATISTICS_FILTER_S = 1.5
MAX_SPEED_ERROR_MPS = 0.5
HALF_GAIN_SPEED_ERROR_MPS = 0.04
CONVERGENCE_S = 1.0
"""The residual gain starts to rise this long after the excitation ends."""
MAX_CORRELATION = 0.85
CORRELATION_RANGE = 0.2
"""The residual gain falls to 0 over this range below `MAX_CORRELATION`."""


class ResidualGainState:
    """One aircraft's residual gain and its running statistics. Snapshots store this field order."""

    gain: float
    mean_speed_error_mps: float
    force_variance: float
    velocity_error_variance: float
    covariance: float
    """Of the aerodynamic force and the velocity error."""
    mean_force_mps2: complex
    mean_velocity_error_mps: complex


RESIDUAL_GAIN_DTYPE = build_record_dtype(ResidualGainState)


@compile_in_kernels
def _compute_action_scale(autopilot: AutopilotState, channel: int) -> float:
    """Return the acceleration that an action of 1 adds to `channel` at full residual gain."""
    if channel == THROTTLE:
        return ACTION_THRUST_MPS2
    effectiveness = autopilot.estimators[channel].effectiveness
    return min(
        abs(effectiveness) * autopilot.motion.pressure_ratio,
        ACTION_GAIN_RATIO * autopilot.rates[channel].gain_per_s ** 2 * ACTION_TILT_RAD,
    )


@kernel_stage
def _update_residual_gain(
    residual: ResidualGainState, autopilot: AutopilotState, dt: float
) -> None:
    """Update the statistics with one step, and set `residual.gain`."""
    in_recovery = is_recovering(autopilot.flight)
    elapsed_s = autopilot.motion.elapsed_s
    force = autopilot.disturbance.filtered_mps2
    velocity_error = autopilot.position.velocity_error_mps

    # A weight of 1 restarts the statistics.
    weight = 1.0 if elapsed_s == 0 or in_recovery else dt / STATISTICS_FILTER_S
    residual.mean_force_mps2 += weight * (force - residual.mean_force_mps2)
    residual.mean_velocity_error_mps += weight * (velocity_error - residual.mean_velocity_error_mps)
    force_deviation = force - residual.mean_force_mps2
    velocity_deviation = velocity_error - residual.mean_velocity_error_mps
    force_square = (force_deviation * force_deviation.conjugate()).real
    velocity_square = (velocity_deviation * velocity_deviation.conjugate()).real
    product = (force_deviation * velocity_deviation.conjugate()).real
    residual.force_variance += weight * (force_square - residual.force_variance)
    residual.velocity_error_variance += weight * (
        velocity_square - residual.velocity_error_variance
    )
    residual.covariance += weight * (product - residual.covariance)
    speed_error = abs(velocity_error) + abs(autopilot.height.climb_rate_error_mps)
    speed_error = 0.0 if in_recovery else min(speed_error, MAX_SPEED_ERROR_MPS)
    residual.mean_speed_error_mps += weight * (speed_error - residual.mean_speed_error_mps)

    largest_error = max(abs(autopilot.position.position_error_m), abs(velocity_error))
    range_factor = clip(2 - 2 * largest_error, 0.0, 1.0)
    converged_s = elapsed_s - autopilot.excitation.end_s - CONVERGENCE_S
    convergence_factor = 0.0 if in_recovery else clip(converged_s, 0.0, 1.0)
    mean_speed_square = residual.mean_speed_error_mps**2
    motion_factor = mean_speed_square / (mean_speed_square + HALF_GAIN_SPEED_ERROR_MPS**2)
    variance_product = residual.force_variance * residual.velocity_error_variance
    correlation = abs(residual.covariance) / math.sqrt(variance_product + 1e-12)
    stability_factor = clip((MAX_CORRELATION - correlation) / CORRELATION_RANGE, 0.0, 1.0)
    residual.gain = range_factor * convergence_factor * motion_factor * stability_factor


@kernel_stage
def _compute_channel_observations(autopilot: AutopilotState, channel: int) -> tuple[float, ...]:
    """Return the `CHANNEL_OBSERVATIONS` of `channel`, each divided by its typical size."""
    estimator = autopilot.estimators[channel]
    if channel == THROTTLE:
        error = autopilot.height.predicted_height_error_m / 0.1
        rate = autopilot.height.climb_rate_error_mps
        lag = estimator.lag_s / 0.1
    else:
        error = autopilot.attitude.predicted_error_rad[channel] / 0.05
        rate = autopilot.motion.channels[channel].rate_rps
        lag = estimator.lag_s / 0.04
    desired_acceleration = autopilot.allocations[channel].desired_acceleration
    return (
        error,
        rate / 0.3,
        2 * desired_acceleration / _compute_action_scale(autopilot, channel),
        2 * estimator.trim * math.copysign(1.0, estimator.effectiveness),
        estimator.pending_rate_change / 0.2,
        math.log(abs(estimator.effectiveness) / 10),
        lag - 2,
    )


@kernel_stage
def _compute_tilt_observations(
    autopilot: AutopilotState, channel: int, lateral_axis: Vector
) -> tuple[float, ...]:
    """Return the `TILT_OBSERVATIONS` of `channel`, each divided by its typical size."""
    estimator = autopilot.estimators[channel]
    disturbance = autopilot.disturbance
    projection = get_horizontal(lateral_axis).conjugate()
    return (
        -4.0 * lateral_axis[DOWN],
        autopilot.motion.channels[channel].cross_flow_mps / 2,
        (autopilot.position.position_error_m * projection).real / 0.08,
        (autopilot.position.velocity_error_mps * projection).real / 0.12,
        ((disturbance.measured_mps2 - disturbance.filtered_mps2) * projection).real / 0.2,
        (disturbance.filtered_mps2 * projection).real / 0.7,
        estimator.percussion_distance_m / 0.15 - 1,
        4 * estimator.weathervane / abs(estimator.effectiveness),
        estimator.damping_per_s / 4,
    )


@kernel_stage
def _compute_flight_observations(
    autopilot: AutopilotState, residual: ResidualGainState
) -> tuple[float, ...]:
    """Return the `FLIGHT_OBSERVATIONS`, each divided by its typical size."""
    motion = autopilot.motion
    return (
        motion.axial_airspeed_mps / 3,
        motion.pressure_ratio - 1,
        1 / (1 + 3 * motion.elapsed_s),
        residual.mean_speed_error_mps / 0.1,
    )


@compile_in_kernels
def _compress_observation(value: float) -> float:
    """Return a value that is linear near 0, a square root beyond 1, and bounded."""
    if abs(value) < MAX_RAW_OBSERVATION:
        return value / math.sqrt(1 + abs(value))
    return math.copysign(MAX_OBSERVATION, value)


@kernel
def update_observations(
    states: FlightState,
    autopilots: Array[AutopilotState],
    residual_gains: Array[ResidualGainState],
    aircraft_indices: NDArray[np.intp],
    observations: Floats,
) -> None:
    """Update the residual gain and the row of `observations` of each of `aircraft_indices`."""
    for index in aircraft_indices:
        state, autopilot, residual = states[:, index], autopilots[index], residual_gains[index]
        axes = compute_body_axes(state[State.qw], state[State.qx], state[State.qy], state[State.qz])
        _update_residual_gain(residual, autopilot, state[State.dt])
        column = 0
        for channel in range(CHANNEL_COUNT):
            for value in _compute_channel_observations(autopilot, channel):
                observations[index, column] = _compress_observation(value)
                column += 1
        for channel in TILT_CHANNELS:
            lateral_axis = get_lateral_axis(axes, channel)
            for value in _compute_tilt_observations(autopilot, channel, lateral_axis):
                observations[index, column] = _compress_observation(value)
                column += 1
        for value in _compute_flight_observations(autopilot, residual):
            observations[index, column] = _compress_observation(value)
            column += 1


@kernel
def scale_actions(
    actions: Floats,
    autopilots: Array[AutopilotState],
    residual_gains: Array[ResidualGainState],
    residuals: Doubles,
) -> None:
    """Convert `actions` of shape (count, 4) to accelerations in `residuals` (4, count)."""
    for index in range(len(autopilots)):
        autopilot = autopilots[index]
        for channel in range(CHANNEL_COUNT):
            action = residual_gains[index].gain * clip(actions[index, channel], -1.0, 1.0)
            acceleration = action * _compute_action_scale(autopilot, channel)
            gain_reduction = autopilot.gain_adaptations[channel].gain_reduction
            residuals[channel, index] = acceleration / (1 + gain_reduction) ** 2
