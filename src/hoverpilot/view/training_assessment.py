"""The assessment of a training run, by comparing its final metrics with its initial ones."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hoverpilot.flight.state import STEP_S
from hoverpilot.task.metrics import (
    compute_hover_error,
    compute_ranking_key,
    format_metric,
    get_metric_label,
)
from hoverpilot.task.options import TaskOptions
from hoverpilot.view.findings import Assessment, Finding, Findings, Metrics
from hoverpilot.view.flight_assessment import (
    CHATTER_THRESHOLD,
    SATURATED_TIME_FRACTION,
    describe_chatter,
    find_control_faults,
    get_error_metric_names,
    is_steady,
)
from hoverpilot.view.flight_metrics import FlightAnalysis
from hoverpilot.view.runs import SavedRun

RELIABLE_SURVIVAL_RATE = 0.9
"""The minimum survival rate of a policy that has learned the task."""
COLLAPSED_SURVIVAL_RATE = 0.5
"""The final survival rate below which a run is checked for a collapse."""
COLLAPSED_LIFETIME_RATIO = 0.6
"""The ratio of the final to the initial time until a crash, at or below which a run collapsed."""
MIN_CRASH_COUNT = 5
"""The number of crashes needed to estimate a time until a crash."""
MIN_TOTAL_CRASH_RATIO = 4
"""The run's crash count, as a multiple of that of the initial estimate, needed for a comparison."""

IMPROVED_ERROR_RATIO = 0.8
"""The ratio of the final to the initial error, at or below which a run improved."""
MIN_IMPROVEMENT_M = 0.02
SIGNIFICANCE_STANDARD_ERRORS = 3
"""The minimum improvement between training windows, in standard errors."""

MIN_UPDATE_COUNT = 10
MIN_FLIGHT_TIME_S = 60.0
"""The flight time per aircraft needed to assess a run without evaluations."""
WINDOWS_PER_RUN = 10
MIN_WINDOW_UPDATE_COUNT = 2

MINOR_CHATTER_THRESHOLD = 0.01
"""The mean control change per step in an evaluation from which some of its aircraft oscillate."""
REPRESENTATIVE_CHATTER_RATIO = 0.5
"""The evaluation's control change over the logged aircraft's, from which the log is typical."""


def assess_training(run: SavedRun, analysis: FlightAnalysis | None) -> Assessment:
    """Return the findings on `run`: its progress or collapse, and its final control faults.

    Progress is measured between the first and last evaluations, or else between the first and last
    windows. A window is a tenth of the run's updates. A run that is too short for either, or that
    discovers skills, has a finding that states so and no metrics.

    Args:
        run: A training run.
        analysis: A flight of the run's final policy, if one was logged.
    """
    if run.config.get("skills"):
        return Assessment({Finding.NO_HOVER_TASK: "This run discovers skills."}, "", {})
    evaluations = run.get_metric_group("evaluation")
    findings = find_control_faults(analysis) if analysis else {}
    min_improvement_m = MIN_IMPROVEMENT_M

    if _can_compare_evaluations(run, evaluations):
        initial = evaluations.iloc[0].to_dict()
        final = evaluations.iloc[-1].to_dict()
        findings = _revise_control_faults(findings, run, final, analysis)
        basis = _describe_evaluations(run, evaluations.index[-1])
    elif _can_compare_windows(run):
        window_size = _get_window_size(run)
        initial = _compute_window_metrics(run, slice(window_size))
        final = _compute_window_metrics(run, slice(-window_size, None))
        basis = "The first and last tenths of training, with exploration noise."
        significant_improvement_m = SIGNIFICANCE_STANDARD_ERRORS * _compute_standard_error_m(run)
        min_improvement_m = max(min_improvement_m, significant_improvement_m)
    else:
        evidence = f"The run stopped after {run.steps:,} steps, too early for a comparison."
        return Assessment(findings | {Finding.TOO_SHORT: evidence}, "", {})

    if collapse := _describe_collapse(run, evaluations, final):
        findings[Finding.COLLAPSED] = collapse
    else:
        progress = _classify_progress(run.task, initial, final, min_improvement_m)
        has_control_fault = Finding.OSCILLATING in findings or Finding.SATURATED in findings
        if progress is Finding.NOT_IMPROVED or not has_control_fault:
            findings[progress] = _describe_progress(run, initial, final)
    ordered_findings = {finding: findings[finding] for finding in Finding if finding in findings}
    return Assessment(ordered_findings, basis, {"at the start": initial, "at the end": final})


