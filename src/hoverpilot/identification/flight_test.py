"""The stepping loop that every test manoeuvre runs on."""

from collections.abc import Callable

import numpy as np

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.state import Event, Floats, Plant, State
from hoverpilot.identification.excitation import ExcitationLimits, ExcitationSignal
from hoverpilot.identification.history import HistoryPlant
from hoverpilot.identification.kinematics import compute_tilt_deg
from hoverpilot.identification.limits import has_failed
from hoverpilot.identification.safety_controller import ALL_AIRCRAFT, SafetyController

MAX_TILT_DEG = 70.0
"""Beyond this, a flight yields no more hover data, so it is ended before the task would end it."""
MAX_INTERRUPTION_COUNT = 30


class FlightTest:
    """Flies and records one aircraft, and resets it after each failure or interruption.

    Args:
        plant: A plant with one aircraft. The constructor resets it.
        controller: Holds the hover.
        seed: Seeds the excitation.

    Attributes:
        plant: `plant`, wrapped to record every step.
        elapsed_s: The physics time of all flights so far.
        failure_count: The number of flights that ended in a failure.
    """

    def __init__(self, plant: Plant, controller: SafetyController, seed: int = 0) -> None:
        self.plant = HistoryPlant(plant)
        self.controller = controller
        self.elapsed_s = 0.0
        self.failure_count = 0
        self._interruption_count = 0
        self._excitation = ExcitationSignal(seed)
        self.plant.reset(ALL_AIRCRAFT)

    @property
    def last_step_s(self) -> float:
        """The duration of the last step; 0 after a reset."""
        return self.plant.state.item(State.dt)

    def compute_hover_controls(self, setpoint: Floats | None = None) -> Floats:
        """Return the controller's (4, 1) controls for the current state."""
        return self.controller(self.plant.state, setpoint)

    def compute_excited_controls(
        self, limits: ExcitationLimits, setpoint: Floats | None = None
    ) -> Floats:
        """Return the controller's (4, 1) controls plus the excitation signal."""
        controls = self.compute_hover_controls(setpoint)
        return controls + self._excitation.sample_offsets(self.elapsed_s, limits)

    def fly_until(
        self, is_finished: Callable[[], bool], compute_controls: Callable[[], Floats]
    ) -> bool:
        """Step with `compute_controls()` until `is_finished()`, which is checked before each step.

        Returns:
            False if the flight ended first. The aircraft has then been reset.
        """
        while not is_finished():
            controls = np.clip(compute_controls(), -1, 1)
            self.controller.set_applied_controls(controls)
            self.plant.step(controls)
            self.elapsed_s += self.last_step_s
            state = self.plant.state
            if state.item(State.event) == Event.interrupted:
                self._count_interruption()
            elif has_failed(state) or compute_tilt_deg(state)[0] > MAX_TILT_DEG:
                self.failure_count += 1
            else:
                continue
            self.plant.reset(ALL_AIRCRAFT)
            return False
        return True

    def _count_interruption(self) -> None:
        """Raise `HoverpilotError` after more than `MAX_INTERRUPTION_COUNT` interruptions."""
        self._interruption_count += 1
        if self._interruption_count > MAX_INTERRUPTION_COUNT:
            raise HoverpilotError(
                f"The test flight was interrupted {self._interruption_count} times, by resets or "
                "by stalls of the link; `hoverpilot-ppo doctor` measures the link."
            )
