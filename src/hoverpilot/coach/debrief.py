"""The record of a coached session, computed from its run directory alone.

The session writes everything that the record needs into `play.json` before the flight and into
the flight log during it, so a session that was killed has the same debrief as one that ended.
"""

from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from hoverpilot.coach.input_history import PilotInputHistory
from hoverpilot.coach.log_columns import LOG_COLUMNS, get_channel_columns
from hoverpilot.coach.options import LESSONS, PASS_DURATION_S
from hoverpilot.coach.pilot_model import AircraftEstimates, Rescue, assess_pilot
from hoverpilot.coach.progress import Progress, read_progress, select_next_lesson
from hoverpilot.coach.safety_monitor import HAZARD_NAMES
from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS, Channel
from hoverpilot.flight.log import FlightLog, find_flight_log, read_flight_log
from hoverpilot.flight.state import Event, State
from hoverpilot.support.files import read_json, write_json
from hoverpilot.support.options import Options
from hoverpilot.support.run_directory import Artifact, RunDirectory

SESSION_KEY = "coach"
"""The key in `play.json` that holds a `SessionInfo`."""
MAX_PROGRESS_ROWS = 20
MIN_STICK_TRAVEL = 0.05
"""The transmitter counts as connected once a stick has moved this far from its first position."""


class SessionInfo(Options):
    """What the debrief needs besides the flight log."""

    lesson: str
    channels: tuple[Channel, ...]
    """The channels that the lesson assigns to the student."""
    transmitter_hint: str
    """The message to show if the transmitter's sticks never moved."""


def has_debrief(run_directory: Path, flight_record: dict[str, Any]) -> bool:
    """Return whether `load_debrief` applies. `flight_record` is the contents of `play.json`."""
    return SESSION_KEY in flight_record or RunDirectory(run_directory).has_artifact(
        Artifact.DEBRIEF
    )


def load_debrief(
    run_directory: Path, flight_record: dict[str, Any], error: str | None = None
) -> tuple[dict[str, Any], FlightLog]:
    """Return a session's record, with its `progress` and `folder`, and its flight log.

    The record is computed and saved unless `debrief.json` already covers the whole log.
    `flight_record` is the contents of `play.json`; `error` is the error that ended the session.
    """
    log = read_flight_log(run_directory)
    record_path = RunDirectory(run_directory).get_artifact_path(Artifact.DEBRIEF)
    resolved_directory = run_directory.resolve()
    sessions = read_progress(resolved_directory.parent, excluded=resolved_directory)
    if SESSION_KEY in flight_record and not _is_record_current(record_path, log):
        source = RunDirectory(run_directory).get_artifact_path(Artifact.PLAYBACK_RECORD)
        info = SessionInfo.parse(flight_record[SESSION_KEY], source)
        end_time = datetime.fromtimestamp(find_flight_log(run_directory).stat().st_mtime)
        record = {"ended": f"{end_time:%Y-%m-%d %H:%M}"} | _analyze_log(log, info, run_directory)
        next_lesson = select_next_lesson([*sessions, Progress.parse_known_fields(record)])
        record |= {"next_lesson": next_lesson, "error": error}
        write_json(record_path, record)
    else:
        record = read_json(record_path)
        del record["format"]
    current = Progress.parse_known_fields(record, record_path)
    sessions = [session for session in sessions if session.ended <= current.ended]
    if record["transmitter_moved"]:
        sessions.append(current)
    progress = [session.model_dump() for session in sessions[-MAX_PROGRESS_ROWS:]]
    return record | {"progress": progress, "folder": str(run_directory)}, log


def _is_record_current(record_path: Path, log: FlightLog) -> bool:
    """Return False if the record is missing, or was computed before the session's end."""
    if not record_path.is_file():
        return False
    record = read_json(record_path, hint="delete it, and `report` rebuilds it from the log")
    return record.get("flown_s") == _compute_duration_s(log)


def _compute_duration_s(log: FlightLog) -> float:
    return round(float(log.state[State.dt].sum(dtype=float)), 2)


def _analyze_log(log: FlightLog, info: SessionInfo, run_directory: Path) -> dict[str, Any]:
    """Compute the fields of the record that depend only on this session."""
    for column in LOG_COLUMNS:
        if column not in log.extra_columns or not np.isfinite(log.extra_columns[column]).all():
            raise HoverpilotError(
                f"The flight log in {run_directory} needs a number in every row of the column "
                f"{column!r}; restore the log that `coach` wrote."
            )
    dt = log.state[State.dt].astype(float)
    if not dt.any():
        raise HoverpilotError(f"The session in {run_directory} ended before its first step.")
    coach_weight = log.extra_columns["coach_share"]
    student_controls = get_channel_columns(log, "person")
    is_active = dict(zip(CHANNELS, get_channel_columns(log, "live")[:, -1], strict=True))
    channels = [name for name in CHANNELS if name in info.channels and is_active[name]]

    # The autopilot restarts its estimates at a crash or an interruption, and they have converged
    # again by the next handover. So use those of the last step that the student flew.
    (student_rows,) = np.nonzero((coach_weight < 1) & (dt > 0))
    estimate_row = student_rows[-1] if len(student_rows) else -1
    estimates = AircraftEstimates(
        effectiveness=get_channel_columns(log, "authority")[:, estimate_row],
        lag_s=get_channel_columns(log, "lag_s")[:, estimate_row],
        hover_trim=get_channel_columns(log, "balance")[:, estimate_row],
    )
    rescue_codes = log.extra_columns["coach_rescue"].astype(int)
    rescues = [
        Rescue(round(float(log.time_s[row]), 2), HAZARD_NAMES[rescue_codes[row] - 1])
        for row in np.flatnonzero(rescue_codes)
    ]
    signs = np.sign(estimates.effectiveness)
    history = PilotInputHistory.from_log(
        log.state, student_controls, coach_weight, signs, log.flight_number
    )
    assessment = assess_pilot(
        history, [CHANNELS.index(name) for name in channels], estimates, rescues
    )

    stepped_controls = student_controls[:, dt > 0]
    transmitter_moved = bool(
        abs(stepped_controls - stepped_controls[:, :1]).max() > MIN_STICK_TRAVEL
    )
    if not transmitter_moved:
        assessment["habit"] = None
    is_unaided = coach_weight == 0
    unaided_intervals_s = np.bincount(np.cumsum(~is_unaided), weights=dt * is_unaided)
    max_unaided_s = round(float(unaided_intervals_s.max()), 2)
    is_full_lesson = info.lesson in LESSONS and set(channels) == set(info.channels)
    return {
        "lesson": info.lesson,
        **assessment,
        "you": channels,
        "flown_s": _compute_duration_s(log),
        "at_the_sticks_s": round(float(dt[coach_weight < 1].sum()), 2),
        "unaided_s": round(float(dt[is_unaided].sum()), 2),
        "longest_unaided_s": max_unaided_s,
        "rescued": len(rescues),
        "crashes": int(np.count_nonzero(log.state[State.event] == Event.crashed)),
        "assist": round(float(log.extra_columns["coach_assist"][-1]), 2),
        "transmitter_moved": transmitter_moved,
        "trouble": None if transmitter_moved else info.transmitter_hint,
        "passed": is_full_lesson and transmitter_moved and max_unaided_s >= PASS_DURATION_S,
    }
