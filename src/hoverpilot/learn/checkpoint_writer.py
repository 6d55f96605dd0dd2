"""Writing a run's checkpoint to its files."""

from collections.abc import Callable
from pathlib import Path

from hoverpilot.errors import HoverpilotError
from hoverpilot.learn.checkpoint import Checkpoint
from hoverpilot.support.run_directory import Artifact, RunDirectory


class CheckpointWriter:
    """Writes `checkpoint` into `directory`, and to `save_path` if there is one.

    A file that cannot be written stops neither the other files nor training. Its error is passed
    to `log_message` once, and stays in `errors` until a later write of that file succeeds.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: RunDirectory,
        save_path: Path | None,
        log_message: Callable[[str], None],
    ) -> None:
        self.checkpoint = checkpoint
        self.errors: dict[Path, HoverpilotError] = {}
        self._directory = directory
        self._save_path = save_path
        self._log_message = log_message

    def save_latest(self) -> list[Path]:
        """Write the latest checkpoint and `save_path`, and return the paths that were written.

        Nothing is written before the first update, so an untrained policy never replaces a file.
        """
        if not self.checkpoint.steps:
            return []
        paths = [self._directory.get_artifact_path(Artifact.LATEST_CHECKPOINT)]
        if self._save_path:
            paths.append(self._save_path)
        for path in paths:
            self._write_file(path)
        return [path for path in paths if path not in self.errors]

    def save_best(self) -> None:
        """Write the run directory's best checkpoint."""
        self._write_file(self._directory.get_artifact_path(Artifact.BEST_CHECKPOINT))

    def _write_file(self, path: Path) -> None:
        try:
            self.checkpoint.save(path)
        except HoverpilotError as error:
            if path not in self.errors:
                self._log_message(f"{error} The next save will retry.")
            self.errors[path] = error
        else:
            self.errors.pop(path, None)
