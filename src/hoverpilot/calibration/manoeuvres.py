"""The test manoeuvres: doublets for `diagnose`, and an excited hover for `calibrate`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hoverpilot.flight.channels import Channel
from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import STEP_S, Floats
from hoverpilot.identification.channel_check import ChannelFinding
from hoverpilot.identification.excitation import compute_excitation_limits
from hoverpilot.identification.flight_test import FlightTest
from hoverpilot.identification.kinematics import THROTTLE_INDEX

MAX_RETRY_COUNT = 2
SETTLING_S = 1.5
MIN_PHASE_S = 0.08
MAX_PHASE_S = 0.4
PHASE_COUNT = 3
"""A doublet holds the control at neutral, then to one side, then to the other."""
DOUBLET_ROTATION_DEG = 12.0
"""The approximate rotation that a doublet causes, and the maximum drift during one."""
MIN_PULSE_AMPLITUDE = 0.1
"""A smaller pulse may stay inside a dead band, so the duration is reduced instead."""
PULSE_ACCELERATIONS = (100.0, 100.0, 2.5, 100.0)
"""For each axis, the acceleration that is sufficient for a pulse, in deg/s^2 or m/s^2."""
_REPETITION_ROUNDING_BIAS = 0.4


class SetpointOscillation(NamedTuple):
    """The motion `amplitude * (1 - cos(2 pi t / period_s))`, in metres or radians.

    `rows` are the setpoint rows of that value and of its successive derivatives.
    """

    rows: list[Setpoint]
    amplitude: float
    period_s: float


SETPOINT_OSCILLATIONS: dict[Channel, SetpointOscillation] = {
    "aileron": SetpointOscillation([Setpoint.roll, Setpoint.roll_rate], 0.3, 3.7),
    "elevator": SetpointOscillation(
        [Setpoint.forward, Setpoint.velocity_forward, Setpoint.acceleration_forward], 0.4, 5.3
    ),
    "throttle": SetpointOscillation(
        [Setpoint.up, Setpoint.climb, Setpoint.acceleration_up], 0.3, 3.1
    ),
    "rudder": SetpointOscillation(
        [Setpoint.right, Setpoint.velocity_right, Setpoint.acceleration_right], 0.4, 4.4
    ),
}
"""The aerodynamic parameters are observable only in motion."""


class Doublets(NamedTuple):
    """The doublets that were flown on one control.

    Attributes:
        neutral: The control's value between pulses.
        amplitude: The offset of each pulse from `neutral`.
        column_ranges: For each completed doublet, its columns in the test's history.
    """

    neutral: float
    amplitude: float
    column_ranges: list[range]


def fly_doublets(
    test: FlightTest, findings: Sequence[ChannelFinding], max_amplitude: float
) -> dict[Channel, Doublets]:
    """Fly doublets on each identified control, starting and ending in a settled hover."""
    doublets = {
        finding.channel: _fly_axis_doublets(test, finding, finding.control_index, max_amplitude)
        for finding in findings
        if finding.control_index is not None
    }
    _settle_hover(test)
    return doublets


def _fly_axis_doublets(
    test: FlightTest, finding: ChannelFinding, control_index: int, max_amplitude: float
) -> Doublets:
    """Scale a doublet to the effectiveness in `finding`, and fly it; repeatedly if it is short."""
    effectiveness = abs(finding.control_effectiveness)
    amplitude = PULSE_ACCELERATIONS[finding.axis_index] / effectiveness
    amplitude = min(max_amplitude, max(amplitude, MIN_PULSE_AMPLITUDE))
    phase_s = math.sqrt(DOUBLET_ROTATION_DEG / (amplitude * effectiveness))
    phase_s = min(max(phase_s, MIN_PHASE_S), MAX_PHASE_S)
    repetition_count = round(MAX_PHASE_S / phase_s / 2 + _REPETITION_ROUNDING_BIAS)

    untrimmed_drift_deg = abs(finding.trim) * effectiveness * (PHASE_COUNT * phase_s) ** 2 / 2
    if finding.channel in ("elevator", "rudder") and untrimmed_drift_deg < DOUBLET_ROTATION_DEG:
        neutral = 0.0
    else:
        neutral = min(max(finding.trim, amplitude - 1), 1 - amplitude)
    first_offset = amplitude
    if finding.axis_index == THROTTLE_INDEX:
        first_offset = math.copysign(amplitude, finding.control_effectiveness)  # Climb first.
    phase_values = [neutral, neutral + first_offset, neutral - first_offset]

    column_ranges: list[range] = []
    for _ in range(repetition_count + MAX_RETRY_COUNT):
        if len(column_ranges) == repetition_count:
            break
        if not _settle_hover(test):
            continue
        first_column = len(test.plant.history_rows)
        if all(_hold_control(test, control_index, value, phase_s) for value in phase_values):
            column_ranges.append(range(first_column, len(test.plant.history_rows)))
    return Doublets(neutral, amplitude, column_ranges)


def _settle_hover(test: FlightTest) -> bool:
    """Hover for `SETTLING_S`. Return False if the flight ended."""
    end_s = test.elapsed_s + SETTLING_S
    return test.fly_until(lambda: test.elapsed_s >= end_s, test.compute_hover_controls)


def _hold_control(test: FlightTest, control_index: int, value: float, duration_s: float) -> bool:
    """Override one control for `duration_s`, to the nearest step. Return False if the flight ended.

    The controller continues to fly the other axes.
    """
    end_s = test.elapsed_s + duration_s

    def compute_controls() -> Floats:
        controls = test.compute_hover_controls()
        controls[control_index] = value
        return controls

    return test.fly_until(lambda: test.elapsed_s >= end_s - test.last_step_s / 2, compute_controls)


def fly_excitation(
    test: FlightTest, findings: Sequence[ChannelFinding], end_s: float, max_amplitude: float
) -> None:
    """Track `SETPOINT_OSCILLATIONS` while exciting each identified control.

    Each failure halves the oscillations, as the aircraft may lack the control power for them.

    Args:
        test: The flight test, whose channels are identified.
        findings: Scale the excitation.
        end_s: The value of `test.elapsed_s` before which to stop.
        max_amplitude: Limits the excitation.
    """
    limits = compute_excitation_limits(findings)
    limits = limits._replace(amplitudes=limits.amplitudes.clip(max=max_amplitude))
    initial_failure_count = test.failure_count
    flight_start_s = test.elapsed_s

    def is_finished() -> bool:
        return test.elapsed_s + 2 * test.last_step_s + STEP_S >= end_s

    def compute_controls() -> Floats:
        scale = 0.5 ** (test.failure_count - initial_failure_count)
        time_s = test.elapsed_s - flight_start_s
        setpoint = _compute_setpoint(test.controller.active_channels, time_s, scale)
        return test.compute_excited_controls(limits, setpoint)

    while not test.fly_until(is_finished, compute_controls):
        flight_start_s = test.elapsed_s


def _compute_setpoint(channels: Sequence[Channel], time_s: float, scale: float) -> Floats:
    """Return the oscillations of `channels` at `time_s`, with amplitudes multiplied by `scale`."""
    setpoint = np.zeros((len(Setpoint), 1), np.float32)
    for channel in channels:
        rows, amplitude, period_s = SETPOINT_OSCILLATIONS[channel]
        frequency_rps = 2 * math.pi / period_s
        cosine = math.cos(frequency_rps * time_s)
        sine = math.sin(frequency_rps * time_s)
        derivatives = np.array([1 - cosine, frequency_rps * sine, frequency_rps**2 * cosine])
        setpoint[rows, 0] = amplitude * scale * derivatives[: len(rows)]
    return setpoint
