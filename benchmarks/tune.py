"""The random search that selected the hyperparameters in `training.TUNED_PEERS`.

python -m benchmarks.tune PEER TRIALS

Each trial changes a few hyperparameters of one of the fastest candidates, and uses a new seed.
A single run is noisy, so the fastest candidates are repeated on further seeds at the end.
"""

import random
import sys
from dataclasses import replace
from math import inf
from statistics import median

from benchmarks.training import TUNED_PEERS, train_until_hover

CHOICES = {
    "aircraft": (128, 256, 512, 1024, 2048),
    "rollout_steps": (8, 16, 32, 64, 128),
    "batch_size": (256, 512, 1024, 2048, 4096),
    "epochs": (1, 2, 3),
    "hidden_sizes": ((32, 32), (48, 48), (64, 64), (96, 96), (128,)),
    "clip_range": (0.1, 0.2, 0.3, 0.4),
    "learning_rate": (0.002, 0.004, 0.007, 0.01, 0.015, 0.025),
    "gamma": (0.98, 0.99, 0.995, 0.998),
    "gae_lambda": (0.9, 0.95, 0.98, 0.99, 1.0),
    "initial_std": (0.4, 0.6, 0.8, 1.1, 1.5, 2.0),
    "activation": ("tanh", "elu", "relu"),
    "adaptive": (False, True),
}
FINALIST_COUNT = 2
FINALIST_REPETITION_COUNT = 2
CHANGES_PER_TRIAL = 3
TIMEOUT_S = 10.0
MAX_SLOWDOWN = 1.5
"""A trial is abandoned after this multiple of the fastest candidate's time."""


def search_hyperparameters(peer_name, trial_count):
    """Print each trial, and then the median time of each finalist."""
    trainer_class, initial_candidate = TUNED_PEERS[peer_name]
    rng = random.Random(trial_count)
    seeds = iter(range(100, 10_000))
    cpu_times_s = {}

    def run_trial(candidate):
        """Measure CPU time, which other load on the machine barely affects."""
        limits_s = [MAX_SLOWDOWN * median(times_s) for times_s in cpu_times_s.values()]
        timeout_s = min([TIMEOUT_S, *limits_s])
        cost = train_until_hover(lambda: trainer_class(next(seeds), candidate), timeout_s, "cpu_s")
        cpu_s = cost["cpu_s"]
        cpu_times_s.setdefault(candidate, []).append(cpu_s if cpu_s < timeout_s else inf)
        print(f"{cpu_s:4.1f} s, {cost['steps']:9,} steps: {candidate}", flush=True)

    def get_fastest_candidates():
        ranked = sorted(cpu_times_s, key=lambda candidate: median(cpu_times_s[candidate]))
        return ranked[:FINALIST_COUNT]

    run_trial(initial_candidate)
    for _ in range(trial_count):
        names = rng.sample(list(CHOICES), CHANGES_PER_TRIAL)
        changes = {name: rng.choice(CHOICES[name]) for name in names}
        run_trial(replace(rng.choice(get_fastest_candidates()), **changes))
    finalists = get_fastest_candidates()
    for candidate in finalists * FINALIST_REPETITION_COUNT:
        run_trial(candidate)
    for candidate in finalists:
        print(f"median {median(cpu_times_s[candidate]):.1f} s: {candidate}")


if __name__ == "__main__":
    search_hyperparameters(sys.argv[1], int(sys.argv[2]))
