"""What every plant behind a real-time connection provides, whichever simulator it reaches."""

import sys
import time
from collections import Counter, deque
from itertools import islice
from typing import Protocol

import numpy as np

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import STEP_S, Event, Plant, State, create_empty_state

MAX_CONTROL_GAP_S = 0.25
"""A step is interrupted if the link left the aircraft uncontrolled for longer than this."""
OVERRUN_THRESHOLD_S = 1.5 * STEP_S
"""A caller that takes longer than this between steps has overrun."""
PAUSE_NOTICE_S = 1.0
"""A simulator is reported as paused after its physics time has stopped for this long."""
NO_ORIGIN_MESSAGE = "The aircraft has no origin yet; reset before the first step."

_DELAY_HISTORY_STEP_COUNT = 20_000
_RECENT_DELAY_STEP_COUNT = 250


class OpenFieldError(HoverpilotError):
    """A start in a hover was requested, but the aircraft is parked outside any hover trainer."""


class LinkPlant(Plant, Protocol):
    """One aircraft in a real-time simulator. The first `reset` takes control; `close` releases it.

    Attributes:
        time_s: The simulator's physics time at `state`.
        interruption_reason: The cause of the last interrupted step, as a clause for a message.
        start_anywhere: Whether `reset` accepts any undamaged aircraft instead of awaiting a hover.
        origin_preserved: Whether the last `reset` followed an interruption without a teleport,
            and so kept the previous origin.
    """

    time_s: float
    interruption_reason: str
    start_anywhere: bool
    origin_preserved: bool

    @property
    def delay_s(self) -> float:
        """The recent median time from a state's request to sending the controls for it."""

    @property
    def overrun_count(self) -> int:
        """The number of steps for which the caller was late."""

    @property
    def transmitter_controls(self) -> list[float] | None:
        """The user's four controls on [-1, 1], or None if the simulator does not report them."""

    def request_reset(self) -> None:
        """Ask the simulator to move the aircraft to its start. A connection error is ignored."""

    def take_statistics(self) -> dict[str, float]:
        """Return the rates, delays and fault counts since the previous call."""


def print_notice(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class LinkStatistics:
    """Counters and timings of a connection, in bounded memory.

    Attributes:
        counts: Cumulative exchanges, steps, overruns, retries and reconnections, by those names.
    """

    def __init__(self) -> None:
        self.counts = Counter[str]()
        self._delays_s: deque[float] = deque(maxlen=_DELAY_HISTORY_STEP_COUNT)
        self._max_gap_s = 0.0
        self._interval_start_counts = Counter[str]()
        self._interval_started_at = time.perf_counter()

    def record_step(self, delay_s: float) -> None:
        """Count a step whose controls were sent `delay_s` after their state was requested."""
        self.counts["steps"] += 1
        self._delays_s.append(delay_s)

    def record_exchanges(self, count: int, gap_s: float) -> None:
        """Count exchanges that followed the previous one after `gap_s` of real time."""
        self.counts["exchanges"] += count
        self._max_gap_s = max(self._max_gap_s, gap_s)

    def get_delay_percentile_s(self, step_count: int, percentile: int = 50) -> float:
        """Return a percentile of the delays of the last `step_count` steps, or 0 without any."""
        # The first call of np.percentile imports modules, which would stall a flight.
        delays_s = sorted(islice(reversed(self._delays_s), step_count)) or [0.0]
        return delays_s[len(delays_s) * percentile // 100]

    def finish_interval(self) -> dict[str, float]:
        """Return the rates, delays and fault counts since the previous call."""
        now = time.perf_counter()
        counts = self.counts - self._interval_start_counts
        elapsed_s = max(now - self._interval_started_at, 1e-9)
        summary = {
            "exchange_rate_hz": counts["exchanges"] / elapsed_s,
            "step_rate_hz": counts["steps"] / elapsed_s,
            "delay_median_ms": 1000 * self.get_delay_percentile_s(counts["steps"]),
            "delay_p99_ms": 1000 * self.get_delay_percentile_s(counts["steps"], 99),
            "longest_gap_ms": 1000 * self._max_gap_s,
            "overruns": float(counts["overruns"]),
            "retries": float(counts["retries"]),
            "reconnections": float(counts["reconnections"]),
        }
        self._interval_start_counts = self.counts.copy()
        self._interval_started_at = now
        self._max_gap_s = 0.0
        return summary


class BaseLinkPlant:
    """The members of `LinkPlant` that do not depend on the simulator."""

    is_continuous = True
    privileged_names: tuple[str, ...] = ()

    def __init__(self) -> None:
        self.state = create_empty_state(1)
        self.privileged_state = np.zeros((0, 1), np.float32)
        self.time_s = 0.0
        self.interruption_reason = ""
        self.origin_preserved = False
        self._statistics = LinkStatistics()

    @property
    def delay_s(self) -> float:
        return self._statistics.get_delay_percentile_s(_RECENT_DELAY_STEP_COUNT)

    @property
    def overrun_count(self) -> int:
        return self._statistics.counts["overruns"]

    def take_statistics(self) -> dict[str, float]:
        """Return the rates, delays and fault counts since the previous call."""
        return self._statistics.finish_interval()

    def _mark_interrupted(self, reason: str) -> None:
        """Report an interruption in `state`, which keeps the last valid pose."""
        self.interruption_reason = reason
        self.state[State.dt] = 0.0
        self.state[State.event] = Event.interrupted
