"""RealFlight as a `LinkPlant` of one aircraft."""

import math
import time
from collections.abc import Callable, Collection
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import CHANNELS, HOVER_CONTROLS, IDLE_CONTROLS, Channel
from hoverpilot.flight.link import NO_ORIGIN_MESSAGE, BaseLinkPlant, OpenFieldError, print_notice
from hoverpilot.flight.pose import Pose, fill_state
from hoverpilot.flight.state import Event, FlightState, Floats, Mask, State, create_empty_state
from hoverpilot.rflink.errors import OPEN_TRAINER_HINT
from hoverpilot.rflink.frames import ChannelMapper
from hoverpilot.rflink.link_state import Discontinuity
from hoverpilot.rflink.options import LinkOptions
from hoverpilot.rflink.pose_stream import PoseStream
from hoverpilot.rflink.start_gate import StartGate, is_on_wheels, is_trainer_start

WAIT_NOTICE_S = 3.0
OPEN_FIELD_TIMEOUT_S = 5.0
"""An aircraft that is on its wheels for this long after connecting is not in a hover trainer."""
MAX_RESUME_DISTANCE_M = 12.0
"""An aircraft that moved farther during an interruption gets a new origin."""


class LivePlant(BaseLinkPlant):
    """The aircraft in RealFlight. The first `reset` takes control, and `close` releases it.

    See `LinkPlant` for the members.

    Args:
        options: The address, the channel map and the timeout.
        approach_controller: Maps a state relative to a target to four controls. It flies the
            aircraft into a hover if RealFlight does not reset it.
        log_message: Receives a line when a wait begins or ends.
        active_channels: The channels that are enabled in the Hover Trainer.
        anywhere: Start from any state but a crash, and allow ground contact on the wheels.

    Attributes:
        idle_controls: The four controls to send while waiting for the trainer to reposition.
    """

    def __init__(
        self,
        options: LinkOptions,
        approach_controller: Callable[[FlightState], Floats] | None = None,
        log_message: Callable[[str], None] = print_notice,
        active_channels: Collection[Channel] = CHANNELS,
        anywhere: bool = False,
    ) -> None:
        super().__init__()
        self.idle_controls: ArrayLike = HOVER_CONTROLS
        self.start_anywhere = anywhere
        self._options = options
        self._approach_controller = approach_controller
        self._log_message = log_message
        self._active_channels = active_channels
        self._channel_mapper = ChannelMapper(options)
        self._stream: PoseStream | None = None
        self._origin: Pose | None = None
        self._reset_pose_at_start: Pose | None = None
        self._was_interrupted = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def transmitter_controls(self) -> list[float] | None:
        """The user's four controls, through the channel map, or None if the reply lacks them."""
        channels = self._stream.reply.channels[: len(CHANNELS)] if self._stream else ()
        values = [value for value in channels if value is not None]
        return (
            self._channel_mapper.decode_controls(values) if len(values) == len(CHANNELS) else None
        )

    @property
    def trainer_center(self) -> tuple[float, float] | None:
        """(north, east) in metres from the origin; None until the trainer has repositioned."""
        center = self._stream.reset_pose if self._stream else None
        if center is None or self._origin is None or not is_trainer_start(center):
            return None
        return center.north - self._origin.north, center.east - self._origin.east

    def step(self, controls: Floats) -> None:
        """Send `controls`, of shape (4, 1), and update `state` after about `STEP_S` of physics."""
        stream = self._stream
        if stream is None or self._origin is None:
            raise HoverpilotError(NO_ORIGIN_MESSAGE)
        start_time_s = stream.pose.time_s
        discontinuity = stream.step(self._encode_channels(controls))
        self._was_interrupted = discontinuity not in (None, Discontinuity.crash)
        if discontinuity is None:
            pose = stream.pose
            is_crashed = pose.is_crashed if self.start_anywhere else pose.is_grounded
        elif discontinuity is Discontinuity.crash:
            pose = stream.previous_pose
            is_crashed = True
        else:
            self._mark_interrupted(discontinuity.value.format(stream.gap_s))
            return
        event = Event.crashed if is_crashed else Event.none
        fill_state(self.state, pose, self._origin, pose.time_s - start_time_s, event)
        self.time_s = pose.time_s

    def reset(self, mask: Mask) -> None:
        """If `mask[0]` is set, connect if necessary, wait for a start, and set the origin."""
        if not mask[0]:
            return
        previous_origin = self._origin if self._was_interrupted else None
        self._origin = None
        self._was_interrupted = False
        self.origin_preserved = False
        is_new_connection = self._stream is None
        idle_channels = self._encode_channels(self.idle_controls)
        if self._stream is None:
            self._stream = PoseStream(self._options, idle_channels, self._log_message)
            self._statistics = self._stream.statistics
        else:
            self._stream.read(idle_channels)
        stream = self._stream
        if previous_origin and not self._can_resume(stream, previous_origin):
            previous_origin = None
        self._origin = self._wait_for_start(stream, is_new_connection, previous_origin)
        if previous_origin and self._can_resume(stream, previous_origin):
            self._origin = previous_origin
            self.origin_preserved = True
        self._reset_pose_at_start = stream.reset_pose
        stream.restart_step_schedule()
        fill_state(self.state, stream.pose, self._origin, 0.0, Event.none)
        self.time_s = stream.pose.time_s

    def close(self) -> None:
        """Return control to the transmitter. A later `reset` connects again."""
        if self._stream is not None:
            self._stream.injection.release()
        self._stream = None
        self._origin = None

    def request_reset(self) -> None:
        """Ask RealFlight to move the aircraft to its start. A connection error is ignored."""
        if self._stream is not None:
            self._stream.request_reset()

    def _encode_channels(self, controls: ArrayLike) -> tuple[float, ...]:
        return self._channel_mapper.encode_channels(np.asarray(controls).ravel().tolist())

    def _can_resume(self, stream: PoseStream, origin: Pose) -> bool:
        """Return whether the aircraft was not teleported, and is near its last valid state."""
        if stream.reset_pose is not self._reset_pose_at_start:
            return False
        north_m = stream.pose.north - origin.north - self.state.item(State.north)
        east_m = stream.pose.east - origin.east - self.state.item(State.east)
        return math.hypot(north_m, east_m) < MAX_RESUME_DISTANCE_M

    def _create_gate(self, stream: PoseStream, previous_origin: Pose | None = None) -> StartGate:
        return StartGate(
            stream.pose,
            stream.reset_pose,
            self._active_channels,
            self.start_anywhere,
            previous_origin,
        )

    def _wait_for_start(
        self, stream: PoseStream, is_new_connection: bool, previous_origin: Pose | None
    ) -> Pose:
        """Request a reset if needed, fly until the `StartGate` accepts, and return the origin.

        Raises:
            OpenFieldError: A hover is required, but the aircraft stays on its wheels.
            HoverpilotError: No start was reached within `max_wait_s`.
        """
        started_at = time.perf_counter()
        start_time_s = stream.pose.time_s
        timeout_s = self._options.max_wait_s
        is_reset_requested = False
        is_wait_logged = False
        is_approaching = False
        is_parked = is_new_connection and not self.start_anywhere
        dt = 0.0
        approach_state = create_empty_state(1)
        gate = self._create_gate(stream, previous_origin)
        reason = gate.get_blocking_reason(stream.pose)
        if not reason and gate.should_request_reset(stream.pose, is_new_connection):
            reason = "a reset may give a better start"
        while reason:
            pose = stream.pose
            elapsed_s = time.perf_counter() - started_at
            if elapsed_s > timeout_s:
                raise HoverpilotError(
                    f"The aircraft reached no steady hover in {timeout_s:g} s: {reason}. "
                    f"{OPEN_TRAINER_HINT}."
                )
            is_parked = is_parked and is_on_wheels(pose)
            if is_parked and pose.time_s - start_time_s > OPEN_FIELD_TIMEOUT_S:
                raise OpenFieldError(
                    "The aircraft is on its wheels, and this must start in a hover. "
                    f"{OPEN_TRAINER_HINT}, or take off with `hoverpilot-ppo fly`."
                )
            if elapsed_s > WAIT_NOTICE_S and not is_wait_logged:
                is_wait_logged = True
                self._log_message(f"Waiting up to {timeout_s:g} s for a steady hover: {reason}.")

            controls = IDLE_CONTROLS if is_parked else self.idle_controls
            if not is_reset_requested:
                is_reset_requested = True
                stream.request_reset()
            elif self._approach_controller and (target := gate.get_target(pose)):
                # A dt of 0 marks the first state of a flight.
                fill_state(approach_state, pose, target, dt if is_approaching else 0.0, Event.none)
                controls = self._approach_controller(approach_state)
                is_approaching = True

            if discontinuity := stream.step(self._encode_channels(controls)):
                is_approaching = False
                if discontinuity in (Discontinuity.reset, Discontinuity.crash):
                    gate = self._create_gate(stream)
                # An outage may have lost the request.
                is_reset_requested = discontinuity is not Discontinuity.outage
            dt = stream.pose.time_s - pose.time_s
            reason = gate.get_blocking_reason(stream.pose)
        return gate.get_origin(stream.pose)
