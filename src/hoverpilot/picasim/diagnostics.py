"""`doctor`'s checks of PicaSim. They relaunch nothing, and leave the throttle closed."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.link import LinkStatistics
from hoverpilot.flight.link_check import MIN_FRAME_RATE_HZ, LinkCheckResult
from hoverpilot.picasim.client import ConnectionLostError
from hoverpilot.picasim.pose_stream import FRAME_RATE_HINT, PoseStream

OBSERVATION_S = 1.0
TIMEOUT_S = 5.0


def diagnose_connection(
    host: str, port: int, log_message: Callable[[str], None]
) -> list[LinkCheckResult]:
    """Check the PicaSim at `host` and `port`, and pass a line for each finding to `log_message`."""
    statistics = LinkStatistics()
    findings = []
    with closing(PoseStream(host, port, TIMEOUT_S, statistics, lambda message: None)) as stream:
        try:
            for finding in _run_checks(stream, statistics):
                findings.append(finding)
        except HoverpilotError as error:
            cause, _, hint = str(error).rstrip(".").rpartition(". ")
            check = "link" if isinstance(error, ConnectionLostError) else "telemetry"
            findings.append(LinkCheckResult(check, "FAIL", cause, hint))
    for finding in findings:
        log_message(str(finding))
    if all(finding.status != "FAIL" for finding in findings):
        log_message("All is well. `hoverpilot-ppo diagnose --sim picasim` tests the channels next.")
    return findings


def _run_checks(stream: PoseStream, statistics: LinkStatistics) -> Iterator[LinkCheckResult]:
    first_pose = stream.read_until(0.0).pose
    started_at = time.perf_counter()
    yield LinkCheckResult("link", "ok", "it sends telemetry")

    pose = stream.read_until(first_pose.time_s + OBSERVATION_S).pose
    speed_ratio = (pose.time_s - first_pose.time_s) / (time.perf_counter() - started_at)
    yield LinkCheckResult("time", "ok", f"physics runs at {speed_ratio:.2f} times real time")

    yield LinkCheckResult(
        "frames",
        "ok" if stream.frame_rate_hz >= MIN_FRAME_RATE_HZ else "FAIL",
        f"{stream.frame_rate_hz:.0f} frames a second",
        FRAME_RATE_HINT,
    )

    malformed_count = statistics.counts["retries"]
    yield LinkCheckResult(
        "telemetry",
        "FAIL" if malformed_count else "ok",
        f"{malformed_count} of {statistics.counts['exchanges']} lines were malformed",
        "Restart PicaSim, or install version 1.9.2",
    )

    if pose.is_crashed:
        situation = "wrecked, so it will be relaunched"
    elif pose.has_ground_contact:
        situation = "on its wheels, so the autopilot will take off"
    else:
        situation = f"{pose.height:.1f} m up, at {math.hypot(*pose.velocity):.1f} m/s"
    yield LinkCheckResult("airplane", "ok", situation)
