"""Reading of a run directory, whether the run has finished, was killed or is in progress."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from hoverpilot.backends.protocol import Backend
from hoverpilot.backends.registry import find_backend
from hoverpilot.errors import HoverpilotError
from hoverpilot.support.files import read_json, read_toml
from hoverpilot.support.run_directory import Artifact, RunDirectory
from hoverpilot.task.options import TaskOptions

RUN_FORMAT = 1
_HINT = "give an unmodified run directory from `train` or `play`"


@dataclass(frozen=True)
class SavedRun:
    """The contents of a run directory, except its checkpoints and flight logs."""

    directory: Path
    config: dict[str, Any]
    """Every resolved training setting. Empty for a flight session, such as `play`."""
    provenance: dict[str, Any]
    metrics: pd.DataFrame
    """A row for each update and each evaluation. The columns are `steps`, `seconds` and one for
    each tag, with NaN where a row lacks the tag."""
    summary: dict[str, Any]
    """`steps`, `seconds`, `untrained` and `trained`. Empty unless the run finished."""
    play_record: dict[str, Any]
    """A flight session's `checkpoint`, its `settings`, the `aircraft`, the `diagnoses` of crashes
    and a routine's `scores`. Empty for a training run."""

    @property
    def settings(self) -> dict[str, Any]:
        """The training settings of this run, or of the policy that the flight session used."""
        return self.config or self.play_record.get("settings", {})

    @property
    def backend(self) -> Backend:
        """The simulator that the run was trained in."""
        return find_backend(self.config)

    @cached_property
    def task(self) -> TaskOptions:
        return TaskOptions.parse_known_fields(self.settings, self.directory)

    @property
    def steps(self) -> int:
        """The step count of the last logged update or evaluation."""
        return int(self.metrics["steps"].max()) if len(self.metrics) else 0

    def get_metric_group(self, group: str) -> pd.DataFrame:
        """Return the tags `group/NAME` as columns `NAME`, indexed by steps, without empty rows."""
        prefix = f"{group}/"
        tags = [tag for tag in self.metrics if tag.startswith(prefix)]
        rows = self.metrics.set_index("steps")[tags].dropna(how="all")
        return rows.rename(columns=lambda tag: tag.removeprefix(prefix))


def read_run(folder: Path) -> SavedRun:
    """Read the run directory `folder`, of which only the provenance record is required."""
    directory = RunDirectory(folder)
    if not folder.is_dir():
        raise HoverpilotError(f"{folder} is not a directory; {_HINT}.")
    if not directory.has_artifact(Artifact.PROVENANCE):
        raise HoverpilotError(f"{folder} has no {Artifact.PROVENANCE.value}; {_HINT}.")
    provenance = _read_record(directory, Artifact.PROVENANCE)
    summary = _read_record(directory, Artifact.SUMMARY)
    play_record = _read_record(directory, Artifact.PLAYBACK_RECORD)
    metrics = _read_metrics(directory.get_artifact_path(Artifact.METRICS))
    was_resumed_after_summary = summary.get("steps", 0) < metrics["steps"].max()
    if was_resumed_after_summary:
        summary = {}
    config_path = directory.get_artifact_path(Artifact.CONFIG)
    config = read_toml(config_path, RUN_FORMAT) if config_path.exists() else {}
    return SavedRun(folder, config, provenance, metrics, summary, play_record)


def _read_record(directory: RunDirectory, artifact: Artifact) -> dict[str, Any]:
    """Return a JSON artifact without its `format` key, or an empty dictionary if it is absent."""
    if not directory.has_artifact(artifact):
        return {}
    record = read_json(directory.get_artifact_path(artifact), RUN_FORMAT, _HINT)
    del record["format"]
    return record


def _read_metrics(path: Path) -> pd.DataFrame:
    """Parse a JSON Lines file of metrics. Ignore a last line that a killed run left incomplete."""
    contents = path.read_bytes() if path.exists() else b""
    lines = contents.split(b"\n")
    if not lines[-1].rstrip().endswith(b"}"):
        lines.pop()
    rows = []
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            rows.append({tag: float(row[tag]) for tag in row} | {"steps": int(row["steps"])})
        except ValueError, TypeError, LookupError, ArithmeticError, RecursionError:
            raise HoverpilotError(f"Line {line_number} of {path} is damaged; {_HINT}.") from None
    return pd.DataFrame(rows or {"steps": [], "seconds": []})
