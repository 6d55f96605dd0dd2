"""The trainable state of a run, and the order of the operations in one update."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from hoverpilot.errors import HoverpilotError
from hoverpilot.learn.algorithms.protocol import AlgorithmFactory
from hoverpilot.learn.auxiliary import Auxiliary
from hoverpilot.learn.episode_statistics import EpisodeStatistics
from hoverpilot.learn.plan import TrainingPlan
from hoverpilot.learn.plugins import load_plugins
from hoverpilot.learn.policies.policy import HoverPolicy
from hoverpilot.learn.recovery_probe import RecoveryProbe
from hoverpilot.learn.rollout import Rollout
from hoverpilot.learn.rollout_metrics import compute_rollout_metrics

RANDOM_STREAM_ID = 1
"""Separates the learner's random numbers from other streams derived from the run's seed."""


class Learner:
    """Holds the initial policy of `plan`, the algorithm that trains it, and the auxiliaries."""

    def __init__(self, plan: TrainingPlan, create_algorithm: AlgorithmFactory) -> None:
        settings = plan.settings
        self.device = settings.run.device
        if self.device == "cuda" and not torch.cuda.is_available():
            raise HoverpilotError("torch found no CUDA device; remove --device cuda.")
        self.policy = plan.build_initial_policy().to(self.device)
        self.auxiliaries: dict[str, Auxiliary] = {}
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.run.seed + 1)  # the policy's weights use the seed itself
            self.algorithm = create_algorithm(self.policy, plan)
            for name, plugin in load_plugins().items():
                if auxiliary := plugin.create_auxiliary(self.policy, settings):
                    self.auxiliaries[name] = auxiliary.to(self.device)
        self.needs_privileged_state = (
            self.policy.needs_privileged_state
            or self.algorithm.needs_privileged_state
            or any(auxiliary.needs_privileged_state for auxiliary in self.auxiliaries.values())
        )
        """Whether rollouts must contain the observation group `privileged`."""
        self.rng = np.random.default_rng([settings.run.seed, RANDOM_STREAM_ID])
        self.steps = 0
        """The number of steps trained on so far, summed over all aircraft."""
        self._total_steps = settings.ppo.timesteps
        self._episode_statistics = EpisodeStatistics()
        self._recovery_probe: RecoveryProbe | None = None
        if self.policy.spec.environment == "task":
            self._recovery_probe = RecoveryProbe(self.policy.task)

    def get_cpu_policy(self) -> HoverPolicy:
        """Return the policy, or a copy of it on the CPU if it is on another device."""
        return self.policy if self.device == "cpu" else copy.deepcopy(self.policy).cpu()

    def learn(self, rollout: Rollout) -> dict[str, float]:
        """Update every component from `rollout`, and return their metrics, named `group/name`."""
        rollout.reward += self.policy.encoder.compute_reward_correction(
            rollout.observations["policy"], rollout.inputs, rollout.next_observations["policy"]
        )
        for auxiliary in self.auxiliaries.values():
            auxiliary.completed_steps = self.steps
            auxiliary.shape_rewards(rollout)
        progress_fraction = self.steps / self._total_steps
        algorithm_metrics = self.algorithm.update_policy(rollout, progress_fraction, self.rng)
        metrics = compute_rollout_metrics(rollout, self.policy.task)
        for name, value in add_metric_prefix(self.algorithm.name, algorithm_metrics).items():
            metrics[name] = float(value)  # a custom algorithm may return NumPy or torch scalars
        metrics |= add_metric_prefix("episodes", self._episode_statistics.record_rollout(rollout))

        # The encoder changes last, as the algorithm needs the policy that produced the rollout.
        self._update_encoder(rollout)
        for name, auxiliary in self.auxiliaries.items():
            metrics |= add_metric_prefix(name, auxiliary.learn(rollout))
        self.steps += rollout.reward.size

        metrics |= add_metric_prefix("gains", self.policy.actor.get_named_gains())
        if self._recovery_probe:
            probe_metrics = self._recovery_probe.compute_metrics(self.get_cpu_policy())
            metrics |= add_metric_prefix("probe", probe_metrics)
        return metrics

    def _update_encoder(self, rollout: Rollout) -> None:
        observations = rollout.observations["policy"]
        arrays = (
            observations,
            rollout.next_observations["policy"],
            rollout.episode_starts,
            rollout.observations.get("privileged", observations[..., :0]),
        )
        self.policy.encoder.update(*(torch.from_numpy(array).to(self.device) for array in arrays))

    def _get_modules(self) -> dict[str, nn.Module]:
        return {**self.algorithm.get_modules(), **self.auxiliaries}

    def _get_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        optimizers = {name: auxiliary.optimizer for name, auxiliary in self.auxiliaries.items()}
        return self.algorithm.get_optimizers() | optimizers

    def state_dict(self) -> dict[str, Any]:
        """Return all state except the policy's. As with a module, tensors are not copied."""
        return {
            "modules": {name: module.state_dict() for name, module in self._get_modules().items()},
            "optimisers": {
                name: {"kind": type(optimizer).__name__, "state": optimizer.state_dict()["state"]}
                for name, optimizer in self._get_optimizers().items()
            },
            "steps": self.steps,
            "episode_statistics": self._episode_statistics.state_dict(),
            "rng": self.rng.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> list[str]:
        """Restore `state`, and describe each optimizer whose state could not be restored.

        The moment estimates of another optimizer class are in another basis, so are not usable.
        """
        for name, module in self._get_modules().items():
            module.load_state_dict(state["modules"][name])
        mismatches = []
        for name, optimizer in self._get_optimizers().items():
            stored = state["optimisers"][name]
            class_name = type(optimizer).__name__
            if stored["kind"] == class_name:
                optimizer.load_state_dict(optimizer.state_dict() | {"state": stored["state"]})
            else:
                mismatches.append(f"{name} changed from {stored['kind']} to {class_name}")
        self.steps = state["steps"]
        self.rng.bit_generator.state = state["rng"]
        if "episode_statistics" in state:  # absent before checkpoint format 3
            self._episode_statistics.load_state_dict(state["episode_statistics"])
        return mismatches


def add_metric_prefix(group: str, metrics: Mapping[str, float]) -> dict[str, float]:
    """Return `metrics` with each name changed to `group/name`."""
    return {f"{group}/{name}": value for name, value in metrics.items()}
