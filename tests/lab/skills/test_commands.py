"""The skill commands, on a trained checkpoint whose two skills hover at different heights."""

import contextlib
import io
import json
import math
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image

from hoverpilot.cli.main import main
from hoverpilot.flight.log import read_flight_log
from hoverpilot.flight.state import State
from hoverpilot.learn.checkpoint import load_checkpoint
from hoverpilot.learn.setup import plan_training
from hoverpilot.learn.trainer import train

THROTTLE_ROW = 2
TRAINING_CONFIG = """
hidden_sizes = [32]
batch_size = 1024
episode_s = 6
gamma = 0.975
"""
TRAINING_COMMAND = """
skills train --skills 2 --control-mode throttle --scenario calm
--skill-features altitude_error_m --timesteps 1200000 --aircraft 128
"""


class SkillRun(NamedTuple):
    directory: Path
    training_output: str
    report: dict
    """The output of `skills show --json`."""
    low_skill: int
    high_skill: int


def run_command(*arguments):
    """Run a command, assert that it succeeds, and return its standard output."""
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        assert main([str(argument) for argument in arguments]) == 0
    return stdout.getvalue()


def run_json_command(*arguments):
    return json.loads(run_command(*arguments, "--json"))


def run_play(checkpoint_path, *flags):
    """Run `play`, and return the path of its flight log."""
    output = run_command("play", "--checkpoint", checkpoint_path, *flags)
    return Path(output.split("Flight log: ")[1].splitlines()[0])


def simulate_flight(checkpoint_path, *flags):
    """Run `play` in the built-in simulator, and return its flight log."""
    return read_flight_log(run_play(checkpoint_path, "--sim", "builtin", *flags))


