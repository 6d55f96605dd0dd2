"""Conversion of the autopilot's version 1 snapshot, which older checkpoints contain.

Version 1 is two flat float64 arrays: the bytes of one record for each aircraft, and of one record
for each of its channels. The tables below list their fields in stored order, each with the path of
its field in `AutopilotState`. The fields that version 1 lacks start at zero: each step
recomputes them before they are read, and a zero initial pose disables the hold detection.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hoverpilot.control.autopilot import Autopilot
from hoverpilot.control.conventions import CHANNEL_COUNT, THROTTLE
from hoverpilot.control.flight_phase import FlightPhase

# The two flags have no field of their own; they become the flight phase.
_AIRCRAFT_REAL_FIELDS = (
    "motion.elapsed_s",
    "excitation.end_s",
    "motion.pressure_ratio",
    "motion.sink_rate_mps",
    "motion.axial_airspeed_mps",
    "position.attitude_bandwidth_rps",
    "is_recovering",
    "is_on_ground",
    "flight.initial_pitch_sine",
    "flight.initial_height_m",
    "attitude.elevator_saturation_s",
    "attitude.is_wing_borne",
)
_AIRCRAFT_COMPLEX_FIELDS = (
    "motion.reference_heading",
    "motion.horizontal_velocity_mps",
    "position.position_error_m",
    "position.velocity_error_mps",
    "disturbance.measured_mps2",
    "disturbance.filtered_mps2",
    "position.reference_acceleration_mps2",
)
_CHANNEL_SCALAR_FIELDS = (
    "estimators.effectiveness",
    "estimators.t_statistic",
    "estimators.sign_reversal_score",
    "estimators.lag_s",
    "estimators.trim",
    "estimators.pending_rate_change",
    "estimators.weathervane",
    "estimators.damping_per_s",
    "estimators.percussion_distance_m",
    "estimators.mean_cross_flow",
    "estimators.mean_rate",
    "estimators.noise_variance",
    "estimators.previous_acceleration",
    "estimators.previous_acceleration_change",
    "estimators.effectiveness_limit",
    "estimators.residual_energy",
    "estimators.sample_count",
    "estimators.low_passed_lateral_acceleration",
    "estimators.lateral_acceleration_baseline",
    "estimators.angular_correlation",
    "estimators.lateral_correlation",
    "motion.channels.rate_rps",
    "motion.channels.cross_flow_mps",
    "estimators.hover_trim",
    "attitude.predicted_error_rad",
    "rates.gain_per_s",
    "allocations.desired_acceleration",
    "excitation.is_excited",
    "gain_adaptations.previous_control",
    "allocations.residual_control",
    "gain_adaptations.previous_increment",
    "excitation.mean_square_deflection",
    "gain_adaptations.gain_reduction",
    "active_channels",
)
_CHANNEL_ARRAY_SHAPES = {
    "estimators.actuators.control_history": (6,),
    "estimators.actuators.output": (8,),
    "estimators.actuators.pending_impulse_s": (8,),
    "estimators.signals": (5, 8),
    "estimators.trim_signals": (5, 8),
    "estimators.low_passed_signals": (5, 8),
    "estimators.signal_baselines": (5, 8),
    "estimators.gram_matrix": (5, 5, 8),
}
_AIRCRAFT_DTYPE = np.dtype(
    [(path, np.float64) for path in _AIRCRAFT_REAL_FIELDS]
    + [(path, np.complex128) for path in _AIRCRAFT_COMPLEX_FIELDS]
)
_CHANNEL_DTYPE = np.dtype(
    [(path, np.float64, ()) for path in _CHANNEL_SCALAR_FIELDS]
    + [(path, np.float64, shape) for path, shape in _CHANNEL_ARRAY_SHAPES.items()]
)


def migrate_version_1(
    aircraft_values: ArrayLike, channel_values: ArrayLike
) -> dict[str, NDArray[Any]]:
    """Return the argument of `Autopilot.restore_snapshot` for a version 1 snapshot.

    Raises:
        ValueError: If the arrays do not have the sizes of version 1.
    """
    aircraft = np.asarray(aircraft_values).view(_AIRCRAFT_DTYPE)
    channels = np.asarray(channel_values).view(_CHANNEL_DTYPE).reshape(len(aircraft), CHANNEL_COUNT)
    snapshot = Autopilot(len(aircraft)).create_snapshot()
    for records in (aircraft, channels):
        for path in snapshot.keys() & set(records.dtype.names or ()):
            snapshot[path][:] = records[path]

    # Version 1 stores the height controller's errors in the throttle's rate and attitude fields.
    throttle = channels[:, THROTTLE]
    snapshot["height.climb_rate_error_mps"][:] = throttle["motion.channels.rate_rps"]
    snapshot["height.predicted_height_error_m"][:] = throttle["attitude.predicted_error_rad"]

    phase = snapshot["flight.phase"]
    phase[:] = FlightPhase.HOVER
    phase[aircraft["is_recovering"] != 0] = FlightPhase.UPSET_RECOVERY
    phase[aircraft["is_on_ground"] != 0] = FlightPhase.GROUND_ROLL
    phase[aircraft["motion.pressure_ratio"] == 0] = FlightPhase.UNINITIALIZED
    return snapshot
