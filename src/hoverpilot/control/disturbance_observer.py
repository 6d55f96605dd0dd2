"""Estimation of the horizontal aerodynamic force, which the position controller cancels.

The thrust acts along the nose, so any specific force along the belly or the wing is aerodynamic.
It is evaluated at the centre of percussion, which excludes the force of the surfaces themselves:

    force = sum over tilt channels of
            lateral_axis * (lateral_acceleration + percussion_distance * angular_acceleration)

The estimate is this force after a first-order low-pass filter. It replaces an integral term.
"""

from hoverpilot.control.compilation import compile_in_kernels
from hoverpilot.control.conventions import TILT_CHANNELS, BodyAxes
from hoverpilot.control.effectiveness_estimator import EstimatorState
from hoverpilot.control.geometry import get_horizontal, get_lateral_axis
from hoverpilot.control.motion import MotionState
from hoverpilot.control.parameters import DisturbanceParameters
from hoverpilot.control.records import Array


class DisturbanceState:
    """Horizontal specific forces on one aircraft."""

    measured_mps2: complex
    """The force during the last step."""
    filtered_mps2: complex


@compile_in_kernels
def reset_disturbance(disturbance: DisturbanceState) -> None:
    """Start a flight, assuming still air."""
    disturbance.measured_mps2 = 0j
    disturbance.filtered_mps2 = 0j


@compile_in_kernels
def update_disturbance(
    disturbance: DisturbanceState,
    axes: BodyAxes,
    motion: MotionState,
    estimators: Array[EstimatorState],
    percussion_scale: float,
    attitude_bandwidth_rps: float,
    dt: float,
    parameters: DisturbanceParameters,
) -> None:
    """Update the estimate with the last step of `motion`.

    Args:
        percussion_scale: The factor that the position controller applies to percussion distances.
        attitude_bandwidth_rps: The filter's bandwidth is proportional to this.
    """
    force = 0j
    for channel in TILT_CHANNELS:
        channel_motion = motion.channels[channel]
        distance_m = percussion_scale * estimators[channel].percussion_distance_m
        acceleration = channel_motion.lateral_acceleration_mps2
        acceleration += distance_m * channel_motion.acceleration_rps2
        force += get_horizontal(get_lateral_axis(axes, channel)) * acceleration
    step_ratio = attitude_bandwidth_rps * parameters.bandwidth_ratio * dt
    filter_gain = step_ratio / (1 + step_ratio)
    disturbance.measured_mps2 = force
    disturbance.filtered_mps2 += (force - disturbance.filtered_mps2) * filter_gain
