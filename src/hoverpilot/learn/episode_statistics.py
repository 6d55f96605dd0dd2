"""Episode return and length, accumulated across rollouts."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hoverpilot.learn.rollout import Rollout
from hoverpilot.task.rows import Termination


class EpisodeStatistics:
    """Holds the partial return and length of the unfinished episode of each aircraft."""

    def __init__(self) -> None:
        self._returns: NDArray[np.float64] = np.zeros(0)
        self._lengths: NDArray[np.float64] = np.zeros(0)

    def record_rollout(self, rollout: Rollout) -> dict[str, float]:
        """Accumulate `rollout`, and summarize the episodes that ended in it.

        Returns the undiscounted `return_mean` and the `length_mean` in steps, or an empty
        dictionary if no episode ended.
        """
        step_count, aircraft_count = rollout.reward.shape
        if len(self._returns) != aircraft_count:
            self._returns = np.zeros(aircraft_count)
            self._lengths = np.zeros(aircraft_count)
        # An aircraft may have been reset between two rollouts, for example by a resume.
        self._returns[rollout.episode_starts[0]] = 0
        self._lengths[rollout.episode_starts[0]] = 0

        ended = rollout.termination != Termination.none
        step_numbers = np.arange(1, step_count + 1)[:, None]
        last_end_step = np.where(ended, step_numbers, 0).max(axis=0)
        is_completed_step = step_numbers <= last_end_step
        has_ended = last_end_step > 0

        completed_return = rollout.reward.sum(where=is_completed_step, dtype=np.float64)
        completed_return += self._returns[has_ended].sum()
        completed_length = last_end_step.sum() + self._lengths[has_ended].sum()

        self._returns[has_ended] = 0
        self._lengths[has_ended] = 0
        self._returns += rollout.reward.sum(axis=0, where=~is_completed_step, dtype=np.float64)
        self._lengths += step_count - last_end_step

        episode_count = np.count_nonzero(ended)
        if not episode_count:
            return {}
        return {
            "return_mean": float(completed_return / episode_count),
            "length_mean": float(completed_length / episode_count),
        }

    def state_dict(self) -> dict[str, NDArray[np.float64]]:
        """Return the accumulators, each of shape (aircraft,). They are not copied."""
        return {"returns": self._returns, "lengths": self._lengths}

    def load_state_dict(self, state: Mapping[str, ArrayLike]) -> None:
        """Restore the accumulators from the arrays or tensors of `state_dict`."""
        self._returns = np.asarray(state["returns"]).copy()
        self._lengths = np.asarray(state["lengths"]).copy()
