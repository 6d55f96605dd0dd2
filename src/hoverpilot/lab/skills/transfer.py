"""Initializing a task policy from one skill, for `train --init-from`."""

from dataclasses import replace

import numpy as np
import torch

from hoverpilot.envs.core import BuiltinCore
from hoverpilot.lab.skills.simulation import get_active_step_mask, simulate_skill
from hoverpilot.lab.skills.spec import get_skill_count, validate_skill_index
from hoverpilot.learn.checkpoint import Checkpoint
from hoverpilot.learn.policies.actors import MlpActor
from hoverpilot.learn.policies.policy import HoverPolicy
from hoverpilot.pilot.evaluation import EVALUATION_SEED
from hoverpilot.pilot.task_overrides import override_task
from hoverpilot.sim.conditions import Scenario
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import ROW_COUNT

SELECTION_AIRCRAFT_COUNT = 64
SELECTION_SEED = EVALUATION_SEED + 2
MAX_SELECTION_EPISODE_S = 20.0


def select_best_skill(policy: HoverPolicy, task: TaskOptions, scenario: Scenario) -> int:
    """Return the index of the skill of `policy` with the highest return under `task`'s reward.

    Every skill is simulated on the same aircraft, which are sampled from `scenario`.
    """
    reward_terms = {
        name: {"weight": weight, "expression": expression}
        for name, (weight, expression) in task.get_reward_terms().items()
    }
    selection_task = override_task(
        policy.task,
        default_rewards=False,
        reward=reward_terms,
        episode_s=min(task.episode_s, MAX_SELECTION_EPISODE_S),
    )
    returns = []
    for skill_index in range(get_skill_count(policy.spec)):
        core = BuiltinCore(selection_task, scenario, SELECTION_AIRCRAFT_COUNT, SELECTION_SEED)
        flights = simulate_skill(policy, skill_index, core)
        rewards = flights.table[ROW_COUNT:].sum(
            0
        )  # the rows after the features are the reward terms
        returns.append(rewards[get_active_step_mask(flights)].sum())
    return int(np.argmax(returns))


@torch.no_grad()
def fold_skill_into_bias(checkpoint: Checkpoint, skill_index: int) -> Checkpoint:
    """Return a copy of `checkpoint` that flies `skill_index` regardless of its skill inputs.

    The skill's first-layer weights are added to the bias, and the weights of all skill inputs are
    zeroed, so that a policy initialized from the copy can omit those inputs.
    """
    skill_count = get_skill_count(checkpoint.spec)
    validate_skill_index(skill_index, skill_count)
    policy = checkpoint.policy()
    assert isinstance(policy.actor, MlpActor)
    weights, bias = policy.actor.network.get_layers()[0]
    skill_weights = weights[-skill_count:]
    bias += skill_weights[skill_index]
    skill_weights.zero_()
    return replace(checkpoint, weights=dict(policy.state_dict()))
