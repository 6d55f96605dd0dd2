"""`doctor` for RealFlight: connect, record a short test flight, and run the checks on it."""

import ipaddress
import math
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from hoverpilot.flight.channels import IDLE_CONTROLS, ChannelOptions
from hoverpilot.flight.link import PAUSE_NOTICE_S
from hoverpilot.flight.link_check import LinkCheckResult
from hoverpilot.flight.pose import Pose
from hoverpilot.flight.state import STEP_S
from hoverpilot.rflink.checks import (
    Sample,
    check_hover,
    check_kinematics,
    check_physics_time,
    check_timing,
    is_hovering,
)
from hoverpilot.rflink.client import SHORT_RETRY_POLICY, Client
from hoverpilot.rflink.errors import LinkError, SoapFaultError, UnreachableError
from hoverpilot.rflink.frames import ChannelMapper, convert_reply_to_pose
from hoverpilot.rflink.injection import ControllerInjection, remove_stale_controller
from hoverpilot.rflink.options import AddressOptions
from hoverpilot.rflink.pose_stream import POLL_INTERVAL_S

EXCITATION_DURATION_S = 2.0
EXCITATION_AMPLITUDE = 0.2
EXCITATION_CUTOFF_DPS = 45.0
"""The amplitude falls linearly with the tilt rate, to 0 at this rate."""
NEUTRAL_CONTROLS = (0.0, 0.0, 0.3, 0.0)
HOVER_TIMEOUT_S = 8.0
"""The physics time for the trainer to reposition the aircraft."""
REAL_TIME_MARGIN_S = 8.0
"""A phase of the flight may take this much more real time than its physics time."""
MAX_INITIAL_SPEED_MPS = 1.0

SUCCESS_MESSAGE = "All is well. `hoverpilot-ppo diagnose` tests the channels next."
FIREWALL_HINT = "From WSL2, a container or another computer, the firewall must also admit the port"


def run_diagnostics(
    address: AddressOptions, channels: ChannelOptions, log_message: Callable[[str], None]
) -> list[LinkCheckResult]:
    """Check the RealFlight at `address`, and pass a line for each result to `log_message`."""
    client = Client(address.host, address.port)
    results = [_check_connection(client)]
    log_message(str(results[0]))
    if results[0].status == "ok":
        log_message(
            f"Taking control for about {EXCITATION_DURATION_S:g} s, with small stick inputs ..."
        )
        injection = ControllerInjection(client, log_message)
        try:
            injection.acquire()
            results += _TestFlight(injection, ChannelMapper(channels)).run_checks()
        except LinkError as error:
            results.append(LinkCheckResult("exchange", "FAIL", str(error), error.hint))
        finally:
            injection.release()
        for result in results[1:]:
            log_message(str(result))
    if all(result.status != "FAIL" for result in results):
        log_message(SUCCESS_MESSAGE)
    return results


def _check_connection(client: Client) -> LinkCheckResult:
    """Check that the simulator responds, and remove any controller that another program left."""
    try:
        removed_controller = remove_stale_controller(client)
    except LinkError as error:
        hint = error.hint
        is_local = ipaddress.ip_address(client.transport.ip_address).is_loopback
        if isinstance(error, UnreachableError) and not is_local:
            hint += f". {FIREWALL_HINT}"
        return LinkCheckResult("link", "FAIL", str(error), hint)
    observation = "it answers"
    if removed_controller:
        observation += "; removed another program's controller"
    return LinkCheckResult("link", "ok", observation)


class _TestFlight:
    """Waits for a hover, excites every control, and records each exchange."""

    def __init__(self, injection: ControllerInjection, channel_mapper: ChannelMapper) -> None:
        self._injection = injection
        self._channel_mapper = channel_mapper
        self._samples: list[Sample] = []
        self._rng = random.Random(0)

    def run_checks(self) -> list[LinkCheckResult]:
        self._wait_for_hover()
        start_pose = self._pose
        start_index = len(self._samples)
        self._excite_controls()
        excitation_samples = self._samples[start_index:]
        return [
            check_physics_time(self._samples),
            *check_timing(excitation_samples),
            check_hover(start_pose),
            *check_kinematics([sample.pose for sample in excitation_samples]),
        ]

    @property
    def _pose(self) -> Pose:
        return self._samples[-1].pose

    def _wait_for_hover(self) -> None:
        """Request a reset unless the aircraft hovers, and wait up to `HOVER_TIMEOUT_S`."""
        self._record_exchange(NEUTRAL_CONTROLS)
        if not is_hovering(self._pose) or math.hypot(*self._pose.velocity) > MAX_INITIAL_SPEED_MPS:
            with suppress(SoapFaultError):
                self._injection.client.reset_aircraft(SHORT_RETRY_POLICY)
            self._injection.handle_aircraft_reset()
        while True:
            self._record_exchange(NEUTRAL_CONTROLS)
            if self._is_phase_finished(0, HOVER_TIMEOUT_S) or is_hovering(self._pose):
                return
            time.sleep(STEP_S)

    def _excite_controls(self) -> None:
        """Add one period of a cosine to every control."""
        start_time_s = self._pose.time_s
        start_index = len(self._samples)
        while True:
            pose = self._pose
            phase_rad = 2 * math.pi * (pose.time_s - start_time_s) / EXCITATION_DURATION_S
            tilt_rate_dps = math.degrees(math.hypot(pose.q, pose.r))
            attenuation = max(1 - tilt_rate_dps / EXCITATION_CUTOFF_DPS, 0)
            offset = EXCITATION_AMPLITUDE * math.cos(phase_rad) * attenuation
            self._record_exchange([control + offset for control in NEUTRAL_CONTROLS])
            if self._is_phase_finished(start_index, EXCITATION_DURATION_S):
                return

    def _record_exchange(self, controls: Sequence[float]) -> None:
        """Send `controls`, or close the throttle on the ground, and append the sample."""
        if self._samples and self._pose.is_grounded:
            controls = IDLE_CONTROLS
        sent_at = time.perf_counter()
        reply = self._injection.exchange(self._channel_mapper.encode_channels(controls))
        pose = convert_reply_to_pose(reply)
        received_at = time.perf_counter()
        self._samples.append(Sample(sent_at, received_at, pose))
        # RealFlight may reply only at its next frame. Randomizing the time of every second
        # request separates that wait from the network delay.
        jitter_s = self._rng.random() * (received_at - sent_at)
        time.sleep(POLL_INTERVAL_S + (jitter_s if len(self._samples) % 2 else 0.0))

    def _is_phase_finished(self, start_index: int, duration_s: float) -> bool:
        """Return whether the samples from `start_index` span `duration_s`, or have timed out."""
        first = self._samples[start_index]
        last = self._samples[-1]
        physics_elapsed_s = last.pose.time_s - first.pose.time_s
        timeout_s = duration_s + REAL_TIME_MARGIN_S if physics_elapsed_s else PAUSE_NOTICE_S
        return physics_elapsed_s >= duration_s or last.received_at - first.received_at >= timeout_s
