"""Tune the autopilot on the hangar airplanes, and write the result into control/parameters.py.

python -m benchmarks.autopilot [--generations N]

The optimizer is an evolution strategy with antithetic sampling, which starts from the current
defaults. Each airplane is simulated twice: with its own random perturbation of the logarithm of
every parameter, and with the opposite perturbation.
"""

import argparse
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hoverpilot.control import parameters
from hoverpilot.control.parameters import DEFAULT_PARAMETERS
from hoverpilot.flight.state import STEP_S
from hoverpilot.pilot.universal import AutopilotPolicy
from hoverpilot.sim.conditions import scenario
from hoverpilot.task.options import TaskOptions
from tests.helpers.hangar_evaluation import (
    NOISE,
    TEST_CONDITIONS,
    build_unphysical_scenario,
    detect_hover,
    fly_policy,
)

PERTURBATION_STD = 0.12
DURATION_S = 8.0
CRASH_COST = 12
MAX_COST_DIFFERENCE = 2
MOMENTUM_GAIN = 0.3
MAX_MOMENTUM = 2
FIXED_PARAMETERS = {("gain_adaptation", "chatter_threshold")}
TUNED_DEFAULTS = {
    (group, name): value
    for group, values in asdict(DEFAULT_PARAMETERS).items()
    for name, value in values.items()
    if (group, name) not in FIXED_PARAMETERS
}


class Trial(NamedTuple):
    """One set of conditions in the cost function."""

    conditions: tuple
    """The scenario, the task overrides and the step in seconds."""
    aircraft_count: int
    distance_tolerance_m: float | None
    """The largest distance from the setpoint that costs nothing. None for a recovery."""


TRIALS = {
    "still air": Trial(TEST_CONDITIONS["still air"], 192, 0.15),
    "steady wind": Trial(TEST_CONDITIONS["steady wind"], 128, 0.3),
    "gusts": Trial(TEST_CONDITIONS["gusts"], 192, 0.3),
    "reversed": Trial(TEST_CONDITIONS["reversed"], 256, 0.6),
    "slow, unphysical": Trial((build_unphysical_scenario("hangar-windy"), {}, 1 / 30), 256, 0.2),
    "noisy": Trial((scenario("hangar-windy"), {"noise": NOISE}, STEP_S), 96, 0.3),
    "moving": Trial((scenario("hangar"), {"command_scale": 0.8}, STEP_S), 192, 0.3),
    "upset": Trial((scenario("upset"), {}, STEP_S), 16, 9.0),
    "recovery": Trial(TEST_CONDITIONS["catch"], 384, None),
    "unphysical recovery": Trial(
        (build_unphysical_scenario("hangar-catch"), {}, STEP_S), 128, None
    ),
    "take-off": Trial(TEST_CONDITIONS["take-off"], 128, None),
}


def build_parameters(values):
    """Return the `AutopilotParameters` with `values`, in the order of `TUNED_DEFAULTS`."""
    overrides = {}
    for (group, name), value in zip(TUNED_DEFAULTS, values, strict=True):
        overrides.setdefault(group, {})[name] = float(value)
    groups = {
        group: replace(getattr(DEFAULT_PARAMETERS, group), **group_values)
        for group, group_values in overrides.items()
    }
    return replace(DEFAULT_PARAMETERS, **groups)


class CandidatePolicy(AutopilotPolicy):
    """The autopilot with one row of parameter values from `candidates` for each aircraft."""

    def __init__(self, candidates):
        super().__init__(TaskOptions(control_mode="all"))
        self.candidates = candidates

    def pilot(self, core):
        loop = super().pilot(core)
        loop.env.autopilot.set_parameters([build_parameters(row) for row in self.candidates])
        return loop


def compute_costs(trial, candidates, seed):
    """Return the cost of each row of `candidates`: control activity plus tracking error."""
    policy = CandidatePolicy(candidates)
    history, has_crashed = fly_policy(policy, *trial.conditions, len(candidates), seed, DURATION_S)
    second_half = {name: values[len(values) // 2 :] for name, values in history.items()}
    costs = 0.5 * np.sqrt(second_half["change"].mean(0) / 0.02 + 0.02)
    if trial.distance_tolerance_m is None:
        costs += 5 * (~detect_hover(history)).mean(0) + 2 * (~detect_hover(second_half)).mean(0)
        costs += (history["height"][0] - history["height"].min(0)) / 12
    else:
        costs += np.sqrt(np.minimum(second_half["distance"], 1).mean(0) / 0.05 + 0.05)
        costs += 3 * (history["distance"].max(0) - trial.distance_tolerance_m).clip(0, 1)
        costs += 0.3 * np.sqrt(np.minimum(second_half["roll_rate"], 60).mean(0) / 5 + 0.05)
    return np.where(has_crashed, CRASH_COST, costs)


def replace_defaults(source, values):
    """Return the `source` of the parameters module with `values`, to 3 significant digits."""
    for (group, name), value in zip(TUNED_DEFAULTS, values, strict=True):
        class_name = type(getattr(DEFAULT_PARAMETERS, group)).__name__
        pattern = rf"(?s)(class {class_name}:.*?\n    {name}: float = )\S+"
        source = re.sub(pattern, rf"\g<1>{float(f'{value:.3g}')}", source, count=1)
    return source


def estimate_gradient(log_values, rng):
    """Return the normalized gradient of the cost at `log_values`, and each trial's mean cost."""
    samples = []
    mean_costs = {}
    for name, trial in TRIALS.items():
        directions = rng.standard_normal((trial.aircraft_count, len(log_values)))
        perturbations = PERTURBATION_STD * directions
        candidates = np.exp([log_values + perturbations, log_values - perturbations])
        seed = int(rng.integers(2**31))
        with ThreadPoolExecutor(2) as executor:
            positive, negative = executor.map(compute_costs, [trial] * 2, candidates, [seed] * 2)
        differences = (positive - negative).clip(-MAX_COST_DIFFERENCE, MAX_COST_DIFFERENCE)
        samples.append(differences[:, None] * directions)
        mean_costs[name] = (positive + negative).mean() / 2
    gradients = np.concatenate(samples)
    return gradients.sum(0) / (np.linalg.norm(gradients, axis=0) + 1e-9), mean_costs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generations", type=int, default=30)
    parser.add_argument("--rate", type=float, default=0.04)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    log_values = np.log(list(TUNED_DEFAULTS.values()))
    momentum = np.zeros_like(log_values)
    for generation in range(arguments.generations):
        gradient, mean_costs = estimate_gradient(log_values, rng)
        momentum += MOMENTUM_GAIN * (gradient - momentum)
        learning_rate = arguments.rate * (1 - generation / arguments.generations)
        log_values -= learning_rate * momentum.clip(-MAX_MOMENTUM, MAX_MOMENTUM)
        print(generation, *(f"{name} {cost:.2f};" for name, cost in mean_costs.items()), flush=True)
    path = Path(parameters.__file__)
    path.write_text(replace_defaults(path.read_text("utf-8"), np.exp(log_values)), "utf-8")


if __name__ == "__main__":
    main()
