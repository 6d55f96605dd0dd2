"""The settings and metrics of one run, as `compare` uses them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.experiments.setting_tables import flatten_settings
from hoverpilot.lab.jobs.evaluations import evaluate_held_out, evaluate_run
from hoverpilot.learn.evaluation_task import FLIGHT_SETTINGS
from hoverpilot.learn.settings import SINGLE_RUN_FIELDS, Settings
from hoverpilot.sim.conditions import ScenarioName
from hoverpilot.task.options import TaskOptions
from hoverpilot.view.runs import SavedRun, read_run

FINAL_FRACTION = 0.1
"""Without a scenario, metrics are averaged over this final fraction of the training steps."""
COMMIT_KEY = "commit"
"""The pseudo-setting that identifies the code that trained a run."""
IGNORED_SETTINGS = frozenset({"seed", "host", "port", "max_wait_s", "eval_episodes", "evaluations"})
"""Settings that may differ between the runs of one variant."""

_STANDARD_METRICS = (
    "survival_rate",
    "radial_p95_m",
    "longitudinal_p95_m",
    "lateral_p95_m",
    "altitude_p95_m",
    "roll_error_p95_deg",
    "stick_change_mean",
)
_TASK_SETTINGS = (*FLIGHT_SETTINGS, "airframe", "init_from", "observe", "stages")
"""Runs that agree in these are evaluated on the same task. A twin may come from `init_from`."""


@dataclass(frozen=True)
class MeasuredRun:
    run: SavedRun
    settings: dict[str, Any]
    """Every setting except `IGNORED_SETTINGS`, with dotted names such as `reward.position`."""
    learning_curve: pd.Series
    """The ranking metric during training, indexed by environment steps."""
    metrics: dict[str, float]
    within_run_std: dict[str, float]
    """Standard deviations across updates, for those `metrics` that are means over updates."""


def _has_same_task(run: SavedRun, reference: SavedRun) -> bool:
    """Return whether `run`'s stored evaluations are certain to be on the task of `reference`."""
    defaults = Settings.parse({}).to_flat_dict(mode="json")
    return all(
        run.config.get(name, defaults[name]) == reference.config.get(name, defaults[name])
        for name in _TASK_SETTINGS
    )


def _get_compared_settings(run: SavedRun) -> dict[str, Any]:
    """Return `MeasuredRun.settings`. Settings that an earlier release lacked have defaults."""
    defaults = Settings.parse({}).to_flat_dict(
        mode="json", exclude_none=True, exclude=SINGLE_RUN_FIELDS
    )
    settings = {
        name: value
        for name, value in flatten_settings(defaults | run.config).items()
        if name not in IGNORED_SETTINGS
    }
    provenance = run.provenance
    settings[COMMIT_KEY] = provenance.get(COMMIT_KEY) or provenance["versions"]["hoverpilot"]
    if not run.summary:
        settings["timesteps"] = run.steps
    return settings


def measure_run(
    directory: Path, scenario: ScenarioName | None, ranking_task: TaskOptions, reference: SavedRun
) -> MeasuredRun:
    """Read the run in `directory` and compute its metrics.

    Args:
        directory: A run directory.
        scenario: The scenario in which to evaluate the latest checkpoint. If None, the metrics
            are means over the last `FINAL_FRACTION` of training.
        ranking_task: The task whose `judge_by` defines the ranking metric.
        reference: The run whose task the policy flies in `scenario`.
    """
    run = read_run(directory)
    metric_name = ranking_task.get_ranking_metric() or ""
    flight_metrics = run.get_metric_group("flight")
    episodes = run.get_metric_group("episodes")
    if flight_metrics.empty or not run.config:
        raise HoverpilotError(f"{directory} has no training metrics; leave it out.")
    curves = flight_metrics.assign(survival_rate=1 - episodes["failures"] / episodes["count"])
    ranking_definition = ranking_task.get_metric_terms().get(metric_name)
    has_same_definition = run.task.get_metric_terms().get(metric_name) == ranking_definition

    standard_deviations: dict[str, float] = {}
    if scenario and has_same_definition and _has_same_task(run, reference):
        metrics = evaluate_held_out(directory, scenario, metric_name)
    elif scenario:
        metrics = evaluate_run(directory, scenario, reference.directory, ranking_task.judge_by)
    else:
        is_final = curves.index > (1 - FINAL_FRACTION) * run.steps
        totals = episodes[is_final].sum()
        metrics = curves[is_final].mean().to_dict()
        metrics["survival_rate"] = float(1 - totals["failures"] / max(totals["count"], 1))
        standard_deviations = curves[is_final].std().dropna().to_dict()

    # A metric that needs whole episodes is logged only by the evaluations during training.
    evaluations = run.get_metric_group("evaluation")
    evaluation_curve = pd.Series()
    if has_same_definition and metric_name in evaluations:
        evaluation_curve = evaluations[metric_name].dropna()
    if metric_name not in metrics:
        if evaluation_curve.empty:
            raise HoverpilotError(
                f"{directory} did not log {ranking_task.judge_by}; add --scenario to evaluate it."
            )
        metrics[metric_name] = float(evaluation_curve.iloc[-1])
    if metric_name in curves:
        learning_curve = curves[metric_name]
    else:
        learning_curve = evaluation_curve.rename(metric_name).rename_axis("steps")

    names = (*_STANDARD_METRICS, metric_name)
    return MeasuredRun(
        run,
        _get_compared_settings(run),
        learning_curve,
        {name: metrics[name] for name in names},
        {name: standard_deviations[name] for name in names if name in standard_deviations},
    )
