"""The trigger of a rescue: it fires when a predicted recovery would exceed a limit."""

import numpy as np

from hoverpilot.coach.hazard_prediction import predict_hazard_levels
from hoverpilot.coach.trim_model import MOMENTS_SHAPE
from hoverpilot.control.autopilot import Autopilot
from hoverpilot.flight.state import FlightState, Floats, Mask

HAZARD_NAMES = ("tipping over", "sliding away", "straying", "sinking", "spinning")
"""The rows of `SafetyMonitor.hazard_levels`, as debriefs store and show them."""
SLIDING_HAZARD_INDEX = HAZARD_NAMES.index("sliding away")
SLIDE_SAFETY_FACTOR_RANGE = (1.25, 1.6)
"""Once the slide level has exceeded 1, later levels are scaled by its peak, clipped to this."""


class SafetyMonitor:
    """Predicts hazards for the batch of aircraft that `autopilot` has estimates of."""

    def __init__(self, autopilot: Autopilot) -> None:
        aircraft_count = autopilot.aircraft_count
        self._autopilot = autopilot
        self._trim_moments = np.zeros((aircraft_count, 2, *MOMENTS_SHAPE))
        self._slide_safety_factor = np.ones(aircraft_count)
        self.hazard_levels = np.zeros((len(HAZARD_NAMES), aircraft_count), np.float32)
        """(hazard, aircraft): near 0 in a steady hover, and 1 where a rescue must begin."""

    def reset_state(self, reset_mask: Mask) -> None:
        self._trim_moments[reset_mask] = 0
        self._slide_safety_factor[reset_mask] = 1

    def detect_hazards(self, state: FlightState, controls: Floats, setpoint: Floats) -> Mask:
        """Return the aircraft that need a rescue if the (channel, aircraft) `controls` are applied.

        Call it once per step, because it also updates the trim model. Distance is measured from
        the position in `setpoint`.
        """
        status = self._autopilot.get_status()
        predict_hazard_levels(
            state, controls, setpoint, status.states, self._trim_moments, self.hazard_levels
        )
        slide_level = self.hazard_levels[SLIDING_HAZARD_INDEX]
        is_over_limit = (slide_level > 1) & ~status.is_recovering
        safety_factor = np.where(is_over_limit, slide_level.clip(*SLIDE_SAFETY_FACTOR_RANGE), 1)
        self._slide_safety_factor = np.maximum(self._slide_safety_factor, safety_factor)
        self.hazard_levels[SLIDING_HAZARD_INDEX] *= self._slide_safety_factor
        return self.hazard_levels.max(axis=0) > 1
