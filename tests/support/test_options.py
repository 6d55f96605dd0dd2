"""Tests of option coercion and validation errors."""

from pathlib import Path
from typing import Literal

import pytest

from hoverpilot.errors import HoverpilotError
from hoverpilot.support.options import Options, OutputFile


class SampleOptions(Options):
    timesteps: int = 1
    channels: tuple[Literal["rudder", "elevator"], ...] = ()
    sizes: tuple[int, ...] = ()
    output: OutputFile | None = None
    logs: tuple[Path, ...] = ()


@pytest.mark.parametrize(
    ("raw_values", "canonical_values"),
    [
        ({"timesteps": "1e4"}, {"timesteps": 10_000}),
        ({"timesteps": 2.5e6}, {"timesteps": 2_500_000}),
        ({"channels": "Rudder"}, {"channels": ["rudder"]}),
        ({"sizes": 64}, {"sizes": [64]}),
        ({"output": "~/a.pt"}, {"output": Path.home() / "a.pt"}),
        ({"logs": ["~/a"]}, {"logs": [Path.home() / "a"]}),
    ],
)
def test_raw_values_are_coerced_to_canonical_form(raw_values, canonical_values):
    assert SampleOptions.parse(raw_values) == SampleOptions.parse(canonical_values)


@pytest.mark.parametrize(
    ("raw_values", "expected_message"),
    [
        ({"timesteps": "1.5"}, "integer"),
        ({"timesteps": "inf"}, "integer"),
        ({"output": "runs\new\best.pt"}, "backslash"),
        ({"output": "models/"}, "directory"),
        ({"total_timesteps": 1}, "did you mean 'timesteps'"),
    ],
)
def test_invalid_value_error_states_the_cause(raw_values, expected_message):
    with pytest.raises(HoverpilotError, match=expected_message):
        SampleOptions.parse(raw_values)
