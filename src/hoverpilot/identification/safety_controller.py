"""The autopilot, flying through an identified channel mapping."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hoverpilot.control.autopilot import Autopilot
from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.state import START_HEIGHT_M, FlightState, Floats, State, create_empty_state
from hoverpilot.identification.channel_check import ChannelFinding
from hoverpilot.identification.kinematics import CHANNEL_COUNT
from hoverpilot.task.options import ModeOptions

MAX_INITIAL_TRIM = 0.8
ALL_AIRCRAFT = np.ones(1, bool)


class ControlAssignment(NamedTuple):
    """The control that drives an axis, and the sign of its gain."""

    control_index: int
    sign: float


class SafetyController:
    """Holds one aircraft in a hover, even if its channels are swapped or reversed.

    The constructor compiles the autopilot, so create it before taking control of an aircraft.

    Args:
        options: The control mode, and the values of the inactive controls.

    Attributes:
        active_channels: The channels of the control mode.
        hover_trim: The (4, 1) controls that are estimated to hover. Updated in place.
    """

    def __init__(self, options: ModeOptions) -> None:
        self.active_channels = options.mode.channels
        self._autopilot = Autopilot(1, self.active_channels)
        self._applied_controls = np.zeros((CHANNEL_COUNT, 1), np.float32)
        self._assignments: dict[int, ControlAssignment] = {}
        self.reset_channel_mapping()
        self._default_controls = np.array(options.get_initial_controls(), np.float32)[:, None]
        self._default_controls[options.mode.channel_indices] = 0.0
        self.hover_trim = self._default_controls.copy()

        hover_state = create_empty_state(1)
        hover_state[[State.qw, State.qy]] = math.sqrt(0.5)
        hover_state[State.height] = START_HEIGHT_M
        self(hover_state)

    def __call__(self, state: FlightState, setpoint: Floats | None = None) -> Floats:
        """Return the (4, 1) controls that track `setpoint`, which defaults to the origin."""
        axis_controls = self._applied_controls
        axis_controls[:] = self._autopilot.compute_controls(state, setpoint, axis_controls)
        axis_trims = self._autopilot.get_status().hover_trim
        controls = self._default_controls.copy()
        self.hover_trim[:] = self._default_controls
        for axis, (control_index, sign) in self._assignments.items():
            controls[control_index] = sign * axis_controls[axis]
            self.hover_trim[control_index] = sign * axis_trims[axis]
        return controls

    def set_applied_controls(self, controls: Floats) -> None:
        """Report the (4, 1) `controls` that are sent instead of the last output."""
        for axis, (control_index, sign) in self._assignments.items():
            self._applied_controls[axis] = sign * controls[control_index]

    def reset_channel_mapping(self) -> None:
        """Assume that each active axis is driven by its own control, with positive gain."""
        self._assignments = {
            axis: ControlAssignment(axis, 1.0)
            for axis, channel in enumerate(CHANNELS)
            if channel in self.active_channels
        }

    def apply_findings(self, findings: Sequence[ChannelFinding]) -> None:
        """Fly only the axes whose controls are identified in `findings`, through those controls.

        If that changes the mapping, the autopilot restarts from the identified trims.
        """
        assignments = {
            finding.axis_index: ControlAssignment(
                finding.control_index, np.sign(finding.control_effectiveness)
            )
            for finding in findings
            if finding.control_index is not None
        }
        if assignments == self._assignments:
            return
        self._assignments = assignments
        self._autopilot.reset_state(ALL_AIRCRAFT)
        for finding in findings:
            if finding.control_index is not None:
                trim = finding.trim * assignments[finding.axis_index].sign
                trim = np.clip(trim, -MAX_INITIAL_TRIM, MAX_INITIAL_TRIM)
                self._autopilot.set_hover_trim(finding.channel, trim)
