"""Analysis of a flight log: its metrics, recovery times, oscillations and control saturation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hoverpilot.flight.channels import Channel
from hoverpilot.flight.log import FlightLog
from hoverpilot.flight.state import STEP_S, Floats
from hoverpilot.scene.render import count_upset_recovery_steps
from hoverpilot.task.metrics import (
    SATURATION_THRESHOLD,
    compute_per_flight_metrics,
    compute_step_metrics,
)
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import Feature
from hoverpilot.task.tracker import compute_logged_features, get_logged_mode
from hoverpilot.view.oscillation import find_oscillation

SETTLING_TIME_FRACTION = 0.25
MAX_SETTLING_TIME_S = 5.0
MAX_RECOVERY_TIME_FRACTION = 0.8
MAX_RECOVERY_TIME_S = 15.0
MAX_MANOEUVRE_OSCILLATION_PERIOD_S = 1.5
"""In a flight that is meant to move, a longer period is attributed to the manoeuvre."""
MIN_CONTROL_AMPLITUDE = 0.15


class _MonitoredSignal(NamedTuple):
    """A feature that is checked for oscillation."""

    feature: Feature
    min_amplitude: float
    unit: str


_RESPONSE_SIGNALS: dict[Channel, _MonitoredSignal] = {
    "aileron": _MonitoredSignal(Feature.roll_rate_dps, 20.0, "deg/s of roll"),
    "elevator": _MonitoredSignal(Feature.lean_long_deg, 2.5, "deg of pitch"),
    "throttle": _MonitoredSignal(Feature.altitude_error_m, 0.1, "m of height"),
    "rudder": _MonitoredSignal(Feature.lean_lat_deg, 2.5, "deg of yaw"),
}
"""The motion that each channel controls."""


@dataclass(frozen=True)
class FlightAnalysis:
    """An interval of a flight log, which can contain several flights."""

    log: FlightLog
    task: TaskOptions
    table: Floats
    """The task's features, with shape (features, log rows)."""

    @property
    def has_setpoints(self) -> bool:
        return bool(self.log.setpoint.any())

    @cached_property
    def recovery_times_s(self) -> list[float]:
        """The time until each flight's lasting recovery; 0 if it needed none, or made none."""
        return [self._compute_recovery_time_s(table) for table in self._get_flight_tables()]

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The survival rate, the metrics of the settled steps, and the mean per-flight metrics.

        The per-flight means exclude the flights that crashed, unless all did.
        """
        crash_flags = self.get_crash_flags()
        settled_tables = self._get_settled_tables()
        flights = zip(self._get_flight_tables(), settled_tables, crash_flags, strict=True)
        per_flight_metrics = []
        for table, settled_table, has_crashed in flights:
            if all(crash_flags) or not has_crashed:
                settling_step_count = table.shape[1] - settled_table.shape[1]
                per_flight_metrics.append(
                    compute_per_flight_metrics(table[:, :, None], self.task, settling_step_count)
                )
        metrics = {"survival_rate": 1 - float(np.mean(crash_flags))}
        metrics |= compute_step_metrics(np.hstack(settled_tables)[:, :, None], self.task.mode)
        for name in per_flight_metrics[0]:
            metrics[name] = float(np.mean([flight[name] for flight in per_flight_metrics]))
        return metrics

    def get_crash_flags(self) -> list[bool]:
        """Return whether each flight ended in a failure."""
        return [bool(table[Feature.failed].any()) for table in self._get_flight_tables()]

    def compute_saturation(self) -> dict[Channel, float]:
        """Return the fraction of the settled steps in which each active channel is saturated."""
        table = np.hstack(self._get_settled_tables())
        return {
            channel: float((abs(table[Feature[channel]]) > SATURATION_THRESHOLD).mean())
            for channel in self.task.mode.channels
        }

    def describe_oscillations(self) -> list[str]:
        """Return a phrase for each active channel whose response, or else control, oscillates."""
        tables = self._get_settled_tables()
        is_manoeuvre = self.has_setpoints or self.task.get_ranking_metric()
        max_period_s = MAX_MANOEUVRE_OSCILLATION_PERIOD_S if is_manoeuvre else np.inf
        phrases = []
        for channel in self.task.mode.channels:
            control = _MonitoredSignal(Feature[channel], MIN_CONTROL_AMPLITUDE, "of full stick")
            for signal in (_RESPONSE_SIGNALS[channel], control):
                if description := _describe_oscillation(tables, signal, max_period_s):
                    phrases.append(f"{channel}: {description}")
                    break
        return phrases

    def _get_flight_tables(self) -> list[Floats]:
        """Return each flight's features, with shape (features, steps)."""
        return [self.table[:, flight] for flight in self.log.get_flight_slices()]

    def _compute_recovery_time_s(self, table: Floats) -> float:
        """Return the time until both attitude and position recovered, or 0 if over the limits."""
        elapsed_s = table[Feature.time_s] - table[Feature.time_s, 0]
        flight_metrics = compute_per_flight_metrics(table[:, :, None], self.task)
        upright_step = min(count_upset_recovery_steps(table), table.shape[1] - 1)
        recovery_s = max(float(flight_metrics["recovery_s"][0]), elapsed_s[upright_step])
        max_recovery_s = min(MAX_RECOVERY_TIME_FRACTION * elapsed_s[-1], MAX_RECOVERY_TIME_S)
        return recovery_s if recovery_s <= max_recovery_s else 0.0

    def _get_settled_tables(self) -> list[Floats]:
        """Return each flight's features in its settled steps, with shape (features, steps).

        Those are the steps that the log's `settled` column marks. If it marks none, they are the
        steps after both the settling time and the recovery.
        """
        settled_mask = self.log.extra_columns.get("settled", np.zeros(0)) > 0
        if settled_mask.any():
            return [
                self.table[:, flight][:, settled_mask[flight]]
                for flight in self.log.get_flight_slices()
            ]
        settled_tables = []
        for table, recovery_s in zip(self._get_flight_tables(), self.recovery_times_s, strict=True):
            elapsed_s = table[Feature.time_s] - table[Feature.time_s, 0]
            settling_s = min(SETTLING_TIME_FRACTION * elapsed_s[-1], MAX_SETTLING_TIME_S)
            settled_tables.append(table[:, elapsed_s >= max(settling_s, recovery_s)])
        return settled_tables


