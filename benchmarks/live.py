"""Position errors and link statistics of real-time training and flight, over a `serve` process.

python -m benchmarks.live train [--speed 1] [any flags of train]
python -m benchmarks.live fly --checkpoint F [--speed 1] [--seconds 300] [any flags of serve]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.link import start_server_process
from hoverpilot.flight.state import STEP_S
from hoverpilot.learn.checkpoint import load_checkpoint
from hoverpilot.pilot.episodes import fly_episodes
from hoverpilot.pilot.options import EpisodeOptions
from hoverpilot.sessions.flight_setup import open_control_loop
from hoverpilot.support.run_directory import Artifact, RunDirectory

EPISODE_DURATION_S = 6.0
MEASURED_TRAINING_STEP_COUNT = 10_000
SETTLING_S = 10


def compute_position_errors(flight):
    """Return the 95th percentiles of the errors in `flight`, a data frame of a flight log."""
    return {
        "radial_p95_m": np.hypot(flight["north_m"], flight["east_m"]).quantile(0.95),
        "altitude_p95_m": flight["down_m"].abs().quantile(0.95),
    }


def measure_training(speed, train_flags):
    """Train, and return the errors of the last training steps, with their exploration noise."""
    run = RunDirectory(Path("run"))
    server_summary = {}
    with start_server_process("--speed", speed, summary=server_summary) as port:
        command = [sys.executable, "-m", "hoverpilot", "train", "--port", str(port), *train_flags]
        subprocess.run([*command, "--tensorboard-log-dir", run.path], check=True, stdout=sys.stderr)
    flight = pd.read_csv(run.get_artifact_path(Artifact.FLIGHT_LOG))
    metrics = pd.read_json(run.get_artifact_path(Artifact.METRICS), lines=True)
    evaluation_episode_count = load_checkpoint(run.path).settings.run.eval_episodes
    evaluation_step_count = round(EPISODE_DURATION_S / STEP_S) * evaluation_episode_count
    training_steps = flight.iloc[: len(flight) - evaluation_step_count]
    return compute_position_errors(training_steps.tail(MEASURED_TRAINING_STEP_COUNT)) | {
        "flights": flight["flight"].nunique(),
        "gains": metrics.filter(like="gains/").dropna().iloc[-1].round(2).tolist(),
        "median_step_ms": 1e3 * flight["dt_s"].median(),
        "delay_p99_ms": metrics["link/delay_p99_ms"].median(),
        "server": server_summary,
    }


def measure_flight(speed, checkpoint_path, duration_s, serve_flags):
    """Fly a checkpoint for `duration_s`, and return the errors after the first `SETTLING_S`."""
    policy = load_checkpoint(checkpoint_path).policy()
    server_summary = {}
    flags = ["--speed", speed, "--control-mode", policy.task.control_mode, *serve_flags]
    with start_server_process(*flags, summary=server_summary) as port:
        options = EpisodeOptions(host="127.0.0.1", port=port, episode_s=EPISODE_DURATION_S)
        with open_control_loop(policy, options, "fly") as (loop, log_path):
            episodes = fly_episodes(loop, round(duration_s / EPISODE_DURATION_S))
            crash_count = sum(int(episode.crashed[0]) for episode in episodes)
            link_statistics = loop.core.link.take_statistics()
    flight = pd.read_csv(log_path)
    errors = compute_position_errors(flight[flight["time_s"] > SETTLING_S])
    return errors | {"crashes": crash_count, "link": link_statistics, "server": server_summary}


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("command", choices=["train", "fly"])
    parser.add_argument("--speed", default="1")
    parser.add_argument("--checkpoint", type=lambda text: Path(text).resolve())
    parser.add_argument("--seconds", type=float, default=300)
    arguments, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        if arguments.command == "train":
            result = measure_training(arguments.speed, flags)
        else:
            result = measure_flight(arguments.speed, arguments.checkpoint, arguments.seconds, flags)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
