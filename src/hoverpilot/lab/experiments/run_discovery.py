"""Expansion of the paths given to `compare` into run directories."""

import glob
from collections.abc import Sequence
from pathlib import Path

from hoverpilot.lab.experiments.sweep import SWEEP_FILE, Sweep, read_stored_sweep
from hoverpilot.lab.jobs.job_directory import FAILURE_FILE
from hoverpilot.support.run_directory import Artifact, RunDirectory


def _list_run_directories(path: Path) -> list[Path]:
    """Return the runs of the sweep in `path`, or else the runs inside it, or else `path` itself."""
    if (path / SWEEP_FILE).is_file():
        return [path / name for name in read_stored_sweep(path).list_runs()]
    if children := sorted(
        child for child in path.glob("*") if RunDirectory(child).has_artifact(Artifact.CONFIG)
    ):
        return children
    return [] if path.name == SWEEP_FILE else [path]


def _expand_wildcards(path: Path) -> list[Path]:
    """Return the matches of `path`, or `path` itself. Windows shells do not expand wildcards."""
    matches = [] if path.exists() else sorted(glob.glob(str(path)))
    return [Path(match) for match in matches] or [path]


def find_runs(paths: Sequence[Path]) -> tuple[list[Path], Sweep | None]:
    """Return the distinct run directories in `paths`, and their sweep if all belong to one."""
    directories_by_resolved_path = {
        directory.resolve(): directory
        for pattern in paths
        for path in _expand_wildcards(pattern)
        for directory in _list_run_directories(path)
    }
    directories = list(directories_by_resolved_path.values())
    parents = [path.parent for path in directories_by_resolved_path]
    if len(set(parents)) == 1 and (parents[0] / SWEEP_FILE).is_file():
        sweep = read_stored_sweep(parents[0])
        if sweep.list_runs().keys() >= {path.name for path in directories_by_resolved_path}:
            return directories, sweep
    return directories, None


def select_finished_runs(directories: list[Path], warnings: list[str]) -> list[Path]:
    """Return the finished runs. Omitting a run biases its variant, so each adds to `warnings`."""
    finished_directories = []
    for directory in directories:
        if (directory / FAILURE_FILE).exists():
            reason = (directory / FAILURE_FILE).read_text(encoding="utf-8").strip()
            warnings.append(f"{directory} failed, so it is excluded: {reason}")
        elif not RunDirectory(directory).has_artifact(Artifact.SUMMARY):
            warnings.append(f"{directory} has not finished, so it is excluded; rerun the sweep.")
        else:
            finished_directories.append(directory)
    return finished_directories
