"""Factories of policies, learners and checkpoints for tests."""

from pathlib import Path

from hoverpilot.envs.core import BuiltinCore
from hoverpilot.learn.algorithms.ppo import create_ppo
from hoverpilot.learn.checkpoint import Checkpoint, copy_state_to_cpu
from hoverpilot.learn.learner import Learner
from hoverpilot.learn.settings import serialize_settings
from hoverpilot.learn.setup import plan_training
from hoverpilot.pilot.control_loop import ControlLoop
from hoverpilot.sim.conditions import scenario

LANDING_TASK = {
    "policy_preset": "mlp",
    "control_mode": "all",
    "scenario": "varied",
    "judge_by": "landed",
    "wind_mps": 1,
    "start": {"height_m": 5, "distance_m": 1.5},
    "spreads": {"hover_throttle": [0.4, 0.4]},
    "observe": {"sink_error": "climb_mps + 1", "altitude_error_m": False},
    "reward": {"altitude": {"weight": -0.4, "expression": "soft(sink_error)"}, "climb": 0},
    "endings": {"too_low": False, "touchdown": {"expression": "height_m < 0.5", "failure": False}},
    "measures": {
        "landed": {"expression": "height_m < 0.5", "over": "final", "higher_is_better": True},
        "max_height_m": {"expression": "height_m", "over": "max"},
    },
}
"""Training settings that change every part of the default task."""


def create_untrained_policy(**settings):
    return plan_training({"sim": "builtin"} | settings).build_initial_policy()


def create_learner(**settings):
    return Learner(plan_training({"sim": "builtin"} | settings), create_ppo)


def create_control_loop(policy, count=8, name="gusty", privileged=None):
    """Return a loop, already reset, over `count` aircraft of the scenario `name`."""
    core = BuiltinCore(policy.task, scenario(name), count, 0)
    if privileged is None:
        privileged = policy.needs_privileged_state
    loop = ControlLoop(policy, policy.spec.create_environment(core, privileged, 0))
    loop.reset()
    return loop


def save_policy(policy, path):
    Checkpoint(policy.spec, dict(policy.state_dict())).save(path)
    return path


def save_initial_run(path, **settings):
    """Save an untrained policy with its run's settings, as `train` does, and return `path`."""
    plan = plan_training({"sim": "builtin"} | settings)
    learner = Learner(plan, create_ppo)
    run = {
        "id": "0",
        "settings": serialize_settings(plan.settings),
        "learner": learner.state_dict(),
    }
    weights = dict(learner.policy.state_dict())
    Checkpoint(learner.policy.spec, weights, copy_state_to_cpu(run)).save(Path(path))
    return path
