"""Metric values, formatting and ranking, on synthetic feature tables."""

import numpy as np
import pytest

from hoverpilot.task.metrics import (
    compute_flight_metrics,
    compute_ranking_key,
    format_metric,
    get_primary_metric_names,
)
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import ROW_COUNT, Feature

TIME_S = 0.02 * np.arange(1, 501)[:, None]
SETTLING_STEPS = 250


def compute_metrics(crashed=(False, False), task=None, **rows):
    """Return the metrics of 10 s flights with the feature values in `rows`, and 0 elsewhere."""
    table = np.zeros((ROW_COUNT, len(TIME_S), len(crashed)), np.float32)
    for name, values in (rows | {"time_s": TIME_S}).items():
        table[Feature[name]] = values
    return compute_flight_metrics(table, task or TaskOptions(), np.array(crashed), SETTLING_STEPS)


def test_summary_reports_crashes_and_omits_locked_axes():
    task = TaskOptions(control_mode="elevator")
    metrics = compute_metrics((True, False), task, radial_m=0.02)
    assert (metrics["altitude_p95_m"], metrics["roll_error_p95_deg"]) == (0, 0)
    assert {name: format_metric(name, metrics) for name in get_primary_metric_names(task)} == {
        "survival_rate": "50.0%",
        "radial_p95_m": "crashed",
        "recovery_s": "0.0 s",
        "stick_change_mean": "0.0000",
        "stick_swing": "0.000",
    }
    assert (
        format_metric("radial_p95_m", compute_metrics([True] + [False] * 30, radial_m=0.02))
        == "0.020 m"
    )
    all_crashed = compute_metrics((True, True), task)
    assert {format_metric(name, all_crashed) for name in get_primary_metric_names(task)[1:]} == {
        "crashed"
    }


@pytest.mark.parametrize(
    ("recovery_times_s", "expected"),
    [([2, 4], "3.0 s"), ([2, 99], "over 6.0 s"), ([99, 99], "never")],
)
def test_recovery_time_is_the_last_time_outside_the_tolerance(recovery_times_s, expected):
    # The error is 0 for the first second, and then 1 m until the recovery time.
    error_m = (TIME_S > 1) & (np.array(recovery_times_s) >= TIME_S)
    assert format_metric("recovery_s", compute_metrics(radial_m=error_m)) == expected


def test_stick_swing_measures_amplitude_and_ignores_trim_drift():
    oscillating = compute_metrics(
        elevator=0.85 * np.sin(2 * np.pi * 3 * TIME_S), rudder=np.sin(20 * TIME_S)
    )
    assert oscillating["stick_swing"] == pytest.approx(0.85, rel=0.02)
    assert compute_metrics(elevator=TIME_S / 10)["stick_swing"] < 0.015


def test_peak_and_final_metrics_include_the_settling_time():
    progress = np.minimum(TIME_S / 4, 1)
    rows = {"roll_total_deg": -360 * progress, "altitude_error_m": 2 * np.sin(np.pi * progress)}
    metrics = compute_metrics(**rows, radial_m=1 - 0.9 * progress)
    names = ("roll_total_deg", "peak_altitude_m", "altitude_p95_m", "final_radial_m")
    assert [metrics[name] for name in names] == pytest.approx([-360, 2, 0, 0.1], abs=1e-3)


@pytest.mark.parametrize(
    ("aggregation", "expected"),
    [("mean", 4.51), ("p95", 6.76), ("max", 7), ("min", -2.98), ("final", 7), ("since", 3)],
)
def test_custom_metric_aggregates_over_survivors(aggregation, expected):
    custom_metrics = {"custom": {"expression": "height_error", "over": aggregation}}
    task = TaskOptions(observe={"height_error": "height_m - 3"}, measures=custom_metrics)
    metrics = compute_metrics((False, True), task, height_m=TIME_S * [1, 50])
    assert metrics["custom"] == pytest.approx(expected, abs=0.021)
    assert get_primary_metric_names(task)[-1] == "custom"


def test_ranking_metric_orders_policies_with_similar_survival():
    def rank_flights(**settings):
        task = TaskOptions(control_mode="all", **settings)
        flights = {
            "stationary": compute_metrics(task=task, height_m=2, tilt_deg=5),
            "high": compute_metrics([True] + [False] * 99, task, height_m=3, altitude_error_m=1),
            "crashed": compute_metrics((True, False), task, height_m=3),
        }
        return sorted(flights, key=lambda name: compute_ranking_key(flights[name], task))

    assert rank_flights() == ["stationary", "high", "crashed"]
    custom_metrics = {"mean_height": {"expression": "height_m", "higher_is_better": True}}
    for criterion in ("abs(height_m - 3)", "Tilt_P95_deg", "mean_height"):
        assert rank_flights(judge_by=criterion, measures=custom_metrics) == [
            "high",
            "stationary",
            "crashed",
        ]
