"""Upset starts for a plant whose state cannot be set."""

import math

import numpy as np

from hoverpilot.flight.channels import convert_throttle_to_control
from hoverpilot.flight.state import STEP_S, Event, Floats, Mask, Plant, PlantWrapper, State
from hoverpilot.task.options import ModeOptions

UPSET_CONTROLS = (0.0, 0.0, convert_throttle_to_control(0.66), 0.0)
MAX_UPSET_DURATION_S = 3.0
DURATION_INCREMENT_S = 0.25
DURATION_DECREMENT_S = 0.75
HANDOVER_S = 0.1
"""The time over which the controls blend from `UPSET_CONTROLS` to the caller's."""
MAX_RECOVERABLE_DISTANCE_M = 3.0
MIN_RECOVERABLE_HEIGHT_M = 0.8


class UpsetPlant(PlantWrapper):
    """Holds the active channels at `UPSET_CONTROLS` for `duration_s` after each reset.

    Args:
        plant: A plant with one aircraft, which starts in a hover.
        options: The control mode, and the values of the inactive controls.
        use_curriculum: Start with a short duration, increase it after each recovery and decrease
            it after each failure, so that about three upsets in four are recovered.
    """

    def __init__(self, plant: Plant, options: ModeOptions, use_curriculum: bool) -> None:
        super().__init__(plant)
        self.is_continuous = False  # Every episode starts with a reset, and so with an upset.
        self.duration_s = DURATION_INCREMENT_S if use_curriculum else MAX_UPSET_DURATION_S
        self._use_curriculum = use_curriculum
        self._episode_s = 0.0
        active_indices = options.mode.channel_indices
        self._upset_controls = np.array(options.get_initial_controls(), np.float32)[:, None]
        self._upset_controls[active_indices, 0] = np.take(UPSET_CONTROLS, active_indices)

    def step(self, controls: Floats) -> None:
        caller_weight = np.float32(min(1.0, (self._episode_s + STEP_S) / HANDOVER_S))
        self.plant.step(self._upset_controls + caller_weight * (controls - self._upset_controls))
        self._episode_s += self.state.item(State.dt)

    def reset(self, mask: Mask) -> None:
        was_interrupted = self.state.item(State.event) == Event.interrupted
        if self._use_curriculum and self._episode_s and not was_interrupted:
            has_recovered = self._is_recoverable()
            self._adjust_duration(DURATION_INCREMENT_S if has_recovered else -DURATION_DECREMENT_S)
        self._episode_s = 0.0
        while not self._attempt_upset(mask):
            self._adjust_duration(-DURATION_DECREMENT_S)
        self.state[State.dt] = 0.0

    def _attempt_upset(self, mask: Mask) -> bool:
        """Reset the plant and fly the upset. Return False if the aircraft became unrecoverable."""
        self.plant.reset(mask)
        elapsed_s = 0.0
        while elapsed_s < self.duration_s - STEP_S / 2:
            self.plant.step(self._upset_controls)
            elapsed_s += self.state.item(State.dt)
            if not self._is_recoverable():
                return False
        return True

    def _is_recoverable(self) -> bool:
        """Return whether the aircraft is flying near the origin and clear of the ground."""
        aircraft = self.state[:, 0]
        return bool(
            aircraft[State.event] == Event.none
            and math.hypot(aircraft[State.north], aircraft[State.east]) < MAX_RECOVERABLE_DISTANCE_M
            and aircraft[State.height] > MIN_RECOVERABLE_HEIGHT_M
        )

    def _adjust_duration(self, change_s: float) -> None:
        self.duration_s = min(MAX_UPSET_DURATION_S, max(0.0, self.duration_s + change_s))
