"""Running a trained policy on simulated aircraft that no training run uses."""

import copy
import math

import numpy as np
import torch

from hoverpilot.envs.core import BuiltinCore
from hoverpilot.flight.state import STEP_S
from hoverpilot.learn.policies.policy import HoverPolicy
from hoverpilot.learn.rollout import Rollout, collect_rollout
from hoverpilot.pilot.control_loop import ControlLoop
from hoverpilot.pilot.evaluation import EVALUATION_SEED
from hoverpilot.pilot.evaluation import fly_fleet as fly_fleet
from hoverpilot.pilot.task_overrides import override_task
from hoverpilot.sim.conditions import Scenario


def sample_flights(
    policy: HoverPolicy,
    scenario: Scenario,
    aircraft: int,
    duration_s: float,
    seed: int,
    features: tuple[str, ...] = (),
    exploring: bool = False,
) -> Rollout:
    """Return a rollout of `aircraft` aircraft, with privileged state. A failed episode restarts.

    `features` names the columns of `infos["features"]`. `exploring` adds the policy's noise.
    """
    if not exploring:
        policy = copy.deepcopy(policy)
        torch.nn.init.constant_(policy.log_std, -math.inf)
    task = override_task(policy.task, episode_s=duration_s)
    core = BuiltinCore(task, scenario, aircraft, EVALUATION_SEED + seed)
    env = policy.spec.create_environment(core, True, seed)
    env.info_feature_names = features
    loop = ControlLoop(policy, env)
    loop.reset()
    with policy.limit_threads():
        return collect_rollout(loop, round(duration_s / STEP_S), np.random.default_rng(seed))
