"""An in-memory recording of one aircraft."""

from collections import deque

import numpy as np

from hoverpilot.flight.state import FlightState, Floats, Mask, Plant, PlantWrapper, State
from hoverpilot.identification.actuators import compile_kernels
from hoverpilot.identification.kinematics import CHANNEL_COUNT


class HistoryPlant(PlantWrapper):
    """Records the state and controls of every step and reset, as a flight log does.

    Args:
        plant: A plant with one aircraft.
        max_step_count: How many of the latest steps to store; None stores all.
    """

    def __init__(self, plant: Plant, max_step_count: int | None = None) -> None:
        super().__init__(plant)
        self.history_rows: deque[bytes] = deque(maxlen=max_step_count)
        compile_kernels()

    def step(self, controls: Floats) -> None:
        self.plant.step(controls)
        self._append_row(controls)

    def reset(self, mask: Mask) -> None:
        self.plant.reset(mask)
        self._append_row(np.zeros(CHANNEL_COUNT, np.float32))

    def get_history(self) -> tuple[FlightState, Floats]:
        """Return the states and the controls that led to them, with a column for each step."""
        values = np.frombuffer(b"".join(self.history_rows), np.float32)
        table = values.reshape(len(self.history_rows), -1).T
        return table[: len(State)], table[len(State) :]

    def _append_row(self, controls: Floats) -> None:
        self.history_rows.append(self.state.tobytes() + controls.tobytes())
