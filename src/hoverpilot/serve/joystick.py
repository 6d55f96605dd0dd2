"""A connected joystick or USB transmitter, and its stored mapping from axes to channels."""

import math
from pathlib import Path

import numpy as np
import pygame
from platformdirs import user_config_path
from pydantic import TypeAdapter

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS, IDLE_CONTROLS, Channel
from hoverpilot.support.files import read_json, translate_write_errors, write_json

MIN_FULL_DEFLECTION = 0.5
"""The magnitude that an axis must exceed at the end of its stick's travel."""

type AxisMapping = dict[Channel, tuple[int, float]]
"""For each channel, the axis index and the axis value at full positive deflection."""


class Joystick:
    """Wraps an open pygame `device`, and loads its stored mapping.

    Attributes:
        mapping: Empty until the joystick has been mapped.
        mapping_timestamp: The modification time of the file that `mapping` was loaded from.
        axis_values: Shape (axis_count,), on [-1, 1], as of the last `poll_axes`.
    """

    def __init__(self, device: pygame.joystick.JoystickType) -> None:
        self._device = device
        self.name = device.get_name()
        config_directory = user_config_path("hoverpilot", appauthor=False)
        self.mapping_path: Path = config_directory / f"joystick-{device.get_guid()}.json"
        self.axis_values = np.zeros(device.get_numaxes())
        self._axis_has_reported = np.zeros(device.get_numaxes(), bool)
        self.mapping: AxisMapping = {}
        self.mapping_timestamp = -math.inf
        self._load_mapping()

    def poll_axes(self) -> None:
        """Update `axis_values` from the device."""
        self.axis_values[:] = [self._device.get_axis(i) for i in range(len(self.axis_values))]
        # SDL returns exactly 0 until the first report, which some devices send only on movement.
        self._axis_has_reported |= self.axis_values != 0

    def compute_controls(self) -> list[float]:
        """Return the controls on [-1, 1], in the order of `CHANNELS`.

        A channel whose axis has not reported yet is centred, or closed if it is the throttle.
        """
        controls = list(IDLE_CONTROLS)
        for channel, (axis_index, full_value) in self.mapping.items():
            if self._axis_has_reported[axis_index]:
                deflection = self.axis_values[axis_index] / full_value
                controls[CHANNELS.index(channel)] = float(np.clip(deflection, -1, 1))
        return controls

    def save_mapping(self) -> None:
        """Write `mapping` to `mapping_path`, or raise `HoverpilotError`."""
        with translate_write_errors(self.mapping_path):
            self.mapping_path.parent.mkdir(parents=True, exist_ok=True)
        write_json(self.mapping_path, {"axes": self.mapping})

    def _load_mapping(self) -> None:
        """Load the stored mapping, unless it is missing, corrupt or invalid for this device."""
        try:
            timestamp = self.mapping_path.stat().st_mtime
            mapping = TypeAdapter(AxisMapping).validate_python(read_json(self.mapping_path)["axes"])
        except HoverpilotError, OSError, ValueError, KeyError:
            return
        valid_axes = {
            axis_index
            for axis_index, full_value in mapping.values()
            if 0 <= axis_index < len(self.axis_values)
            and MIN_FULL_DEFLECTION < abs(full_value) <= 1
        }
        if len(valid_axes) == len(CHANNELS):
            self.mapping = mapping
            self.mapping_timestamp = timestamp
