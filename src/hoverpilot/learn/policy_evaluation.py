"""The `evaluate` command and function: they load policies and report their comparison."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from hoverpilot.learn.confidence_intervals import get_number_format
from hoverpilot.learn.evaluation_options import EvaluateArguments
from hoverpilot.learn.evaluation_task import describe_task, get_evaluated_task, get_task_overrides
from hoverpilot.learn.loading import load_policy
from hoverpilot.learn.plugins import load_plugins
from hoverpilot.learn.policy_comparison import Comparison, PolicyResult, compare_policies
from hoverpilot.pilot.policies import FunctionPolicy, Policy, convert_to_policy, is_onnx
from hoverpilot.pilot.task_overrides import override_task
from hoverpilot.sim.conditions import ScenarioName
from hoverpilot.task.metrics import (
    compute_ranking_key,
    format_metric,
    get_metric_label,
    get_primary_metric_names,
)
from hoverpilot.task.options import TaskOptions
from hoverpilot.view.tables import format_table

FORMAT_VERSION = 1
REAL_TIME_NOTE = (
    "Real-time episodes are consecutive parts of one flight, so they are not independent, and the "
    "policies had different initial states: the intervals may be too narrow."
)


def evaluate(*policies: Any, **settings: Any) -> dict[str, Any]:
    """Evaluate `policies`, and return the object that `evaluate --json` prints.

    Args:
        policies: Each is a path, a loaded policy, or a function or `nn.Module` from
            observations to actions, both with one row for each aircraft.
        settings: The command's flags, where `sim` defaults to "builtin", and the task's settings.
            The task defines what a function observes; a trained policy keeps its observations.
    """
    names = [
        str(policy) if isinstance(policy, str | Path) else f"policy {index}"
        for index, policy in enumerate(policies)
    ]
    defaults = {"sim": "builtin", "checkpoint": names}
    task_only_names = TaskOptions.model_fields.keys() - EvaluateArguments.model_fields.keys()
    task_settings = {name: settings.pop(name) for name in task_only_names & settings.keys()}
    options = EvaluateArguments.parse(defaults | settings, "evaluate()")
    named_policies = {
        name: _prepare_policy(policy, options, task_settings)
        for name, policy in zip(names, policies, strict=True)
    }
    return serialize_evaluation(options, compare_policies(options, named_policies))


def _prepare_policy(
    source: Any, options: EvaluateArguments, task_settings: dict[str, Any]
) -> Policy:
    """Return the policy of `source`, on its own task as changed by `task_settings`."""
    mode_settings = options.model_dump(include={"control_mode"}, exclude_none=True)
    is_path = isinstance(source, str | Path)
    if is_path and not (task_settings and is_onnx(Path(source))):
        policy = load_policy(source, options.control_mode)
    else:
        policy = convert_to_policy(source, **mode_settings, **task_settings)
    has_new_task = isinstance(policy, FunctionPolicy) and policy is not source
    if has_new_task or not task_settings:
        return policy
    stored_task = get_evaluated_task(policy.task, policy.spec.preset)
    judge_by = options.judge_by or stored_task.judge_by
    task = override_task(stored_task, **task_settings, judge_by=judge_by)
    overrides = get_task_overrides(task, policy.task)
    return policy.copy_with_task(override_task(policy.task, **overrides))


def evaluate_policies(options: EvaluateArguments) -> list[PolicyResult]:
    """Load the policies that `options.checkpoint` lists, and compare them."""
    policies = {path: load_policy(path, options.control_mode) for path in options.checkpoint}
    for path, policy in policies.items():
        for plugin in load_plugins().values():
            plugin.check_evaluable(policy.spec, path)
    return compare_policies(options, {str(path): policy for path, policy in policies.items()})


def serialize_evaluation(options: EvaluateArguments, results: list[PolicyResult]) -> dict[str, Any]:
    """Return the JSON report. The keys of a single result are repeated at the top level."""
    entries = [_serialize_result(result) for result in results]
    report: dict[str, Any] = {"format": FORMAT_VERSION}
    if len(entries) == 1:
        report |= entries[0]
    sampling_options = {"episodes"} if options.is_real_time else {"aircraft", "seed"}
    report |= options.model_dump(include={"sim", *sampling_options})
    report["episode_s"] = options.flight_duration_s
    if options.is_real_time:
        report["note"] = REAL_TIME_NOTE
    return report | {
        "task": asdict(results[0].shared_task),
        "judge_by": results[0].task.judge_by,
        "best": _find_best_policies(results),
        "results": entries,
    }


def format_evaluation(options: EvaluateArguments, results: list[PolicyResult]) -> str:
    """Return the text report: a table for each result, then the ranking and the method."""
    lines = []
    if any(result.first_policy for result in results):
        criterion = results[0].task.judge_by or "survival and position error"
        for scenario, name in _find_best_policies(results).items():
            lines.append(f"By {criterion}, the best in {scenario} is {name}.")

    task = results[0].shared_task
    lines.append(f"Each policy flew {describe_task(task.source, task.settings)}.")
    for name in task.trained_on_other_task:
        lines.append(f"{name} was trained on another task or airframe; list it first to use that.")

    duration = f"{options.flight_duration_s:g} s"
    if options.is_real_time:
        lines.append(f"Each policy flew {options.episodes} episodes of {duration}.")
        lines.append(REAL_TIME_NOTE)
    else:
        lines.append(
            f"Each policy flew the same {options.aircraft} aircraft for {duration}, "
            "measured over the second half."
        )
    lines.append("Differences have 95% intervals; * marks those that exclude zero.")
    return "\n\n".join([*map(_format_result, results), "\n".join(lines)])


def _find_best_policies(results: list[PolicyResult]) -> dict[ScenarioName, str]:
    """Return the best policy's name for each scenario, or nothing if the control modes differ."""
    if len({result.task.control_mode for result in results}) > 1:
        return {}
    worst_first = sorted(
        results, key=lambda result: compute_ranking_key(result.metrics, result.task), reverse=True
    )
    return {result.scenario: result.policy_name for result in worst_first}  # the last entry remains


