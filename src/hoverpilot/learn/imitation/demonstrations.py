"""Converting flight logs to pairs of an observation and the action that the pilot then chose."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hoverpilot.coach.log_columns import LOG_COLUMNS, get_channel_columns
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.log import FlightLog, find_flight_log, read_flight_log
from hoverpilot.flight.state import Floats, Mask, State
from hoverpilot.task.metrics import evaluate_expression
from hoverpilot.task.modes import CONTROL_MODES
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.tracker import compute_logged_features, get_logged_mode


class Demonstrations(NamedTuple):
    """The rows of flight logs, in order. Checkpoints store the field names."""

    observations: Floats
    """(row_count, observation_size)"""
    episode_starts: Mask
    """(row_count,): the rows that do not continue the previous row."""
    actions: Floats
    """(row_count, action_count): the pilot's response to each observation."""
    action_mask: Mask
    """(row_count, action_count): the elements of `actions` that the pilot chose."""


def read_demonstrations(paths: Sequence[Path], task: TaskOptions) -> Demonstrations:
    """Read flight logs, and every log of a run directory, as a policy for `task` observes them.

    Raises:
        HoverpilotError: If the logs contain no action for a channel of the task's control mode.
    """
    logs = [read_flight_log(log_path) for path in paths for log_path in list_flight_logs(path)]
    parts = [_convert_log(log, task) for log in logs]
    demonstrations = Demonstrations(*map(np.concatenate, zip(*parts, strict=True)))
    for channel, mask in zip(task.mode.channels, demonstrations.action_mask.T, strict=True):
        if not mask.any():
            raise HoverpilotError(
                f"--demonstrations contain no step in which the pilot controlled the {channel}; "
                "add such a log, or give a --control-mode without that channel."
            )
    return demonstrations


def list_flight_logs(path: Path) -> list[Path]:
    """Return every log in the directory `path`, or else `path` itself, which must exist."""
    return sorted(path.glob("flight*.csv")) or [find_flight_log(path)]


def _convert_log(log: FlightLog, task: TaskOptions) -> Demonstrations:
    features = compute_logged_features(log, task)
    observation_columns = [
        evaluate_expression(name, features, task) / scale
        for name, scale in task.observations().items()
    ]
    episode_starts = log.state[State.dt] <= 0
    episode_starts[[flight.start for flight in log.get_flight_slices()]] = True

    # A row holds the controls that led to its state, so the response to it is in the next row.
    controls, control_mask = _get_pilot_controls(log)
    control_mask &= ~episode_starts
    channel_indices = task.mode.channel_indices
    return Demonstrations(
        observations=np.stack(observation_columns, 1).astype(np.float32),
        episode_starts=episode_starts,
        actions=np.roll(controls[channel_indices].T, -1, 0),
        action_mask=np.roll(control_mask[channel_indices].T, -1, 0),
    )


def _get_pilot_controls(log: FlightLog) -> tuple[Floats, Mask]:
    """Return the pilot's controls and where they acted, both of shape (4, row_count).

    In a coach's log the pilot is the student, whose controls acted wherever the applied control
    differs from the coach's. That excludes countdowns, rescues and channels outside the lesson.
    """
    control_mask = np.zeros(log.controls.shape, bool)
    control_mask[CONTROL_MODES[get_logged_mode(log)].channel_indices] = True
    if not log.extra_columns.keys() >= set(LOG_COLUMNS):
        return log.controls, control_mask
    student_controls = get_channel_columns(log, "person").astype(np.float32)
    control_mask &= np.isfinite(student_controls) & (log.extra_columns["coach_share"] < 1)
    control_mask &= log.controls != get_channel_columns(log, "pilot").astype(np.float32)
    return np.where(control_mask, student_controls, np.float32(0)), control_mask
