"""The flight test that identifies which control drives each active axis."""

import numpy as np

from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.state import Floats, State
from hoverpilot.identification.channel_check import ChannelFinding, check_channels
from hoverpilot.identification.excitation import ExcitationLimits, compute_excitation_limits
from hoverpilot.identification.flight_test import FlightTest
from hoverpilot.identification.kinematics import THROTTLE_INDEX, compute_axis_rates
from hoverpilot.identification.limits import FLOOR_PROXIMITY_HEIGHT_M
from hoverpilot.identification.step_selection import has_moved
from hoverpilot.rflink.start_gate import is_repositioned_by_trainer

MAX_INITIAL_HOLD_S = 8.0
"""The trainer may hold a new aircraft still. That time does not count as search time."""
CHECK_INTERVAL_S = 1.0
MIN_INTERVAL_S = 0.1
"""A shorter interval counts as this long, so that immediate failures also exhaust the search."""
MIN_SEARCH_S = 2.0
MAX_SEARCH_S = 15.0
UNIDENTIFIED_AMPLITUDE = 0.12
LIFT_OFF_AMPLITUDE = 1.2
LIFT_OFF_DURATION_S = 2.0
MAX_FLOOR_CLIMB_MPS = 0.01
SATURATION_LEVEL = 0.6
SATURATION_STEP_COUNT = 10


def identify_channels(flight_test: FlightTest) -> list[ChannelFinding]:
    """Excite the controls until each active axis has a conclusive finding, or for `MAX_SEARCH_S`.

    Afterwards, the test's controller flies through the identified mapping.
    """
    return _ChannelSearch(flight_test).run_search()


class _ChannelSearch:
    """Alternates between an interval of excitation and a check of the whole recording.

    It first excites only the active controls, and all four once an axis does not respond to its
    own. The controller assumes the default mapping until there is evidence against it, such as a
    failure. From then on, it flies only the axes whose controls are identified.
    """

    def __init__(self, flight_test: FlightTest) -> None:
        self._test = flight_test
        self._active_channels = flight_test.controller.active_channels
        self._findings: list[ChannelFinding] = []
        self._excited_mask = np.isin(CHANNELS, self._active_channels)
        self._search_s = 0.0
        """The flight time since the aircraft first moved."""
        self._all_excited_s = 0.0
        """The part of that time in which all four controls were excited."""

    def run_search(self) -> list[ChannelFinding]:
        """Fly the search, and return the last findings."""
        test = self._test
        is_mapping_suspect = False
        while not self._has_timed_out():
            is_on_floor = self._is_on_floor()
            if is_on_floor or test.failure_count > 0:
                is_mapping_suspect = True
            if is_mapping_suspect:
                test.controller.apply_findings(self._findings)
            interval_s = self._fly_interval(self._compute_limits(is_on_floor))

            state, controls = test.plant.get_history()
            self._findings = check_channels(state, controls, self._active_channels)
            if self._search_s or test.failure_count or has_moved(state, state[:, :1]).any():
                self._search_s += max(interval_s, MIN_INTERVAL_S)
                if self._excited_mask.all():
                    self._all_excited_s += interval_s
            if self._search_s > MIN_SEARCH_S:
                if self._is_conclusive(is_on_floor):
                    break
                if self._has_saturated_control(controls):
                    is_mapping_suspect = True
            if any(finding.control_index != finding.axis_index for finding in self._findings):
                self._excited_mask[:] = True
        test.controller.apply_findings(self._findings)
        return self._findings

    def _has_timed_out(self) -> bool:
        if self._search_s == 0:
            return self._test.elapsed_s >= MAX_INITIAL_HOLD_S
        return self._search_s >= MAX_SEARCH_S

    def _compute_limits(self, is_on_floor: bool) -> ExcitationLimits:
        """Return the next interval's limits. On the floor they lift off with either sign."""
        limits = compute_excitation_limits(self._findings)
        unidentified_mask = self._excited_mask & (limits.amplitudes == 0)
        is_throttle_identified = any(
            finding.axis_index == THROTTLE_INDEX and finding.is_controllable
            for finding in self._findings
        )
        if is_on_floor and not is_throttle_identified:
            limits.amplitudes[unidentified_mask] = LIFT_OFF_AMPLITUDE
            limits.durations_s[unidentified_mask] = LIFT_OFF_DURATION_S
        else:
            limits.amplitudes[unidentified_mask] = UNIDENTIFIED_AMPLITUDE
        return limits

    def _fly_interval(self, limits: ExcitationLimits) -> float:
        """Excite for `CHECK_INTERVAL_S` or until the flight ends, and return the seconds flown."""
        test = self._test
        start_s = test.elapsed_s
        test.fly_until(
            lambda: test.elapsed_s > start_s + CHECK_INTERVAL_S,
            lambda: test.compute_excited_controls(limits),
        )
        return test.elapsed_s - start_s

    def _is_conclusive(self, is_on_floor: bool) -> bool:
        """Return whether every finding is final.

        That an axis does not respond to its own control is final only after all were excited.
        """
        has_excited_all = self._all_excited_s > MIN_SEARCH_S and not is_on_floor
        return all(
            finding.is_conclusive
            and (has_excited_all or finding.control_index == finding.axis_index)
            for finding in self._findings
        )

    def _has_saturated_control(self, controls: Floats) -> bool:
        """Return whether an unidentified axis's control is saturated at the end of `controls`.

        Feedback saturates a one-sided control in its ineffective direction, hiding the other.
        """
        min_levels = abs(controls[:, -SATURATION_STEP_COUNT:]).min(1)
        return any(
            finding.control_index is None and min_levels[finding.axis_index] > SATURATION_LEVEL
            for finding in self._findings
        )

    def _is_on_floor(self) -> bool:
        """Return whether the aircraft is low and not climbing, in a mode that has a floor."""
        state = self._test.plant.state
        return bool(
            state.item(State.height) < FLOOR_PROXIMITY_HEIGHT_M
            and compute_axis_rates(state)[THROTTLE_INDEX, 0] < MAX_FLOOR_CLIMB_MPS
            and "throttle" in self._active_channels
            and not is_repositioned_by_trainer(self._active_channels)
        )
