"""The assessment of logged flights against fixed thresholds, without a baseline."""

from hoverpilot.task.metrics import (
    compute_hover_error,
    format_metric,
    get_metric_label,
    get_primary_metric_names,
)
from hoverpilot.task.options import TaskOptions
from hoverpilot.view.findings import Assessment, Finding, Findings, Metrics
from hoverpilot.view.flight_metrics import FlightAnalysis

MAX_STEADY_ERROR_M = 1.0
"""The hover error below which a flight counts as steady."""
SATURATED_TIME_FRACTION = 0.3
"""The fraction of the time at its limit from which a control counts as saturated."""
CHATTER_THRESHOLD = 0.025
"""The mean control change per step, without exploration noise, that counts as oscillating."""


def assess_flights(analysis: FlightAnalysis) -> Assessment:
    """Assess the flights of a run directory that has no training data."""
    metrics = analysis.metrics
    crash_flags = analysis.get_crash_flags()
    findings = find_control_faults(analysis)
    if not findings and not all(crash_flags) and metrics["stick_change_mean"] >= CHATTER_THRESHOLD:
        findings[Finding.OSCILLATING] = describe_chatter(metrics)
    if any(crash_flags):
        findings[Finding.CRASHING] = (
            f"{sum(crash_flags)} of {len(crash_flags)} flights ended in a crash."
        )
    if not findings:
        findings = _assess_accuracy(analysis)
    basis = "This directory has flights and no training. The start of each flight is excluded."
    return Assessment(findings, basis, {"flown": metrics})


def find_control_faults(analysis: FlightAnalysis) -> Findings:
    """Return the findings of sustained oscillation and of control saturation that apply."""
    findings = {}
    if oscillations := analysis.describe_oscillations():
        findings[Finding.OSCILLATING] = f"The logged flight oscillates ({'; '.join(oscillations)})."
    saturated_channels = [
        f"{channel} {fraction:.0%}"
        for channel, fraction in analysis.compute_saturation().items()
        if fraction >= SATURATED_TIME_FRACTION
    ]
    if saturated_channels:
        findings[Finding.SATURATED] = (
            f"A control is at its limit for much of the time ({', '.join(saturated_channels)})."
        )
    return findings


def describe_chatter(metrics: Metrics) -> str:
    """Return a sentence that states the mean control change per step in `metrics`."""
    mean_change = metrics["stick_change_mean"]
    return f"Without noise, the controls change by {mean_change:.3f} per step on average."


def get_error_metric_names(task: TaskOptions) -> list[str]:
    """Return the task's ranking metric if it has one, or else the active axes' p95 errors."""
    if ranking_metric := task.get_ranking_metric():
        return [ranking_metric]
    return [name for name in get_primary_metric_names(task) if "_p95_" in name]


def is_steady(metrics: Metrics) -> bool:
    """Return whether the hover error, without its crash penalty, is below `MAX_STEADY_ERROR_M`."""
    return compute_hover_error(metrics | {"survival_rate": 1}) < MAX_STEADY_ERROR_M


def _assess_accuracy(analysis: FlightAnalysis) -> Findings:
    """Return the findings for flights that have no crash and no control fault."""
    metrics = analysis.metrics
    errors_text = ", ".join(
        f"{get_metric_label(name)} {format_metric(name, metrics)}"
        for name in get_error_metric_names(analysis.task)
    )
    if analysis.task.get_ranking_metric():
        return {Finding.COMPLETED: f"No flight crashed: {errors_text}."}
    evidence = f"Once settled: {errors_text}."
    if not is_steady(metrics):
        return {Finding.DRIFTING: evidence}

    findings = {}
    if max_recovery_s := max(analysis.recovery_times_s):
        subject = "The slowest flight" if len(analysis.recovery_times_s) > 1 else "The aircraft"
        findings[Finding.RECOVERED] = (
            f"{subject} was hovering within 0.5 m after {max_recovery_s:.1f} s."
        )
    findings[Finding.TRACKING if analysis.has_setpoints else Finding.HOVERING] = evidence
    return findings
