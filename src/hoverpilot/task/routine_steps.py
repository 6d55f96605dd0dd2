"""The steps of a routine file: their validation, repetition and conversion to segments."""

import cmath
import math
from typing import Annotated, Any

import numpy as np
from pydantic import Field, field_validator

from hoverpilot.errors import HoverpilotError
from hoverpilot.support.files import normalize_keys
from hoverpilot.support.options import Options
from hoverpilot.task.segments import SEGMENT_DTYPE, Segments, compute_ramp_duration_s

# Limits on a whole routine, including its repetitions.
MAX_STEPS = 1000
MAX_DURATION_S = 3600

# A step that exceeds these limits is lengthened in advance, because `Follower` would slow down too
# late for the aircraft to brake.
MAX_JERK_MPS3 = 4.0
MAX_CENTRIPETAL_ACCELERATION_MPS2 = 3.0
PATH_LENGTH_PER_ROLL_M = 1.0
"""For the jerk limit, a full roll counts as this distance."""
DURATION_GROWTH_FACTOR = 1.05

MIN_ARC_RADIUS_M = 0.01
ROLL_STOP_DURATION_S = 1.0
"""The time in which a roll rate that remains after the last step is ramped to zero."""

Coordinate = Annotated[float, Field(ge=-1000, le=1000)] | None
Angle = Annotated[float, Field(ge=-36_000, le=36_000)] | None
StepCount = Annotated[int, Field(ge=1, le=MAX_STEPS)]


class Step(Options):
    """One [[step]] table. Positions and angles are relative to the start of the routine.

    An omitted position, centre or roll rate keeps its previous value.
    """

    duration_s: Annotated[float, Field(ge=0.2, le=MAX_DURATION_S)]
    forward_m: Coordinate = None
    right_m: Coordinate = None
    up_m: Coordinate = None
    arc_deg: Angle = None
    centre_forward_m: Coordinate = None
    centre_right_m: Coordinate = None
    roll_rate_dps: Annotated[float, Field(ge=-720, le=720)] | None = None
    roll_deg: Angle = None
    roll_by_deg: Angle = None
    repeat: StepCount = 1
    repeat_from: StepCount | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _reject_boolean(cls, value: Any) -> Any:
        if isinstance(value, bool):
            raise ValueError("it should be a number")
        return value

    @property
    def has_roll_target(self) -> bool:
        """Whether the step ends its roll at rest at a specified angle."""
        return self.roll_deg is not None or self.roll_by_deg is not None


type NumberedStep = tuple[int, Step]
"""A step's number in the file, from 1, and the step."""


class _RoutineFile(Options):
    step: list[dict[str, Any]]
    repeat: StepCount = 1


_MUTUALLY_EXCLUSIVE_KEYS = (
    {"roll_rate_dps", "roll_deg", "roll_by_deg"},
    {"arc_deg", "forward_m"},
    {"arc_deg", "right_m"},
)
_PREREQUISITE_KEYS = {
    "centre_forward_m": "arc_deg",
    "centre_right_m": "arc_deg",
    "repeat_from": "repeat",
}


def parse_steps(table: dict[str, Any], source: str) -> list[NumberedStep]:
    """Validate a routine's TOML `table`, and return its steps with repetitions expanded."""
    if not (table.get("step") and isinstance(table["step"], list)):
        raise HoverpilotError(f"{source} has no steps; begin each with a line [[step]].")
    routine_file = _RoutineFile.parse(table, source)
    steps: list[NumberedStep] = []
    first_index_by_number = {}

    def repeat_steps(start_index: int, total_count: int) -> None:
        if start_index + (len(steps) - start_index) * total_count > MAX_STEPS:
            raise HoverpilotError(
                f"{source} has over {MAX_STEPS} steps with its repeats; shorten it."
            )
        steps.extend(steps[start_index:] * (total_count - 1))

    for number, values in enumerate(routine_file.step, 1):
        step = _parse_step(values, number, source)
        first_index_by_number[number] = len(steps)
        steps.append((number, step))
        repeat_steps(first_index_by_number[step.repeat_from or number], step.repeat)
    repeat_steps(0, routine_file.repeat)
    return steps