def _can_compare_evaluations(run: SavedRun, evaluations: pd.DataFrame) -> bool:
    """Return whether `run` was evaluated at step 0, and again in its second half."""
    if len(evaluations) < 2 or evaluations.index[0] != 0:
        return False
    return 0 < run.steps <= 2 * evaluations.index[-1]


def _can_compare_windows(run: SavedRun) -> bool:
    """Return whether `run` has enough updates and flight time, and logs its ranking metric."""
    updates = run.get_metric_group("flight")
    if len(updates) < MIN_UPDATE_COUNT:
        return False
    if run.task.get_ranking_metric() not in (None, "survival_rate", *updates.columns):
        return False
    flight_time_s = _count_steps_per_update(run).sum() * STEP_S / run.config["aircraft"]
    return flight_time_s >= MIN_FLIGHT_TIME_S


def _describe_evaluations(run: SavedRun, final_step: int) -> str:
    """Return the basis of an assessment whose last evaluation was at `final_step`."""
    conditions = f"flown without noise before training and after {final_step:,} steps"
    if run.backend.capabilities.is_real_time:
        return (
            f"{run.config['eval_episodes']} episodes over the link, {conditions}. Consecutive "
            "episodes are not independent, so the result is only indicative."
        )
    return f"The same seeded built-in aircraft, {conditions}."


def _revise_control_faults(
    logged_faults: Findings, run: SavedRun, final: Metrics, analysis: FlightAnalysis | None
) -> Findings:
    """Revise the faults in the log, which has one aircraft, by the `final` evaluation of all."""
    if not final["survival_rate"]:  # The control metrics then describe only the crashes.
        return logged_faults
    findings = {}
    mean_change = final["stick_change_mean"]
    has_one_aircraft = run.config["aircraft"] == 1
    is_log_oscillating = Finding.OSCILLATING in logged_faults
    is_log_representative = has_one_aircraft or (
        analysis is not None
        and mean_change >= REPRESENTATIVE_CHATTER_RATIO * analysis.metrics["stick_change_mean"]
    )
    evidence = logged_faults.get(Finding.OSCILLATING, describe_chatter(final))
    if mean_change >= CHATTER_THRESHOLD or (is_log_oscillating and is_log_representative):
        findings[Finding.OSCILLATING] = evidence
    elif is_log_oscillating or (mean_change >= MINOR_CHATTER_THRESHOLD and not has_one_aircraft):
        findings[Finding.OSCILLATING_ON_SOME_AIRCRAFT] = evidence

    # The metric is a mean over the active channels. Their sum also detects a single saturated one.
    saturation = final["stick_saturation"]
    if saturation * len(run.task.mode.channels) >= SATURATED_TIME_FRACTION:
        findings[Finding.SATURATED] = logged_faults.get(
            Finding.SATURATED, f"{saturation:.0%} of the control outputs are at a limit."
        )
    return findings


def _classify_progress(
    task: TaskOptions, initial: Metrics, final: Metrics, min_improvement_m: float
) -> Finding:
    """Return `LEARNED`, `PARTLY_LEARNED` or `NOT_IMPROVED`."""
    # If every aircraft crashed, a smaller error only describes where they crashed.
    if not (_has_improved(task, initial, final, min_improvement_m) and final["survival_rate"]):
        return Finding.NOT_IMPROVED
    is_reliable = final["survival_rate"] >= RELIABLE_SURVIVAL_RATE
    if is_reliable and (task.get_ranking_metric() or is_steady(final)):
        return Finding.LEARNED
    return Finding.PARTLY_LEARNED


def _has_improved(
    task: TaskOptions, initial: Metrics, final: Metrics, min_improvement_m: float
) -> bool:
    """Compare by the task's ranking metric if it has one, or else by the hover error."""
    if task.get_ranking_metric():
        initial_crash_rank, initial_value = compute_ranking_key(initial, task)
        required_value = initial_value - (1 - IMPROVED_ERROR_RATIO) * abs(initial_value)
        return compute_ranking_key(final, task) < (initial_crash_rank, required_value)
    initial_error_m = compute_hover_error(initial)
    max_error_m = min(IMPROVED_ERROR_RATIO * initial_error_m, initial_error_m - min_improvement_m)
    return compute_hover_error(final) <= max_error_m


