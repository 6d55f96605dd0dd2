"""The progress of training on the console."""

from collections import defaultdict
from collections.abc import Mapping

from rich import progress
from rich.console import Console

from hoverpilot.task.metrics import format_metric, get_metric_label, get_primary_metric_names
from hoverpilot.task.options import TaskOptions

PLAIN_LINE_COUNT = 10
"""The number of progress lines in a run whose stderr is not a terminal."""


class TrainingProgress:
    """Shows progress on stderr: as a bar in a terminal, and otherwise as a line for every 10%.

    Args:
        total_steps: The step count at which training ends.
        completed_steps: The step count at which it starts or resumes.
        quiet: Print nothing.
        task: Determines the error metric that is shown after the survival rate.
    """

    def __init__(
        self, total_steps: int, completed_steps: int, quiet: bool, task: TaskOptions
    ) -> None:
        self._total_steps = total_steps
        self._completed_steps = completed_steps
        self._last_line_number = self._get_line_number()
        error_metric = task.get_ranking_metric() or get_primary_metric_names(task)[1]
        self._metric_names = list(dict.fromkeys(["survival_rate", error_metric]))
        self._training_metrics: dict[str, float] = {}
        self._evaluation_text = ""
        self._evaluation_step = 0
        self._console = Console(
            stderr=True, quiet=quiet, markup=False, highlight=False, soft_wrap=True
        )
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=20),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}"),
            console=self._console,
            disable=quiet or not self._console.is_terminal,
            refresh_per_second=2,
            speed_estimate_period=120,
        )
        self._bar_id = self._bar.add_task("starting", total=total_steps, completed=completed_steps)
        self._bar.start()

    def update(self, completed_steps: int, metrics: Mapping[str, float]) -> None:
        """Record the `metrics` of an update or an evaluation, whose keys are "group/name" tags."""
        groups: dict[str, dict[str, float]] = defaultdict(dict)
        for tag, value in metrics.items():
            group, _, name = tag.partition("/")
            groups[group][name] = value
        self._completed_steps = completed_steps
        self._training_metrics |= groups["flight"] | groups["episodes"]
        if groups["evaluation"]:
            self._evaluation_text = self._format_metrics(groups["evaluation"])
            self._evaluation_step = completed_steps
        self._bar.update(self._bar_id, completed=completed_steps, description=self._format_status())
        # The 100% line is deferred until the final evaluation.
        if completed_steps < self._total_steps or groups["evaluation"]:
            self._print_line_if_due()

    def log_message(self, text: str) -> None:
        """Print `text` above the bar."""
        self._console.print(text)

    def close(self) -> None:
        """Print any deferred line, and stop the bar."""
        self._print_line_if_due()
        if not self._bar.disable:
            self._bar.stop()

    def _format_metrics(self, metrics: Mapping[str, float]) -> str:
        return ", ".join(
            f"{get_metric_label(name)} {format_metric(name, metrics)}"
            for name in self._metric_names
            if name in metrics
        )

    def _format_status(self) -> str:
        """Return the step count with the last evaluation after step 0, or else training metrics."""
        steps_text = f"{self._completed_steps:,} steps"
        if self._evaluation_step:
            if self._evaluation_step != self._completed_steps:
                steps_text += f"; at {self._evaluation_step:,}"
            return f"{steps_text}: {self._evaluation_text}"
        if training_text := self._format_metrics(self._training_metrics):
            return f"{steps_text}, with exploration noise: {training_text}"
        return steps_text

    def _get_line_number(self) -> int:
        return PLAIN_LINE_COUNT * self._completed_steps // self._total_steps

    def _print_line_if_due(self) -> None:
        line_number = self._get_line_number()
        if self._bar.disable and line_number > self._last_line_number:
            self._last_line_number = line_number
            progress_fraction = min(self._completed_steps / self._total_steps, 1)
            self.log_message(f"{progress_fraction:4.0%}  {self._format_status()}")