def _serialize_result(result: PolicyResult) -> dict[str, Any]:
    """Return one entry of the JSON report's "results"."""
    baseline = asdict(result.baseline)
    autopilot = asdict(result.autopilot)
    first_policy = asdict(result.first_policy) if result.first_policy else {}
    return {
        "checkpoint": result.policy_name,
        "scenario": result.scenario,
        "flown": result.aircraft_description,
        "baseline_kind": baseline["label"],
        "baseline": baseline["metrics"],
        "differences": baseline["differences"],
        "autopilot": autopilot["metrics"],
        "differences_from_autopilot": autopilot["differences"],
        "first": first_policy.get("label"),
        "first_measures": first_policy.get("metrics", {}),
        "differences_from_first": first_policy.get("differences", {}),
        **result.metrics,
        "control_mode": result.task.control_mode,
    }


def _format_result(result: PolicyResult) -> str:
    """Return a title and a table with one row for each primary metric."""
    baselines = [result.baseline, result.autopilot]
    comparisons = [*baselines, result.first_policy] if result.first_policy else baselines
    header = ["", *(baseline.label for baseline in baselines), "trained"]
    header += [f"minus {comparison.label}  " for comparison in comparisons]
    rows = [header]
    for name in get_primary_metric_names(result.task):
        row = [get_metric_label(name)]
        row += [format_metric(name, baseline.metrics) for baseline in baselines]
        row.append(format_metric(name, result.metrics))
        row += [_format_difference(name, result.metrics, comparison) for comparison in comparisons]
        rows.append(row)
    title = f"{result.policy_name} ({result.task.control_mode}) in {result.scenario}"
    return f"{title}, on {result.aircraft_description}\n{format_table(rows)}"


def _format_difference(metric_name: str, metrics: dict[str, float], comparison: Comparison) -> str:
    """Return a difference and its interval, with an asterisk if it is significant.

    The result is empty if either value is the penalty for a crash, which is not a measurement.
    """
    values = (format_metric(metric_name, metrics), format_metric(metric_name, comparison.metrics))
    if metric_name not in comparison.differences or "crashed" in values:
        return ""
    difference = comparison.differences[metric_name]
    format_spec = get_number_format(metric_name)
    is_significant = difference.is_nonzero_when_formatted(format_spec) and difference.excludes_zero
    return difference.format_interval(format_spec) + (" *" if is_significant else "  ")
