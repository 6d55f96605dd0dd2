"""Prompts that identify a joystick, and the axis and direction of each channel."""

from collections.abc import Iterable

import numpy as np

from hoverpilot.flight.channels import CHANNELS, Channel
from hoverpilot.flight.state import Doubles
from hoverpilot.serve.joystick import MIN_FULL_DEFLECTION, AxisMapping, Joystick

HOLD_DURATION_S = 1.0
"""How long a stick must stay at full deflection to be assigned to the prompted channel."""
HOLD_TOLERANCE = 0.1
"""A change of axis value that restarts the hold."""
MIN_AXIS_RANGE = 0.8
"""The range that four axes of one joystick must cover to select it; full travel is 2."""

_SELECTION_PROMPT = "Move both sticks in full circles"
_REFERENCE_PROMPT = "Close the throttle, and press Enter"
_CHANNEL_PROMPTS: dict[Channel, str] = {
    "throttle": "Hold the throttle fully open",
    "rudder": "Hold full right rudder",
    "elevator": "Hold the elevator stick fully forward",
    "aileron": "Hold full right aileron",
}


class MappingWizard:
    """Builds an `AxisMapping` in three stages.

    1. The user moves both sticks, which selects `joystick` and makes each axis report its value.
    2. The user closes the throttle and confirms, which records the reference values. A throttle
       rests anywhere, so motion and timing alone cannot show which end is closed.
    3. The user holds each stick at full positive deflection.
    """

    def __init__(self) -> None:
        self.joystick: Joystick | None = None
        self.mapping: AxisMapping = {}
        self._axis_ranges: dict[Joystick, tuple[Doubles, Doubles]] = {}
        self._reference_values: Doubles | None = None
        self._held_axis: tuple[int, float] | None = None
        self._hold_elapsed_s = 0.0

    @property
    def is_complete(self) -> bool:
        return len(self.mapping) == len(CHANNELS)

    @property
    def prompt(self) -> str:
        """The user's next action, until `is_complete`."""
        if self.joystick is None:
            return _SELECTION_PROMPT
        if self._reference_values is None:
            return _REFERENCE_PROMPT
        return _CHANNEL_PROMPTS[self._next_channel]

    @property
    def _next_channel(self) -> Channel:
        return list(_CHANNEL_PROMPTS)[len(self.mapping)]

    def confirm_throttle_closed(self) -> None:
        """Record the reference values in stage 2, unless no axis is at the end of its travel."""
        if self.joystick is None or self._reference_values is not None:
            return
        if abs(self.joystick.axis_values).max() > MIN_FULL_DEFLECTION:
            self._reference_values = self.joystick.axis_values.copy()

    def process_axes(self, joysticks: Iterable[Joystick], dt: float) -> None:
        """Advance by `dt` seconds, using the current axis values of the connected `joysticks`."""
        if self.joystick is None:
            self._select_moved_joystick(joysticks)
        elif self._reference_values is not None:
            self._assign_held_axis(self.joystick.axis_values, self._reference_values, dt)

    def _select_moved_joystick(self, joysticks: Iterable[Joystick]) -> None:
        for joystick in joysticks:
            values = joystick.axis_values
            minimum, maximum = self._axis_ranges.get(joystick, (values, values))
            minimum = np.minimum(minimum, values)
            maximum = np.maximum(maximum, values)
            self._axis_ranges[joystick] = (minimum, maximum)
            if np.count_nonzero(maximum - minimum > MIN_AXIS_RANGE) >= len(CHANNELS):
                self.joystick = joystick

    def _assign_held_axis(self, values: Doubles, reference_values: Doubles, dt: float) -> None:
        """Assign the next channel once one axis has been steady for `HOLD_DURATION_S`."""
        axis_index = self._find_deflected_axis(values, reference_values)
        if axis_index is None:
            self._held_axis = None
            return
        value = float(values[axis_index])
        held = self._held_axis
        if held is None or held[0] != axis_index or abs(value - held[1]) > HOLD_TOLERANCE:
            self._held_axis = (axis_index, value)
            self._hold_elapsed_s = 0.0
        self._hold_elapsed_s += dt
        if self._hold_elapsed_s >= HOLD_DURATION_S:
            self.mapping[self._next_channel] = (axis_index, value)
            self._held_axis = None

    def _find_deflected_axis(self, values: Doubles, reference_values: Doubles) -> int | None:
        """Return the index of the most deflected unassigned axis that can be the next channel.

        The throttle moves from one end of its travel to the other; other sticks start centred.
        """
        was_at_end = abs(reference_values) > MIN_FULL_DEFLECTION
        if self._next_channel == "throttle":
            is_candidate = was_at_end & (values * reference_values < 0)
        else:
            is_candidate = ~was_at_end
        is_candidate[[axis_index for axis_index, _ in self.mapping.values()]] = False
        deflections = np.where(is_candidate, abs(values), 0.0)
        if deflections.max() <= MIN_FULL_DEFLECTION:
            return None
        return int(deflections.argmax())
