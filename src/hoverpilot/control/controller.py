"""The interface of a feedback controller for a batch of aircraft."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from hoverpilot.control.conventions import Controls, Setpoints
from hoverpilot.control.flight_phase import FlightPhase
from hoverpilot.flight.state import Doubles, FlightState, Mask


@dataclass(frozen=True)
class ControllerStatus:
    """A controller's phase and estimates.

    The arrays are read-only views that follow the controller, so copy a value to retain it. Their
    shape is (CHANNEL_COUNT, aircraft_count), like that of the controls, unless stated otherwise.
    """

    phase: NDArray[np.int64]
    """Each aircraft's `FlightPhase`. Shape (aircraft_count,)."""
    active_channels: Mask
    """Which channels the controller moves. Shape (CHANNEL_COUNT,)."""
    effectiveness: Doubles
    """Acceleration per unit of control in a hover, in rad/s^2, or m/s^2 for the throttle.

    It is negative for a reversed channel.
    """
    t_statistic: Doubles
    """The magnitude of the fitted effectiveness divided by its standard error."""
    lag_s: Doubles
    """The actuator's delay plus its time constant."""
    trim: Doubles
    """The control at which the acceleration would be zero now. It can exceed [-1, 1]."""
    hover_trim: Doubles
    """The mean trim in a steady hover. An inactive channel outputs this control."""

    @property
    def is_recovering(self) -> Mask:
        """Which aircraft are in an upset recovery or a ground roll. Shape (aircraft_count,)."""
        is_upset = self.phase == FlightPhase.UPSET_RECOVERY.value
        return is_upset | (self.phase == FlightPhase.GROUND_ROLL.value)


class Controller(Protocol):
    """Computes controls from flight states. A flight starts at each state whose `dt` is 0."""

    def reset_state(self, reset_mask: Mask) -> None:
        """Discard everything that is known about the aircraft selected by `reset_mask`."""

    def compute_controls(
        self, state: FlightState, setpoint: Setpoints, applied_controls: Controls
    ) -> Controls:
        """Return the controls for the next step.

        Args:
            state: Shape (len(State), aircraft_count).
            setpoint: Shape (len(Setpoint), aircraft_count). During a recovery the controller
                overwrites it with the position at which it will hover.
            applied_controls: The controls that were applied in the step that led to `state`.
        """

    def get_status(self) -> ControllerStatus:
        """Return the phase and the estimates."""
