"""The layout of a run directory: its file names, its write lock and its provenance record."""

import itertools
import json
import platform
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from hoverpilot.errors import HoverpilotError
from hoverpilot.support.files import translate_write_errors, write_json

RUNS_DIRECTORY = Path("runs")
"""The default parent of run directories, relative to the working directory."""

_PROVENANCE_PACKAGES = ("hoverpilot", "torch", "numpy", "numba", "gymnasium")
_GIT_TIMEOUT_S = 5
_DEFAULT_LOCK_HINT = "choose another --output"


class Artifact(Enum):
    """A file of a run directory. Its value is the file name, which is part of the stored format."""

    PROVENANCE = "provenance.json"
    LOCK = ".lock"
    CONFIG = "config.toml"
    TRAINING_AIRFRAME = "trained-on.toml"
    LATEST_CHECKPOINT = "latest.pt"
    BEST_CHECKPOINT = "best.pt"
    METRICS = "metrics.jsonl"
    SUMMARY = "summary.json"
    FLIGHT_LOG = "flight.csv"
    PLAYBACK_RECORD = "play.json"
    DIAGNOSIS = "diagnosis.json"
    CALIBRATION = "calibration.json"
    DEBRIEF = "debrief.json"
    DEBRIEF_PAGE = "debrief.html"
    REPORT = "report.html"


_TRAINING_ARTIFACTS = (
    Artifact.CONFIG,
    Artifact.LATEST_CHECKPOINT,
    Artifact.BEST_CHECKPOINT,
    Artifact.METRICS,
    Artifact.SUMMARY,
)
"""The files that a new training run would overwrite."""


@dataclass(frozen=True)
class RunDirectory:
    """The output directory of a training run or a flight session.

    The constructor does no I/O, and `path` need not exist. Use `create` to start a new run.
    """

    path: Path

    @classmethod
    def create(cls, label: str, requested_path: Path | None = None) -> Self:
        """Create the directory of a new run, and write its provenance record.

        If the directory already holds a run, `-2`, `-3` and so on is appended to its name.

        Args:
            label: The end of the default path, `runs/DATE-TIME-LABEL`.
            requested_path: The path to use instead of the default.
        """
        path = requested_path or RUNS_DIRECTORY / f"{datetime.now():%Y%m%d-%H%M%S}-{label}"
        # "." and ".." have no name to which a number can be appended.
        named_path = path.resolve() if path.name in ("", "..") else path
        directory = cls(path)
        number = 1
        while not directory._try_reserve():
            number += 1
            directory = cls(named_path.with_name(f"{named_path.name}-{number}"))
        write_json(directory.get_artifact_path(Artifact.PROVENANCE), _collect_provenance())
        return directory

    def get_artifact_path(self, artifact: Artifact) -> Path:
        """Return the path of `artifact`, whether or not the file exists."""
        return self.path / artifact.value

    def has_artifact(self, artifact: Artifact) -> bool:
        """Return whether the file of `artifact` exists."""
        return self.get_artifact_path(artifact).exists()

    def get_next_flight_log_path(self) -> Path:
        """Return the first unused path of `flight.csv`, `flight-2.csv` and so on."""
        first_path = self.get_artifact_path(Artifact.FLIGHT_LOG)
        later_paths = (
            first_path.with_stem(f"{first_path.stem}-{number}") for number in itertools.count(2)
        )
        paths = itertools.chain([first_path], later_paths)
        return next(path for path in paths if not path.exists())

    def find_latest_flight_log(self) -> Path | None:
        """Return the flight log with the highest number, or None if there is none."""
        first_path = self.get_artifact_path(Artifact.FLIGHT_LOG)
        paths = [
            *self.path.glob(first_path.name),
            *self.path.glob(f"{first_path.stem}-[0-9]*{first_path.suffix}"),
        ]
        return max(paths, key=lambda path: (len(path.name), path.name), default=None)

    def acquire_lock(self, hint: str = _DEFAULT_LOCK_HINT) -> AbstractContextManager[None]:
        """Return a context that holds the directory's write lock. The directory must exist.

        `hint` ends the error message if another process holds the lock.
        """
        return acquire_lock(self.path, hint)

    def _try_reserve(self) -> bool:
        """Create the directory and an empty provenance file. Return False if it holds a run."""
        if any(self.has_artifact(artifact) for artifact in _TRAINING_ARTIFACTS):
            return False
        with translate_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                # Exclusive creation is atomic, so only one of several concurrent runs succeeds.
                self.get_artifact_path(Artifact.PROVENANCE).touch(exist_ok=False)
            except FileExistsError:
                return False
        return True


@contextmanager
def acquire_lock(path: Path, hint: str = _DEFAULT_LOCK_HINT) -> Iterator[None]:
    """Hold the write lock of a directory or a file. It is released if the process is killed.

    Raises:
        HoverpilotError: Another process holds the lock. `hint` ends the message.
    """
    from filelock import FileLock, Timeout

    if path.is_dir():
        lock_path = RunDirectory(path).get_artifact_path(Artifact.LOCK)
    else:
        lock_path = path.with_name(f".{path.name}.lock")
    with translate_write_errors(path):
        try:
            lock = FileLock(lock_path).acquire(blocking=False)
        except Timeout:
            raise HoverpilotError(
                f"Another run is writing to {path}; wait for it, or {hint}."
            ) from None
    with lock:
        yield


def resolve_checkpoint_path(path: Path) -> Path:
    """Map a run directory to its latest checkpoint, and `universal` to the shipped checkpoint.

    Any other path is returned unchanged.
    """
    if str(path).lower() == "universal" and not path.exists():
        return Path(__file__).parents[1] / "pilot" / "universal.pt"
    if path.is_dir():
        return RunDirectory(path).get_artifact_path(Artifact.LATEST_CHECKPOINT)
    return path


def _collect_provenance() -> dict[str, Any]:
    """Return the start time, source commit, platform and package versions of a new run."""
    return {
        "started": datetime.now().astimezone().isoformat(timespec="seconds"),
        "commit": _get_source_commit(),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "versions": {name: metadata.version(name) for name in _PROVENANCE_PACKAGES},
    }


def _get_source_commit() -> str | None:
    """Return hoverpilot's commit, if it runs from a Git clone or was installed from one."""
    repository_root = Path(__file__).resolve().parents[3]
    if not (repository_root / ".git").exists():
        origin_json = metadata.distribution("hoverpilot").read_text("direct_url.json")
        return json.loads(origin_json or "{}").get("vcs_info", {}).get("commit_id")
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=12"]
    try:
        process = subprocess.run(
            command,
            cwd=repository_root,
            capture_output=True,
            encoding="utf-8",
            timeout=_GIT_TIMEOUT_S,
        )
    except OSError, subprocess.TimeoutExpired:
        return None
    return process.stdout.strip() or None
