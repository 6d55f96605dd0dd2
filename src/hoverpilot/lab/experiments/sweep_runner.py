"""Training of every run in a sweep, with a progress line for each."""

from collections.abc import Callable
from itertools import count
from pathlib import Path

from hoverpilot.lab.experiments.sweep import SWEEP_FILE, Sweep
from hoverpilot.lab.jobs import Job, JobResult, check_directory_names, plan_job, run_jobs
from hoverpilot.support.files import write_json
from hoverpilot.task.metrics import format_metric


def train_sweep(
    sweep: Sweep,
    output_directory: Path,
    log_message: Callable[[str], None],
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
) -> list[JobResult]:
    """Validate every variant, then train the runs. See `run_jobs` for the last three arguments."""
    check_directory_names(list(sweep.levels_by_variant))
    for variant_name in sweep.levels_by_variant:
        plan_job(sweep.get_variant_settings(variant_name), f"Variant {variant_name}")
    jobs = [
        Job(run_name, sweep.get_variant_settings(variant_name) | {"seed": seed}, sweep.scenarios)
        for run_name, (variant_name, seed) in sweep.list_runs().items()
    ]
    result_numbers = count(1)

    def handle_start() -> None:
        write_json(output_directory / SWEEP_FILE, sweep.model_dump(mode="json"))
        log_message(
            f"Sweeping {len(jobs)} runs into {output_directory}. "
            "If it is stopped, run it again to resume."
        )

    def log_result(result: JobResult) -> None:
        log_message(f"[{next(result_numbers)}/{len(jobs)}] {result.name}: {_format_result(result)}")

    return run_jobs(jobs, output_directory, workers, scheduler, force, handle_start, log_result)


def _format_result(result: JobResult) -> str:
    if result.failure:
        return f"FAILED. {result.failure}"
    survival_rate = format_metric("survival_rate", result.training_metrics)
    radial_error = format_metric("radial_p95_m", result.training_metrics)
    suffix = " (finished earlier)" if result.reused else ""
    return f"survival {survival_rate}, radial p95 {radial_error}{suffix}"
