"""Detection of a sustained oscillation in a signal, from its autocorrelation."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hoverpilot.flight.state import STEP_S, Floats

MIN_SAMPLE_COUNT = 16
MIN_CYCLE_COUNT = 3
MIN_CORRELATION = 0.6
"""The minimum autocorrelation at one period and at two. Gusts alone can cause the first."""
MIN_AMPLITUDE_RATIO = 0.6
"""The second half's amplitude over the first half's. A lower ratio is a decaying transient."""


class Oscillation(NamedTuple):
    amplitude: float
    """In the unit of the signal, over its second half."""
    period_s: float


def find_oscillation(signal: Floats, min_amplitude: float) -> Oscillation | None:
    """Return the periodic, undamped oscillation in `signal`, or None if it has none.

    Args:
        signal: Shape (steps,), sampled every `STEP_S`. Its linear trend is ignored.
        min_amplitude: The smallest amplitude to report, in the unit of `signal`.
    """
    sample_count = len(signal)
    if sample_count < MIN_SAMPLE_COUNT:
        return None
    normalized_time = np.linspace(-1, 1, sample_count)
    detrended = signal - np.polyval(np.polyfit(normalized_time, signal, 1), normalized_time)
    first_half_std, second_half_std = (half.std() for half in np.array_split(detrended, 2))
    amplitude = np.sqrt(2) * second_half_std
    if amplitude < min_amplitude or second_half_std < MIN_AMPLITUDE_RATIO * first_half_std:
        return None

    autocorrelation = _compute_autocorrelation(detrended)
    lags = np.arange(sample_count // MIN_CYCLE_COUNT + 1)
    correlation = autocorrelation[lags]
    is_after_trough = np.maximum.accumulate(correlation < -MIN_CORRELATION / 2)
    is_decreasing = np.append(np.diff(correlation) < 0, False)
    is_periodic = (correlation > MIN_CORRELATION) & (autocorrelation[2 * lags] > MIN_CORRELATION)
    peak_lags = np.flatnonzero(is_after_trough & is_decreasing & is_periodic)
    if len(peak_lags) == 0:
        return None
    return Oscillation(float(amplitude), float(peak_lags[0] * STEP_S))


def _compute_autocorrelation(signal: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return the unbiased, normalized autocorrelation of a zero-mean `signal` at each lag."""
    sample_count = len(signal)
    power_spectrum = abs(np.fft.rfft(signal, 2 * sample_count)) ** 2
    overlap_counts = np.arange(sample_count, 0, -1)
    return np.fft.irfft(power_spectrum)[:sample_count] / overlap_counts / signal.var()
