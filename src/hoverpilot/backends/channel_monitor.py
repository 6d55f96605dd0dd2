"""Stop a real-time flight whose failures come from the channel set-up, not from the policy."""

import numpy as np

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS, Channel, ChannelOptions
from hoverpilot.flight.state import Event, Floats, Mask, Plant, State
from hoverpilot.identification.channel_check import check_channels, find_unlocked_channels
from hoverpilot.identification.channel_faults import format_channel_faults, format_locked_channels
from hoverpilot.identification.channel_search import identify_channels
from hoverpilot.identification.flight_test import FlightTest
from hoverpilot.identification.history import HistoryPlant
from hoverpilot.identification.kinematics import CHANNEL_COUNT, THROTTLE_INDEX, compute_axis_rates
from hoverpilot.identification.limits import FLOOR_PROXIMITY_HEIGHT_M, has_failed
from hoverpilot.identification.safety_controller import SafetyController
from hoverpilot.rflink.start_gate import MIN_START_HEIGHT_M

CRASHES_PER_CHECK = 3
HISTORY_STEP_COUNT = 1500
UNLOCKED_RATE_CHANGES = np.array([1.0, 1.0, 0.03, 1.0])
"""For each axis, the rate change in deg/s or m/s that shows it is not locked."""
INITIAL_PROBE_DELAY_S = 4.0
"""The time before probing starts while no axis moves, as the trainer may hold a new aircraft."""
PROBE_DELAY_S = 1.0
"""The time before probing starts after any axis has first moved."""
PROBE_OFFSETS = (0.005, -0.01, 0.02, -0.04, 0.08, -0.16, 0.32, -0.64, -0.64, 0.0)
"""Added in turn to the control of a motionless axis until it moves, to suit any effectiveness."""
PROBE_OFFSET_DURATION_S = 0.2
LIFT_OFF_TIMEOUT_S = 2.0
MIN_LIFT_OFF_THROTTLE = 0.4
"""On [-1, 1]."""
MAX_RESTING_SPEED_MPS = 1e-3
SWAP_CONFIRMATION_COUNTS = (5, 5, 5, 3, 2)
"""How many consecutive checks must report the same swap, by the number of conclusive findings."""


