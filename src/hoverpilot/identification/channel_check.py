"""Classify each channel from the control responses of a recording."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Literal

import numpy as np

from hoverpilot.flight.channels import CHANNELS, Channel
from hoverpilot.flight.state import FlightState, Floats, State
from hoverpilot.identification.actuators import ActuatorTiming
from hoverpilot.identification.control_response import (
    COARSE_TIMINGS,
    NOMINAL_EFFECTIVENESS,
    ControlResponse,
    measure_responses,
)
from hoverpilot.identification.kinematics import (
    CHANNEL_COUNT,
    THROTTLE_INDEX,
    compute_axis_rates,
    compute_tilt_deg,
)
from hoverpilot.identification.step_selection import (
    UsableSteps,
    find_free_flights,
    select_usable_steps,
)

ChannelStatus = Literal["ok", "reversed", "swapped", "held", "dead", "lopsided", "unclear"]
"""The values that `diagnose` reports. `channel_faults.FAULT_MESSAGES` describes them."""

MIN_EFFECTIVENESS_FRACTION = 0.05
"""Of the nominal effectiveness. A weaker response counts as none."""
MIN_CONTROL_RANGE = 0.15
"""A control with a smaller range may never have left its dead band."""
MAX_LOCKED_RATES = (0.3, 0.3, 0.02, 0.3)
"""For each axis, the rate in deg/s or m/s below which it counts as locked."""
MAX_LOCKED_EXCURSIONS = (90.0, 8.0, 1.2, 8.0)
"""For each axis, the excursion in deg or m above which it cannot be locked."""
MAX_EXCURSION_TILT_DEG = 20.0
"""Excursions are integrated only below this tilt, where the axes are decoupled."""
MIN_INDEPENDENT_EXCITATION = 0.005
OWN_CONTROL_WEIGHT = 4.0
"""The factor by which another control's effect must exceed that of an axis's own, for a swap."""


@dataclass(frozen=True)
class ChannelFinding:
    """The result of the check for one axis.

    Attributes:
        channel: The channel that should drive the axis.
        status: The classification.
        response: The regression result of the axis.
        control_index: The row of the control that drives the axis; None if none was identified.
    """

    channel: Channel
    status: ChannelStatus
    response: ControlResponse
    control_index: int | None

    @property
    def axis_index(self) -> int:
        """The index of `channel` in `CHANNELS`."""
        return CHANNELS.index(self.channel)

    @property
    def is_controllable(self) -> bool:
        """Whether the axis can be flown, at most after a change of the channel map."""
        return self.status in ("ok", "reversed", "swapped")

    @property
    def is_independently_excited(self) -> bool:
        """False if the identified control is nearly collinear with the other regressors.

        Under feedback, controls correlate with the motion and with each other, so only their
        independent component is evidence of an effect.
        """
        if self.control_index is None or not self.is_controllable:
            return True
        excitation = self.response.independent_excitation[self.control_index]
        return bool(excitation > MIN_INDEPENDENT_EXCITATION)

    @property
    def is_conclusive(self) -> bool:
        """Whether more data of the same kind would leave `status` unchanged."""
        if self.control_index is None:
            return self.status != "unclear"
        gain_margin = self.response.gain_margins[self.control_index]
        is_significant = bool(gain_margin < abs(self.control_effectiveness) / 2)
        return self.is_controllable and self.is_independently_excited and is_significant

    @property
    def control_effectiveness(self) -> float:
        """The identified control's gain in deg/s^2 or m/s^2: negative if reversed, 0 if none."""
        if self.control_index is None:
            return 0.0
        return float(self.response.gains[self.control_index])

    @property
    def trim(self) -> float:
        """The identified control's hover trim on [-1, 1], under the current channel map."""
        if self.control_index is None:
            return 0.0
        return float(np.clip(self.response.trims[self.control_index], -1, 1))

    @property
    def airframe_trim(self) -> float:
        """The hover trim under the corrected channel map; on [0, 1] for the throttle."""
        trim = self.trim if self.control_effectiveness > 0 else -self.trim
        return (trim + 1) / 2 if self.axis_index == THROTTLE_INDEX else trim


