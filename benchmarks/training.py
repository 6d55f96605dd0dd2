"""Training, side by side with Stable-Baselines3, sbx, rsl_rl and rejax.

python -m benchmarks.training     # ablations of hoverpilot's trainer
"""

import time
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from itertools import product
from statistics import median
from unittest.mock import patch

import torch

from benchmarks.trainers import (
    DEFAULT_SETTINGS,
    PPO_OPTIONS,
    TASK_OPTIONS,
    HoverpilotTrainer,
    Hyperparameters,
    RslRlTrainer,
    Sb3Trainer,
    SbxTrainer,
)
from hoverpilot.envs.core import BuiltinCore
from hoverpilot.flight.state import STEP_S
from hoverpilot.learn.policies.mlp import Mlp
from hoverpilot.learn.presets import SYMMETRIC_MLP_DEFAULTS
from hoverpilot.pilot.evaluation import (
    EVALUATION_AIRCRAFT_COUNT,
    EVALUATION_DURATION_S,
    EVALUATION_SEED,
    fly_fleet,
)
from hoverpilot.sim.conditions import scenario

CHECK_INTERVAL_STEPS = 65_536
REQUIRED_CONSECUTIVE_PASSES = 3
MIN_SURVIVAL_RATE = 0.99
TARGET_RADIAL_P95_M = 0.25
TIMEOUT_S = 12.0
ABLATION_TIMEOUT_S = 6.0
SEEDS = (11, 12, 13, 14, 15)
"""No hyperparameter was tuned on these seeds."""

# Every value is explicit, so that a change to hoverpilot's defaults cannot detune a peer.
_RSL_RL = Hyperparameters(
    aircraft=256,
    rollout_steps=64,
    batch_size=1024,
    epochs=1,
    hidden_sizes=(64, 64),
    clip_range=0.2,
    learning_rate=0.01,
    gamma=0.995,
    gae_lambda=0.98,
    initial_std=1.1,
    activation="relu",
    adaptive=True,
    threads=1,
)
_SBX = replace(_RSL_RL, hidden_sizes=(48, 48), clip_range=0.3, gae_lambda=0.99, activation="elu")
_SB3 = replace(_SBX, aircraft=128, initial_std=1.5)
TUNED_PEERS = {
    "sb3": (Sb3Trainer, _SB3),
    "sbx": (SbxTrainer, _SBX),
    "rsl_rl": (RslRlTrainer, _RSL_RL),
}


def meets_hover_target(act, scenario_name, radial_p95_m):
    """Whether `act` reaches `MIN_SURVIVAL_RATE` and `radial_p95_m`, as measured by `evaluate`."""
    conditions = scenario(scenario_name)
    core = BuiltinCore(TASK_OPTIONS, conditions, EVALUATION_AIRCRAFT_COUNT, EVALUATION_SEED)
    core.reset()
    # Most failing policies crash in the first quarter, which saves the full evaluation.
    for _ in range(round(EVALUATION_DURATION_S / STEP_S / 4)):
        if (core.step(act(core.observation)).termination > 0).mean() > 1 - MIN_SURVIVAL_RATE:
            return False
    metrics = fly_fleet(act, conditions, control_mode=TASK_OPTIONS.control_mode).measures()
    return metrics["survival_rate"] >= MIN_SURVIVAL_RATE and metrics["radial_p95_m"] <= radial_p95_m


