"""Named training jobs on the built-in simulator, each with its own run directory."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from hoverpilot.backends.registry import get_backend
from hoverpilot.errors import HoverpilotError, format_error
from hoverpilot.lab.jobs.cluster import run_on_cluster
from hoverpilot.lab.jobs.evaluations import Evaluations, read_evaluations
from hoverpilot.lab.jobs.job_directory import (
    FAILURE_FILE,
    check_directory_reusable,
    prepare_job_directory,
    read_legacy_defaults,
    serialize_job_settings,
)
from hoverpilot.lab.jobs.work_item import CompletedWorkItems, WorkItem
from hoverpilot.learn.plan import TrainingPlan
from hoverpilot.learn.settings import SINGLE_RUN_FIELDS
from hoverpilot.learn.setup import plan_training
from hoverpilot.sim.conditions import ScenarioName
from hoverpilot.support.files import check_output_path, read_json, write_text
from hoverpilot.support.options import Options
from hoverpilot.support.processes import get_default_worker_count, run_jobs_in_processes
from hoverpilot.support.run_directory import Artifact, RunDirectory


class WorkerOptions(Options):
    workers: Annotated[int, Field(ge=0, le=60)] | None = None
    """Runs to train at once; 0 trains them in this process (default: one for each core, up to 8,
    or for each worker of the cluster)."""
    scheduler: str | None = None
    """The address of a Dask scheduler, to train on its cluster."""

    @model_validator(mode="after")
    def _reject_scheduler_without_workers(self) -> Self:
        if self.scheduler and self.workers == 0:
            raise HoverpilotError("--workers 0 trains in this process; remove it, or --scheduler.")
        return self


@dataclass(frozen=True)
class Job:
    """A training run, and the scenarios in which to evaluate its policy."""

    name: str
    """The name of its run directory."""
    settings: Mapping[str, Any]
    """The keyword arguments of `train`; `sim` is always "builtin"."""
    scenarios: tuple[ScenarioName, ...] = ()
    """The scenarios in which the trained policy flies the held-out aircraft of `evaluate`."""


@dataclass(frozen=True)
class JobResult:
    """The metrics of a finished job, or the error message of a failed one."""

    name: str
    directory: Path
    failure: str | None = None
    """The error message, or None on success."""
    training_metrics: dict[str, float] = field(default_factory=dict)
    """The run's last evaluation in its training scenario."""
    evaluations: Evaluations = field(default_factory=dict)
    """The metrics on held-out aircraft, by scenario."""
    reused: bool = False
    """Whether an earlier call of `run_jobs` had already finished the job."""

    @property
    def checkpoint(self) -> Path:
        return RunDirectory(self.directory).get_artifact_path(Artifact.LATEST_CHECKPOINT)


def check_directory_names(names: Sequence[str]) -> None:
    """Raise unless `names` are valid and distinct directory names on every file system."""
    casefolded_names = set()
    for name in names:
        if not re.fullmatch(r"\w([\w.-]{0,98}\w)?", name):
            raise HoverpilotError(
                f"{name[:40]!r} cannot be a directory name; use letters, digits, - and _."
            )
        if name.casefold() in casefolded_names:
            raise HoverpilotError(f"The name {name!r} is used twice; rename one.")
        casefolded_names.add(name.casefold())


def plan_job(settings: Mapping[str, Any], source: str) -> TrainingPlan:
    """Validate a job's `settings` and return its plan. `source` prefixes error messages."""
    if single_run_names := SINGLE_RUN_FIELDS & settings.keys():
        raise HoverpilotError(f"{source}: {min(single_run_names)} is for a single run; remove it.")
    if get_backend(settings.get("sim", "builtin")).capabilities.is_real_time:
        raise HoverpilotError(f"{source}: only the built-in simulator can be swept; remove sim.")
    return plan_training({**settings, "sim": "builtin"}, source)


def _collect_result(directory: Path, failure: str | None, reused: bool = False) -> JobResult:
    """Read the result of the job in `directory`, or store its `failure` message there."""
    if failure:
        write_text(directory / FAILURE_FILE, failure + "\n")
        return JobResult(directory.name, directory, failure)
    return JobResult(
        directory.name,
        directory,
        training_metrics=read_json(RunDirectory(directory).get_artifact_path(Artifact.SUMMARY))[
            "trained"
        ],
        evaluations=read_evaluations(directory),
        reused=reused,
    )


def _execute_work_items(
    items: list[WorkItem], workers: int | None, scheduler: str | None
) -> CompletedWorkItems:
    """Execute `items` on a cluster, in this process or in worker processes."""
    if items and scheduler:
        return run_on_cluster(items, scheduler, workers)
    if workers == 0:
        return ((item, item.perform()) for item in items)
    return run_jobs_in_processes(items, workers or get_default_worker_count())


def run_jobs(
    jobs: Sequence[Job],
    output_directory: Path,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    on_start: Callable[[], None] = lambda: None,
    on_result: Callable[[JobResult], None] = lambda result: None,
) -> list[JobResult]:
    """Train each job in `output_directory / job.name`, and return the results in `jobs`' order.

    Invalid settings, an exception or a killed process fail only that job. A repeated call reuses
    the finished runs and resumes the others.

    Args:
        jobs: The jobs, with distinct names.
        output_directory: The parent of the run directories.
        workers: The number of concurrent runs: one per core by default, and 0 for this process.
            Workers are spawned, so a script needs `if __name__ == "__main__":`.
        scheduler: The address of a Dask scheduler whose cluster runs the jobs.
        force: Whether to retrain a run whose stored settings differ. Otherwise such a run raises
            `HoverpilotError` before any training starts.
        on_start: Called once all run directories have been validated.
        on_result: Called with each result as its job ends.
    """
    check_directory_names([job.name for job in jobs])
    results: dict[str, JobResult] = {}

    def report_result(result: JobResult) -> None:
        results[result.name] = result
        on_result(result)

    check_output_path(RunDirectory(output_directory).get_artifact_path(Artifact.LOCK), force=True)
    with RunDirectory(output_directory).acquire_lock():
        validated_jobs = []
        for job in jobs:
            directory = output_directory / job.name
            try:
                plan = plan_job({**read_legacy_defaults(directory), **job.settings}, job.name)
            except HoverpilotError as error:
                report_result(JobResult(job.name, directory, format_error(error)))
                continue
            settings = serialize_job_settings(plan)
            is_reusable = check_directory_reusable(directory, settings, force)
            validated_jobs.append((WorkItem(directory, plan, job.scenarios), settings, is_reusable))
        on_start()

        pending_items = []
        for item, settings, is_reusable in validated_jobs:
            if pending_item := prepare_job_directory(item, settings, is_reusable):
                pending_items.append(pending_item)
            else:
                report_result(_collect_result(item.directory, None, reused=True))
        with closing(_execute_work_items(pending_items, workers, scheduler)) as completed_items:
            for item, failure in completed_items:
                report_result(_collect_result(item.directory, failure))
    return [results[job.name] for job in jobs]
