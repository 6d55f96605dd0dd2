"""The lessons, and the options that select the student's channels and the assistance."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS, Channel
from hoverpilot.support.options import Options


class Lesson(NamedTuple):
    """The channels that the student flies, and the roll setpoint that the coach tracks."""

    channels: tuple[Channel, ...]
    roll_deg: float = 0.0
    roll_rate_dps: float = 0.0

    @property
    def has_roll_setpoint(self) -> bool:
        """Whether the coach needs the aileron for this lesson."""
        return self.roll_deg != 0 or self.roll_rate_dps != 0


_CHANNELS_WITHOUT_AILERON: tuple[Channel, ...] = ("elevator", "throttle", "rudder")
LessonName = Literal[
    "elevator", "rudder", "tail", "throttle", "all", "side-on", "belly-in", "torque-roll", "next"
]
LESSONS: dict[str, Lesson] = {
    "elevator": Lesson(("elevator",)),
    "rudder": Lesson(("rudder",)),
    "tail": Lesson(("elevator", "rudder")),
    "throttle": Lesson(_CHANNELS_WITHOUT_AILERON),
    "all": Lesson(CHANNELS),
    "side-on": Lesson(_CHANNELS_WITHOUT_AILERON, roll_deg=90),
    "belly-in": Lesson(_CHANNELS_WITHOUT_AILERON, roll_deg=180),
    "torque-roll": Lesson(_CHANNELS_WITHOUT_AILERON, roll_rate_dps=-20),
}
"""The lessons by name, in order of difficulty."""
PASS_DURATION_S = 30.0
"""The continuous unaided flight time that passes a lesson."""


class CoachOptions(Options):
    you: Annotated[tuple[Channel, ...], Field(min_length=1)] | None = None
    """The channels that you fly (default: the lesson's, or all four)."""
    assist: Annotated[float, Field(ge=0, le=1)] | None = None
    """The coach's weight in your channels, from 0 to 1 (default: it decreases as you improve)."""
    lesson: LessonName | None = None
    """The lesson, listed in order of difficulty; next follows the highest that you have passed."""

    @model_validator(mode="after")
    def _reject_aileron_in_roll_lesson(self) -> Self:
        lesson = LESSONS.get(self.lesson or "all")
        if lesson and lesson.has_roll_setpoint and "aileron" in (self.you or ()):
            raise HoverpilotError(
                f"In {self.lesson} the coach needs the aileron; remove it from --you."
            )
        return self