def analyze_last_interval(log: FlightLog, duration_s: float, task: TaskOptions) -> FlightAnalysis:
    """Analyze the last `duration_s` of `log`, in its own control mode and without sensor noise."""
    task = task.model_copy(
        update={
            "control_mode": get_logged_mode(log),
            "arena_radius_m": log.arena_radius_m,
            "noise": {},
        }
    )
    first_row = int(np.searchsorted(log.time_s, log.time_s[-1] - duration_s - STEP_S))
    # Features are relative to a flight's initial pose, so they are computed from its first row.
    flight_start_row = next(
        flight.start for flight in log.get_flight_slices() if flight.stop > first_row
    )
    table = compute_logged_features(_drop_rows_before(log, flight_start_row), task)
    return FlightAnalysis(
        _drop_rows_before(log, first_row), task, table[:, first_row - flight_start_row :]
    )


def _describe_oscillation(
    tables: list[Floats], signal: _MonitoredSignal, max_period_s: float
) -> str | None:
    """Return the median amplitude and period of `signal` as text.

    Returns None unless the flights in which it oscillates have at least half of all steps.
    """
    oscillations = []
    oscillating_step_count = 0
    for table in tables:
        oscillation = find_oscillation(table[signal.feature], signal.min_amplitude)
        if oscillation and oscillation.period_s < max_period_s:
            oscillations.append(oscillation)
            oscillating_step_count += table.shape[1]
    if 2 * oscillating_step_count < sum(table.shape[1] for table in tables):
        return None
    amplitude, period_s = np.median(oscillations, axis=0)
    amplitude_text = np.format_float_positional(amplitude, 2, fractional=False, trim="-")
    return f"amplitude {amplitude_text} {signal.unit}, period {period_s:.2f} s"


def _drop_rows_before(log: FlightLog, first_row: int) -> FlightLog:
    """Return a view of `log` that starts at `first_row`."""
    return replace(
        log,
        flight_number=log.flight_number[first_row:],
        time_s=log.time_s[first_row:],
        state=log.state[:, first_row:],
        controls=log.controls[:, first_row:],
        setpoint=log.setpoint[:, first_row:],
        extra_columns={name: column[first_row:] for name, column in log.extra_columns.items()},
    )
