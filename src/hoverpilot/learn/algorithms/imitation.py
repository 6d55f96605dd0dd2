"""Imitation learning as an `Algorithm`: DAgger (Ross et al., 2011) and behaviour cloning."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from hoverpilot.envs.core import HoverCore
from hoverpilot.envs.protocol import TaskEnvironment
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import Floats, Mask
from hoverpilot.learn.algorithms.minibatches import pad_steps
from hoverpilot.learn.algorithms.ppo import Ppo, create_ppo
from hoverpilot.learn.imitation.demonstrations import Demonstrations, read_demonstrations
from hoverpilot.learn.imitation.source import ImitationSource, load_source
from hoverpilot.learn.imitation.teacher import (
    TEACHER_ACTIONS_KEY,
    TeacherEnvironment,
    build_teacher,
    read_teacher,
)
from hoverpilot.learn.plan import TrainingPlan
from hoverpilot.learn.policies.policy import HoverPolicy
from hoverpilot.learn.rollout import Rollout
from hoverpilot.task.options import TaskOptions

HUBER_THRESHOLD = 0.05
"""The action error above which the loss is linear, so that saturated targets do not dominate."""
BURN_IN_STEPS = 64
"""The logged steps that initialize the hidden state before each training sequence."""


class LabelledSteps(NamedTuple):
    """Consecutive steps with target actions. Arrays have shape (steps, sequences, ...)."""

    inputs: Floats
    hidden_state: Floats
    episode_starts: Mask
    target_actions: Floats
    target_mask: Mask
    """The elements of `target_actions` that are known."""


class Imitation(Ppo):
    """Regresses the actor's mean action on the targets that a subclass provides.

    The critic is trained on the rollouts as in PPO, so that PPO can fine-tune the result from its
    first update. The exploration noise is constant.
    """

    name = "imitation"
    setting_name: str
    """The setting that names the source of the targets, which is also its key in a checkpoint."""

    def __init__(self, policy: HoverPolicy, plan: TrainingPlan, source: ImitationSource) -> None:
        ppo = create_ppo(policy, plan)
        super().__init__(policy, ppo.critic, ppo.options)
        self.weight_projections = ppo.weight_projections
        self._source = source

    def get_modules(self) -> dict[str, nn.Module]:
        """Return the critic and the source of the targets, by their keys in a checkpoint."""
        return super().get_modules() | {self.setting_name: self._source}

    def _get_labelled_steps(self, rollout: Rollout, rng: np.random.Generator) -> LabelledSteps:
        """Return the training data of one update."""
        raise NotImplementedError

    def _train_actor(
        self, rollout: Rollout, advantage: Floats, rng: np.random.Generator
    ) -> dict[str, float]:
        """Minimize the Huber loss of the actions, and return their mean absolute error."""
        actor = self.policy.actor
        steps = self._get_labelled_steps(rollout, rng)
        sequence_length = min(actor.sequence_length, len(steps.inputs))
        arrays = [pad_steps(array, sequence_length) for array in steps]
        total_error = 0.0
        target_count = 0
        for batch in self._iterate_minibatches(arrays, sequence_length, rng):
            inputs, hidden_state, episode_starts, target_actions, target_mask = batch
            mean, _ = actor(inputs, hidden_state[0], episode_starts)
            errors = (torch.tanh(mean) - target_actions) * target_mask
            loss = nn.functional.smooth_l1_loss(
                errors, torch.zeros_like(errors), beta=HUBER_THRESHOLD
            )
            self._apply_gradient_step(self.actor_optimizer, loss)
            total_error += errors.detach().abs().sum().item()
            target_count += int(target_mask.sum())
        return {"action_error": total_error / max(target_count, 1)}


class Dagger(Imitation):
    """Online DAgger: the student flies, and each update trains on the teacher's labels for it."""

    setting_name = "teacher"

    def __init__(self, policy: HoverPolicy, plan: TrainingPlan) -> None:
        _check_student(policy, self.setting_name)
        source = load_source(plan, self.setting_name, read_teacher)
        super().__init__(policy, plan, source)
        self._teacher = build_teacher(source.contents, policy.task)
        self._privileged_names = policy.spec.privileged

    def create_environment(self, core: HoverCore, privileged: bool) -> TaskEnvironment:
        """Return the environment of the rollouts. See `ProvidesEnvironment`."""
        return TeacherEnvironment(core, self._privileged_names if privileged else (), self._teacher)

    def _get_labelled_steps(self, rollout: Rollout, rng: np.random.Generator) -> LabelledSteps:
        target_actions = rollout.infos[TEACHER_ACTIONS_KEY]
        return LabelledSteps(
            rollout.inputs,
            rollout.hidden_state,
            rollout.episode_starts,
            target_actions,
            np.ones(target_actions.shape, bool),
        )


