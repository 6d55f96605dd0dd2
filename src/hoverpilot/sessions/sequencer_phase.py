"""The phases of `FlightSequencer`, and their transition table."""

from enum import Enum, auto


class SequencerPhase(Enum):
    """The progress of a flight from its initial state to a hover or a routine."""

    INITIALIZING = auto()
    """Waiting for the first flight state."""
    TAKEOFF = auto()
    """The autopilot is in a recovery that began on the ground."""
    UPSET_RECOVERY = auto()
    """The autopilot is in a recovery that began in the air."""
    SETTLING = auto()
    """Tracking the setpoint, until the errors are small."""
    HOVER = auto()
    """Holding a constant setpoint."""
    ROUTINE = auto()
    """Tracking the setpoints of a routine."""


class SequencerEvent(Enum):
    """What can change the phase."""

    FLIGHT_STARTED = auto()
    TAKEOFF_STARTED = auto()
    RECOVERY_STARTED = auto()
    RECOVERY_ENDED = auto()
    HOVER_STARTED = auto()
    ROUTINE_STARTED = auto()


RECOVERY_PHASES = frozenset({SequencerPhase.TAKEOFF, SequencerPhase.UPSET_RECOVERY})
SETTLED_PHASES = frozenset({SequencerPhase.HOVER, SequencerPhase.ROUTINE})
"""The phases whose steps count towards the flight's metrics."""
_TRACKING_PHASES = SETTLED_PHASES | {SequencerPhase.SETTLING}

TRANSITIONS: dict[tuple[SequencerPhase, SequencerEvent], SequencerPhase] = {
    (source, event): target
    for sources, event, target in (
        (SequencerPhase, SequencerEvent.FLIGHT_STARTED, SequencerPhase.SETTLING),
        (_TRACKING_PHASES, SequencerEvent.TAKEOFF_STARTED, SequencerPhase.TAKEOFF),
        (_TRACKING_PHASES, SequencerEvent.RECOVERY_STARTED, SequencerPhase.UPSET_RECOVERY),
        (RECOVERY_PHASES, SequencerEvent.RECOVERY_ENDED, SequencerPhase.SETTLING),
        ({SequencerPhase.SETTLING}, SequencerEvent.HOVER_STARTED, SequencerPhase.HOVER),
        ({SequencerPhase.SETTLING}, SequencerEvent.ROUTINE_STARTED, SequencerPhase.ROUTINE),
    )
    for source in sources
}
"""The next phase for each (phase, event). No other combination occurs."""

PHASE_LABELS = {
    SequencerPhase.INITIALIZING: "taking the sticks",
    SequencerPhase.TAKEOFF: "taking off",
    SequencerPhase.UPSET_RECOVERY: "catching",
    SequencerPhase.SETTLING: "settling",
    SequencerPhase.HOVER: "hovering",
    SequencerPhase.ROUTINE: "routine",
}
"""The text that the status panel and the event log show for each phase."""
