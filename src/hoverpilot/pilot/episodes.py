"""Flying whole episodes with a control loop, and recording their features."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hoverpilot.envs.core import HoverCore
from hoverpilot.envs.protocol import Terminations
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import STEP_S, Floats, Mask
from hoverpilot.pilot.control_loop import Callback, ControlLoop
from hoverpilot.task.metrics import compute_flight_metrics
from hoverpilot.task.modes import ControlMode
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import IS_FAILURE, Termination

MAX_CONSECUTIVE_INTERRUPTIONS = 5


@dataclass(frozen=True)
class Flights:
    """A batch of recorded episodes. After an episode ends, its column repeats its last values."""

    task: TaskOptions
    table: Floats
    """Shape (row_count, step_count, episode_count). Index the rows with `State` or `Feature`; the
    reward terms are the last rows."""
    termination: Terminations
    """The `Termination` code of each episode."""
    step_counts: NDArray[np.intp]
    """The length of each episode."""
    settling_steps: int = 0
    """The number of initial steps that the metrics exclude."""

    @property
    def mode(self) -> ControlMode:
        return self.task.mode

    @property
    def crashed(self) -> Mask:
        """Which episodes ended in a failure."""
        return np.take(IS_FAILURE, self.termination)

    def measures(self) -> dict[str, float]:
        """Compute the flight metrics of the batch, by name."""
        return compute_flight_metrics(self.table, self.task, self.crashed, self.settling_steps)


class _EpisodeRecorder(Callback):
    """Records the feature table of each aircraft of `core` until its first termination."""

    def __init__(self, core: HoverCore) -> None:
        self._core = core
        nominal_step_count = round(core.task.episode_s / STEP_S)
        self._tables = np.empty((nominal_step_count, *core.features.table.shape), np.float32)
        self._terminations = np.zeros(core.aircraft_count, np.int8)
        self._step_counts = np.zeros(core.aircraft_count, np.intp)
        self._step_index = 0

    def after_step(self, loop: ControlLoop, terminations: Terminations) -> Terminations:
        index = self._step_index
        # The time limit is in physics time, and real-time steps can be shorter than STEP_S.
        if index == len(self._tables):
            self._tables = np.concatenate([self._tables, self._tables[: index // 4 + 1]])
        is_active = self._terminations == Termination.none
        self._terminations[is_active] = terminations[is_active]
        self._step_counts += is_active
        self._tables[index] = self._core.features.table
        if not is_active.all():
            self._tables[index][:, ~is_active] = self._tables[index - 1][:, ~is_active]
        self._step_index += 1
        return terminations

    def is_complete(self) -> bool:
        """Return whether every episode has ended."""
        return bool(self._terminations.all())

    def build_flights(self, settling_steps: int) -> Flights:
        """Return the recording. If no episode reached the time limit, pad it to that length."""
        tables = self._tables
        if Termination.time_limit in self._terminations:
            tables = tables[: self._step_index]
        else:
            tables[self._step_index :] = tables[self._step_index - 1]
        table = tables.swapaxes(0, 1)
        return Flights(
            self._core.task, table, self._terminations, self._step_counts, settling_steps
        )


def fly_episode(loop: ControlLoop, settling_steps: int = 0) -> Flights:
    """Reset `loop`, and step it until every aircraft's episode has ended.

    The metrics of the result exclude the first `settling_steps` steps.
    """
    recorder = _EpisodeRecorder(loop.core)
    loop.reset()
    loop.run_until(recorder.is_complete, callbacks=[recorder])
    return recorder.build_flights(settling_steps)


def get_interruption_reason(core: HoverCore) -> str:
    """Return the cause of the last interruption, as a clause that can follow "because"."""
    link = getattr(core, "link", None)
    return getattr(link, "interruption_reason", "") or "the flight was interrupted"


def fly_episodes(
    loop: ControlLoop,
    episode_count: int,
    log_message: Callable[[str], object] = lambda message: None,
) -> Iterator[Flights]:
    """Yield `episode_count` consecutive episodes of one aircraft, or unlimited ones if it is 0.

    An interrupted episode is repeated, and `log_message` receives the cause. Raise
    `HoverpilotError` after `MAX_CONSECUTIVE_INTERRUPTIONS`.
    """
    completed_count = 0
    interruption_count = 0
    while episode_count == 0 or completed_count < episode_count:
        episode = fly_episode(loop)
        if episode.termination[0] != Termination.interrupted:
            completed_count += 1
            interruption_count = 0
            yield episode
            continue
        interruption_count += 1
        reason = get_interruption_reason(loop.core)
        if interruption_count == MAX_CONSECUTIVE_INTERRUPTIONS:
            raise HoverpilotError(
                f"Episode {completed_count + 1} was interrupted {interruption_count} times in a "
                f"row, the last because {reason}; `hoverpilot-ppo doctor` checks the link."
            )
        log_message(f"Episode {completed_count + 1} starts again, because {reason}.")


def stack_episodes(episodes: Sequence[Flights]) -> Flights:
    """Combine `episodes` into one batch.

    Real-time episodes differ slightly in step count, so each is resampled to the maximum.
    """
    step_count = max(episode.table.shape[1] for episode in episodes)
    tables = [
        episode.table[:, np.arange(step_count) * episode.table.shape[1] // step_count]
        for episode in episodes
    ]
    return Flights(
        episodes[0].task,
        np.concatenate(tables, axis=2),
        np.concatenate([episode.termination for episode in episodes]),
        np.concatenate([episode.step_counts for episode in episodes]),
    )
