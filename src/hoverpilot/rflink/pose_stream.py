"""Poses from RealFlight on a grid of physics time, through outages, pauses and resets."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.link import MAX_CONTROL_GAP_S, OVERRUN_THRESHOLD_S, LinkStatistics
from hoverpilot.flight.pose import Pose, is_position_jump
from hoverpilot.flight.state import BOUNDARY_RADIUS_M, STEP_S
from hoverpilot.rflink.client import DEFAULT_RETRY_POLICY, SHORT_RETRY_POLICY, Client
from hoverpilot.rflink.codec import Reply
from hoverpilot.rflink.errors import UNPAUSE_HINT, ControllerConflictError, LinkError
from hoverpilot.rflink.frames import convert_reply_to_pose
from hoverpilot.rflink.injection import ControllerInjection
from hoverpilot.rflink.link_state import (
    TRANSITIONS,
    Discontinuity,
    LinkEvent,
    LinkState,
    Transition,
    classify_exchange,
)
from hoverpilot.rflink.options import LinkOptions

POLL_INTERVAL_S = 0.002
RECONNECT_INTERVAL_S = 0.1
_SLOW_POLLING_AFTER_S = 0.1
_NEAR_GROUND_M = 0.8
_NEAR_BOUNDARY_M = BOUNDARY_RADIUS_M - 1.0
_TIME_TOLERANCE_S = 1e-6


def _classify_teleport(before: Pose, after: Pose) -> Discontinuity:
    """Return `crash` if `before` was near the ground or the boundary, and otherwise `reset`."""
    descent_m = max(before.velocity_down, 0.0) * (after.time_s - before.time_s)
    was_near_ground = before.is_grounded or before.height - descent_m < _NEAR_GROUND_M
    # The boundary is about the trainer's centre, `after`, which may differ from the origin.
    was_near_boundary = before.compute_horizontal_distance(after) > _NEAR_BOUNDARY_M
    return Discontinuity.crash if was_near_ground or was_near_boundary else Discontinuity.reset


class PoseStream:
    """The constructor takes control and reads the first pose. `injection.release` returns control.

    A name that ends in `_at` is a `time.perf_counter` value; `_time_s` is a physics time.

    Args:
        options: The address, and the timeout for an outage or a pause.
        channels: The twelve channels of the first exchange.
        log_message: Receives a line when an outage or a pause begins or ends.

    Attributes:
        reply: The newest reply.
        pose: The pose in `reply`.
        previous_pose: The pose in the reply before.
        reset_pose: The pose after the last teleport, if one was observed.
        gap_s: The physics time without control at the last discontinuity.
    """

    def __init__(
        self, options: LinkOptions, channels: tuple[float, ...], log_message: Callable[[str], None]
    ) -> None:
        self.statistics = LinkStatistics()
        self._timeout_s = options.max_wait_s
        self._log_message = log_message
        self._client = Client(options.host, options.port)
        self.injection = ControllerInjection(self._client, log_message)
        try:
            with self._client.add_error_context():
                self.injection.acquire()
                self.reply = self.injection.exchange(channels)
        except BaseException:
            self.injection.release()
            raise
        self.pose = self.previous_pose = convert_reply_to_pose(self.reply)
        self.reset_pose: Pose | None = None
        self.gap_s = 0.0
        self._link_state = LinkState.running
        self._previous_sent_at = self._client.transport.sent_at
        self._time_advanced_at = self._client.transport.sent_at
        self._last_controlled_time_s = self.pose.time_s
        self._last_reset_time_s = self.pose.time_s
        self.restart_step_schedule()

    def restart_step_schedule(self) -> None:
        """Align the grid of step deadlines to the current pose."""
        self._deadline_time_s = self.pose.time_s + STEP_S

    def request_reset(self) -> None:
        """Ask RealFlight to move the aircraft to its start. The next read handles an outage."""
        with suppress(LinkError):
            self._client.reset_aircraft(SHORT_RETRY_POLICY)
        self._record_reset()

    def step(self, channels: tuple[float, ...]) -> Discontinuity | None:
        """Send `channels` at once, then poll until the step's deadline or a discontinuity."""
        transport = self._client.transport
        start_time_s = self.pose.time_s
        state_requested_at = transport.sent_at
        self._time_advanced_at = time.perf_counter()
        caller_delay_s = (self._time_advanced_at - transport.received_at) * self._speed_multiplier
        discontinuity = self.read(channels)
        self.statistics.record_step(transport.sent_at - state_requested_at)
        if not discontinuity and self.pose.time_s - start_time_s > OVERRUN_THRESHOLD_S:
            self._deadline_time_s = self.pose.time_s
            if caller_delay_s > OVERRUN_THRESHOLD_S:
                self.statistics.counts["overruns"] += 1
        while not discontinuity and self._deadline_time_s - self.pose.time_s > _TIME_TOLERANCE_S:
            self._wait_before_poll()
            discontinuity = self.read(channels)
        if discontinuity:
            self.restart_step_schedule()
        else:
            lateness_s = self.pose.time_s - self._deadline_time_s + 2 * _TIME_TOLERANCE_S
            self._deadline_time_s += STEP_S * (1 + math.floor(lateness_s / STEP_S))
        return discontinuity

    def read(self, channels: tuple[float, ...]) -> Discontinuity | None:
        """Complete one exchange, waiting through an outage, and update `reply` and `pose`."""
        started_at = time.perf_counter()
        initial_reinjection_count = self.injection.reinjection_count
        was_reset_pressed = self.reply.reset_pressed
        self.reply = self._exchange_until_timeout(channels)
        now = time.perf_counter()
        was_reinjected = self.injection.reinjection_count > initial_reinjection_count
        was_disconnected = self._link_state is LinkState.disconnected
        self.previous_pose = self.pose
        self.pose = convert_reply_to_pose(self.reply)
        dt = self.pose.time_s - self.previous_pose.time_s
        self.gap_s = dt
        self._record_exchange(was_reinjected or was_disconnected)
        if dt != 0 or was_disconnected:
            self._time_advanced_at = now
        event = classify_exchange(dt, now - started_at, now - self._time_advanced_at)
        discontinuity = self._apply_event(event)

        is_controlled = self.reply.controller_active is not False
        is_reset_reported = dt < 0 or (self.reply.reset_pressed and not was_reset_pressed)
        if is_reset_reported or is_position_jump(self.previous_pose, self.pose):
            self.reset_pose = self.pose
            self._record_reset()
            if is_reset_reported or discontinuity:
                discontinuity = Discontinuity.reset
            else:
                discontinuity = _classify_teleport(self.previous_pose, self.pose)
        elif was_reinjected and is_controlled and discontinuity is not Discontinuity.outage:
            discontinuity = self._handle_reinjection() or discontinuity
        if is_controlled or discontinuity:
            self._last_controlled_time_s = self.pose.time_s
        return discontinuity

    @property
    def _speed_multiplier(self) -> float:
        """Seconds of physics time for each second of real time."""
        return abs(self.reply.speed_multiplier or 1.0)

    def _apply_event(
        self, event: LinkEvent, error: LinkError | None = None
    ) -> Discontinuity | None:
        """Make the state transition for `event`, and return its discontinuity."""
        transition = TRANSITIONS[self._link_state].get(event, Transition(self._link_state))
        self._link_state = transition.state
        if transition.message:
            self._log_message(transition.message.format(error=error, timeout_s=self._timeout_s))
        return transition.discontinuity

    def _record_reset(self) -> None:
        self._last_reset_time_s = self.pose.time_s
        self.injection.handle_aircraft_reset()

    def _handle_reinjection(self) -> Discontinuity | None:
        """Log a loss of control that no reset explains, and report one that was too long."""
        if self._last_controlled_time_s - self._last_reset_time_s > MAX_CONTROL_GAP_S:
            self._log_message(
                "Another program took control, or RealFlight dropped it; control is reacquired."
            )
        self.gap_s = self.pose.time_s - self._last_controlled_time_s
        return Discontinuity.control_lost if self.gap_s > MAX_CONTROL_GAP_S else None

    def _record_exchange(self, was_reconnected: bool) -> None:
        sent_at = self._client.transport.sent_at
        self.statistics.record_exchanges(1, sent_at - self._previous_sent_at)
        self.statistics.counts["retries"] = self._client.retry_count
        if was_reconnected:
            self.statistics.counts["reconnections"] += 1
        self._previous_sent_at = sent_at

    def _exchange_until_timeout(self, channels: tuple[float, ...]) -> Reply:
        deadline = time.perf_counter() + self._timeout_s
        while True:
            is_disconnected = self._link_state is LinkState.disconnected
            retry_policy = SHORT_RETRY_POLICY if is_disconnected else DEFAULT_RETRY_POLICY
            try:
                return self.injection.exchange(channels, retry_policy)
            except ControllerConflictError:
                with self._client.add_error_context():
                    raise
            except LinkError as error:
                if time.perf_counter() >= deadline:
                    with self._client.add_error_context(f"Gave up after {self._timeout_s:g} s. "):
                        raise
                self._apply_event(LinkEvent.failed, error)
                time.sleep(RECONNECT_INTERVAL_S)

    def _wait_before_poll(self) -> None:
        """Sleep until just before the step's deadline, or half a step if physics has stopped."""
        stopped_s = time.perf_counter() - self._time_advanced_at
        if stopped_s > self._timeout_s:
            raise HoverpilotError(
                f"RealFlight was paused for {self._timeout_s:g} s. {UNPAUSE_HINT}."
            )
        if stopped_s > _SLOW_POLLING_AFTER_S:
            time.sleep(STEP_S / 2)
            return
        remaining_s = self._deadline_time_s - self.pose.time_s
        sleep_s = max(remaining_s - POLL_INTERVAL_S, POLL_INTERVAL_S) / self._speed_multiplier
        time.sleep(min(sleep_s, STEP_S))
