"""Poses from PicaSim, through pauses, outages and changes of airplane."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import IDLE_CONTROLS
from hoverpilot.flight.link import PAUSE_NOTICE_S, LinkStatistics
from hoverpilot.flight.pose import Pose
from hoverpilot.picasim import codec
from hoverpilot.picasim.client import UNPAUSE_HINT, ConnectionLostError, PicaSimClient
from hoverpilot.picasim.pose_estimator import PoseEstimator

POLL_INTERVAL_S = 0.1
"""The longest blocking call, since Windows delivers Ctrl-C only between calls."""
MIN_FLYABLE_FRAME_RATE_HZ = 12.0
FRAME_RATE_HINT = "Lower PicaSim's graphics settings or its window size, and close busy programs"


class Reading(NamedTuple):
    """The newest pose, and what happened since the previous reading.

    Attributes:
        pose_before_teleport: The last pose before the airplane was moved, if it was.
        reconnected: Whether the connection was down.
    """

    pose: Pose
    pose_before_teleport: Pose | None
    reconnected: bool

    @property
    def teleported(self) -> bool:
        return self.pose_before_teleport is not None


class PoseStream:
    """The first read connects, takes control and unpauses the game. `close` releases control.

    Args:
        host: The computer that runs PicaSim.
        port: The socket controller's port.
        timeout_s: How long one read may wait through an outage or a pause.
        statistics: Counts lines as exchanges, malformed lines as retries, and reconnections.
        log_message: Receives a line when such a wait begins or ends.

    Attributes:
        received_at: The `time.perf_counter` value at the newest telemetry.
    """

    def __init__(
        self,
        host: str,
        port: int,
        timeout_s: float,
        statistics: LinkStatistics,
        log_message: Callable[[str], None],
    ) -> None:
        self.received_at = time.perf_counter()
        self._host = host
        self._port = port
        self._timeout_s = timeout_s
        self._statistics = statistics
        self._log_message = log_message
        self._client: PicaSimClient | None = None
        self._estimator = PoseEstimator()
        self._controls = codec.encode_controls(IDLE_CONTROLS)
        self._reported_low_frame_rate = False

    @property
    def frame_rate_hz(self) -> float:
        """The recent number of graphics frames a second, which is also the control rate."""
        return self._estimator.clock.frame_rate_hz

    def send(self, message: bytes) -> None:
        """Send `message` if the connection is up. The next read handles one that is down."""
        if self._client is not None:
            with suppress(ConnectionLostError):
                self._client.send(message)

    def send_controls(self, controls: Sequence[float]) -> None:
        """Send the airplane's four channels on [-1, 1]. They are sent again after an outage."""
        self._controls = codec.encode_controls(controls)
        self.send(self._controls)

    def clear_damage(self) -> None:
        """Forget an impact, since a relaunch that does not move the airplane is not detected."""
        if self._estimator.pose is not None:
            self._estimator.pose = self._estimator.pose._replace(is_damaged=False)

    def read_until(self, time_s: float) -> Reading:
        """Read to the end of the first frame that reaches physics time `time_s`, and any backlog.

        Raises:
            HoverpilotError: The first connection failed, or an outage or a pause timed out.
        """
        estimator = self._estimator
        deadline = time.perf_counter() + self._timeout_s
        reconnected = False
        if self._client is None:
            self._connect()
        while True:
            try:
                pose = self._receive_until(time_s, deadline)
                break
            except ConnectionLostError as error:
                if not reconnected:
                    self._log_message(
                        f"Lost the link; waiting up to {self._timeout_s:g} s. {error}"
                    )
                self._reconnect(error, deadline)
                reconnected = True
        if reconnected:
            self._statistics.counts["reconnections"] += 1
            self._log_message("The link is back.")
        reading = Reading(pose, estimator.pose_before_teleport, reconnected)
        if reading.teleported:
            estimator.pose_before_teleport = None
            self.send(codec.TAKE_CONTROL + self._controls)
        self._report_low_frame_rate()
        return reading

    def close(self) -> None:
        """Release control. A later read connects again."""
        if self._client is not None:
            self._client.close()
        self._client = None
        self._estimator = PoseEstimator()
        self._controls = codec.encode_controls(IDLE_CONTROLS)

    def _connect(self) -> None:
        self._client = PicaSimClient(self._host, self._port)
        self.send(codec.TAKE_CONTROL + self._controls + codec.UNPAUSE)

    def _reconnect(self, error: ConnectionLostError, deadline: float) -> None:
        assert self._client is not None
        self._client.close()
        self._estimator.mark_gap()
        while time.perf_counter() < deadline:
            time.sleep(POLL_INTERVAL_S)
            with suppress(ConnectionLostError):
                self._connect()
                return
        self._client = None
        raise HoverpilotError(f"Gave up after {self._timeout_s:g} s. {error}") from error

    def _receive_until(self, time_s: float, deadline: float) -> Pose:
        """Wait for physics time `time_s`, until the `time.perf_counter` value `deadline`."""
        estimator = self._estimator
        pause_notice_at = time.perf_counter() + PAUSE_NOTICE_S
        is_paused = False
        while True:
            pose = estimator.pose
            is_ready = pose is not None and self._has_reached(pose, time_s)
            has_new_data = self._receive(0.0 if is_ready else POLL_INTERVAL_S)
            now = time.perf_counter()
            if is_ready and pose is not None and not has_new_data:
                return pose
            if now > deadline and not is_ready:
                raise HoverpilotError(
                    f"PicaSim at {self._host}:{self._port} sent no telemetry for "
                    f"{self._timeout_s:g} s. {UNPAUSE_HINT}."
                )
            if has_new_data:
                pause_notice_at = now + PAUSE_NOTICE_S
                if is_paused:
                    is_paused = False
                    self._log_message("PicaSim is running again.")
                    self.send(codec.TAKE_CONTROL + self._controls)
            elif now > pause_notice_at and not is_paused:
                is_paused = True
                self._log_message(
                    f"PicaSim is paused; waiting up to {self._timeout_s:g} s. {UNPAUSE_HINT}."
                )
                self.send(codec.TAKE_CONTROL + self._controls)

    def _has_reached(self, pose: Pose, time_s: float) -> bool:
        """Whether `pose` is at the end of the frame that reaches `time_s`, or later."""
        if self._estimator.clock.is_frame_complete:
            return pose.time_s >= time_s
        return pose.time_s >= time_s + 1 / self.frame_rate_hz

    def _receive(self, timeout_s: float) -> bool:
        """Pass new lines to the estimator, and return whether there were any."""
        assert self._client is not None
        lines = self._client.receive(timeout_s)
        if not lines:
            return False
        for telemetry in lines:
            self._estimator.update(telemetry)
        now = time.perf_counter()
        self._statistics.record_exchanges(len(lines), now - self.received_at)
        self._statistics.counts["retries"] += lines.count(None)
        self.received_at = now
        return True

    def _report_low_frame_rate(self) -> None:
        if not self._reported_low_frame_rate and self.frame_rate_hz < MIN_FLYABLE_FRAME_RATE_HZ:
            self._reported_low_frame_rate = True
            self._log_message(
                f"PicaSim runs at {self.frame_rate_hz:.0f} frames a second, which is too slow "
                f"for a steady hover. {FRAME_RATE_HINT}."
            )
