"""A clock shared by the link's client and server, which advances only in `sleep`.

Frame intervals remain irregular, but a flight is deterministic and never waits for real time.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

_PATCHED_MODULES = (
    "hoverpilot.rflink.client",
    "hoverpilot.rflink.diagnostics",
    "hoverpilot.rflink.injection",
    "hoverpilot.rflink.plant",
    "hoverpilot.rflink.pose_stream",
    "hoverpilot.rflink.transport",
    "hoverpilot.serve.server",
    "hoverpilot.serve.session",
)


class SimulatedClock:
    """A replacement for the `time` module. `now` is the simulated time in seconds."""

    now = 0.0

    def perf_counter(self) -> float:
        return self.now

    def sleep(self, seconds: float) -> None:
        self.now += seconds


@contextmanager
def install_simulated_clock() -> Iterator[SimulatedClock]:
    """Replace `time` with one `SimulatedClock` in each of `_PATCHED_MODULES`, and yield it."""
    clock = SimulatedClock()
    with ExitStack() as patches:
        for module_name in _PATCHED_MODULES:
            patches.enter_context(patch(f"{module_name}.time", clock))
        yield clock
