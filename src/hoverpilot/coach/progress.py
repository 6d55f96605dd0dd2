"""The student's progress, read from the debriefs of earlier sessions."""

from contextlib import suppress
from pathlib import Path

from hoverpilot.coach.options import LESSONS
from hoverpilot.errors import HoverpilotError
from hoverpilot.support.files import read_json
from hoverpilot.support.options import Options
from hoverpilot.support.run_directory import Artifact


class Progress(Options):
    """The fields of a session's debrief that later sessions show. The names are stored keys."""

    ended: str
    lesson: str
    flown_s: float
    unaided_s: float
    longest_unaided_s: float
    rescued: int
    assist: float
    delay_s: float | None
    passed: bool


def read_progress(runs_directory: Path, excluded: Path | None = None) -> list[Progress]:
    """Read the sessions in `runs_directory`, except that in the run directory `excluded`.

    Sessions with a corrupt record or without a transmitter are skipped.
    """
    sessions = []
    for path in sorted(runs_directory.glob(f"*/{Artifact.DEBRIEF.value}")):
        with suppress(HoverpilotError):
            if path.parent != excluded and (record := read_json(path)).get("transmitter_moved"):
                sessions.append(Progress.parse_known_fields(record))
    return sessions


def select_next_lesson(sessions: list[Progress]) -> str:
    """Return the lesson after the highest that was passed, or the last lesson."""
    passed = {session.lesson for session in sessions if session.passed}
    names = list(LESSONS)
    next_index = max((index + 1 for index, name in enumerate(names) if name in passed), default=0)
    return names[min(next_index, len(names) - 1)]
