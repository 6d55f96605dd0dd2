"""The default four-channel training from launch to exit, against a script of each peer.

python -m benchmarks.training_wall_time PEER     # runs one peer's script
"""

import json
import subprocess
import sys
import tempfile
import time
from statistics import median

import psutil

from benchmarks.commands import measure_command
from benchmarks.trainers import DEFAULT_SETTINGS
from benchmarks.training import SEEDS, TUNED_PEERS, meets_hover_target
from hoverpilot import fly_fleet, load_policy
from hoverpilot.learn.ppo import compute_learning_rate_scale
from hoverpilot.sim.conditions import scenario

TARGET_RADIAL_P95_M = {"varied": 0.02, "upset": 0.08, "gusty": 0.6}
"""The radial p95 that every trainer must reach with 99% survival, by scenario."""
TIMEOUT_S = 60.0
CHECK_INTERVAL_S = 3.0


def _meets_all_targets(act):
    return all(meets_hover_target(act, *target) for target in TARGET_RADIAL_P95_M.items())


def train_peer(name):
    """Train a peer until it meets every target or `TIMEOUT_S` passes, and return the cost.

    Its learning rate decays over `TIMEOUT_S`. The cost includes start-up, but not checks or exit.
    """
    trainer_class, hyperparameters = TUNED_PEERS[name]
    trainer = trainer_class(SEEDS[0], hyperparameters, DEFAULT_SETTINGS.plant.scenario)
    elapsed_s = time.time() - psutil.Process().create_time()
    cpu_s = time.process_time()
    steps = 0
    has_reached = False
    while elapsed_s < TIMEOUT_S and not has_reached:
        start_time_s = time.perf_counter()
        start_cpu_s = time.process_time()
        interval_s = 0.0
        while interval_s < min(CHECK_INTERVAL_S, TIMEOUT_S - elapsed_s):
            progress_fraction = (elapsed_s + interval_s) / TIMEOUT_S
            trainer.learning_rate_scale = compute_learning_rate_scale(progress_fraction)
            trainer.run_iteration()
            steps += trainer.steps_per_iteration
            interval_s = time.perf_counter() - start_time_s
        elapsed_s += interval_s
        cpu_s += time.process_time() - start_cpu_s
        has_reached = _meets_all_targets(trainer.act)

    results = {}
    for scenario_name in TARGET_RADIAL_P95_M:
        metrics = fly_fleet(trainer.act, scenario(scenario_name), control_mode="all").measures()
        results[scenario_name] = (metrics["survival_rate"], round(metrics["radial_p95_m"], 3))
    return {"s": elapsed_s, "cpu_s": cpu_s, "steps": steps, "reached": has_reached, "last": results}


def _time_train_command(seed):
    with tempfile.TemporaryDirectory() as directory:
        command = f"train --sim builtin --control-mode all --policy-preset mlp --seed {seed}"
        cost = measure_command(f"{command} --save-path a.pt", directory)
        policy = load_policy(f"{directory}/a.pt")
    return cost | {"reached": _meets_all_targets(policy.act)}


def whole_command():
    """Compare the wall time of `train` with that of the fastest peer.

    The ratio is a lower bound if no peer meets the targets, and 0 unless most `train` runs do.
    """
    with tempfile.TemporaryDirectory() as directory:  # fill the kernel cache
        measure_command("train --sim builtin --policy-preset mlp --timesteps 1000", directory)
    runs = []
    peers = {}
    for seed, name in zip(SEEDS, TUNED_PEERS, strict=False):
        runs.append(_time_train_command(seed))
        command = [sys.executable, "-m", "benchmarks.training_wall_time", name]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        peers[name] = json.loads(output.splitlines()[-1])
    median_s = median(run["s"] if run["reached"] else float("inf") for run in runs)
    return {
        "ratio": min(peer["s"] for peer in peers.values()) / median_s,
        "lower_bound": not any(peer["reached"] for peer in peers.values()),
        "ours": runs,
        "peers": peers,
    }


if __name__ == "__main__":
    print(json.dumps(train_peer(sys.argv[1])))
