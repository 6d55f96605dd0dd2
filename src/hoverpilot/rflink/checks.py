"""`doctor`'s checks of a recorded RealFlight flight. They perform no I/O."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from hoverpilot.flight.link import MAX_CONTROL_GAP_S, PAUSE_NOTICE_S
from hoverpilot.flight.link_check import MIN_FRAME_RATE_HZ, LinkCheckResult
from hoverpilot.flight.pose import Pose, is_position_jump
from hoverpilot.flight.state import Doubles
from hoverpilot.rflink.errors import OPEN_TRAINER_HINT, UNPAUSE_HINT
from hoverpilot.rflink.pose_stream import POLL_INTERVAL_S
from hoverpilot.rflink.start_gate import MAX_START_TILT_DEG, MIN_START_HEIGHT_M, is_on_wheels

MAX_DELAY_S = 0.04
DELAY_PERCENTILE = 5
"""The fastest round trips include no wait for a frame, and so measure the network alone."""
COMPARISON_WINDOW_S = 0.25
MAX_RELATIVE_ERROR = 0.2
MIN_DISTANCE_M = 0.02
MIN_DISTANCE_IN_RESOLUTIONS = 50
MIN_ROTATION_RAD = math.radians(0.5)

DELAY_HINT = "Run on the same computer or by cable instead of WiFi, and close busy programs"
FRAME_RATE_HINT = "Lower RealFlight's graphics settings, since its physics follows the frame rate"
KINEMATICS_HINT = (
    "This RealFlight reports motion differently from versions 9.5 and Evolution; update it, and "
    "do not train until this check passes"
)


class Sample(NamedTuple):
    """One exchange, with the `time.perf_counter` values of its request and its reply."""

    sent_at: float
    received_at: float
    pose: Pose


def check_physics_time(samples: Sequence[Sample]) -> LinkCheckResult:
    """Check that physics time advances, and report its ratio to real time."""
    first = samples[0]
    last = samples[-1]
    last_advanced_at = next(
        sample.received_at for sample in samples if sample.pose.time_s == last.pose.time_s
    )
    physics_elapsed_s = last.pose.time_s - first.pose.time_s
    if physics_elapsed_s <= 0 or last.received_at - last_advanced_at > PAUSE_NOTICE_S:
        return LinkCheckResult("time", "FAIL", "physics time stands still", UNPAUSE_HINT)
    speed_ratio = physics_elapsed_s / (last.received_at - first.received_at)
    return LinkCheckResult("time", "ok", f"physics runs at {speed_ratio:.2f} times real time")


def check_timing(samples: Sequence[Sample]) -> list[LinkCheckResult]:
    """Check RealFlight's frame rate, if time advances, and separately the network delay."""
    round_trips_s = np.array([sample.received_at - sample.sent_at for sample in samples])
    delay_s = np.percentile(round_trips_s, DELAY_PERCENTILE)
    max_round_trip_s = round_trips_s.max()
    time_steps_s = np.diff(np.unique([sample.pose.time_s for sample in samples]))
    frame_s = np.median(time_steps_s) if len(time_steps_s) else math.inf
    is_delay_acceptable = delay_s <= MAX_DELAY_S and max_round_trip_s <= MAX_CONTROL_GAP_S + frame_s
    delay_result = LinkCheckResult(
        "delay",
        "ok" if is_delay_acceptable else "FAIL",
        f"{1000 * delay_s:.1f} ms round trip; "
        f"the slowest reply took {1000 * max_round_trip_s:.1f} ms",
        DELAY_HINT,
    )
    if not len(time_steps_s):
        return [delay_result]
    # If frames are shorter than two polls, only a lower bound of their rate is known.
    is_resolved = frame_s > 2 * (delay_s + POLL_INTERVAL_S)
    observation = (
        f"{'' if is_resolved else 'at least '}{1 / frame_s:.0f} frames of physics a second"
    )
    if 1 / frame_s >= MIN_FRAME_RATE_HZ:
        return [LinkCheckResult("frames", "ok", observation), delay_result]
    frame_result = LinkCheckResult(
        "frames", "FAIL" if is_resolved else "skip", observation, FRAME_RATE_HINT
    )
    return [frame_result, delay_result]