def check_channels(
    state: FlightState,
    controls: Floats,
    active_channels: Collection[Channel],
    timings: Sequence[ActuatorTiming] = COARSE_TIMINGS,
) -> list[ChannelFinding]:
    """Return a finding for each of `active_channels`, in the order of `CHANNELS`.

    Args:
        state: A recording of one aircraft, with a column for each step.
        controls: The (4, steps) controls that led to each state.
        active_channels: The channels to classify.
        timings: The actuator timings to search.
    """
    steps = select_usable_steps(state, controls)
    responses = measure_responses(steps, timings)
    assignment = _assign_controls_to_axes(responses)
    relative_gains = [
        abs(responses[axis].gains[control_index]) / NOMINAL_EFFECTIVENESS[axis]
        for axis, control_index in assignment.items()
    ]
    min_gains = MIN_EFFECTIVENESS_FRACTION * NOMINAL_EFFECTIVENESS * max([1.0, *relative_gains])
    findings = []
    for axis, channel in enumerate(CHANNELS):
        if channel not in active_channels:
            continue
        control_index = assignment.get(axis)
        status = _classify_axis(axis, responses[axis], control_index, steps, min_gains[axis])
        if control_index is None and _has_one_sided_response(axis, steps):
            status = "lopsided"
        findings.append(ChannelFinding(channel, status, responses[axis], control_index))
    return findings


def _has_one_sided_response(axis: int, steps: UsableSteps) -> bool:
    """Return whether `axis` responds to the positive or the negative half of a control alone.

    Feedback saturates in the ineffective direction, so such a control can appear to be dead.
    """
    for rectify in (np.maximum, np.minimum):
        rectified_steps = replace(steps, controls=rectify(steps.controls, 0))
        if axis in _assign_controls_to_axes(measure_responses(rectified_steps)):
            return True
    return False


def _assign_controls_to_axes(responses: Sequence[ControlResponse]) -> dict[int, int]:
    """Return the control index of each axis that has a significant response.

    The assignment maximizes the product of the gains, so cross coupling claims no control.
    """
    significance = np.array([abs(response.gains) - response.gain_margins for response in responses])
    significance /= MIN_EFFECTIVENESS_FRACTION * NOMINAL_EFFECTIVENESS[:, None]
    weights = np.where(np.eye(CHANNEL_COUNT), OWN_CONTROL_WEIGHT, 1)
    scores = np.where(significance > 1, significance * weights, 1)
    axes = range(CHANNEL_COUNT)
    best_order = max(permutations(axes), key=lambda order: scores[axes, order].prod())
    return {axis: index for axis, index in enumerate(best_order) if significance[axis, index] > 1}


def _classify_axis(
    axis: int,
    response: ControlResponse,
    control_index: int | None,
    steps: UsableSteps,
    min_gain: float,
) -> ChannelStatus:
    """Return the status of `axis`. It is dead if its own control's gain is below `min_gain`."""
    if control_index == axis:
        return "ok" if response.gains[axis] > 0 else "reversed"
    max_own_gain = abs(response.gains[axis]) + response.gain_margins[axis]
    if not np.isfinite(max_own_gain):
        return "unclear"
    if np.ptp(steps.controls[axis, steps.columns]) < MIN_CONTROL_RANGE:
        return "unclear"
    if control_index is not None:
        return "swapped" if max_own_gain < abs(response.gains[control_index]) else "unclear"
    rates = compute_axis_rates(steps.state[:, steps.columns])[axis]
    if abs(rates).max() < MAX_LOCKED_RATES[axis]:
        return "held"
    return "dead" if max_own_gain < min_gain else "unclear"


def find_unlocked_channels(
    state: FlightState, active_channels: Collection[Channel]
) -> list[Channel]:
    """Return the inactive channels whose axes diverged in most flights of the recording `state`."""
    is_upright = compute_tilt_deg(state) < MAX_EXCURSION_TILT_DEG
    displacements = compute_axis_rates(state) * state[State.dt] * is_upright
    excursions = [
        abs(displacements[:, flight].cumsum(1)).max(1) for flight in find_free_flights(state)
    ]
    divergence_mask = np.median(excursions, 0) > MAX_LOCKED_EXCURSIONS
    return [
        channel
        for channel, has_diverged in zip(CHANNELS, divergence_mask, strict=True)
        if has_diverged and channel not in active_channels
    ]
