"""The sampler of random setpoint trajectories for training."""

import cmath
import math
from enum import IntEnum, auto

import numpy as np
from numpy.typing import NDArray

from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import Doubles, FlightState, Floats, State
from hoverpilot.support.kernels import inline_function, kernel
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import Feature
from hoverpilot.task.segments import (
    SEGMENT_DTYPE,
    Segments,
    advance_segments,
    compute_ramp_duration_in_kernel,
)

DURATION_RANGE_S = (2.5, 9.0)
SPEED_RANGE_MPS = (0.2, 1.2)
ROLL_RATE_RANGE_RADPS = (math.radians(15), math.radians(120))
ARC_RADIUS_FRACTION_RANGE = (0.3, 0.6)
"""As a fraction of the maximum distance from the origin."""

STATIONARY_PROBABILITY = 0.25
# The remaining probabilities are conditional on a segment that is not stationary.
HORIZONTAL_PROBABILITY = 0.75
ARC_PROBABILITY = 0.3
"""Part of `HORIZONTAL_PROBABILITY`. The remainder is for straight lines."""
CLIMB_PROBABILITY = 0.45
ROLL_PROBABILITY = 0.5

MAX_ROLL_LEAD_DEG = 60.0
"""The roll setpoint leads the aircraft by at most this, so that the roll error cannot wrap."""
MAX_DISTANCE_M = 2.5
"""The limit on a straight line's end point, from the origin. It is less in a small arena."""
MIN_TARGET_HEIGHT_M = 1.2
"""Above the ground."""
MAX_DEPTH_BELOW_ORIGIN_M = 2.0
ALTITUDE_SPAN_M = 3.5


class _Draw(IntEnum):
    """Indices of the uniform random numbers from which one segment is built."""

    duration = 0
    stationary = auto()
    direction = auto()
    speed = auto()
    path_type = auto()
    radius = auto()
    climb = auto()
    climb_speed = auto()
    altitude = auto()
    roll = auto()
    roll_rate = auto()
    roll_sign = auto()


@inline_function
def _interpolate(limits: tuple[float, float], fraction: float) -> float:
    return limits[0] + fraction * (limits[1] - limits[0])


@kernel
def _build_random_segments(
    segments: Segments,
    columns: NDArray[np.intp],
    uniform_samples: Doubles,
    setpoint: Floats,
    state: FlightState,
    speed_scales: Floats,
    is_channel_active: tuple[bool, ...],
    max_distance_m: float,
) -> None:
    """Overwrite `segments[columns]` with segments that start at the current setpoints.

    `uniform_samples` is in [0, 1), with shape (len(columns), len(_Draw)).
    """
    has_aileron, has_elevator, has_throttle, has_rudder = is_channel_active
    for index, column in enumerate(columns):
        segment = segments[column]
        draws = uniform_samples[index]
        speed_scale = speed_scales[column]
        segment["elapsed"] = 0
        segment["duration"] = _interpolate(DURATION_RANGE_S, draws[_Draw.duration]) / math.sqrt(
            max(speed_scale, 1.0)
        )
        position = complex(setpoint[Setpoint.forward, column], setpoint[Setpoint.right, column])
        segment["start_position"] = position
        segment["start_altitude"] = setpoint[Setpoint.up, column]
        segment["start_roll"] = setpoint[Setpoint.roll, column]
        segment["displacement"] = 0
        segment["arc_radius"] = 0
        segment["arc_angle"] = 0
        segment["altitude_change"] = 0
        segment["roll_change"] = 0
        if draws[_Draw.stationary] < STATIONARY_PROBABILITY:
            continue
        scaled_cruise_s = speed_scale * (
            segment["duration"] - compute_ramp_duration_in_kernel(segment["duration"])
        )
        direction = cmath.rect(1.0, 2 * math.pi * draws[_Draw.direction])
        path_length_m = scaled_cruise_s * _interpolate(SPEED_RANGE_MPS, draws[_Draw.speed])
        if draws[_Draw.path_type] < ARC_PROBABILITY and has_elevator and has_rudder:
            # The centre lies toward the origin, so that the circle stays inside the arena.
            radius_m = max_distance_m * _interpolate(ARC_RADIUS_FRACTION_RANGE, draws[_Draw.radius])
            outward = position / abs(position) if abs(position) > 1e-3 else direction
            segment["arc_radius"] = radius_m * outward
            segment["arc_angle"] = math.copysign(
                path_length_m / radius_m, draws[_Draw.direction] - 0.5
            )
        elif draws[_Draw.path_type] < HORIZONTAL_PROBABILITY:
            target = (
                max_distance_m
                * math.sqrt(draws[_Draw.radius])
                * complex(has_elevator * direction.real, has_rudder * direction.imag)
            )
            segment["displacement"] = (target - position) * min(
                1.0, path_length_m / (abs(target - position) + 1e-9)
            )
        if draws[_Draw.climb] < CLIMB_PROBABILITY and has_throttle:
            min_altitude_m = max(
                MIN_TARGET_HEIGHT_M - state[State.height, column] - state[State.down, column],
                -MAX_DEPTH_BELOW_ORIGIN_M,
            )
            max_change_m = scaled_cruise_s * _interpolate(SPEED_RANGE_MPS, draws[_Draw.climb_speed])
            target_altitude_m = min_altitude_m + ALTITUDE_SPAN_M * draws[_Draw.altitude]
            change_m = target_altitude_m - segment["start_altitude"]
            segment["altitude_change"] = min(max(change_m, -max_change_m), max_change_m)
        if draws[_Draw.roll] < ROLL_PROBABILITY and has_aileron:
            angle = scaled_cruise_s * _interpolate(ROLL_RATE_RANGE_RADPS, draws[_Draw.roll_rate])
            segment["roll_change"] = math.copysign(angle, draws[_Draw.roll_sign] - 0.5)


