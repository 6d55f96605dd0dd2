"""Callbacks of a training run, for curricula, early stopping and external loggers."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hoverpilot.errors import HoverpilotError
from hoverpilot.learn.settings import Settings

if TYPE_CHECKING:  # these import torch
    from hoverpilot.learn.collectors.protocol import Collector
    from hoverpilot.learn.policies.policy import HoverPolicy
    from hoverpilot.learn.run import TrainingResult, TrainingRun


class TrainingCallback:
    """A subclass overrides the hooks that it needs. In real time they run in a second process."""

    def on_training_start(self, context: TrainingContext, /) -> None:
        """Called before the first evaluation and rollout, also in a resumed run."""

    def on_update(self, context: TrainingContext, metrics: Mapping[str, float], /) -> None:
        """Called after each update with its logged metrics, named `group/name`."""

    def on_evaluation(self, context: TrainingContext, metrics: Mapping[str, float], /) -> None:
        """Called after each evaluation, with metrics such as `survival_rate`."""

    def on_training_end(self, context: TrainingContext, result: TrainingResult, /) -> None:
        """Called after the final evaluation and save, unless an exception ended the run."""


class TrainingContext:
    """What a callback can read and change."""

    def __init__(self, run: TrainingRun, collector: Collector) -> None:
        self._run = run
        self._collector = collector
        self.state: dict[str, Any] = json.loads(run.record.get("callback_state", "{}"))
        """JSON values that checkpoints store, and that a resumed run restores."""

    @property
    def steps(self) -> int:
        """The number of steps trained on so far, summed over all aircraft."""
        return self._run.learner.steps

    @property
    def progress_fraction(self) -> float:
        """`steps` divided by the run's `timesteps`, at most 1."""
        return min(self.steps / self.settings.ppo.timesteps, 1.0)

    @property
    def policy(self) -> HoverPolicy:
        """The policy that is being trained."""
        return self._run.learner.policy

    @property
    def settings(self) -> Settings:
        """The run's settings; `to_flat_dict` lists them by keyword."""
        return self._run.settings

    @property
    def run_directory(self) -> Path:
        return self._run.directory.path

    def request_stop(self) -> None:
        """End the run with a final evaluation and save, once it has made at least one update."""
        self._run.is_stop_requested = True

    def set_conditions(self, **conditions: Any) -> None:
        """Override the run's settings for the training episodes that start from now on.

        Each call replaces the previous overrides. Evaluations keep the run's own settings.

        Args:
            conditions: Any of `scenario`, `wind_mps`, `gust_mps`, `start`, `spreads` and
                `command_scale`.
        """
        self._collector.request_conditions(conditions)

    def store_state(self) -> None:
        """Copy `state` into the run's record. The runner calls this after each hook."""
        try:
            self._run.record["callback_state"] = json.dumps(self.state)
        except (TypeError, ValueError) as error:
            raise HoverpilotError(
                f"context.state cannot be saved ({error}); store only JSON values in it."
            ) from None
