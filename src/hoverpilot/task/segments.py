"""Trajectory segments with continuous acceleration, and their evaluation to setpoints."""

import cmath

import numpy as np
from numpy.typing import NDArray

from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import Floats
from hoverpilot.support.kernels import inline_function, kernel

SEGMENT_DTYPE = np.dtype(
    [
        ("elapsed", "f8"),
        ("duration", "f8"),
        ("start_position", "c16"),
        ("displacement", "c16"),
        ("arc_radius", "c16"),  # the vector from the arc's centre to `start_position`
        ("arc_angle", "f8"),  # clockwise from above
        ("start_altitude", "f8"),  # above the origin
        ("altitude_change", "f8"),
        ("start_roll", "f8"),
        ("roll_change", "f8"),  # in addition to the integral of the two rates below
        ("start_roll_rate", "f8"),
        ("end_roll_rate", "f8"),
    ]
)
"""One segment, in SI units. Horizontal vectors are complex numbers, forward + i right.

The displacement, the arc, the altitude change and the roll change are superimposed, and each
starts and ends at rest. Checkpoints store the raw values, so the field order is fixed.
"""
type Segments = NDArray[np.void]

MAX_RAMP_DURATION_S = 2.0


@inline_function
def _evaluate_ramp(time_s: float, ramp_duration_s: float) -> tuple[float, float, float]:
    """Return the distance, speed and acceleration of a smoothstep ramp from rest to unit speed."""
    phase = min(max(time_s / ramp_duration_s, 0.0), 1.0)
    ramp_distance = ramp_duration_s * phase * phase * phase * (1 - phase / 2)
    distance = ramp_distance + max(time_s - ramp_duration_s, 0.0)
    speed = phase * phase * (3 - 2 * phase)
    acceleration = 6 * phase * (1 - phase) / ramp_duration_s
    return distance, speed, acceleration


def compute_ramp_duration_s(duration_s: float) -> float:
    """Return the time for which a segment of `duration_s` accelerates, and later decelerates."""
    return min(duration_s / 2, MAX_RAMP_DURATION_S)


compute_ramp_duration_in_kernel = inline_function(compute_ramp_duration_s)


@kernel
def advance_segments(segments: Segments, dt: Floats, setpoint: Floats) -> int:
    """Advance each aircraft's segment by its `dt`, and write its column of `setpoint`.

    Returns:
        The number of segments that have reached their end.
    """
    finished_count = 0
    for column in range(len(segments)):
        segment = segments[column]
        segment["elapsed"] += max(dt[column], 0.0)
        finished_count += segment["elapsed"] >= segment["duration"]

        # Progress from 0 to 1 is the difference of two ramps, the second delayed by `cruise_s`.
        ramp_s = compute_ramp_duration_in_kernel(segment["duration"])
        cruise_s = segment["duration"] - ramp_s
        start_ramp = _evaluate_ramp(segment["elapsed"], ramp_s)
        stop_ramp = _evaluate_ramp(segment["elapsed"] - cruise_s, ramp_s)
        progress = (start_ramp[0] - stop_ramp[0]) / cruise_s
        progress_rate = (start_ramp[1] - stop_ramp[1]) / cruise_s
        progress_acceleration = (start_ramp[2] - stop_ramp[2]) / cruise_s

        radius = (
            segment["arc_radius"] * cmath.rect(1.0, segment["arc_angle"] * progress)
            if segment["arc_angle"]
            else segment["arc_radius"]
        )
        tangent = segment["displacement"] + 1j * segment["arc_angle"] * radius
        position = (
            segment["start_position"]
            + progress * segment["displacement"]
            + radius
            - segment["arc_radius"]
        )
        velocity = progress_rate * tangent
        acceleration = (
            progress_acceleration * tangent - (progress_rate * segment["arc_angle"]) ** 2 * radius
        )
        for row, vector in (
            (Setpoint.forward.value, position),
            (Setpoint.velocity_forward.value, velocity),
            (Setpoint.acceleration_forward.value, acceleration),
        ):
            setpoint[row, column] = vector.real
            setpoint[row + 1, column] = vector.imag

        setpoint[Setpoint.up, column] = (
            segment["start_altitude"] + progress * segment["altitude_change"]
        )
        climb_rate = progress_rate * segment["altitude_change"]
        acceleration_up = progress_acceleration * segment["altitude_change"]
        setpoint[Setpoint.climb, column] = climb_rate
        setpoint[Setpoint.acceleration_up, column] = acceleration_up

        rate_change = segment["end_roll_rate"] - segment["start_roll_rate"]
        roll_offset = (
            segment["start_roll_rate"] * segment["elapsed"]
            + rate_change * start_ramp[0]
            + progress * segment["roll_change"]
        )
        setpoint[Setpoint.roll, column] = segment["start_roll"] + roll_offset
        setpoint[Setpoint.roll_rate, column] = (
            segment["start_roll_rate"]
            + rate_change * start_ramp[1]
            + progress_rate * segment["roll_change"]
        )
    return finished_count
