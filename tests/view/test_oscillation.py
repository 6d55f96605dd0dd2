import numpy as np
import pytest
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st

from hoverpilot.flight.state import STEP_S
from hoverpilot.view.oscillation import find_oscillation

MIN_AMPLITUDE = 2.5


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.floats(0.16, 4.0), st.floats(3, 30), st.integers(0, 1000))
def test_noisy_sinusoid_is_detected_but_noise_and_a_transient_are_not(period_s, amplitude, seed):
    time_s = STEP_S * np.arange(750)
    noise = np.random.default_rng(seed).normal(0, amplitude / 4, len(time_s))
    sinusoid = amplitude * np.sin(2 * np.pi * time_s / period_s + seed)
    oscillation = find_oscillation(sinusoid + noise + time_s, MIN_AMPLITUDE)
    assert oscillation.period_s == pytest.approx(period_s, rel=0.1, abs=STEP_S)
    assert oscillation.amplitude == pytest.approx(amplitude, rel=0.25)
    assert find_oscillation(10 * noise, MIN_AMPLITUDE) is None
    assert find_oscillation(20 * sinusoid * np.exp(-time_s / 4), MIN_AMPLITUDE) is None


def test_false_positive_rate_is_below_5_percent_for_a_damped_gust_response():
    pole = 0.98 * np.exp(2j * np.pi * STEP_S / 2.0)  # A period of 2 s and a damping ratio of 0.3.
    gusts = np.random.default_rng(0).standard_normal((400, 600))
    responses = scipy.signal.lfilter([1], np.poly([pole, pole.conjugate()]), gusts)[:, -375:]
    assert sum(find_oscillation(response, MIN_AMPLITUDE) is not None for response in responses) < 20