def train_until_hover(create_trainer, timeout_s=TIMEOUT_S, clock="s"):
    """Return the cost of training up to the first of `REQUIRED_CONSECUTIVE_PASSES` passed checks.

    The cost excludes start-up and checks. `clock` is the key, "s" or "cpu_s", that `timeout_s`
    limits; on a timeout the cost so far is returned.
    """
    cost = {"s": 0.0, "cpu_s": 0.0, "steps": 0}
    passing_costs = []
    with closing(create_trainer()) as trainer:
        if isinstance(trainer, SbxTrainer):
            trainer.compile_kernels()
        while passing_costs or cost[clock] < timeout_s:
            iteration_count = max(1, CHECK_INTERVAL_STEPS // trainer.steps_per_iteration)
            for key, value in _time_iterations(trainer, iteration_count).items():
                cost[key] += value
            if meets_hover_target(trainer.act, "varied", TARGET_RADIAL_P95_M):
                passing_costs.append(dict(cost))
            else:
                passing_costs.clear()
            if len(passing_costs) == REQUIRED_CONSECUTIVE_PASSES:
                return passing_costs[0]
    return cost


def _time_iterations(trainer, iteration_count):
    """Return the wall time, CPU time and step count of `iteration_count` iterations."""
    start_time_s = time.perf_counter()
    start_cpu_s = time.process_time()
    for _ in range(iteration_count):
        trainer.run_iteration()
    return {
        "s": time.perf_counter() - start_time_s,
        "cpu_s": time.process_time() - start_cpu_s,
        "steps": iteration_count * trainer.steps_per_iteration,
    }


def _compute_medians(results):
    return {key: round(median(result[key] for result in results), 3) for key in results[0]}


def _compile_kernels():
    with closing(HoverpilotTrainer(0)) as trainer:
        trainer.run_iteration()


def _get_peer_factories(hyperparameters_by_peer):
    """Return factories of the torch peers with one thread and with two. JAX sets its own count."""
    return {
        f"{name}, {threads} threads": partial(
            trainer_class, hyperparameters=replace(hyperparameters_by_peer[name], threads=threads)
        )
        for name, (trainer_class, _) in TUNED_PEERS.items()
        for threads in ((2,) if trainer_class is SbxTrainer else (1, 2))
    }


def time_to_hover():
    """Compare the training time to the hover target with that of the fastest tuned peer."""
    _compile_kernels()
    peers = _get_peer_factories({name: tuned for name, (_, tuned) in TUNED_PEERS.items()})
    factories = {"ours": HoverpilotTrainer} | peers
    costs = {name: [] for name in factories}
    for seed, (name, create_trainer) in product(SEEDS, factories.items()):
        costs[name].append(train_until_hover(partial(create_trainer, seed)))
    medians = {name: _compute_medians(costs[name]) for name in factories}
    durations_s = {name: [round(cost["s"], 2) for cost in costs[name]] for name in factories}
    ratio = min(medians[name]["s"] for name in peers) / medians["ours"]["s"]
    return {"ratio": ratio, "medians": medians, "each_s": durations_s}


def _measure_throughput(trainer, iteration_count=24):
    """Return the steps per second and per CPU second, after two warm-up iterations."""
    _time_iterations(trainer, 2)
    cost = _time_iterations(trainer, iteration_count)
    return {"per_s": cost["steps"] / cost["s"], "per_cpu_s": cost["steps"] / cost["cpu_s"]}


def _measure_new_trainer(create_trainer):
    with closing(create_trainer(0)) as trainer:
        return _measure_throughput(trainer)


def ppo_throughput(repetition_count=3):
    """Compare the steps per second with those of the fastest peer, at equal hyperparameters."""
    from benchmarks.rejax_throughput import RejaxTrainer

    peers = _get_peer_factories(dict.fromkeys(TUNED_PEERS, Hyperparameters()))
    factories = {"ours": HoverpilotTrainer} | peers
    rejax = RejaxTrainer(
        PPO_OPTIONS, DEFAULT_SETTINGS.policy.hidden_sizes, len(TASK_OPTIONS.observations())
    )
    rates = [
        {name: _measure_new_trainer(create_trainer) for name, create_trainer in factories.items()}
        | {"rejax, on a free environment": _measure_throughput(rejax)}
        for _ in range(repetition_count)
    ]
    medians = {name: _compute_medians([rate[name] for rate in rates]) for name in rates[0]}
    ratio = medians["ours"]["per_s"] / max(medians[name]["per_s"] for name in peers)
    return {"ratio": ratio, "steps": medians}


def _disable_fused_kernels():
    """Return a context in which `Mlp` uses only torch's own operations."""

    @torch.no_grad()
    def compute_outputs(network, inputs):
        return network.compute_unfused(torch.from_numpy(inputs)).numpy()

    return patch.multiple(Mlp, forward=Mlp.compute_unfused, compute_outputs=compute_outputs)


ABLATIONS = {
    "default": {},
    "plain torch network": {},
    "overlap": {"overlap": True},
    "no symmetry": SYMMETRIC_MLP_DEFAULTS | {"symmetry": False},
    "adam at 0.01": {"optimiser": "adam", "learning_rate": 0.01, "critic_learning_rate": 0.02},
    "adam at 0.003": {"optimiser": "adam", "learning_rate": 0.003, "critic_learning_rate": 0.01},
}


def run_ablations():
    """Print the median training cost and throughput of each variant in `ABLATIONS`."""
    _compile_kernels()
    results = {title: [] for title in ABLATIONS}
    for seed, (title, settings) in product(SEEDS[:3], ABLATIONS.items()):
        with _disable_fused_kernels() if title == "plain torch network" else nullcontext():
            create_trainer = partial(HoverpilotTrainer, **settings)
            cost = train_until_hover(partial(create_trainer, seed), ABLATION_TIMEOUT_S)
            results[title].append(cost | _measure_new_trainer(create_trainer))
    for title, runs in results.items():
        print(title, _compute_medians(runs))


if __name__ == "__main__":
    run_ablations()
