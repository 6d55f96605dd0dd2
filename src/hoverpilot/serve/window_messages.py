"""The messages between a `Window` and its display process."""

from typing import NamedTuple

from hoverpilot.flight.state import FlightState, Floats


class UserInput(NamedTuple):
    """Sent by the display process once per frame."""

    controls: list[float]
    """The transmitter's four controls, on [-1, 1]."""
    is_reset_requested: bool


class FrameData(NamedTuple):
    """The response to a `UserInput`: what to render."""

    flight_index: int
    """Increases at every aircraft reset."""
    applied_controls: Floats
    """Shape (4,), on [-1, 1]."""
    state: FlightState
    time_s: float
    arena_radius_m: float
    """0 on an open field."""
    caption: str