def _parse_step(values: dict[str, Any], number: int, source: str) -> Step:
    """Validate the values of step `number`, and the combination of its keys."""
    location = f"{source}, step {number}"
    step = Step.parse(normalize_keys(values, location), location)
    keys = step.model_fields_set
    for group in _MUTUALLY_EXCLUSIVE_KEYS:
        conflicts = sorted(group & keys)
        if len(conflicts) > 1:
            raise HoverpilotError(
                f"{location} has both {conflicts[0]} and {conflicts[1]}; keep one."
            )
    for key, prerequisite in _PREREQUISITE_KEYS.items():
        if key in keys and prerequisite not in keys:
            raise HoverpilotError(f"{location} has {key} but no {prerequisite}; add that.")
    if step.repeat_from is not None and step.repeat_from > number:
        raise HoverpilotError(f"{location} repeats from a later step; give 1 to {number}.")
    return step


def plan_segments(steps: list[NumberedStep], source: str) -> Segments:
    """Return a segment for each step, and a final segment that ramps the roll rate to zero."""
    segments = np.zeros(len(steps) + 1, SEGMENT_DTYPE)
    position = 0j
    centre = 0j
    altitude = 0.0
    roll = 0.0
    roll_rate = 0.0
    roll_origin = 0.0  # The whole turns made at a constant rate, which `roll_deg` does not undo.

    stop_step = Step(duration_s=2 * ROLL_STOP_DURATION_S, roll_rate_dps=0)
    for index, (number, step) in enumerate([*steps, (0, stop_step)]):
        displacement = _replace_components(position, step.forward_m, step.right_m) - position
        centre = _replace_components(centre, step.centre_forward_m, step.centre_right_m)
        arc_angle = math.radians(step.arc_deg or 0)
        arc_radius = position - centre
        altitude_change = _get_or_default(step.up_m, altitude) - altitude
        if arc_angle and abs(arc_radius) < MIN_ARC_RADIUS_M:
            raise HoverpilotError(
                f"{source}, step {number} begins its arc on the centre; move away from it first, "
                "or give centre_forward_m or centre_right_m."
            )
        if step.roll_deg is not None:
            end_roll = roll_origin + math.radians(step.roll_deg)
        else:
            end_roll = roll + math.radians(step.roll_by_deg or 0)

        path_length_m = math.hypot(
            abs(displacement) + abs(arc_angle * arc_radius),
            altitude_change,
            PATH_LENGTH_PER_ROLL_M * (end_roll - roll) / math.tau,
        )
        duration_s = _find_feasible_duration_s(
            step.duration_s, path_length_m, arc_angle, abs(arc_radius)
        )

        if step.has_roll_target:
            end_roll_rate = 0.0
        else:
            end_roll_rate = math.radians(
                _get_or_default(step.roll_rate_dps, math.degrees(roll_rate))
            )
        ramp_s = compute_ramp_duration_s(duration_s)
        rate_integral = end_roll_rate * duration_s + (roll_rate - end_roll_rate) * ramp_s / 2
        if not step.has_roll_target and (roll_rate or end_roll_rate):
            end_roll = roll + rate_integral
            roll_origin = math.tau * round(end_roll / math.tau)

        segment = segments[index]
        segment["duration"] = duration_s
        segment["start_position"] = position
        segment["displacement"] = displacement
        segment["arc_radius"] = arc_radius
        segment["arc_angle"] = arc_angle
        segment["start_altitude"] = altitude
        segment["altitude_change"] = altitude_change
        segment["start_roll"] = roll
        segment["roll_change"] = end_roll - roll - rate_integral
        segment["start_roll_rate"] = roll_rate
        segment["end_roll_rate"] = end_roll_rate

        position += displacement + arc_radius * (cmath.rect(1, arc_angle) - 1)
        altitude += altitude_change
        roll = end_roll
        roll_rate = end_roll_rate
    return segments


def _get_or_default(value: float | None, default: float) -> float:
    return default if value is None else value


def _replace_components(point: complex, forward_m: float | None, right_m: float | None) -> complex:
    """Return `point`, forward + i right, with each component replaced unless it is None."""
    return complex(_get_or_default(forward_m, point.real), _get_or_default(right_m, point.imag))


def _find_feasible_duration_s(
    duration_s: float, path_length_m: float, arc_angle: float, arc_radius_m: float
) -> float:
    """Lengthen `duration_s` until the peak jerk and centripetal acceleration are within limits."""
    while True:
        ramp_s = compute_ramp_duration_s(duration_s)
        cruise_s = duration_s - ramp_s
        jerk = 6 * path_length_m / cruise_s / ramp_s**2
        centripetal_acceleration = arc_angle * arc_angle * arc_radius_m / cruise_s**2
        if jerk <= MAX_JERK_MPS3 and centripetal_acceleration <= MAX_CENTRIPETAL_ACCELERATION_MPS2:
            return duration_s
        duration_s *= DURATION_GROWTH_FACTOR
