"""The excitation signal of a flight test: random pulses of alternating sign on each control."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hoverpilot.flight.state import Floats
from hoverpilot.identification.channel_check import ChannelFinding
from hoverpilot.identification.kinematics import CHANNEL_COUNT

TARGET_ACCELERATIONS = np.array([100.0, 50.0, 2.0, 50.0])
"""For each axis, the acceleration that a pulse should cause, in deg/s^2 or m/s^2."""
MIN_AMPLITUDE = 0.06
"""Large enough to leave a dead band."""
MAX_AMPLITUDE = 0.35
AMPLITUDE_SCALE_RANGE = (0.6, 1.0)
MIN_PULSE_DURATION_S = 0.06
DEFAULT_MAX_PULSE_DURATION_S = 0.3
MAX_PULSE_DURATION_RANGE_S = (0.12, 0.6)
_INITIAL_LEVELS = (1, -1, -1, 1)


class ExcitationLimits(NamedTuple):
    """The maximum pulse amplitude and duration of each of the four controls."""

    amplitudes: Floats
    durations_s: Floats


def compute_excitation_limits(findings: Sequence[ChannelFinding]) -> ExcitationLimits:
    """Scale each identified control's pulses to its effectiveness. The others get amplitude 0."""
    amplitudes = np.zeros(CHANNEL_COUNT, np.float32)
    durations_s = np.full(CHANNEL_COUNT, DEFAULT_MAX_PULSE_DURATION_S, np.float32)
    for finding in findings:
        if finding.control_index is None:
            continue
        effectiveness = abs(finding.control_effectiveness)
        target_acceleration = TARGET_ACCELERATIONS[finding.axis_index]
        amplitude = np.clip(target_acceleration / effectiveness, MIN_AMPLITUDE, MAX_AMPLITUDE)
        duration_s = math.sqrt(target_acceleration / amplitude / effectiveness) / 2
        amplitudes[finding.control_index] = amplitude
        durations_s[finding.control_index] = np.clip(duration_s, *MAX_PULSE_DURATION_RANGE_S)
    return ExcitationLimits(amplitudes, durations_s)


class ExcitationSignal:
    """Draws each pulse's amplitude and log-uniform duration, so the controls are uncorrelated."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._levels = np.array(_INITIAL_LEVELS, np.float32)[:, None]
        self._pulse_end_times_s = np.zeros(CHANNEL_COUNT)

    def sample_offsets(self, time_s: float, limits: ExcitationLimits) -> Floats:
        """Return the (4, 1) offsets to add to the controls. `time_s` must not decrease."""
        for index in np.flatnonzero(self._pulse_end_times_s <= time_s):
            amplitude_scale = self._rng.uniform(*AMPLITUDE_SCALE_RANGE)
            self._levels[index] = -np.sign(self._levels[index]) * amplitude_scale
            duration_ratio = limits.durations_s[index] / MIN_PULSE_DURATION_S
            duration_s = MIN_PULSE_DURATION_S * duration_ratio ** self._rng.random()
            self._pulse_end_times_s[index] = time_s + duration_s
        return self._levels * limits.amplitudes[:, None]
