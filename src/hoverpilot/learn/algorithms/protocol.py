"""The interface between the learner and a learning algorithm."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from torch import nn

from hoverpilot.envs.core import HoverCore
from hoverpilot.envs.protocol import TaskEnvironment
from hoverpilot.learn.plan import TrainingPlan
from hoverpilot.learn.policies.policy import HoverPolicy
from hoverpilot.learn.rollout import Rollout


class Algorithm(Protocol):
    """Updates, in place, the policy that it was created for.

    A subclass needs only a constructor and `update_policy`; the other members have defaults.
    """

    name: str = "algorithm"
    """The prefix of its metrics in the run's logs."""
    needs_privileged_state: bool = False
    """Whether rollouts must contain the observation group `privileged`."""

    def update_policy(
        self, rollout: Rollout, progress_fraction: float, rng: np.random.Generator
    ) -> dict[str, float]:
        """Train on `rollout`, and return the metrics to log.

        `progress_fraction` is the fraction of the run's steps that preceded `rollout`. Checkpoints
        store the state of `rng`, so an algorithm that draws only from it resumes exactly.
        """
        raise NotImplementedError

    def get_modules(self) -> dict[str, nn.Module]:
        """Return the modules that checkpoints must store, other than the policy, by key."""
        return {}

    def get_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        """Return the optimizers whose state checkpoints must store, by key."""
        return {}

    def compile_kernels(self) -> None:
        """Do any compilation that would otherwise delay the first real-time update."""


@runtime_checkable
class ProvidesEnvironment(Protocol):
    """An `Algorithm` whose built-in rollouts need more data than the policy's environment gives."""

    def create_environment(self, core: HoverCore, privileged: bool) -> TaskEnvironment:
        """Return the environment of the rollouts. `privileged` adds that observation group."""


type AlgorithmFactory = Callable[[HoverPolicy, TrainingPlan], Algorithm]
"""Creates the algorithm for a policy that is on the run's device. torch's generator is seeded."""
