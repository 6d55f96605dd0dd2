"""Simulating the skills of a checkpoint on a batch of built-in aircraft."""

from typing import TYPE_CHECKING

import numpy as np

from hoverpilot.envs.core import BuiltinCore
from hoverpilot.flight.state import STEP_S, Mask
from hoverpilot.lab.skills.control_loop import create_skill_loop, make_constant_selector
from hoverpilot.learn.checkpoint import Checkpoint
from hoverpilot.learn.policies.policy import HoverPolicy
from hoverpilot.pilot.episodes import Flights, fly_episode
from hoverpilot.pilot.evaluation import EVALUATION_DURATION_S, EVALUATION_SEED
from hoverpilot.pilot.task_overrides import override_task

if TYPE_CHECKING:
    from hoverpilot.lab.skills.arguments import SkillSimulationOptions

EVALUATION_SEED_OFFSET = EVALUATION_SEED**2
"""Larger than the seed of any training run, resumed or not."""


def create_core(
    checkpoint: Checkpoint,
    options: SkillSimulationOptions,
    seed_offset: int = EVALUATION_SEED_OFFSET,
) -> BuiltinCore:
    """Create `options.aircraft` aircraft for the checkpoint's task, with `EVALUATION_DURATION_S`
    episodes.

    The conditions are those of training unless `options` overrides them. The aircraft are sampled
    with the seed `seed_offset + options.seed`.
    """
    task = override_task(checkpoint.spec.task, episode_s=EVALUATION_DURATION_S)
    _, scenario = checkpoint.resolve_scenario(options)
    return BuiltinCore(task, scenario, options.aircraft, seed_offset + options.seed)


def simulate_skill(policy: HoverPolicy, skill_index: int, core: BuiltinCore) -> Flights:
    """Fly one skill for one episode on every aircraft. The first half counts as settling time."""
    loop = create_skill_loop(policy, core, make_constant_selector(skill_index))
    settling_steps = round(core.task.episode_s / 2 / STEP_S)
    with policy.limit_threads():
        return fly_episode(loop, settling_steps)


def get_active_step_mask(flights: Flights) -> Mask:
    """Return a mask of shape (step_count, aircraft_count) that is False after an episode ends."""
    step_count = flights.table.shape[1]
    return np.arange(step_count)[:, None] < flights.step_counts
