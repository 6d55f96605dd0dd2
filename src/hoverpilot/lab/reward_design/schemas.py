"""Schemas of the model's JSON responses. A response is only ever parsed, never executed.

The field names are the JSON keys of the prompts and of stored replies, so they cannot change.
"""

import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.reward_design.chat_client import MAX_QUOTE_LENGTH, Reply
from hoverpilot.lab.reward_design.options import SingleLine, sanitize_line
from hoverpilot.task.options import TaskOptions

MAX_SUBTASKS = 6
MAX_REWARD_TERMS = 24
MIN_RATING = 1
MAX_RATING = 5
MAX_REPLY_LENGTH = 100_000
MAX_TEXT_FIELD_LENGTH = 800
MAX_DECODE_ATTEMPTS = 100
MAX_REPORTED_ERRORS = 3
MAX_ERROR_LOCATION_LENGTH = 80


def _convert_to_snake_case(value: Any) -> Any:
    return re.sub(r"[\s-]+", "_", value.strip().lower()) if isinstance(value, str) else value


def _convert_string_to_float(value: Any) -> Any:
    return float(value) if isinstance(value, str) else value


def _sanitize_text_field(text: str) -> str:
    return sanitize_line(text)[:MAX_TEXT_FIELD_LENGTH]


Text = Annotated[str, AfterValidator(_sanitize_text_field)]
NonEmptyText = Annotated[Text, Field(min_length=1)]
Identifier = Annotated[
    str, Field(pattern=r"^[a-z][a-z0-9_]{0,39}$"), BeforeValidator(_convert_to_snake_case)
]
ConditionList = Annotated[list[SingleLine], Field(max_length=MAX_SUBTASKS)]
ObservationScale = Annotated[float, Field(ge=1e-3, le=1e4)]


class ResponseSchema(BaseModel):
    """The base class of every response, and of its nested objects."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def parse_reply(cls, reply: Reply) -> Self:
        """Parse the last JSON object in `reply` that has the schema's last required key.

        Raises:
            HoverpilotError: The reply is invalid. The message is suitable for a repair prompt.
        """
        if reply.finish == "refusal":
            raise HoverpilotError(
                f"the reply is a refusal ({sanitize_line(reply.text)[:MAX_QUOTE_LENGTH]!a})"
            )
        if len(reply.text) > MAX_REPLY_LENGTH:
            raise HoverpilotError(f"the reply is too long (over {MAX_REPLY_LENGTH:,} characters)")
        required_keys = [name for name, field in cls.model_fields.items() if field.is_required()]
        matches = [value for value in _find_json_objects(reply.text) if required_keys[-1] in value]
        if not matches and reply.finish == "length":
            raise HoverpilotError("the reply was cut off at the token limit, so it must be shorter")
        if not matches:
            raise HoverpilotError(
                f"the reply contains no valid JSON object with {', '.join(required_keys)}"
            )
        try:
            return cls.model_validate(matches[-1])
        except ValidationError as error:
            raise HoverpilotError(_format_validation_error(error)) from None


def _find_json_objects(text: str) -> list[dict[str, Any]]:
    """Return the top-level JSON objects in `text`, ignoring prose and `<think>` blocks."""
    text = text.rpartition("</think>")[2].partition("<think>")[0]
    decoder = json.JSONDecoder(strict=False)
    objects = []
    offset = 0
    for _ in range(MAX_DECODE_ATTEMPTS):
        offset = text.find("{", offset)
        if offset < 0:
            break
        try:
            value, offset = decoder.raw_decode(text, offset)
            objects.append(value)
        except ValueError, RecursionError:
            offset += 1
    return objects


def _format_validation_error(error: ValidationError) -> str:
    descriptions = []
    for detail in error.errors()[:MAX_REPORTED_ERRORS]:
        location = ".".join(map(str, detail["loc"]))[:MAX_ERROR_LOCATION_LENGTH]
        descriptions.append(f"{location}: {detail['msg']}")
    return sanitize_line("; ".join(descriptions))


class SubtaskList(ResponseSchema):
    """The decomposition of the instruction. Other responses number these subtasks from 1."""

    subtasks: Annotated[list[NonEmptyText], Field(min_length=1, max_length=MAX_SUBTASKS)]


class RewardTerm(ResponseSchema):
    """One weighted expression of a reward, and the number of the subtask that it serves."""

    subtask: int
    name: Identifier
    weight: Annotated[float, Field(ge=-1000, le=1000)]
    expression: SingleLine


class RewardProposal(ResponseSchema):
    """A complete reward function."""

    idea: Text = ""
    """A one-sentence summary."""
    stages: dict[Identifier, SingleLine] = {}
    """The entry condition of each stage."""
    observe: dict[Identifier, ObservationScale] = {}
    """Features to add to the observation, each with the scale by which it is divided."""
    terms: Annotated[list[RewardTerm], Field(min_length=1, max_length=MAX_REWARD_TERMS)]


class SubtaskScore(ResponseSchema):
    """How completely one flight achieves one subtask."""

    subtask: int
    reason: Text
    score: Annotated[Literal[0, 0.5, 1], BeforeValidator(_convert_string_to_float)]  # type: ignore[valid-type]


class FlightAssessment(ResponseSchema):
    """A description of one flight, and its score for each subtask."""

    behaviour: NonEmptyText
    marks: list[SubtaskScore]


class AlignmentRating(ResponseSchema):
    """How well one flight matches the instruction, rated without the subtasks or the reward."""

    reason: Text
    rating: Annotated[int, Field(ge=MIN_RATING, le=MAX_RATING)]


class SuccessCriteria(ResponseSchema):
    """Conditions that a successful flight meets at some step, every step and the last step."""

    ever: ConditionList = []
    always: ConditionList = []
    at_end: ConditionList

    def list_conditions(self) -> list[tuple[str, str]]:
        """Return (quantifier, expression) pairs, where the quantifier is a field name."""
        return [
            (quantifier, expression)
            for quantifier, expressions in self
            for expression in expressions
        ]

    def check_conditions(self) -> None:
        """Raise `HoverpilotError` unless there is a condition and each one compiles."""
        if not self.list_conditions():
            raise HoverpilotError("ever, always and at_end are all empty")
        for _, expression in self.list_conditions():
            TaskOptions().create_program().add_expression(expression)

    def __str__(self) -> str:
        """List the conditions. Stored evaluations are named after a hash of this text."""
        return "; ".join(
            f"{quantifier.replace('_', ' ')}: {expression}"
            for quantifier, expression in self.list_conditions()
        )


class ImageProbeResponse(ResponseSchema):
    """The colour that the model reports for the disc in the probe image."""

    colour: Text


class SubtaskRevision(ResponseSchema):
    """A diagnosis of the leader's main fault, and the new wording of one subtask."""

    diagnosis: NonEmptyText
    subtask: int
    wording: NonEmptyText
