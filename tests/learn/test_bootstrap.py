from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hoverpilot.learn.bootstrap import (
    compute_bootstrap_metrics,
    compute_percentile_interval,
    sample_bootstrap_counts,
)
from hoverpilot.pilot.episodes import Flights
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import ROW_COUNT, Termination


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 999), st.integers(1, 12), st.integers(1, 60), st.sampled_from([0, 0.1, 0.9]))
def test_bootstrap_metrics_match_explicit_resampling(seed, flight_count, step_count, crash_rate):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(ROW_COUNT, step_count, flight_count)) * rng.random(flight_count)
    table = table.astype(np.float32)
    crashed = rng.random(flight_count) < crash_rate
    terminations = np.where(crashed, Termination.crash, Termination.time_limit)
    step_counts = np.full(flight_count, step_count)
    task = TaskOptions(control_mode="all")
    flights = Flights(task, table, terminations, step_counts, step_count // 2)

    counts = sample_bootstrap_counts(flight_count, rng)[:3]
    bootstrap_metrics = compute_bootstrap_metrics(flights, counts)
    for resample_index, resample_counts in enumerate(counts):
        indices = np.repeat(np.arange(flight_count), resample_counts.astype(int))
        resample = replace(flights, table=table[:, :, indices], termination=terminations[indices])
        expected = resample.measures()
        for name, values in bootstrap_metrics.items():
            assert values[resample_index] == pytest.approx(expected[name], rel=1e-4, abs=1e-6), name


def test_false_positive_rate_is_near_five_percent_with_few_flights():
    flight_count = 8
    rng = np.random.default_rng(0)
    counts = sample_bootstrap_counts(flight_count, rng)
    estimates = [
        compute_percentile_interval(sample.mean(), counts @ sample / flight_count, flight_count)
        for sample in rng.normal(size=(400, flight_count))
    ]
    assert 0.02 < np.mean([estimate.excludes_zero for estimate in estimates]) < 0.09


def test_single_flight_has_no_interval():
    assert compute_percentile_interval(1.0, np.ones(9), 1).low is None
