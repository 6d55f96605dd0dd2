"""The interface between the training runner and the source of its rollouts."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from hoverpilot.learn.rollout import Rollout
from hoverpilot.pilot.episodes import Flights

EXPLORATION_STREAM_ID = 2
"""Separates the exploration noise from other random streams derived from the run's seed."""
MIN_ROLLOUT_STEPS = 2


@dataclass(frozen=True)
class CollectedRollout:
    """A rollout, and the measurements that were taken while it was collected."""

    rollout: Rollout
    link_metrics: Mapping[str, float] = field(default_factory=dict)
    """The statistics of a real-time simulator's connection."""
    policy_metrics: Mapping[str, float] | None = None
    """Flight metrics of the learner's current weights, if the rollout can rank them."""


class Collector(Protocol):
    """Runs a copy of the learner's policy in a simulator."""

    evaluation_count: int
    """The number of evaluations, evenly spaced over the run, not counting the initial one."""
    save_interval_s: float
    """The minimum time between two checkpoint writes that follow updates."""
    ranks_by_rollouts: bool
    """Whether the best checkpoint is selected by `policy_metrics` instead of by evaluations."""

    def provide_rollout(self) -> AbstractContextManager[CollectedRollout]:
        """Provide the next rollout. Collection may continue concurrently inside the context."""

    def synchronize_policy(self) -> dict[str, Any] | None:
        """Adopt the learner's weights, inside the context of the rollout that updated them.

        Return the snapshot from which a resumed run reproduces the next rollout, if one exists.
        """

    def request_conditions(self, overrides: Mapping[str, Any]) -> None:
        """Apply `overrides` to later rollouts; see `TrainingContext.set_conditions`."""

    def evaluate_policy(self) -> Flights | None:
        """Return episodes without exploration noise, or None if evaluation is disabled."""

    def finish_collection(self) -> None:
        """Complete the collector's work, after the final evaluation."""
