"""PicaSim as a `LinkPlant` of one aircraft."""

import math
import time
from collections.abc import Callable

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import IDLE_CONTROLS, ChannelOptions
from hoverpilot.flight.link import (
    MAX_CONTROL_GAP_S,
    NO_ORIGIN_MESSAGE,
    OVERRUN_THRESHOLD_S,
    BaseLinkPlant,
    print_notice,
)
from hoverpilot.flight.pose import Pose, fill_state
from hoverpilot.flight.state import STEP_S, Event, Floats, Mask
from hoverpilot.picasim import codec
from hoverpilot.picasim.pose_stream import PoseStream

RELAUNCH_SETTLING_S = 0.5
"""After a relaunch the airplane drops onto its wheels for this long."""
MAX_RELAUNCH_COUNT = 5


class PicaSimPlant(BaseLinkPlant):
    """The user's airplane. See `LinkPlant` for the members.

    PicaSim has no hover trainer, so a flight starts from whatever is found, after a relaunch if
    that is a wreck.

    Args:
        host: The computer that runs PicaSim.
        port: The socket controller's port.
        channels: The mapping from controls to the airplane's channels.
        timeout_s: How long to wait through an outage or a pause.
        log_message: Receives a line when such a wait begins or ends.
    """

    start_anywhere = True
    transmitter_controls = None
    trainer_center = None

    def __init__(
        self,
        host: str,
        port: int,
        channels: ChannelOptions,
        timeout_s: float,
        log_message: Callable[[str], None] = print_notice,
    ) -> None:
        super().__init__()
        self._channels = channels
        self._stream = PoseStream(host, port, timeout_s, self._statistics, log_message)
        self._origin: Pose | None = None
        self._can_preserve_origin = False
        self._step_deadline_s = 0.0

    def step(self, controls: Floats) -> None:
        if self._origin is None:
            raise HoverpilotError(NO_ORIGIN_MESSAGE)
        stream = self._stream
        caller_delay_s = time.perf_counter() - stream.received_at
        self._statistics.record_step(caller_delay_s)
        self._statistics.counts["overruns"] += caller_delay_s > OVERRUN_THRESHOLD_S
        stream.send_controls(self._channels.map_controls(controls.ravel().tolist()))
        reading = stream.read_until(self._step_deadline_s)
        pose = reading.pose_before_teleport or reading.pose
        elapsed_s = pose.time_s - self.time_s
        if reading.reconnected:
            self._interrupt("the connection to PicaSim was down", reading.teleported)
        elif reading.teleported and not pose.is_crashed:
            self._interrupt("the aircraft was reset or changed", teleported=True)
        elif elapsed_s - caller_delay_s > MAX_CONTROL_GAP_S and not pose.is_crashed:
            self._interrupt(f"the link stalled for {elapsed_s:.1f} s", teleported=False)
        else:
            self._can_preserve_origin = False
            event = Event.crashed if pose.is_crashed else Event.none
            fill_state(self.state, pose, self._origin, elapsed_s, event)
        self.time_s = reading.pose.time_s
        missed_step_count = math.floor((self.time_s - self._step_deadline_s) / STEP_S)
        self._step_deadline_s += STEP_S * (1 + missed_step_count)

    def reset(self, mask: Mask) -> None:
        if not mask[0]:
            return
        reading = self._stream.read_until(self.time_s)
        pose = reading.pose
        self.origin_preserved = self._can_preserve_origin and not (
            reading.teleported or pose.is_crashed
        )
        self._can_preserve_origin = False
        # A propeller strike stops the engine without showing in the telemetry.
        if pose.is_crashed or (pose.has_ground_contact and not self.origin_preserved):
            pose = self._relaunch(pose)
        if self._origin is None or not self.origin_preserved:
            self._origin = pose
        fill_state(self.state, pose, self._origin, 0.0, Event.none)
        self.time_s = pose.time_s
        self._step_deadline_s = pose.time_s + STEP_S

    def request_reset(self) -> None:
        self._stream.send(codec.RESET)

    def close(self) -> None:
        self._stream.close()
        self._origin = None
        self._can_preserve_origin = False

    def _interrupt(self, cause: str, teleported: bool) -> None:
        self._mark_interrupted(cause)
        self._can_preserve_origin = not teleported

    def _relaunch(self, pose: Pose) -> Pose:
        """Put the airplane back on its runway with the throttle closed, and return its pose."""
        self._stream.send_controls(self._channels.map_controls(IDLE_CONTROLS))
        for _ in range(MAX_RELAUNCH_COUNT):
            self.request_reset()
            self._stream.clear_damage()
            pose = self._stream.read_until(pose.time_s + RELAUNCH_SETTLING_S).pose
            if not pose.is_crashed:
                return pose
        raise HoverpilotError(
            f"The airplane was still wrecked after {MAX_RELAUNCH_COUNT} relaunches; choose a "
            "powered airplane and a scenery with flat ground, such as Flatland3D."
        )
