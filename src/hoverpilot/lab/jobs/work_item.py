"""The unit of work that a worker receives: one job's training and evaluations."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from pathlib import Path

from hoverpilot.errors import format_error
from hoverpilot.lab.jobs.evaluations import store_evaluations
from hoverpilot.learn.plan import TrainingPlan
from hoverpilot.sim.conditions import ScenarioName


@dataclass(frozen=True)
class WorkItem:
    """A picklable job that accesses no file outside `directory`.

    `plan` holds the contents of the `init_from` and `airframe` files.
    """

    directory: Path
    plan: TrainingPlan
    scenarios: tuple[ScenarioName, ...]
    is_trained: bool = False
    """Whether only the evaluations remain."""

    def perform(self) -> str | None:
        """Train and evaluate. Return an error message, or None on success."""
        try:
            from hoverpilot.learn.trainer import run_training  # imports torch

            if not self.is_trained:
                settings = self.plan.settings.replace(tensorboard_log_dir=self.directory)
                run_training(replace(self.plan, settings=settings), quiet=True)
            store_evaluations(self.directory, self.scenarios)
        except Exception as error:
            return format_error(error)
        return None


type CompletedWorkItems = Generator[tuple[WorkItem, str | None]]
"""Yields `(item, error_message)` in order of completion. Closing it stops the workers."""
