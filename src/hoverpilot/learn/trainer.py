"""The entry points of training, for Python and for the command line."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hoverpilot.backends.registry import find_backend
from hoverpilot.envs.core import RewardFunction
from hoverpilot.errors import HoverpilotError
from hoverpilot.learn.algorithms.protocol import AlgorithmFactory
from hoverpilot.learn.algorithms.selection import select_algorithm
from hoverpilot.learn.callbacks import TrainingCallback
from hoverpilot.learn.collectors.builtin import BuiltinCollector
from hoverpilot.learn.extensions import ActorFactory, CriticFactory, Extensions
from hoverpilot.learn.plan import TrainingPlan
from hoverpilot.learn.policies.mlp import single_threaded_maths
from hoverpilot.learn.real_time_flight import train_in_real_time
from hoverpilot.learn.run import TrainingResult, TrainingRun
from hoverpilot.learn.runner import TrainingRunner
from hoverpilot.learn.setup import plan_training

CUSTOM_ACTOR_LEARNING_RATE = 3e-3
CUSTOM_CRITIC_LEARNING_RATE = 3e-3
"""Defaults for the built-in simulator. Those of the presets are tuned for narrow networks."""


def train(
    reward_function: RewardFunction | None = None,
    quiet: bool = False,
    *,
    actor: ActorFactory | None = None,
    critic: CriticFactory | None = None,
    algorithm: AlgorithmFactory | None = None,
    callbacks: Sequence[TrainingCallback] = (),
    **settings: Any,
) -> TrainingResult:
    """Train a policy. `settings` have the names of the config file's keys.

    Real-time training starts a second process, so a script needs `if __name__ == "__main__":`.

    Args:
        reward_function: Computes an additional reward from the features.
        quiet: Hide the progress display.
        actor: Creates the actor's `nn.Module` from its input size and its action size.
        critic: Creates the critic's `nn.Module` from its input size.
        algorithm: Creates the `Algorithm` that replaces PPO, from the policy and the plan.
        callbacks: Their hooks are called in this order.
    """
    if not isinstance(callbacks, Sequence) or not all(
        isinstance(callback, TrainingCallback) for callback in callbacks
    ):
        raise HoverpilotError(
            "callbacks= takes a list of instances; subclass hoverpilot.TrainingCallback."
        )
    if algorithm and (settings.get("teacher") or settings.get("demonstrations")):
        raise HoverpilotError("teacher= and demonstrations= replace algorithm=; remove one.")
    extensions = Extensions(actor, critic, algorithm, tuple(callbacks))
    if not settings.get("resume_from"):
        settings = _adapt_to_custom_networks(settings, extensions)
    if reward_function:
        settings["symmetry"] = False  # the function may depend on direction
    plan = replace(plan_training(settings, "train()"), extensions=extensions)
    return run_training(plan, reward_function, quiet, algorithm)


def _adapt_to_custom_networks(settings: dict[str, Any], extensions: Extensions) -> dict[str, Any]:
    """Return the `settings` of a new run, with the defaults for a custom actor or critic."""
    if extensions.actor is None and extensions.critic is None:
        return settings
    if settings.get("symmetry"):
        raise HoverpilotError("symmetry ties only the built-in networks' weights; remove it.")
    defaults: dict[str, Any] = {"symmetry": False}
    is_builtin = not find_backend(settings).capabilities.is_real_time
    if extensions.actor is not None and not settings.get("init_from"):
        defaults["policy_preset"] = "mlp"
        if is_builtin:
            defaults["learning_rate"] = CUSTOM_ACTOR_LEARNING_RATE
    if extensions.critic is not None and is_builtin:
        defaults["critic_learning_rate"] = CUSTOM_CRITIC_LEARNING_RATE
    return defaults | settings


def _check_curriculum_is_present(plan: TrainingPlan) -> None:
    """Raise if `plan` resumes a run whose conditions were set by callbacks that it lacks."""
    if not plan.resumed or plan.changes_plant or plan.extensions.callbacks:
        return
    if plan.resumed.run["record"].get("conditions"):
        raise HoverpilotError(
            "A callback set this run's conditions; resume it from Python, with "
            "hoverpilot.train(resume_from=..., callbacks=...), or use --init-from."
        )


def run_training(
    plan: TrainingPlan,
    reward_function: RewardFunction | None = None,
    quiet: bool = False,
    create_algorithm: AlgorithmFactory | None = None,
) -> TrainingResult:
    """Run a validated `plan`. For a real-time run, `create_algorithm` must be picklable."""
    create_algorithm = create_algorithm or select_algorithm(plan)
    _check_curriculum_is_present(plan)
    with single_threaded_maths():
        if plan.settings.plant.backend.capabilities.is_real_time:
            return train_in_real_time(plan, create_algorithm, reward_function, quiet)
        with TrainingRun(plan, quiet, create_algorithm) as run:
            return TrainingRunner(run, BuiltinCollector(run, reward_function)).train()
