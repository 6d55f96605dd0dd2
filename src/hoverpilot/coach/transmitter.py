"""The student's transmitter, as the simulator reports it."""

import numpy as np

from hoverpilot.coach.debrief import MIN_STICK_TRAVEL
from hoverpilot.flight.channels import IDLE_CONTROLS
from hoverpilot.flight.state import Floats
from hoverpilot.sessions.flight_session import FlightSession


class StudentTransmitter:
    """Reads the transmitter of `flight`, and detects whether its sticks have ever moved."""

    def __init__(self, flight: FlightSession) -> None:
        self._flight = flight
        self._initial_controls: Floats | None = None
        self.has_moved = False

    def read_controls(self) -> Floats:
        """Return the (channel, 1) controls, which are `IDLE_CONTROLS` without a transmitter."""
        link = self._flight.link
        values = (link and link.transmitter_controls) or IDLE_CONTROLS
        controls = np.array(values, np.float32)[:, None]
        if self._initial_controls is None:
            self._initial_controls = controls
        if abs(controls - self._initial_controls).max() > MIN_STICK_TRAVEL:
            self.has_moved = True
        return controls

    def format_idle_warning(self) -> str:
        """Return the message for sticks that have not moved, with a hint for this simulator."""
        if self._flight.window:
            hint = "click on the window and use the keys that it shows, or plug in a joystick"
        elif self._flight.link:
            hint = (
                "check that it is plugged in, "
                "and that it flies the airplane in RealFlight by itself"
            )
        else:
            hint = "the built-in simulator has one only with --window"
        return f"The transmitter's sticks have not moved; {hint}."