class BehaviourCloning(Imitation):
    """Trains the actor on flight logs alone. Each update samples as many steps as its rollout has.

    The rollouts measure the policy, and train the critic and the encoder.
    """

    setting_name = "demonstrations"

    def __init__(self, policy: HoverPolicy, plan: TrainingPlan) -> None:
        _check_student(policy, self.setting_name)
        if policy.needs_privileged_state:
            raise HoverpilotError(
                f"Flight logs lack the privileged state that {policy.spec.preset} observes; choose "
                "another --policy-preset."
            )
        source = load_source(plan, self.setting_name, partial(_read_tensors, task=policy.task))
        super().__init__(policy, plan, source)
        arrays = {name: tensor.numpy() for name, tensor in source.contents.items()}
        self._demonstrations = Demonstrations(**arrays)
        self._labelled_rows = np.flatnonzero(self._demonstrations.action_mask.any(1))

    @torch.no_grad()
    def _get_labelled_steps(self, rollout: Rollout, rng: np.random.Generator) -> LabelledSteps:
        """Sample sequences that each contain a labelled row, and run the policy along them."""
        policy = self.policy
        demonstrations = self._demonstrations
        step_count, sequence_count = rollout.reward.shape
        burn_in_steps = BURN_IN_STEPS if policy.memory_size else 0
        first_rows = rng.choice(self._labelled_rows, sequence_count)
        first_rows -= rng.integers(step_count, size=sequence_count)
        # Row 0 starts an episode, so a sequence may wrap around.
        rows = first_rows + np.arange(-burn_in_steps, step_count)[:, None]
        rows %= len(demonstrations.observations)
        episode_starts = demonstrations.episode_starts[rows]
        episode_starts[0] = True

        hidden_state = self._to_tensor(np.zeros((sequence_count, policy.memory_size), np.float32))
        inputs = []
        actor_states = []
        for observation, step_starts in zip(
            self._to_tensor(demonstrations.observations[rows]),
            self._to_tensor(episode_starts),
            strict=True,
        ):
            actor_states.append(hidden_state[:, policy.encoder.memory_size :])
            step_inputs, _, hidden_state = policy.compute_mean(
                observation, hidden_state, step_starts
            )
            inputs.append(step_inputs)
        return LabelledSteps(
            torch.stack(inputs[burn_in_steps:]).numpy(force=True),
            torch.stack(actor_states[burn_in_steps:]).numpy(force=True),
            episode_starts[burn_in_steps:],
            demonstrations.actions[rows[burn_in_steps:]],
            demonstrations.action_mask[rows[burn_in_steps:]],
        )


def _read_tensors(paths: tuple[Path, ...], task: TaskOptions) -> dict[str, Any]:
    """Return the fields of `read_demonstrations` as tensors, which a checkpoint can store."""
    arrays = read_demonstrations(paths, task)._asdict()
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _check_student(policy: HoverPolicy, setting_name: str) -> None:
    """Raise unless the actions of `policy` are controls, which is what the targets are."""
    if policy.spec.environment != "task":
        raise HoverpilotError(
            f"--{setting_name} cannot train a policy of the kind {policy.spec.environment!r}; "
            "choose one that outputs the controls, such as --policy-preset gru."
        )
