"""The logs of a run: the metrics file, TensorBoard and the progress display."""

import json
from contextlib import ExitStack, suppress
from pathlib import Path

from hoverpilot.learn.settings import Settings
from hoverpilot.pilot.episodes import Flights
from hoverpilot.support.files import translate_write_errors, write_text
from hoverpilot.support.run_directory import Artifact, RunDirectory
from hoverpilot.view.progress import TrainingProgress
from hoverpilot.view.tensorboard import TensorBoardWriter


class RunLog:
    """Continues the logs in `directory` from `initial_steps`. `exit_stack` closes their files.

    `config_text` is shown in TensorBoard, and `quiet` hides the progress display.
    """

    def __init__(
        self,
        directory: RunDirectory,
        settings: Settings,
        config_text: str,
        initial_steps: int,
        quiet: bool,
        exit_stack: ExitStack,
    ) -> None:
        self.final_metrics: dict[str, float] = {}
        """The evaluation metrics that TensorBoard lists with the run's settings."""
        self._directory_path = directory.path
        metrics_path = directory.get_artifact_path(Artifact.METRICS)
        _truncate_metrics_file(metrics_path, initial_steps)
        self._metrics_file = exit_stack.enter_context(metrics_path.open("ab", buffering=0))
        self._tensorboard = TensorBoardWriter(directory.path, config_text, initial_steps)
        exit_stack.callback(self._close_tensorboard)
        self.progress = TrainingProgress(
            settings.ppo.timesteps, initial_steps, quiet, settings.task
        )

    def log_metrics(self, steps: int, elapsed_s: float, metrics: dict[str, float]) -> None:
        """Write `metrics` to every log, at the run's step count `steps`."""
        row = {"steps": steps, "seconds": round(elapsed_s, 3)} | metrics
        with translate_write_errors(self._directory_path):
            self._metrics_file.write(json.dumps(row).encode() + b"\n")
            self._tensorboard.log_metrics(steps, metrics)
        self.progress.update(steps, metrics)

    def log_trajectories(self, steps: int, flights: Flights) -> None:
        """Plot the evaluation episodes `flights` in TensorBoard."""
        with translate_write_errors(self._directory_path):
            self._tensorboard.log_trajectories(steps, flights.table)

    def _close_tensorboard(self) -> None:
        with suppress(OSError):  # an earlier write has already reported a full disk
            self._tensorboard.close(self.final_metrics)


def _truncate_metrics_file(path: Path, max_steps: int) -> None:
    """Remove what a killed run logged after its last checkpoint, including an incomplete line."""
    if not path.exists():
        return
    complete_lines = path.read_text(encoding="utf-8").split("\n")[:-1]
    lines = [line for line in complete_lines if json.loads(line)["steps"] <= max_steps]
    write_text(path, "".join(f"{line}\n" for line in lines))