def _describe_progress(run: SavedRun, initial: Metrics, final: Metrics) -> str:
    """Return a sentence with the initial and final survival rate and errors."""
    changes = []
    for name in dict.fromkeys(["survival_rate", *get_error_metric_names(run.task)]):
        initial_text = format_metric(name, initial)
        final_text = format_metric(name, final)
        if {initial_text, final_text} != {"crashed"}:
            changes.append(f"{get_metric_label(name)} went from {initial_text} to {final_text}")
    text = "; ".join(changes)
    sentence = f"{text[0].upper()}{text[1:]}."
    if "init_from" in run.config:
        sentence += " The initial policy came from --init-from, and may already have flown well."
    return sentence


def _describe_collapse(run: SavedRun, evaluations: pd.DataFrame, final: Metrics) -> str | None:
    """Return the evidence that training made the policy crash more, or None if it did not."""
    final_rate = final["survival_rate"]
    if final_rate >= COLLAPSED_SURVIVAL_RATE:
        return None
    max_rate = evaluations["survival_rate"].max() if len(evaluations) else 0.0
    if max_rate >= RELIABLE_SURVIVAL_RATE:
        return f"Survival fell from {max_rate:.0%} to {final_rate:.0%} during the run."
    lifetimes_s = _estimate_lifetimes_s(run)
    if lifetimes_s is None:
        return None
    initial_s, final_s = lifetimes_s
    if final_s > COLLAPSED_LIFETIME_RATIO * initial_s:
        return None
    return (
        f"The policy learned to crash sooner: after {final_s:.1f} s, against {initial_s:.1f} s "
        "initially."
    )


def _estimate_lifetimes_s(run: SavedRun) -> tuple[float, float] | None:
    """Return the initial and the final time until a crash, or None if crashes are too few."""
    step_counts = _count_steps_per_update(run)
    crash_counts = run.get_metric_group("episodes")["failures"].to_numpy()
    aircraft_count = run.config["aircraft"]
    # All aircraft start together, so the initial estimate is the time until half have crashed.
    initial_crash_count = max(aircraft_count / 2, MIN_CRASH_COUNT)
    last_window = slice(-_get_window_size(run), None)
    final_crash_count = crash_counts[last_window].sum()
    if final_crash_count < MIN_CRASH_COUNT:
        return None
    if crash_counts.sum() < MIN_TOTAL_CRASH_RATIO * initial_crash_count:
        return None
    initial_step_count = np.interp(
        initial_crash_count, np.r_[0, crash_counts.cumsum()], np.r_[0, step_counts.cumsum()]
    )
    initial_s = STEP_S * initial_step_count / max(aircraft_count, initial_crash_count)
    final_s = STEP_S * step_counts[last_window].sum() / final_crash_count
    return initial_s, final_s


def _get_window_size(run: SavedRun) -> int:
    """Return the number of updates in a window."""
    return max(MIN_WINDOW_UPDATE_COUNT, len(run.get_metric_group("flight")) // WINDOWS_PER_RUN)


def _compute_standard_error_m(run: SavedRun) -> float:
    """Return the standard error of the difference between the hover errors of two windows.

    It is estimated from the variance between the updates in the second half of `run`.
    """
    updates = run.get_metric_group("flight").assign(survival_rate=1.0).to_dict("records")
    errors_m = [compute_hover_error(update) for update in updates[len(updates) // 2 :]]
    return float(np.std(errors_m, ddof=1) * np.sqrt(2 / _get_window_size(run)))


def _count_steps_per_update(run: SavedRun) -> NDArray[np.int64]:
    """Return the number of environment steps in each update.

    It is limited to the rollout size, as a run resumed on another plant starts after step 0.
    """
    rollout_size = run.config["aircraft"] * run.config["rollout_steps"]
    return np.diff(run.get_metric_group("flight").index, prepend=0).clip(max=rollout_size)


def _compute_window_metrics(run: SavedRun, updates: slice) -> Metrics:
    """Return the survival rate and the mean flight metrics over `updates`."""
    episode_totals = run.get_metric_group("episodes").iloc[updates].sum()
    survival_rate = 1 - episode_totals["failures"] / max(episode_totals["count"], 1)
    flight_means = run.get_metric_group("flight").iloc[updates].mean().to_dict()
    return {"survival_rate": survival_rate} | flight_means
