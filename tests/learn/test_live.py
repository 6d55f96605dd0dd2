"""Real-time training against the built-in RealFlight Link server."""

import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from hoverpilot.cli.main import main
from hoverpilot.errors import HoverpilotError
from hoverpilot.learn.checkpoint import load_checkpoint
from hoverpilot.learn.trainer import train


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_gains_are_trained_over_link_and_played(start_server, capsys):
    server = start_server(lockstep=True, reset_works=False)
    link_flags = ["--port", str(server.port)]
    flags = ["--timesteps", "8192", "--eval-episodes", "3", "--seed", "44"]
    flags += ["--save-path", "live.pt"]
    assert main(["train", *link_flags, *flags, "--tensorboard-log-dir", "run"]) == 0
    assert "untrained" in capsys.readouterr().out
    assert not server.injected and server.summary()["crashes"] == 0

    metrics = pd.read_json("run/metrics.jsonl", lines=True)
    assert metrics["gains/elevator/tracking_long_deg"].dropna().iloc[-1] > 0.8
    initial_error_m, final_error_m = metrics["evaluation/radial_p95_m"].dropna()
    assert initial_error_m > 0.35 and final_error_m < 0.5 * initial_error_m
    assert metrics["link/step_rate_hz"].dropna().gt(0).all()
    flight = pd.read_csv("run/flight.csv")
    assert len(flight) > 8192 + 6 * 300 and set(flight["flight"]) == {1}
    assert flight["throttle"].iloc[1:].eq(0.1).all()  # 0.55 of the travel

    assert main(["play", *link_flags, "--checkpoint", "live.pt", "--episodes", "2"]) == 0
    assert capsys.readouterr().out.count("300 steps") == 2


def test_exception_in_flight_restores_transmitter_and_saves(start_server):
    server = start_server(lockstep=True)
    call_numbers = iter(range(1, 10_000))
    built_in = train(sim="builtin", aircraft=8, timesteps=1024, evaluations=1, quiet=True)

    def compute_reward(features):
        if next(call_numbers) == 200:
            raise HoverpilotError("injected fault")
        return 0

    overrides = {
        "sim": "realflight",
        "port": server.port,
        "rollout_steps": 128,
        "save_path": "a.pt",
    }
    with pytest.raises(HoverpilotError, match="injected fault"):
        train(compute_reward, quiet=True, resume_from=built_in.checkpoint, **overrides)
    assert not server.injected
    assert load_checkpoint("a.pt").steps == 1024 + 128


@pytest.mark.parametrize("stop_method", ["terminate", "kill"])  # on Windows, both kill immediately
def test_signal_saves_checkpoint_and_flight_log(start_server, tmp_path, stop_method):
    server = start_server(lockstep=True)
    flags = ["--port", str(server.port), "--timesteps", "9999999", "--eval-episodes", "0"]
    command = [sys.executable, "-m", "hoverpilot", "train", *flags, "--tensorboard-log-dir", "run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as process:
        deadline = time.monotonic() + 180
        while not (tmp_path / "run/latest.pt").exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        getattr(process, stop_method)()
        errors = process.communicate(timeout=60)[1]  # waits for the learner process too
    assert "Traceback" not in errors and "--resume-from" in errors
    assert load_checkpoint("run").steps >= 512
    assert len(pd.read_csv("run/flight.csv")) > 512
    assert not server.injected and f"--port {server.port}" in errors


def test_refused_connection_is_reported_and_writes_no_file(closed_port, capsys, tmp_path):
    assert main(["train", "--port", str(closed_port)]) == 1
    assert "--sim builtin" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_shipped_policy_is_fine_tuned_on_twin_and_in_real_time(start_server, short_evaluations):
    Path("twin.toml").write_text("[airframe]\nelevator_power_dps2 = 300\n", encoding="utf-8")
    run_size = {"aircraft": 16, "timesteps": 2048, "evaluations": 1}
    twin = train(quiet=True, sim="builtin", init_from="universal", airframe="twin.toml", **run_size)
    assert twin.trained["survival_rate"] == 1
    server = start_server(lockstep=True, control_mode="all")
    run_size = {"timesteps": 128, "rollout_steps": 64, "eval_episodes": 0}
    live = train(quiet=True, init_from="universal", port=server.port, **run_size)
    assert server.summary()["crashes"] == 0
    shipped = load_checkpoint("universal")
    for tuned in (load_checkpoint(twin.checkpoint), load_checkpoint(live.checkpoint)):
        assert tuned.spec.task.get_reward_terms() == shipped.spec.task.get_reward_terms()
        weight_change = (
            tuned.weights["actor.network.packed"] - shipped.weights["actor.network.packed"]
        )
        assert 0 < weight_change.abs().max() < 0.05