class ChannelMonitor(HistoryPlant):
    """Raises `HoverpilotError` for locked, unlocked, reversed, swapped or dead channels.

    Locked axes are detected in the first seconds. The other faults are identified by a single
    flight test, after `CRASHES_PER_CHECK` crashes or when the aircraft does not lift off.

    Args:
        plant: A real-time plant.
        controller: Holds the hover during the flight test.
        channel_map: The map with which the controls are sent.
        allows_flight_test: False if the plant does not start in a hover, which the test needs.

    Attributes:
        tolerates_locked_channels: If True, locked channels are a fault only if all are locked.
    """

    def __init__(
        self,
        plant: Plant,
        controller: SafetyController,
        channel_map: ChannelOptions,
        allows_flight_test: bool,
    ) -> None:
        super().__init__(plant, HISTORY_STEP_COUNT)
        self.tolerates_locked_channels = False
        self._controller = controller
        self._channel_map = channel_map
        self._can_run_flight_test = allows_flight_test
        self._crash_count = 0
        self._motionless_mask = np.isin(CHANNELS, controller.active_channels)
        self._initial_rates = np.zeros(CHANNEL_COUNT)
        self._probe_time_s = -INITIAL_PROBE_DELAY_S
        """The time since probing started; negative before that."""
        self._lift_off_wait_s = 0.0
        self._swap_reports: list[str] = []

    @property
    def is_checking(self) -> bool:
        """Whether an active axis has neither moved nor been probed with every offset."""
        probe_duration_s = PROBE_OFFSET_DURATION_S * len(PROBE_OFFSETS)
        return self._probe_time_s < probe_duration_s and bool(self._motionless_mask.any())

    @property
    def locked_channels(self) -> list[Channel]:
        """The active channels whose axes have not moved, once probing has finished."""
        if self.is_checking:
            return []
        flags = zip(CHANNELS, self._motionless_mask.tolist(), strict=True)
        return [channel for channel, is_motionless in flags if is_motionless]

    def step(self, controls: Floats) -> None:
        if self._motionless_mask.any() and self.state.item(State.height) > MIN_START_HEIGHT_M:
            self._stop_if_locked()
            super().step(self._add_probe_offset(controls))
            self._update_motionless_axes()
        else:
            super().step(controls)
        self._check_lift_off(controls.item(THROTTLE_INDEX))

    def reset(self, mask: Mask) -> None:
        if self.history_rows and has_failed(self.state):
            self._crash_count += 1
            if self._crash_count % CRASHES_PER_CHECK == 0:
                prefix = f"Stopped after {self._crash_count} crashes"
                _raise_if_faulty(self._diagnose_faults(), prefix)
        super().reset(mask)
        self._initial_rates = compute_axis_rates(self.state)[:, 0]

    def stop_if_swapped(self) -> None:
        """Check the history for swapped channels, for a controller that adapts to reversed ones.

        A short flight can show half of a swap, so consecutive calls must agree before this raises.
        """
        findings = check_channels(*self.get_history(), CHANNELS)
        conclusive = [finding for finding in findings if finding.is_conclusive]
        controllable = [finding for finding in conclusive if finding.is_controllable]
        report = ""
        if any(finding.status == "swapped" for finding in controllable):
            report = format_channel_faults(controllable, self._channel_map)
        self._swap_reports.append(report)
        required_count = SWAP_CONFIRMATION_COUNTS[len(conclusive)]
        if self._swap_reports[-required_count:].count(report) == required_count:
            _raise_if_faulty(report)

    def describe_unlocked_channels(self) -> str:
        """Return the cause and a hint if the history shows an unlocked inactive axis, else ""."""
        active_channels = self._controller.active_channels
        state, _ = self.get_history()
        unlocked_channels = find_unlocked_channels(state, active_channels)
        return format_channel_faults([], self._channel_map, unlocked_channels, active_channels)

    def _stop_if_locked(self) -> None:
        """Raise `HoverpilotError` for locked channels, unless they are tolerated."""
        locked_channels = self.locked_channels
        are_all_locked = len(locked_channels) == len(self._controller.active_channels)
        if locked_channels and (are_all_locked or not self.tolerates_locked_channels):
            _raise_if_faulty(format_locked_channels(locked_channels))

    def _add_probe_offset(self, controls: Floats) -> Floats:
        """Offset the controls of motionless axes, to tell a trimmed axis from a locked one."""
        offset_index = int(self._probe_time_s // PROBE_OFFSET_DURATION_S)
        if not 0 <= offset_index < len(PROBE_OFFSETS):
            return controls
        offsets = PROBE_OFFSETS[offset_index] * self._motionless_mask[:, None]
        return np.clip(controls + offsets, -1, 1, dtype=np.float32)

    def _update_motionless_axes(self) -> None:
        """Clear the axes that have moved from the motionless mask, and advance the probe time."""
        rate_changes = abs(compute_axis_rates(self.state)[:, 0] - self._initial_rates)
        moved_mask = rate_changes > UNLOCKED_RATE_CHANGES
        if self.state.item(State.height) < FLOOR_PROXIMITY_HEIGHT_M:
            moved_mask[THROTTLE_INDEX] = True  # The floor, not a lock, may be stopping it.
        self._motionless_mask &= ~moved_mask
        self._probe_time_s += self.state.item(State.dt)
        if moved_mask.any():
            self._probe_time_s = max(self._probe_time_s, -PROBE_DELAY_S)

    def _check_lift_off(self, throttle: float) -> None:
        """Run the flight test if the aircraft stays on the floor despite a high `throttle`."""
        state = self.state
        is_stuck = (
            state.item(State.height) < FLOOR_PROXIMITY_HEIGHT_M
            and abs(state.item(State.velocity_down)) < MAX_RESTING_SPEED_MPS
            and throttle > MIN_LIFT_OFF_THROTTLE
        )
        self._lift_off_wait_s = self._lift_off_wait_s + state.item(State.dt) if is_stuck else 0.0
        if (
            self._lift_off_wait_s > LIFT_OFF_TIMEOUT_S
            and "throttle" in self._controller.active_channels
            and self._can_run_flight_test
        ):
            last_state = state.copy()
            prefix = "Stopped, since the aircraft does not leave the floor"
            _raise_if_faulty(self._diagnose_faults(), prefix)
            # The test found no fault, so the caller sees it as an interruption.
            state[:] = last_state
            state[State.dt] = 0.0
            state[State.event] = Event.interrupted

    def _diagnose_faults(self) -> str:
        """Describe the faults that the history shows, or else those that the flight test finds."""
        description = self.describe_unlocked_channels()
        if description or not self._can_run_flight_test:
            return description
        self._can_run_flight_test = False
        findings = identify_channels(FlightTest(self.plant, self._controller))
        conclusive = [finding for finding in findings if finding.is_conclusive]
        if all(finding.status == "ok" for finding in conclusive):
            self._controller.reset_channel_mapping()
        return format_channel_faults(conclusive, self._channel_map)


def _raise_if_faulty(description: str, prefix: str = "Stopped") -> None:
    """Raise `HoverpilotError` unless the fault `description` is empty."""
    if description:
        raise HoverpilotError(
            f"{prefix}: {description}. `hoverpilot-ppo diagnose` tests every channel."
        )
