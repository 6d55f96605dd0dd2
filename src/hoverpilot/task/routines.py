"""Routines: setpoint trajectories from TOML files, and a follower that paces and scores them."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hoverpilot.errors import HoverpilotError, suggest_nearest
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import Doubles, Floats, Mask, State
from hoverpilot.support.files import read_toml
from hoverpilot.task.routine_steps import (
    MAX_DURATION_S,
    ROLL_STOP_DURATION_S,
    NumberedStep,
    parse_steps,
    plan_segments,
)
from hoverpilot.task.rows import MIN_HEIGHT_M, Feature
from hoverpilot.task.segments import Segments, advance_segments

FORMAT = 1
NAMED_ROUTINES = {
    path.stem: path for path in sorted(Path(__file__).with_name("named_routines").glob("*.toml"))
}
MAX_QUOTED_PATH_LENGTH = 80

# The feasibility check.
FEASIBILITY_SAMPLE_PERIOD_S = 0.05
SAFETY_MARGIN_M = 0.15
HEIGHT_TOLERANCE_M = 1e-3
LOCKED_AXIS_TOLERANCE = 0.01
"""In metres, or radians of roll."""

# The follower's playback rate.
LAG_THRESHOLD_M = 0.3
LAG_THRESHOLD_DEG = 20.0
"""Playback slows at a predicted lag of one threshold, and reaches its minimum rate at two."""
PREDICTION_HORIZON_S = 0.3
FULL_LAG_WEIGHT_MPS = 0.1
FULL_LAG_WEIGHT_RADPS = 0.1
"""Below these setpoint rates, the lag is scaled down in proportion."""
MIN_PLAYBACK_RATE = 0.02
SLOWDOWN_TIME_CONSTANT_S = 0.25
SPEEDUP_TIME_CONSTANT_S = 1.5
SPEEDUP_SCALE_PER_SPEED = 3
MIN_SPEEDUP_SCALE = 0.02
"""The speed-up time constant is scaled down near rest, where a rate change causes no jerk."""
STALL_TIMEOUT_S = 15.0
"""An aircraft fails the routine if its lag requires the minimum playback rate for this long."""

# Scoring.
MAX_POINTS = 10
MAX_DURATION_RATIO = 1.05
DURATION_TOLERANCE_S = 0.1
POSITION_TOLERANCE_M = 0.10
ROLL_RATE_TOLERANCE_DPS = 5.0

_RATE_ROWS = [
    Setpoint.velocity_forward,
    Setpoint.velocity_right,
    Setpoint.climb,
    Setpoint.roll_rate,
]
_VELOCITY_ROWS = slice(Setpoint.velocity_forward, Setpoint.climb + 1)
_ACCELERATION_ROWS = slice(Setpoint.acceleration_forward, Setpoint.acceleration_up + 1)


@dataclass(frozen=True)
class Routine:
    """A setpoint trajectory, relative to its starting position and heading."""

    source: str
    """The name or path that identifies the routine in messages."""
    steps: tuple[NumberedStep, ...]
    """In execution order, with repetitions expanded."""
    segments: Segments
    """One per step, and a final one that ramps the roll rate to zero."""

    @cached_property
    def start_times_s(self) -> Doubles:
        """The start time of each segment."""
        return np.cumsum(self.segments["duration"]) - self.segments["duration"]

    @property
    def duration_s(self) -> float:
        """The time at which the setpoint comes to rest, at full playback rate."""
        is_rolling_at_end = self.segments["start_roll_rate"][-1] != 0
        return float(self.start_times_s[-1]) + (ROLL_STOP_DURATION_S if is_rolling_at_end else 0.0)

    def get_step_indices(self, time_s: ArrayLike) -> NDArray[np.intp]:
        """Return the step index at each time; `len(steps)` after the last step."""
        return np.searchsorted(self.start_times_s[1:], np.atleast_1d(time_s), "right")

    def compute_setpoints(self, time_s: ArrayLike, extra_roll: ArrayLike = 0.0) -> Floats:
        """Return the setpoints at `time_s`, with shape (len(Setpoint), times).

        `extra_roll`, in radians, is added to the roll change of the step at each time.
        """
        indices = self.get_step_indices(time_s)
        segments = self.segments[indices]
        segments["elapsed"] = np.subtract(time_s, self.start_times_s[indices])
        segments["roll_change"] += extra_roll
        setpoints = np.empty((len(Setpoint), len(indices)), np.float32)
        advance_segments(segments, np.zeros(len(indices), np.float32), setpoints)
        return setpoints

    def check_feasible(
        self, height_m: float, radius_m: float, active_channels: Collection[str] = CHANNELS
    ) -> None:
        """Raise `HoverpilotError` if a step moves a locked axis, is too low, or leaves the arena.

        Args:
            height_m: The height of the routine's start above the ground.
            radius_m: The arena's radius around the start; 0 on an open field.
            active_channels: The channels that the pilot controls.
        """
        sample_times_s = np.arange(0, self.duration_s, FEASIBILITY_SAMPLE_PERIOD_S)
        times_s = np.append(sample_times_s, self.duration_s)
        pose_rows = [Setpoint.forward, Setpoint.right, Setpoint.up, Setpoint.roll]
        forward, right, up, roll = self.compute_setpoints(times_s)[pose_rows]

        def reject_violation(is_violated: Mask, description: str) -> None:
            if is_violated.any():
                step_index = self.get_step_indices(times_s[is_violated])[0]
                number, _ = self.steps[min(step_index, len(self.steps) - 1)]
                raise HoverpilotError(f"{self.source}, step {number} goes {description}.")

        for channel, coordinate in zip(CHANNELS, (roll, forward, up, right), strict=True):
            if channel not in active_channels:
                reject_violation(
                    abs(coordinate) > LOCKED_AXIS_TOLERANCE,
                    f"where only the {channel} can take it; make that channel active",
                )
        min_height_m = min(MIN_HEIGHT_M + SAFETY_MARGIN_M, height_m)
        reject_violation(
            height_m + up < min_height_m - HEIGHT_TOLERANCE_M,
            f"below {min_height_m:.2f} m from a start {height_m:.1f} m up; raise up_m",
        )
        max_distance_m = (radius_m or np.inf) - SAFETY_MARGIN_M
        reject_violation(
            np.hypot(forward, right) > max_distance_m,
            f"outside the arena's {radius_m:g} m; keep it nearer",
        )


def read_routine(name_or_path: str | Path) -> Routine:
    """Read a routine from a TOML file, or by its name in `NAMED_ROUTINES`."""
    path = Path(os.path.expanduser(name_or_path))
    if not path.suffix and not path.is_file():
        name = str(name_or_path).strip().lower().replace("_", "-").replace(" ", "-")
        if name not in NAMED_ROUTINES:
            hint = suggest_nearest(name, NAMED_ROUTINES)
            quoted_path = repr(str(path)[:MAX_QUOTED_PATH_LENGTH])
            raise HoverpilotError(f"There is no routine or file {quoted_path}; {hint}")
        path = NAMED_ROUTINES[name]
    return parse_routine(read_toml(path, FORMAT), str(name_or_path))


def parse_routine(table: dict[str, Any], source: str = "The routine") -> Routine:
    """Build a routine from a TOML table such as `{"step": [{"duration_s": 4, "up_m": 1}]}`."""
    steps = parse_steps(table, source)
    routine = Routine(source, tuple(steps), plan_segments(steps, source))
    if routine.start_times_s[-1] > MAX_DURATION_S:
        raise HoverpilotError(f"{source} lasts over {MAX_DURATION_S} s; shorten it.")
    return routine


class Score(NamedTuple):
    """One aircraft's result for one step. The field names are JSON keys of a flight's summary."""

    number: int
    """The step's number in the file."""
    asked_s: float
    """The step's requested duration."""
    flown_s: float
    """The step's actual duration."""
    distance_m: float
    """The 95th percentile of the position error."""
    roll_deg: float
    """The 95th percentile of the roll error."""
    roll_rate_dps: float
    """The 95th percentile of the roll rate error."""
    completed: bool
    reached_dps: float | None
    """The achieved roll rate if it fell short of the step's requested rate, else None."""

    @property
    def is_late(self) -> bool:
        return self.flown_s > MAX_DURATION_RATIO * self.asked_s + DURATION_TOLERANCE_S

    @property
    def slowed(self) -> bool:
        """Whether the step took too long or rolled too slowly."""
        return self.is_late or self.reached_dps is not None

    @property
    def points(self) -> float:
        """`MAX_POINTS` divided by the worst ratio to a tolerance above 1; 0 if not completed."""
        if not self.completed:
            return 0.0
        worst_ratio = max(
            self.flown_s / self.asked_s if self.is_late else 1.0,
            self.distance_m / POSITION_TOLERANCE_M,
            self.roll_rate_dps / ROLL_RATE_TOLERANCE_DPS,
        )
        return MAX_POINTS / worst_ratio

    def __str__(self) -> str:
        text = (
            f"Step {self.number}: {self.points:.1f} of {MAX_POINTS}, "
            f"within {self.distance_m:.2f} m, "
            f"{self.roll_deg:.0f} deg and {self.roll_rate_dps:.1f} deg/s"
        )
        if not self.completed:
            return f"{text}; not completed"
        shortfalls = []
        if self.is_late:
            shortfalls.append(f"took {self.flown_s:.1f} s instead of {self.asked_s:g}")
        if self.reached_dps is not None:
            shortfalls.append(f"rolled at only {self.reached_dps:.0f} deg/s")
        if shortfalls:
            text += f"; it asks too much, so it {' and '.join(shortfalls)}"
        return text


