"""Bootstrap confidence intervals for the metrics of a batch of flights.

The steps of one flight are strongly correlated, so the bootstrap resamples whole flights.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

from hoverpilot.flight.state import Floats
from hoverpilot.learn.confidence_intervals import LOWER_QUANTILE, Estimate
from hoverpilot.pilot.episodes import Flights
from hoverpilot.task.metrics import (
    compute_penalized_errors,
    compute_per_flight_metrics,
    detect_successes,
)
from hoverpilot.task.rows import Feature

RESAMPLE_COUNT = 2000
_ERROR_QUANTILE = 0.95
_MAX_THRESHOLD_COUNT = 1024


def sample_bootstrap_counts(flight_count: int, rng: np.random.Generator) -> Floats:
    """Return how often each resample contains each flight, (RESAMPLE_COUNT, flight_count).

    Using the same counts for two policies gives a paired comparison.
    """
    probabilities = np.full(flight_count, 1 / flight_count)
    return rng.multinomial(flight_count, probabilities, RESAMPLE_COUNT).astype(np.float32)


def compute_bootstrap_metrics(flights: Flights, counts: Floats) -> dict[str, Floats]:
    """Return each metric of `flights.measures()` for every resample, a row of `counts`."""
    settled_table = flights.table[:, flights.settling_steps :]
    crashed = flights.crashed
    survivor_counts = counts * ~crashed
    metrics: dict[str, Floats] = {"survival_rate": survivor_counts.mean(1)}
    if flights.task.has_success_termination:
        metrics["success_rate"] = (counts * detect_successes(flights.table)).mean(1)
    for name, errors in compute_penalized_errors(settled_table, flights.mode, crashed).items():
        metrics[name] = _compute_resampled_quantiles(errors, counts)

    per_flight = compute_per_flight_metrics(flights.table, flights.task, flights.settling_steps)
    change_rows = [Feature[f"{channel}_change"] for channel in flights.mode.channels]
    per_flight["stick_change_mean"] = abs(settled_table[change_rows]).mean((0, 1))
    # These metrics average over the surviving flights, or over all flights if none survived.
    weights = np.where(metrics["survival_rate"][:, None] > 0, survivor_counts, counts)
    for name, values in per_flight.items():
        metrics[name] = weights @ values / weights.sum(1)
    return metrics


def compute_percentile_interval(
    value: float, resampled_values: NDArray[np.floating], flight_count: int
) -> Estimate:
    """Return `value` with the expanded percentile interval (Hesterberg, 2015).

    The plain percentile interval is too narrow for a small `flight_count`, so its tail probability
    is reduced to match Student's t distribution.
    """
    if flight_count < 2:
        return Estimate(value)
    t_quantile = stdtrit(flight_count - 1, LOWER_QUANTILE)
    tail_probability = ndtr(t_quantile * np.sqrt(flight_count / (flight_count - 1)))
    low, high = np.quantile(resampled_values, [tail_probability, 1 - tail_probability]).tolist()
    return Estimate(value, low, high)


def _compute_resampled_quantiles(errors: Floats, counts: Floats) -> Floats:
    """Return the 95th percentile of the (step_count, flight_count) `errors` in each resample.

    Each flight's cumulative histogram is computed once, on common thresholds. That of a resample
    is their sum, weighted by its row of `counts`.
    """
    sorted_errors = np.sort(errors.T)
    quantile_index = int(_ERROR_QUANTILE * sorted_errors.shape[1])
    # A resample's quantile lies between the minimum and the maximum of the flights' quantiles.
    flight_quantiles = sorted_errors[:, max(quantile_index - 1, 0) : quantile_index + 2]
    is_in_range = (sorted_errors >= flight_quantiles.min()) & (
        sorted_errors <= flight_quantiles.max()
    )
    candidates = np.sort(sorted_errors[is_in_range])
    threshold_indices = np.linspace(0, len(candidates) - 1, _MAX_THRESHOLD_COUNT).astype(int)
    thresholds = np.unique(candidates[threshold_indices])
    cumulative_counts = np.array(
        [np.searchsorted(flight, thresholds, "right") for flight in sorted_errors], np.float32
    )
    quantile_rank = round(_ERROR_QUANTILE * (errors.size - 1))
    return thresholds[np.argmax(counts @ cumulative_counts > quantile_rank, axis=1)]
