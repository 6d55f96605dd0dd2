"""Parsing and validation of the model's JSON responses."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.reward_design.chat_client import Reply
from hoverpilot.lab.reward_design.schemas import (
    FlightAssessment,
    RewardProposal,
    SubtaskList,
    SubtaskRevision,
)

SUBTASKS_JSON = '{"subtasks": ["Roll {left}.", "Stay."]}'


@pytest.mark.parametrize(
    "text",
    [
        SUBTASKS_JSON,
        f"```json\n{SUBTASKS_JSON}\n```",
        f"Here is {{the}} plan:\n```\n{SUBTASKS_JSON}\n```\nI hope it helps :}}",
        f'<think>Perhaps {{"subtasks": ["no"]}}</think>{SUBTASKS_JSON}',
        f'You asked for {{"subtasks": ["..."]}}, so: {SUBTASKS_JSON} and {{"note": 1}}',
        SUBTASKS_JSON.replace("Roll ", "Roll\n \x07"),
    ],
)
def test_json_is_extracted_from_surrounding_text(text):
    assert SubtaskList.parse_reply(Reply(text)).subtasks == ["Roll {left}.", "Stay."]


def build_assessment_json(score):
    return json.dumps({"behaviour": "b", "marks": [{"subtask": 1, "reason": "r", "score": score}]})


@pytest.mark.parametrize("score", [0, 0.5, 1, 1.0, "0.5"])
def test_score_accepts_integer_float_or_string(score):
    assert FlightAssessment.parse_reply(Reply(build_assessment_json(score))).marks[
        0
    ].score == float(score)


@pytest.mark.parametrize(
    ("schema", "reply", "expected_message"),
    [
        (SubtaskList, Reply(SUBTASKS_JSON[:-5], "length"), "cut off"),
        (SubtaskList, Reply(f"<think>{SUBTASKS_JSON} or rather", "length"), "cut off"),
        (SubtaskList, Reply("I cannot help with that."), "no valid JSON object with subtasks"),
        (SubtaskList, Reply("No.", "refusal"), "refusal"),
        (SubtaskList, Reply('{"a":' * 15_000), "no valid JSON"),
        (SubtaskList, Reply(" " * 100_001), "too long"),
        (SubtaskList, Reply('{"subtasks": [" "]}'), "at least 1"),
        (SubtaskList, Reply(json.dumps({"subtasks": ["a"] * 7})), "at most 6"),
        (FlightAssessment, Reply(build_assessment_json(0.7)), "marks.0.score"),
        (FlightAssessment, Reply(build_assessment_json(10)), "marks.0.score"),
        (FlightAssessment, Reply(build_assessment_json("full")), "marks.0.score"),
        (
            RewardProposal,
            Reply('{"terms": [{"subtask": 1, "name": "a", "weight": NaN}]}'),
            "finite",
        ),
        (RewardProposal, Reply('{"terms": [{"subtask": 1, "name": "$a$"}]}'), "terms.0.name"),
    ],
)
def test_invalid_response_raises_error_with_reason(schema, reply, expected_message):
    with pytest.raises(HoverpilotError, match=expected_message):
        schema.parse_reply(reply)


SCHEMAS = (SubtaskList, RewardProposal, FlightAssessment, SubtaskRevision)
KEYS = [key for schema in SCHEMAS for key in schema.model_fields]
JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda children: (
        st.lists(children, max_size=2)
        | st.dictionaries(st.sampled_from([*KEYS, "name", "weight", "score"]), children, max_size=3)
    ),
    max_leaves=4,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(JSON_VALUES)
def test_arbitrary_json_gives_printable_response_or_error(value):
    for schema in SCHEMAS:
        try:
            response = schema.parse_reply(Reply(json.dumps(dict.fromkeys(KEYS, value))))
            output = response.model_dump_json()
        except HoverpilotError as error:
            output = str(error)
        assert output.isprintable()