class SetpointSampler:
    """Generates random hovers, lines, arcs, climbs and rolls on the active axes, within the arena.

    It writes them in place to `setpoint`, which has shape (len(Setpoint), aircraft).
    """

    def __init__(self, task: TaskOptions, setpoint: Floats) -> None:
        aircraft_count = setpoint.shape[1]
        self.setpoint = setpoint
        self.rng = np.random.default_rng()
        self.segments = np.zeros(aircraft_count, SEGMENT_DTYPE)
        self.segments["duration"] = 1.0
        self.scale = np.full(aircraft_count, task.command_scale, np.float32)
        """Multiplies each aircraft's speeds, from its next segment on. 0 is a fixed hover."""
        self._is_channel_active = tuple(channel in task.mode.channels for channel in CHANNELS)
        self._max_distance_m = MAX_DISTANCE_M
        if task.radius_m:
            self._max_distance_m = min(MAX_DISTANCE_M, task.radius_m / 2)

    def advance(self, table: Floats) -> None:
        """Advance the setpoints by the last `dt` in the feature `table`."""
        self._limit_roll_lead(table)
        if advance_segments(self.segments, table[State.dt], self.setpoint):
            is_finished = self.segments["elapsed"] >= self.segments["duration"]
            self.sample_segments(is_finished.nonzero()[0], table)

    def _limit_roll_lead(self, table: Floats) -> None:
        """Shift each roll setpoint back to within `MAX_ROLL_LEAD_DEG` of its aircraft."""
        roll_rate = self.setpoint[Setpoint.roll_rate]
        lead_deg = -table[Feature.roll_error_deg] * np.sign(roll_rate)
        (columns,) = (lead_deg > MAX_ROLL_LEAD_DEG).nonzero()
        excess = np.radians(lead_deg[columns] - MAX_ROLL_LEAD_DEG)
        self.segments["start_roll"][columns] -= np.copysign(excess, roll_rate[columns])

    def reset_setpoints(self, columns: NDArray[np.intp], state: FlightState) -> None:
        """Restart the trajectories of the aircraft in `columns` at the origin."""
        self.setpoint[:, columns] = 0
        self.sample_segments(columns, state)

    def sample_segments(self, columns: NDArray[np.intp], state: FlightState) -> None:
        """Sample new segments for the aircraft in `columns`, from their current setpoints."""
        uniform_samples = self.rng.random((len(columns), len(_Draw)))
        _build_random_segments(
            self.segments,
            columns,
            uniform_samples,
            self.setpoint,
            state,
            self.scale,
            self._is_channel_active,
            self._max_distance_m,
        )