@pytest.fixture(autouse=True)
def _change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def skill_run(tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("skills") / "run"
    config_path = run_directory.with_name("training.toml")
    config_path.write_text(TRAINING_CONFIG, encoding="utf-8")
    training_output = run_command(
        *TRAINING_COMMAND.split(), "--config", config_path, "--tensorboard-log-dir", run_directory
    )
    report = run_json_command("skills", "show", "--checkpoint", run_directory, "--aircraft", 16)
    heights_m = [skill["medians"]["altitude_error_m"] for skill in report["skills"]]
    low_skill, high_skill = np.argsort(heights_m).tolist()
    return SkillRun(run_directory, training_output, report, low_skill, high_skill)


def test_training_discovers_distinct_skills_without_crashes(skill_run):
    report = skill_run.report
    assert report["accuracy"] > 0.9
    assert report["min_survival_rate"] == 1
    assert 0.4 < report["information_nats"] < math.log(2)
    assert np.sum(report["confusion"], 1) == pytest.approx(1)
    heights_m = [skill["medians"]["altitude_error_m"] for skill in report["skills"]]
    assert np.ptp(heights_m) > 1
    assert report["skills"][skill_run.high_skill]["description"].startswith("climb")
    assert "lowest survival 100.0%" in skill_run.training_output
    with Image.open(report["gallery"]) as gallery:
        assert len(gallery.getcolors(10**6)) > 100


def test_match_identifies_skill_played_over_link(skill_run, start_server):
    for skill_index in (skill_run.low_skill, skill_run.high_skill):
        port = start_server(lockstep=True, control_mode="throttle").port
        flags = ["--port", port, "--skill", skill_index, "--episodes", 1, "--episode-s", 4]
        log_path = run_play(skill_run.directory, *flags)
        match_arguments = ["skills", "match", log_path, "--checkpoint", skill_run.directory]
        report = run_json_command(*match_arguments)
        assert report["skill"] == report["flights"][0]["skill"] == skill_index
    assert f"is skill {skill_index};" in run_command(*match_arguments)


def test_sequence_switches_skill_at_scheduled_step(skill_run):
    entries = [f"{skill_run.high_skill}:4", f"{skill_run.low_skill}:6"]
    sequence_log = simulate_flight(skill_run.directory, "--sequence", *entries)
    single_skill_log = simulate_flight(
        skill_run.directory, "--skill", skill_run.high_skill, "--episodes", 1
    )
    switch_step = 200  # 4 s at 50 Hz
    assert sequence_log.time_s[-1] == pytest.approx(10)
    throttle_differs = (
        sequence_log.controls[THROTTLE_ROW, :300] != single_skill_log.controls[THROTTLE_ROW, :300]
    )
    assert np.flatnonzero(throttle_differs)[0] == switch_step + 1
    heights_m = sequence_log.state[State.height]
    assert heights_m[switch_step] > heights_m[-1] + 1


def test_play_requires_force_to_overwrite_recording(skill_run, capsys):
    flags = ["--sim", "builtin", "--sequence", "0:0.2", "--record", "flight.gif"]
    Path("flight.gif").write_bytes(b"existing content")
    assert main(["play", "--checkpoint", str(skill_run.directory), *flags]) == 1
    assert "--force" in capsys.readouterr().err
    assert not Path("runs").exists()
    run_play(skill_run.directory, *flags, "--force")
    with Image.open("flight.gif") as recording:
        assert recording.n_frames > 1


def test_steering_policy_ranks_between_baselines_and_its_file_is_validated(skill_run, capsys):
    steering_path = Path("steering.json")
    flags = ["--timesteps", 4_000_000, "--aircraft", 128, "--output", steering_path]
    report = run_json_command("skills", "steer", "--checkpoint", skill_run.directory, *flags)
    assert report["steered"]["distance_mean_m"] < report["random"]["distance_mean_m"] - 0.05
    assert report["commanded"]["distance_mean_m"] < report["steered"]["distance_mean_m"]
    assert report["commanded"]["survival_rate"] == 1

    def measure_settled_height(waypoint_up_m):
        flags = ["--steering", steering_path, "--waypoint-m", 0, 0, waypoint_up_m]
        return simulate_flight(skill_run.directory, *flags).state[State.height, 500:].mean()

    assert measure_settled_height(1.5) > measure_settled_height(0) + 0.5

    valid_contents = json.loads(steering_path.read_text(encoding="utf-8"))
    play_arguments = ["play", "--checkpoint", str(skill_run.directory), "--sim", "builtin"]
    play_arguments += ["--steering", str(steering_path), "--waypoint-m", "0", "0", "1"]
    for overrides, expected_message in [
        ({"skills": "other"}, "trained on a different skill checkpoint"),
        ({"format": 99}, "newer"),
        ({"weights": [1.0]}, "not a steering policy"),
    ]:
        steering_path.write_text(json.dumps(valid_contents | overrides), encoding="utf-8")
        assert main(play_arguments) == 1
        assert expected_message in capsys.readouterr().err


@pytest.mark.parametrize("altitude_weight", [1, -1])
def test_init_from_selects_skill_with_highest_return(skill_run, altitude_weight):
    setup = plan_training(
        {
            "init_from": skill_run.directory,
            "sim": "builtin",
            "default_rewards": False,
            "reward": {"up": {"weight": altitude_weight, "expression": "altitude_error_m"}},
        }
    )
    expected_skill = skill_run.high_skill if altitude_weight > 0 else skill_run.low_skill
    options = setup.settings.plugin_options["skills"]
    assert options.skills == 0
    assert options.init_skill == expected_skill

    task_policy = setup.build_initial_policy()
    skill_policy = load_checkpoint(skill_run.directory).policy()
    observations = torch.randn(20, len(setup.settings.task.observations()))
    one_hot_skills = torch.eye(2)[expected_skill].expand(20, -1)
    expected_actions = skill_policy.actor.compute_mean(torch.cat([observations, one_hot_skills], 1))
    torch.testing.assert_close(task_policy.actor.compute_mean(observations), expected_actions)


def test_policy_initialized_from_skill_is_not_skill_conditioned(skill_run, capsys):
    run_size = {"aircraft": 16, "timesteps": 512, "evaluations": 1}
    result = train(
        quiet=True, init_from=skill_run.directory, init_skill=1, sim="builtin", **run_size
    )
    assert "init_skill = 1" in (result.folder / "config.toml").read_text(encoding="utf-8")
    assert (
        plan_training({"resume_from": result.folder, "timesteps": 1024}).build_spec().environment
        == "task"
    )
    for arguments in (["skills", "show"], ["play", "--skill", "0"]):
        assert main([*arguments, "--checkpoint", str(result.checkpoint)]) == 1
        assert "contains no skills" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("play --checkpoint RUN", "add --skill, from 0 to 1"),
        ("play --checkpoint RUN --skill 2", "no skill 2"),
        ("play --checkpoint RUN --sequence 0:1 7:1", "no skill 7"),
        ("play --checkpoint RUN --sequence 0", "SKILL:SECONDS"),
        ("play --checkpoint RUN --sequence 0:9999", "within 3600"),
        ("play --checkpoint RUN --sequence 0:1 --skill 1", "only one of"),
        ("play --checkpoint RUN --waypoint-m 1 0 0", "together"),
        ("play --checkpoint RUN --steering absent --waypoint-m 5 0 0", "within 2 m"),
        ("play --checkpoint RUN --steering absent --waypoint-m 1 0 0", "Cannot read absent"),
        ("skills show --checkpoint RUN --output gallery.txt", ".png"),
        ("skills train --skills 1", "2 or more"),
        ("skills train --skills 0", "no skills"),
        ("train --skills 4 --sim realflight --aircraft 1", "only with --sim builtin"),
        ("train --skills 4 --sim picasim --aircraft 1", "only with --sim builtin"),
        ("train --sim builtin --init-skill 0", "--init-skill is for"),
        ("train --sim builtin --init-from RUN --init-skill 2", "no skill 2"),
    ],
)
def test_invalid_arguments_fail_with_one_line_and_no_run_directory(
    skill_run, capsys, closed_port, command_line, expected_message
):
    arguments = [
        str(skill_run.directory) if argument == "RUN" else argument
        for argument in command_line.split()
    ]
    if arguments[0] != "skills":
        arguments += ["--port", str(closed_port)]
    assert main(arguments) == 1
    stderr = capsys.readouterr().err
    assert expected_message in stderr
    assert stderr.count("\n") == 1
    assert not Path("runs").exists()


def test_format_1_files_reproduce_recorded_flight_and_match():
    """The first release wrote the archive: checkpoint, steering file, flight log and match."""
    shutil.unpack_archive(Path(__file__).with_name("format_1.tar.xz"))
    flags = ["--steering", "skills-steering.json", "--waypoint-m", 0, 0, 1.5, "--episode-s", 4]
    actual_log = simulate_flight("skills.pt", *flags)
    expected_log = read_flight_log(Path("flight.csv"))
    np.testing.assert_allclose(actual_log.state, expected_log.state, atol=1e-3)
    actual_match = run_json_command("skills", "match", "flight.csv", "--checkpoint", "skills.pt")
    expected_match = json.loads(Path("match.json").read_bytes())
    assert actual_match["log_odds"] == pytest.approx(expected_match["log_odds"], abs=1e-4)