class _Sample(IntEnum):
    """Indices of the values that `Follower` records for scoring, per time step and aircraft."""

    step_index = 0  # -1 after a failure
    dt = auto()
    roll_slip_deg = auto()
    position_error_m = auto()
    roll_error_deg = auto()
    roll_rate_error_dps = auto()
    roll_speed_dps = auto()


class Follower:
    """Plays a routine to a batch of aircraft, and scores their tracking.

    Each aircraft has its own routine clock, whose playback rate drops while the aircraft lags. A
    step with a constant roll rate has no target angle, so its roll setpoint slips back instead.

    Args:
        routine: The routine to play.
        start: A stationary setpoint table, (len(Setpoint), aircraft). Its position is the routine's
            origin, and its roll angle defines the routine's forward direction.
    """

    def __init__(self, routine: Routine, start: Floats) -> None:
        aircraft_count = start.shape[1]
        self.routine = routine
        self.clock_s = np.zeros(aircraft_count)
        """Each aircraft's time within the routine."""
        self.playback_rate = np.ones(aircraft_count)
        self.failed = np.zeros(aircraft_count, bool)
        self._start = start.copy()
        self._start_heading = np.exp(-1j * start[Setpoint.roll])
        self._stall_duration_s = np.zeros(aircraft_count)
        self._nominal_setpoint = np.zeros_like(start)  # at full playback rate, relative to `start`
        self._roll_offset = np.zeros(aircraft_count)  # accumulated slip, rad
        self._step_index = np.zeros(aircraft_count, np.intp)
        # Indexed by segment. The last segment stops the roll, and has no target.
        steps = [step for _, step in routine.steps]
        self._has_absolute_roll = np.array([step.roll_deg is not None for step in steps] + [False])
        self._has_roll_target = np.array([step.has_roll_target for step in steps] + [False])
        self._samples: list[Floats] = []
        self._has_started = False

    @property
    def finished(self) -> Mask:
        """Whether each aircraft has completed or failed the routine."""
        return self.failed | (self.clock_s >= self.routine.duration_s)

    def advance(self, table: Floats) -> Floats:
        """Return the next setpoint table, given the feature `table` after the last step."""
        dt = np.maximum(table[State.dt], 0)
        slip_direction = np.sign(self._nominal_setpoint[Setpoint.roll_rate])
        slip_direction *= ~self._has_roll_target[self._step_index]
        slip_deg = np.maximum(
            -slip_direction * table[Feature.roll_error_deg] - LAG_THRESHOLD_DEG, 0
        )
        if self._has_started:
            self._record_sample(table, dt, slip_deg)
        else:
            dt[:] = 0  # The last step preceded the routine.
            self._has_started = True
        playback_acceleration = self._advance_clock(table, dt)

        step_index = self.routine.get_step_indices(self.clock_s)
        corrected_slip = self._compute_roll_correction() * (step_index != self._step_index)
        self._roll_offset -= slip_direction * np.radians(slip_deg) + corrected_slip
        self._step_index = step_index
        self._nominal_setpoint = self._compute_nominal_setpoint()

        # Convert derivatives from routine time to real time, by the chain rule.
        setpoint = self._nominal_setpoint.copy()
        setpoint[_RATE_ROWS] *= self.playback_rate
        setpoint[_ACCELERATION_ROWS] = (
            self.playback_rate**2 * self._nominal_setpoint[_ACCELERATION_ROWS]
            + playback_acceleration * self._nominal_setpoint[_VELOCITY_ROWS]
        )
        return setpoint + self._start

    def _advance_clock(self, table: Floats, dt: Floats) -> Doubles:
        """Update the clocks and playback rates, and return the rates' derivatives in 1/s."""
        desired_rate = np.clip(2 - self._compute_normalized_lag(table), MIN_PLAYBACK_RATE, 1)
        is_stalled = desired_rate <= MIN_PLAYBACK_RATE
        self._stall_duration_s = (self._stall_duration_s + dt) * is_stalled
        self.failed |= self._stall_duration_s > STALL_TIMEOUT_S
        setpoint_speed = np.linalg.norm(self._nominal_setpoint[_RATE_ROWS], axis=0)
        speedup_scale = np.clip(SPEEDUP_SCALE_PER_SPEED * setpoint_speed, MIN_SPEEDUP_SCALE, 1)
        time_constant_s = np.where(
            desired_rate < self.playback_rate,
            SLOWDOWN_TIME_CONSTANT_S,
            SPEEDUP_TIME_CONSTANT_S * speedup_scale,
        )
        acceleration = (desired_rate - self.playback_rate) / (time_constant_s + dt)
        self.clock_s += ~self.failed * dt * (self.playback_rate + dt * acceleration / 2)
        self.playback_rate += dt * acceleration
        return acceleration

    def _compute_nominal_setpoint(self) -> Floats:
        """Return the routine's setpoints at `clock_s`, rotated into the flight's axes."""
        setpoint = self.routine.compute_setpoints(self.clock_s, -self._compute_roll_correction())
        setpoint[Setpoint.roll] += self._roll_offset
        for row in (Setpoint.forward, Setpoint.velocity_forward, Setpoint.acceleration_forward):
            rotated = self._start_heading * (setpoint[row] + 1j * setpoint[row + 1])
            setpoint[row] = rotated.real
            setpoint[row + 1] = rotated.imag
        return setpoint

    def _compute_roll_correction(self) -> Doubles:
        """Return the slip, modulo whole turns, that a step with `roll_deg` must undo; else 0."""
        return self._has_absolute_roll[self._step_index] * np.angle(np.exp(1j * self._roll_offset))

    def _compute_normalized_lag(self, table: Floats) -> Floats:
        """Return the larger of the predicted position and roll lags, each over its threshold.

        Only the error along the path counts, because slower playback reduces no other error.
        """
        errors = table[
            [Feature.forward_m, Feature.right_m, Feature.altitude_error_m, Feature.roll_error_deg]
        ]
        error_rates = table[
            [
                Feature.velocity_forward_mps,
                Feature.velocity_right_mps,
                Feature.climb_mps,
                Feature.roll_rate_dps,
            ]
        ]
        predicted_errors = errors + PREDICTION_HORIZON_S * error_rates
        velocity = self._nominal_setpoint[_VELOCITY_ROWS]
        speed = np.maximum(np.linalg.norm(velocity, axis=0), FULL_LAG_WEIGHT_MPS)
        lag_m = -(predicted_errors[:3] * velocity).sum(0) / speed
        roll_rate = self._nominal_setpoint[Setpoint.roll_rate]
        lag_deg = -predicted_errors[3] * np.clip(roll_rate / FULL_LAG_WEIGHT_RADPS, -1, 1)
        has_roll_target = self._has_roll_target[self._step_index]
        return np.maximum(lag_m / LAG_THRESHOLD_M, has_roll_target * lag_deg / LAG_THRESHOLD_DEG)

    def _record_sample(self, table: Floats, dt: Floats, slip_deg: Floats) -> None:
        """Append the last step's values in the order of `_Sample`, and register failures."""
        sample = [
            np.where(self.failed, -1, self._step_index),
            dt,
            slip_deg,
            np.hypot(table[Feature.radial_m], table[Feature.altitude_error_m]),
            abs(table[Feature.roll_error_deg]),
            abs(table[Feature.roll_rate_dps]),
            abs(table[Feature.roll_rate_dps] + table[Feature.command_roll_rate_dps]),
        ]
        self._samples.append(np.array(sample, np.float32))
        self.failed |= table[Feature.failed] > 0

    def scores(self, aircraft: int = 0) -> list[Score]:
        """Return a score for each step that the aircraft with index `aircraft` has started."""
        samples = np.array([sample[:, aircraft] for sample in self._samples])
        samples = samples.reshape(-1, len(_Sample))
        scores = []
        for index, (number, step) in enumerate(self.routine.steps):
            step_samples = samples[samples[:, _Sample.step_index] == index]
            if len(step_samples) == 0:
                continue
            totals = step_samples.sum(0, float).tolist()
            percentiles = np.percentile(step_samples, 95, axis=0).tolist()
            has_slipped = totals[_Sample.roll_slip_deg] > LAG_THRESHOLD_DEG
            scores.append(
                Score(
                    number=number,
                    asked_s=step.duration_s,
                    flown_s=totals[_Sample.dt],
                    distance_m=percentiles[_Sample.position_error_m],
                    roll_deg=percentiles[_Sample.roll_error_deg],
                    roll_rate_dps=percentiles[_Sample.roll_rate_error_dps],
                    completed=bool(index < self._step_index[aircraft]),
                    reached_dps=percentiles[_Sample.roll_speed_dps] if has_slipped else None,
                )
            )
        return scores
