"""Measure skill discovery, steering, flight matching and fine-tuning, through the command line.

python -m benchmarks.skills OUTPUT_DIRECTORY [SEED...]
"""

import argparse
import json
import time
from contextlib import chdir
from pathlib import Path
from typing import Any

from benchmarks.command_runner import parse_flight_log_path, run_command
from hoverpilot.lab.skills.arguments import DEFAULT_SKILL_COUNT
from hoverpilot.serve.options import ServeOptions
from hoverpilot.serve.server import Server

SERVED_AIRCRAFT_COUNT = 2
DISCOVERY_METRICS = ("accuracy", "min_survival_rate", "information_nats")
HOVER_TRAINING_COMMAND = (
    "train --sim builtin --control-mode all --policy-preset mlp --timesteps 2000000 --evaluations 1"
)


def run_json_command(*arguments: object) -> dict[str, Any]:
    """Run a command with --json, and return its parsed output."""
    return json.loads(run_command(*arguments, "--json"))


def measure_discovery(seed: int, checkpoint_path: str) -> dict[str, float]:
    """Train skills to `checkpoint_path`, and return the CPU time and `DISCOVERY_METRICS`."""
    start_cpu_s = time.process_time()
    run_command("skills", "train", "--seed", seed, "--save-path", checkpoint_path)
    elapsed_cpu_s = round(time.process_time() - start_cpu_s)
    report = run_json_command("skills", "show", "--checkpoint", checkpoint_path)
    return {"cpu_s": elapsed_cpu_s} | {name: report[name] for name in DISCOVERY_METRICS}


def measure_matching(checkpoint_path: str) -> str:
    """Fly each skill for 6 s on `varied` aircraft over `serve`, and count the correct matches."""
    correct_count = 0
    for seed in range(SERVED_AIRCRAFT_COUNT):
        for skill_index in range(DEFAULT_SKILL_COUNT):
            options = ServeOptions(port=0, seed=seed, control_mode="all", scenario="varied")
            with Server(options, lockstep=True) as server:
                flags = ("--port", server.port, "--skill", skill_index, "--episodes", 1)
                log_path = parse_flight_log_path(
                    run_command("play", "--checkpoint", checkpoint_path, *flags)
                )
            report = run_json_command("skills", "match", log_path, "--checkpoint", checkpoint_path)
            if report["skill"] == skill_index:
                correct_count += 1
    return f"{correct_count} of {SERVED_AIRCRAFT_COUNT * DEFAULT_SKILL_COUNT}"


def measure_hover_training(
    run_name: str, seed: int, *training_flags: object
) -> list[tuple[str, float, float]]:
    """Train a hover policy; return each scenario's name, survival rate and radial p95 in metres."""
    checkpoint_path = f"{run_name}-{seed}.pt"
    run_flags = ("--seed", seed, "--save-path", checkpoint_path)
    run_command(*HOVER_TRAINING_COMMAND.split(), *run_flags, *training_flags)
    evaluation_flags = ("--sim", "builtin", "--scenario", "varied", "gusty")
    report = run_json_command("evaluate", "--checkpoint", checkpoint_path, *evaluation_flags)
    return [
        (result["scenario"], result["survival_rate"], round(result["radial_p95_m"], 3))
        for result in report["results"]
    ]


def run_benchmarks(seed: int) -> None:
    """Print every measurement for `seed`. Files are written to the working directory."""
    checkpoint_path = f"skills-{seed}.pt"
    print(seed, "discovery", measure_discovery(seed, checkpoint_path), flush=True)
    steering_report = run_json_command("skills", "steer", "--checkpoint", checkpoint_path)
    print(seed, "steering", steering_report, flush=True)
    print(seed, "match", measure_matching(checkpoint_path), flush=True)
    fine_tuning_results = measure_hover_training("tuned", seed, "--init-from", checkpoint_path)
    print(seed, "tuned", fine_tuning_results, flush=True)
    print(seed, "scratch", measure_hover_training("scratch", seed), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, help="must not exist yet")
    parser.add_argument("seeds", nargs="*", type=int, default=[0])
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True)
    with chdir(arguments.output_directory):
        for seed in arguments.seeds:
            run_benchmarks(seed)


if __name__ == "__main__":
    main()
