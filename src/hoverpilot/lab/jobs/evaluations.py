"""Evaluation of a run's latest checkpoint on held-out aircraft, cached in its run directory."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hoverpilot.learn.evaluation_task import get_evaluated_task, get_task_overrides
from hoverpilot.learn.settings import read_config
from hoverpilot.sim.conditions import ScenarioName
from hoverpilot.sim.options import SimOptions
from hoverpilot.support.files import read_json, write_json
from hoverpilot.support.run_directory import Artifact, RunDirectory

type Evaluations = dict[ScenarioName, dict[str, float]]
"""Metric values by scenario and metric name."""

_EVALUATIONS_FILE = "held_out.json"


def hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _read_condition_overrides(run_directory: Path) -> dict[str, Any]:
    path = RunDirectory(run_directory).get_artifact_path(Artifact.CONFIG)
    return SimOptions.parse_known_fields(read_config(path), path).get_condition_overrides()


def read_evaluations(run_directory: Path) -> Evaluations:
    """Return the cached evaluations, or {} if they are of another checkpoint or conditions."""
    path = run_directory / _EVALUATIONS_FILE
    if not path.is_file():
        return {}
    cached = read_json(path)
    if cached.get("condition_overrides", {}) != _read_condition_overrides(run_directory):
        return {}
    if cached["checkpoint"] != hash_file(
        RunDirectory(run_directory).get_artifact_path(Artifact.LATEST_CHECKPOINT)
    ):
        return {}
    return cached["scenarios"]


def evaluate_held_out(
    run_directory: Path, scenario: ScenarioName, required_metric: str = "survival_rate"
) -> dict[str, float]:
    """Return the cached metrics if they include `required_metric`; otherwise evaluate the run."""
    cached_metrics = read_evaluations(run_directory).get(scenario, {})
    if required_metric in cached_metrics:
        return cached_metrics
    return evaluate_run(run_directory, scenario, reference_directory=run_directory)


def evaluate_run(
    run_directory: Path,
    scenario: ScenarioName,
    reference_directory: Path,
    judge_by: str | None = None,
) -> dict[str, float]:
    """Fly a run's latest policy on the aircraft of `evaluate`, and return its metrics.

    The task, conditions and twin are those of the run in `reference_directory`. `judge_by`
    replaces that task's.
    """
    from hoverpilot.learn.checkpoint import load_checkpoint  # imports torch
    from hoverpilot.pilot.evaluation import fly_fleet
    from hoverpilot.pilot.task_overrides import override_task

    policy = load_checkpoint(run_directory).policy()
    reference = policy.spec
    if reference_directory != run_directory:
        reference = load_checkpoint(reference_directory).spec
    task = get_evaluated_task(reference.task, reference.preset)
    task = override_task(task, judge_by=judge_by or task.judge_by)
    options = SimOptions().inherit_conditions(reference.condition_overrides)
    conditions = options.build_scenario(scenario, reference.twin)
    return fly_fleet(policy, conditions, **get_task_overrides(task, policy.task)).measures()


def store_evaluations(run_directory: Path, scenarios: Iterable[ScenarioName]) -> None:
    """Evaluate the run in each of `scenarios` that is not cached yet, and update the cache."""
    evaluations = read_evaluations(run_directory)
    for scenario in scenarios:
        evaluations[scenario] = evaluate_held_out(run_directory, scenario)
    contents = {
        "checkpoint": hash_file(
            RunDirectory(run_directory).get_artifact_path(Artifact.LATEST_CHECKPOINT)
        ),
        "condition_overrides": _read_condition_overrides(run_directory),
        "scenarios": evaluations,
    }
    write_json(run_directory / _EVALUATIONS_FILE, contents)
