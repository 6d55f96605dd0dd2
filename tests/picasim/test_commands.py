"""The commands and the environment, from the runway of the stand-in."""

import json
from contextlib import closing

import gymnasium
import numpy as np
import pytest

import hoverpilot.envs  # noqa: F401
from hoverpilot.backends.hover_trainer import MAX_ATTEMPT_COUNT, START_HEIGHT_M
from hoverpilot.cli.main import main
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import State
from hoverpilot.pilot.options import PlantOptions
from hoverpilot.view.runs import read_run


@pytest.fixture
def run_command(game, capsys, tmp_path, monkeypatch):
    """Return a function that runs a command on the stand-in and gives its exit code and output."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        exit_code = main([*command.split(), "--sim", "picasim", "--port", str(game.port)])
        game.run_frame()
        assert not game.is_controlled
        output = capsys.readouterr()
        return exit_code, output.out if exit_code == 0 else output.out + output.err

    return run


def make_env(game, **settings):
    return closing(gymnasium.make("HoverPilot/PicaSimHover-v0", port=game.port, **settings))


def test_default_port_follows_the_backend(monkeypatch):
    monkeypatch.setenv("RFLINK_PORT", "1234")
    assert PlantOptions(sim="PicaSim").port == 7777
    assert PlantOptions(sim="picasim", port=5).port == 5
    assert PlantOptions().port == 1234


def test_doctor_passes_and_names_a_low_frame_rate(game, run_command):
    exit_code, output = run_command("doctor")
    assert exit_code == 0 and "60 frames a second" in output and "on its wheels" in output
    game.frame_s = 1 / 15
    exit_code, output = run_command("doctor")
    assert exit_code == 1 and "FAIL  frames" in output and "graphics settings" in output


@pytest.mark.parametrize("command", ["doctor", "fly", "diagnose", "train"])
def test_disabled_socket_gives_the_hint_and_no_files(game, run_command, tmp_path, command):
    game.close()
    exit_code, output = run_command(command)
    assert exit_code == 1 and "Enable socket controller" in output
    assert not any(tmp_path.iterdir())


def test_coach_is_refused(run_command):
    exit_code, output = run_command("coach")
    assert exit_code == 1 and "does not report the transmitter" in output


def test_diagnose_train_play_and_evaluate_from_the_runway(run_command, tmp_path):
    assert run_command("diagnose-elevator")[0] == 0
    train = "train --timesteps 600 --eval-episodes 1 --episode-s 1 --save-path elevator.pt"
    assert run_command(f"{train} --tensorboard-log-dir run")[0] == 0
    assert read_run(tmp_path / "run").summary["trained"]["survival_rate"] == 1
    exit_code, output = run_command("play --checkpoint elevator.pt --episodes 2 --episode-s 1")
    assert exit_code == 0 and "Episode 2" in output and "ended early" not in output
    exit_code, output = run_command("evaluate --checkpoint elevator.pt --episodes 1 --episode-s 1")
    assert exit_code == 0 and "the aircraft in PicaSim" in output


@pytest.mark.parametrize("control_mode", ["all", "elevator"])
def test_fly_takes_off_and_hovers(run_command, control_mode):
    exit_code, output = run_command(f"fly --duration-s 20 --control-mode {control_mode} --json")
    summary = json.loads(output)
    assert exit_code == 0 and summary["crashes"] == 0 and summary["distance_p95_m"] < 0.05


def test_autopilot_holds_the_inactive_axes(game):
    with make_env(game, control_mode="aileron") as env:
        env.reset()
        start_position = game.state[:3].copy()
        assert game.state[State.height] == pytest.approx(START_HEIGHT_M, abs=0.1)
        for _ in range(100):
            env.step(np.array([0.2], np.float32))
        assert game.controls[0, 0] == pytest.approx(0.2)
        assert np.linalg.norm(game.state[:3] - start_position) < 0.3


@pytest.mark.parametrize(("control_mode", "action"), [("elevator", 0.3), ("throttle", -1.0)])
def test_aircraft_returns_to_the_start_after_a_termination(game, control_mode, action):
    with make_env(game, control_mode=control_mode, episode_s=60) as env:
        env.reset()
        start_position = game.state[:3].copy()
        terminated = truncated = False
        while not (terminated or truncated):
            _, _, terminated, truncated, _ = env.step(np.array([action], np.float32))
        assert terminated
        env.reset()
        assert np.linalg.norm(game.state[:3] - start_position) < 0.15


def test_parked_start_is_on_the_runway(game):
    with make_env(game, control_mode="all", start={"attitude": "parked"}) as env:
        env.reset()
        assert game.state[State.height] < 0.5 and env.unwrapped.core.task.radius_m == 0


def test_failed_take_offs_are_bounded(game, monkeypatch):
    monkeypatch.setattr("hoverpilot.backends.hover_trainer.RECOVERY_TIMEOUT_S", 1.0)
    monkeypatch.setattr(game.plant, "step", lambda controls, step_s: None)
    message = f"{MAX_ATTEMPT_COUNT} attempts.*did not take off"
    with make_env(game) as env, pytest.raises(HoverpilotError, match=message):
        env.reset()
