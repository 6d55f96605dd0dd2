"""Scale a policy's controls, so that an aircraft responds like those that it was trained on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS, Channel
from hoverpilot.flight.link import print_notice
from hoverpilot.flight.state import Floats, Mask, Plant, PlantWrapper
from hoverpilot.identification.channel_check import ChannelFinding
from hoverpilot.identification.channel_search import identify_channels
from hoverpilot.identification.control_range import ControlRange, ControlRanges
from hoverpilot.identification.flight_test import FlightTest
from hoverpilot.identification.safety_controller import SafetyController
from hoverpilot.task.options import ModeOptions

EFFECTIVENESS_TOLERANCE = 1.15
"""The factor by which a measurement may exceed its range without any scaling."""
TRIM_TOLERANCE = 0.05
MAX_SCALE = 3.0
"""A larger scale would saturate the control for most of the policy's actions."""


class ControlScale(NamedTuple):
    """The mapping `control = aircraft_trim + scale * (action - policy_trim)` of one channel."""

    scale: float
    aircraft_trim: float
    policy_trim: float


def compute_control_scale(
    channel: Channel, effectiveness: float, trim: float, trained: ControlRange
) -> ControlScale | None:
    """Return the mapping that brings `channel` into `trained`, or None if it is inside.

    `effectiveness` and `trim` are measured, in the units of `ControlRange`.

    Raises:
        HoverpilotError: The channel would need a scale above `MAX_SCALE`.
    """
    min_effectiveness, max_effectiveness = trained.effectiveness
    min_trim, max_trim = trained.trim
    scale = 1.0
    if effectiveness > EFFECTIVENESS_TOLERANCE * max_effectiveness:
        scale = trained.nominal_effectiveness / effectiveness
    elif effectiveness < min_effectiveness / EFFECTIVENESS_TOLERANCE:
        scale = min_effectiveness / effectiveness
    if scale > MAX_SCALE:
        raise HoverpilotError(
            f"The {channel} gives {effectiveness:.0f} {_get_unit(channel)}, and this policy was "
            f"trained on at least {min_effectiveness:.0f}, which no scaling reaches; raise its "
            "throw or rate, or `calibrate` this airplane and train with --airframe."
        )
    is_trim_in_range = min_trim - TRIM_TOLERANCE <= trim <= max_trim + TRIM_TOLERANCE
    if scale == 1 and is_trim_in_range:
        return None
    return ControlScale(scale, trim, min(max(trim, min_trim), max_trim))


def _get_unit(channel: Channel) -> str:
    return "m/s2" if channel == "throttle" else "deg/s2"


class ControlScaler(PlantWrapper):
    """Measures the aircraft at the first `reset`, and scales each channel that is out of range.

    Args:
        plant: Receives the scaled controls.
        test_plant: The layer of `plant` that the measurement flies, below any recorder.
        options: The control mode, and the values of the inactive controls.
        trained_ranges: The policy's ranges. A channel without one is never scaled.
        log_message: Receives a line if any channel is scaled, or could not be measured.

    Attributes:
        scales: The mapping of each scaled channel.
    """

    def __init__(
        self,
        plant: Plant,
        test_plant: Plant,
        options: ModeOptions,
        trained_ranges: ControlRanges,
        log_message: Callable[[str], None] = print_notice,
    ) -> None:
        super().__init__(plant)
        self.scales: dict[Channel, ControlScale] = {}
        self._test_plant = test_plant
        self._controller = SafetyController(options)
        self._trained_ranges = trained_ranges
        self._log_message = log_message
        self._needs_measurement = not trained_ranges.keys().isdisjoint(options.mode.channels)

    def step(self, controls: Floats) -> None:
        if self.scales:
            controls = controls.copy()
            for channel, (scale, aircraft_trim, policy_trim) in self.scales.items():
                row = controls[CHANNELS.index(channel)]
                np.clip(aircraft_trim + scale * (row - policy_trim), -1, 1, out=row)
        self.plant.step(controls)

    def reset(self, mask: Mask) -> None:
        if self._needs_measurement and mask[0]:
            self._select_scales(identify_channels(FlightTest(self._test_plant, self._controller)))
            self._needs_measurement = False
        self.plant.reset(mask)

    def _select_scales(self, findings: list[ChannelFinding]) -> None:
        """Set `scales` and report them. A faulty channel is left for `ChannelMonitor` to report."""
        descriptions = []
        unmeasured_channels = []
        for finding in findings:
            channel = finding.channel
            trained = self._trained_ranges.get(channel)
            if trained is None or finding.status in ("held", "dead", "reversed"):
                continue
            # The gain of the axis's own control is valid even if another control also moves it.
            effectiveness = float(finding.response.gains[finding.axis_index])
            trim = float(np.clip(finding.response.trims[finding.axis_index], -1, 1))
            if finding.response.gain_margins[finding.axis_index] >= effectiveness / 2:
                unmeasured_channels.append(channel)
                continue
            if mapping := compute_control_scale(channel, effectiveness, trim, trained):
                self.scales[channel] = mapping
                descriptions.append(
                    f"{channel} ({effectiveness:.0f} {_get_unit(channel)}) to "
                    f"{mapping.scale:.0%} about a trim of {trim:+.2f}"
                )
        if descriptions:
            self._log_message(
                "This airplane is outside the policy's range, so its controls are scaled: "
                f"{', '.join(descriptions)}."
            )
        if unmeasured_channels:
            self._log_message(
                f"The effectiveness of the {' and '.join(unmeasured_channels)} could not be "
                "measured, so it is not scaled; `hoverpilot-ppo diagnose` tests every channel."
            )
