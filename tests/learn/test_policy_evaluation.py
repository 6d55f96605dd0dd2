import json
from pathlib import Path

import pytest
import torch

import hoverpilot
from hoverpilot.cli.main import main
from tests.learn.helpers import create_untrained_policy, save_policy

BUILTIN_FLAGS = ["--sim", "builtin", "--aircraft", "32", "--episode-s", "6"]
LOW_GAIN_OFFSET = -6.0


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_checkpoint(name, gain_offset=0.0, **settings):
    """Save an untrained policy, with `gain_offset` added to its raw gains, and return `name`."""
    policy = create_untrained_policy(**settings)
    if gain_offset:
        with torch.no_grad():
            policy.actor.raw_gains += gain_offset
    save_policy(policy, Path(name))
    return name


def run_evaluate(capsys, *flags):
    """Return the JSON report of `evaluate` in the built-in simulator."""
    assert main(["evaluate", "--json", *BUILTIN_FLAGS, *flags]) == 0
    return json.loads(capsys.readouterr().out)


def test_single_result_is_repeated_at_the_top_level(capsys):
    report = run_evaluate(capsys, "--checkpoint", save_checkpoint("low_gain.pt", LOW_GAIN_OFFSET))
    assert {"survival_rate", "altitude_p95_m", "stick_change_mean"} <= report.keys()
    difference = report["differences"]["radial_p95_m"]
    assert difference["value"] == report["radial_p95_m"] - report["baseline"]["radial_p95_m"]
    assert 0 < difference["low"] <= difference["value"] <= difference["high"]


def test_policies_are_evaluated_on_the_same_seeded_aircraft(capsys):
    names = [
        save_checkpoint("a.pt"),
        save_checkpoint("same_weights.pt", gamma=0.9),
        save_checkpoint("other_mode.pt", control_mode="all"),
    ]
    report = run_evaluate(capsys, "--checkpoint", *names, "--scenario", "calm", "gusty")
    calm, _, _, gusty, same_weights, other_mode = report["results"]
    assert gusty["radial_p95_m"] > calm["radial_p95_m"]
    assert same_weights["first"] == "a.pt"
    assert other_mode["first"] is None
    difference = same_weights["differences_from_first"]["radial_p95_m"]
    assert difference == {"value": 0, "low": 0, "high": 0}

    other_seed = run_evaluate(capsys, "--checkpoint", "a.pt", "--scenario", "gusty", "--seed", "1")
    assert other_seed["radial_p95_m"] != gusty["radial_p95_m"]


def test_real_time_evaluation_notes_dependent_episodes_and_rejects_oracle(start_server, capsys):
    port = start_server(lockstep=True).port
    command = ["evaluate", "--port", str(port), "--host", "127.0.0.1"]
    command += ["--checkpoint", save_checkpoint("a.pt", 1.0), "--episodes", "2"]
    command += ["--episode-s", "0.4"]
    assert main(command) == 0
    output = capsys.readouterr().out
    assert "not independent" in output
    assert "100.0%" in output

    oracle_name = save_checkpoint("oracle.pt", policy_preset="oracle")
    assert main([*command, "--checkpoint", oracle_name]) != 0
    assert "--sim builtin" in capsys.readouterr().err


def test_skill_policy_is_rejected(capsys):
    name = save_checkpoint("skills.pt", skills=2)
    assert main(["evaluate", *BUILTIN_FLAGS, "--checkpoint", name]) == 1
    assert "skills show" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "expected_error"),
    [
        ("--sim builtin --episodes 3", "--episodes is for RealFlight"),
        ("--sim builtin --reversed-channels elevator", "--reversed-channels is for RealFlight"),
        ("--aircraft 3", "--aircraft is for the built-in"),
        ("--seed 3", "--seed is for the built-in"),
        ("--scenario calm gusty", "cannot be made gusty"),
        ("--sim builtin --aircraft 60000", "fewer or shorter"),
        ("--sim builtin", "no checkpoint at"),
    ],
)
def test_invalid_flags_are_rejected(flags, expected_error, capsys):
    assert main(["evaluate", "--checkpoint", "missing.pt", *flags.split()]) == 1
    assert expected_error in capsys.readouterr().err


def test_policy_is_compared_with_the_autopilot(capsys):
    flags = ["--checkpoint", save_checkpoint("low_gain.pt", LOW_GAIN_OFFSET)]
    report = run_evaluate(capsys, *flags)
    assert report["autopilot"]["radial_p95_m"] < report["baseline"]["radial_p95_m"] / 2
    assert report["differences_from_autopilot"]["radial_p95_m"]["low"] > 0
    assert main(["evaluate", *BUILTIN_FLAGS, *flags]) == 0
    assert "minus autopilot" in capsys.readouterr().out


def test_twin_of_first_checkpoint_is_used_and_reported(capsys):
    Path("plane.toml").write_text("[airframe]\nelevator_trim = 0.2\n", "utf-8")
    default_name = save_checkpoint("plain.pt")
    twin_name = save_checkpoint("twin.pt", airframe="plane.toml")
    explicit = run_evaluate(capsys, "--checkpoint", default_name, "--airframe", "plane.toml")
    default = run_evaluate(capsys, "--checkpoint", default_name)
    first, second = run_evaluate(capsys, "--checkpoint", twin_name, default_name)["results"]
    assert second["radial_p95_m"] == explicit["radial_p95_m"]
    assert first["radial_p95_m"] == explicit["radial_p95_m"] > 2 * default["radial_p95_m"]
    assert twin_name in second["flown"]
    assert "twin" in first["flown"]
    assert "default" in default["flown"]

    for name in (default_name, twin_name):
        assert main(["play", "--sim", "builtin", "--checkpoint", name, "--episodes", "1"]) == 0
    _, default_episode_line, _, _, twin_episode_line, _ = capsys.readouterr().out.splitlines()
    assert default_episode_line != twin_episode_line


def test_function_and_checkpoint_get_equal_metrics():
    policy = hoverpilot.load_policy(save_checkpoint("a.pt"))
    report = hoverpilot.evaluate("a.pt", policy.act, aircraft=8, episode_s=2, judge_by="speed_mps")
    checkpoint_result, function_result = report["results"]
    assert function_result["judged"] == checkpoint_result["judged"] > 0
    assert checkpoint_result["baseline_kind"] == "untrained"
    assert function_result["baseline_kind"] == "hands off"


def test_shipped_policy_is_evaluated_in_a_stationary_hover(capsys):
    flags = ["--checkpoint", "universal", "--scenario", "hangar", "--episode-s", "16"]
    assert run_evaluate(capsys, *flags)["radial_p95_m"] < 0.005


def test_difference_from_a_crashed_policy_is_omitted(capsys):
    names = [save_checkpoint("crashing.pt", policy_preset="mlp", control_mode="all"), "universal"]
    assert main(["evaluate", *BUILTIN_FLAGS, "--episode-s", "12", "--checkpoint", *names]) == 0
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("radial")]
    # The second policy has intervals for its untrained version and the autopilot only.
    assert rows[-1].count("[") == 2