def is_hovering(pose: Pose) -> bool:
    is_upright = math.degrees(pose.tilt_rad) <= MAX_START_TILT_DEG
    return is_upright and not pose.is_grounded and pose.height >= MIN_START_HEIGHT_M


def check_hover(pose: Pose) -> LinkCheckResult:
    """Check that `pose` is a hover. The check is skipped for an aircraft on its wheels."""
    if is_on_wheels(pose):
        return LinkCheckResult("hover", "skip", "on its wheels, so the autopilot will take off")
    observation = (
        f"{pose.height:.1f} m up, nose {math.degrees(pose.tilt_rad):.1f} deg from vertical"
    )
    if pose.is_grounded:
        observation += ", wrecked or on the ground"
    return LinkCheckResult(
        "hover", "ok" if is_hovering(pose) else "FAIL", observation, OPEN_TRAINER_HINT
    )


def check_kinematics(poses: Sequence[Pose]) -> list[LinkCheckResult]:
    """Check that velocity and rates, by the trapezoid rule, integrate to position and attitude."""
    pairs = [
        (before, after)
        for before, after in pairwise(poses)
        if after.time_s > before.time_s
        and not (before.is_grounded or after.is_grounded or is_position_jump(before, after))
    ] or [(poses[0], poses[0])]

    def stack_attribute(name: str) -> Doubles:
        """Return an array of shape (2, pair count, ...): the values before and after."""
        return np.array([[getattr(pose, name) for pose in pair] for pair in pairs]).swapaxes(0, 1)

    start_times_s, end_times_s = stack_attribute("time_s")
    dt = (end_times_s - start_times_s)[:, None]
    velocity_integrals = stack_attribute("velocity").mean(0) * dt
    rate_integrals = stack_attribute("rates").mean(0) * dt
    displacements = np.diff(stack_attribute("position"), axis=0)[0]
    scalar_last_quaternions = np.roll(stack_attribute("quaternion"), -1, 2)
    start_attitudes, end_attitudes = map(Rotation.from_quat, scalar_last_quaternions)
    rotations = (start_attitudes.inv() * end_attitudes).as_rotvec()
    min_distance_m = max(MIN_DISTANCE_M, MIN_DISTANCE_IN_RESOLUTIONS * poses[0].resolution)
    return [
        _compare_increments(
            "velocity", "position", end_times_s, velocity_integrals, displacements, min_distance_m
        ),
        _compare_increments(
            "rates", "quaternion", end_times_s, rate_integrals, rotations, MIN_ROTATION_RAD
        ),
    ]


def _compare_increments(
    check: str,
    reference_name: str,
    times_s: Doubles,
    integrated: Doubles,
    reference: Doubles,
    min_motion: float,
) -> LinkCheckResult:
    """Compare two series of increments, each of shape (len(`times_s`), 3).

    They are summed over windows, which averages out the quantization of a float32 position. The
    check is skipped if the total motion is below `min_motion`, in the units of the increments.
    """
    window_starts = np.flatnonzero(np.diff(times_s // COMPARISON_WINDOW_S, prepend=-1))
    integrated_sums = np.add.reduceat(integrated, window_starts)
    reference_sums = np.add.reduceat(reference, window_starts)
    motion = max(np.linalg.norm(sums, axis=1).sum() for sums in (integrated_sums, reference_sums))
    if motion < min_motion:
        return LinkCheckResult(
            check, "skip", f"too little motion to compare with the {reference_name}"
        )
    relative_error = np.linalg.norm(integrated_sums - reference_sums, axis=1).sum() / motion
    return LinkCheckResult(
        check,
        "ok" if relative_error <= MAX_RELATIVE_ERROR else "FAIL",
        f"{relative_error:.1%} from the {reference_name}",
        KINEMATICS_HINT,
    )
