"""Validation of proposed rewards, and their conversion to training settings."""

from pathlib import Path

import pytest

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.reward_design.prompts import FEATURE_DESCRIPTIONS
from hoverpilot.lab.reward_design.proposals import build_reward_settings, validate_proposal
from hoverpilot.lab.reward_design.schemas import RewardProposal
from hoverpilot.learn.settings import Settings, read_config
from hoverpilot.sim.conditions import scenario
from hoverpilot.task.rows import Feature

BASE_SETTINGS = {"sim": "builtin", "policy_preset": "mlp", "control_mode": "all", "episode_s": 20}
DEFAULT_TERM = {"subtask": 1, "name": "near", "weight": -1, "expression": "radial_m"}
EXAMPLES_DIRECTORY = Path(__file__).parents[3] / "examples" / "manoeuvres"


def build_proposal(*term_overrides, observe=()):
    """Return a proposal with one term for each dictionary of overrides to `DEFAULT_TERM`."""
    terms = [DEFAULT_TERM | overrides for overrides in term_overrides]
    return RewardProposal(terms=terms, observe=dict(observe))


def validate_for_one_subtask(proposal):
    validate_proposal(1, BASE_SETTINGS, scenario("mix"), proposal)


@pytest.mark.parametrize(
    "expression", ["sqrt(climb_mps)", "1 / failed", "log(19 - time_s)", "exp(tilt_deg)", "1e6 ** 8"]
)
def test_non_finite_term_is_rejected_before_training(expression):
    proposal = build_proposal({}, {"name": "unbounded", "expression": expression})
    with pytest.raises(HoverpilotError, match="the term unbounded is not finite"):
        validate_for_one_subtask(proposal)


@pytest.mark.parametrize(
    ("proposal", "expected_message"),
    [
        (build_proposal({}, {}), "2 terms are named near"),
        (build_proposal({"subtask": 2}), "each subtask from 1 to 1"),
        (build_proposal({"weight": 0}), "no weight"),
        (build_proposal({"name": "alive", "expression": ""}), "no expression"),
        (build_proposal({}, observe={"time": 1}), "did you mean 'time_s'"),
    ],
)
def test_invalid_proposal_is_rejected(proposal, expected_message):
    with pytest.raises(HoverpilotError, match=expected_message):
        validate_for_one_subtask(proposal)


def test_proposal_adds_features_without_changing_existing_scales():
    proposal = build_proposal({}, observe={"time_s": 9, "climb_mps": 9, "forward_m": 2})
    settings = build_reward_settings(proposal, BASE_SETTINGS | {"scales": {"time_s": 4}})
    assert settings["scales"] == {"time_s": 4, "forward_m": 2}


def test_prompt_describes_exactly_the_non_setpoint_features():
    expected_names = [name for name in Feature.__members__ if not name.startswith("command_")]
    assert sorted(", ".join(FEATURE_DESCRIPTIONS).split(", ")) == sorted(expected_names)


@pytest.mark.parametrize("example_name", ["torque-roll", "circle", "climb-and-sink"])
def test_example_reward_is_valid_proposal(example_name):
    task = Settings.parse(read_config(EXAMPLES_DIRECTORY / f"{example_name}.toml")).task
    terms = [
        {"name": name, "weight": weight, "expression": expression}
        for name, (weight, expression) in task.get_reward_terms().items()
    ]
    proposal = build_proposal(*terms, observe=task.scales)
    validate_for_one_subtask(proposal)
    assert len(build_reward_settings(proposal, BASE_SETTINGS)["reward"]) == len(terms) > 10
