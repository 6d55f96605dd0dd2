"""Conversion of a proposed reward to training settings, and its validation before training."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hoverpilot.envs.core import BuiltinCore
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import STEP_S, Floats
from hoverpilot.lab.reward_design.schemas import RewardProposal
from hoverpilot.learn.settings import Settings
from hoverpilot.sim.conditions import Scenario
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import Feature

PROBE_AIRCRAFT_COUNT = 128
PROBE_STEP_COUNT = 200
MAX_TERM_MAGNITUDE = 1e6


class NonFiniteRewardError(HoverpilotError):
    """A reward term is NaN, infinite or larger in magnitude than `MAX_TERM_MAGNITUDE`."""

    def __init__(self, term_description: str) -> None:
        super().__init__(
            f"{term_description} is not finite, or is over {MAX_TERM_MAGNITUDE:g}, in some states; "
            "guard each division, root, logarithm and power"
        )


def build_reward_settings(
    proposal: RewardProposal, base_settings: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the training settings `base_settings` with the proposal's reward, stages and scales.

    A feature that is already observed keeps its scale, because a parent policy depends on it.
    Run directories are named after a hash of the result, which includes the order of its keys.
    """
    observed_features = Settings.parse(base_settings).task.observations()
    requested_scales = dict.fromkeys(proposal.stages, 1.0) | proposal.observe
    additions: dict[str, dict[str, Any]] = {
        "scales": {
            name: scale for name, scale in requested_scales.items() if name not in observed_features
        },
        "stages": proposal.stages,
        "reward": {
            term.name: term.model_dump(include={"weight", "expression"}) for term in proposal.terms
        },
    }
    settings = {**base_settings, "default_rewards": False}
    for table_name, entries in additions.items():
        if entries:
            settings[table_name] = base_settings.get(table_name, {}) | entries
    return settings


def validate_proposal(
    subtask_count: int,
    base_settings: Mapping[str, Any],
    scenario: Scenario,
    proposal: RewardProposal,
) -> None:
    """Raise `HoverpilotError` unless the reward covers each subtask, compiles and stays finite."""
    for name, count in Counter(term.name for term in proposal.terms).items():
        if count > 1:
            raise HoverpilotError(f"{count} terms are named {name}; term names must be unique")
    for term in proposal.terms:
        if not term.weight or not term.expression:
            raise HoverpilotError(f"{term.name} has no weight or no expression; remove it")
    if {term.subtask for term in proposal.terms} != set(range(1, subtask_count + 1)):
        raise HoverpilotError(
            f"each subtask from 1 to {subtask_count} needs a term, and no other subtask exists"
        )
    _probe_reward(Settings.parse(build_reward_settings(proposal, base_settings)).task, scenario)


def _probe_reward(task: TaskOptions, scenario: Scenario) -> None:
    """Check that the terms are finite under random actions, at times across the whole episode."""
    core = BuiltinCore(task, scenario, PROBE_AIRCRAFT_COUNT, seed=0)
    rng = np.random.default_rng(0)
    action_shape = (PROBE_AIRCRAFT_COUNT, len(task.mode.axes))
    constant_actions = rng.uniform(-1, 1, action_shape)
    noise_mask = rng.integers(2, size=(PROBE_AIRCRAFT_COUNT, 1))
    times_s = np.linspace(0, task.episode_s - STEP_S, PROBE_AIRCRAFT_COUNT)
    term_values = []
    core.reset()
    for _ in range(PROBE_STEP_COUNT):
        core.features.table[Feature.time_s] = times_s
        actions = constant_actions + noise_mask * rng.uniform(-1, 1, action_shape)
        reset_mask = core.step(actions.astype(np.float32)).termination > 0
        term_values.append(core.features.reward_terms.copy())
        core.reset(reset_mask)
    check_terms_finite(core.features.reward_term_names, np.hstack(term_values))


def check_terms_finite(term_names: Sequence[str], term_values: Floats) -> None:
    """Raise `NonFiniteRewardError` for the first term with a value out of range.

    Args:
        term_names: The name of each reward term.
        term_values: The weighted values, of shape (terms, samples).
    """
    for name, values in zip(term_names, term_values, strict=True):
        if not (abs(values) <= MAX_TERM_MAGNITUDE).all():
            raise NonFiniteRewardError(f"the term {name}")
