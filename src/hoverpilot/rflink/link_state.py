"""The state machine of the connection to RealFlight, and the discontinuities that it reports."""

from enum import Enum, auto
from typing import NamedTuple

from hoverpilot.flight.link import MAX_CONTROL_GAP_S, PAUSE_NOTICE_S
from hoverpilot.rflink.errors import UNPAUSE_HINT


class Discontinuity(Enum):
    """Why a pose does not follow from the previous one. A value is a template for the gap in s."""

    outage = "the link was down"
    stall = "the link stalled for {:.1f} s"
    control_lost = "control was lost for {:.1f} s"
    reset = "the aircraft was reset"
    crash = "the trainer repositioned the aircraft"


class LinkState(Enum):
    running = auto()
    delayed = auto()  # A slow reply may carry a stale pose, so that a gap shows only in the next.
    paused = auto()
    disconnected = auto()


class LinkEvent(Enum):
    """The outcome of one exchange."""

    time_advanced = auto()
    time_jumped = auto()  # Physics time advanced by more than MAX_CONTROL_GAP_S.
    time_unchanged = auto()
    time_stopped = auto()  # Physics time has been unchanged for PAUSE_NOTICE_S.
    slow_reply = auto()  # The reply took more than MAX_CONTROL_GAP_S, without a jump in time.
    stalled = auto()  # The reply was slow, and physics time jumped.
    failed = auto()


class Transition(NamedTuple):
    """The next state, the discontinuity to report, and the template of a message to log."""

    state: LinkState
    discontinuity: Discontinuity | None = None
    message: str = ""


_DISCONNECT = Transition(
    LinkState.disconnected, message="Lost the link ({error}); waiting up to {timeout_s:g} s."
)
_RECONNECT = Transition(LinkState.running, Discontinuity.outage, "The link is back.")
_PAUSE = Transition(
    LinkState.paused,
    message=f"RealFlight is paused; waiting up to {{timeout_s:g}} s. {UNPAUSE_HINT}.",
)
_RESUME = Transition(LinkState.running, message="RealFlight is running again.")
_STALL = Transition(LinkState.running, Discontinuity.stall)
_RUNNING_TRANSITIONS = {
    LinkEvent.slow_reply: Transition(LinkState.delayed),
    LinkEvent.stalled: _STALL,
    LinkEvent.time_stopped: _PAUSE,
    LinkEvent.failed: _DISCONNECT,
}
TRANSITIONS: dict[LinkState, dict[LinkEvent, Transition]] = {
    LinkState.running: _RUNNING_TRANSITIONS,
    LinkState.delayed: {
        **_RUNNING_TRANSITIONS,
        LinkEvent.time_advanced: Transition(LinkState.running),
        LinkEvent.time_jumped: _STALL,
    },
    LinkState.paused: {
        LinkEvent.time_advanced: _RESUME,
        LinkEvent.time_jumped: _RESUME,
        LinkEvent.stalled: _RESUME._replace(discontinuity=Discontinuity.stall),
        LinkEvent.failed: _DISCONNECT,
    },
    LinkState.disconnected: {
        event: _RECONNECT for event in LinkEvent if event is not LinkEvent.failed
    },
}
"""An unlisted event leaves the state unchanged. In particular, a jump in time between fast replies
is no discontinuity: the caller was late, and the aircraft flew on with its last controls."""


def classify_exchange(dt: float, round_trip_s: float, stopped_s: float) -> LinkEvent:
    """Return the event for a successful exchange.

    Args:
        dt: The physics time since the previous exchange, in seconds.
        round_trip_s: The real time that the exchange took, including retries.
        stopped_s: The real time since physics time last changed.
    """
    if round_trip_s > MAX_CONTROL_GAP_S:
        return LinkEvent.stalled if dt > MAX_CONTROL_GAP_S else LinkEvent.slow_reply
    if dt != 0:
        return LinkEvent.time_jumped if dt > MAX_CONTROL_GAP_S else LinkEvent.time_advanced
    return LinkEvent.time_stopped if stopped_s > PAUSE_NOTICE_S else LinkEvent.time_unchanged
