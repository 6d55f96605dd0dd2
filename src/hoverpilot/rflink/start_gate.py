"""The criteria for starting an episode in RealFlight, and the target until they are met."""

import math
from collections.abc import Collection

from hoverpilot.flight.channels import Channel
from hoverpilot.flight.pose import Pose
from hoverpilot.flight.state import BOUNDARY_RADIUS_M, START_HEIGHT_M

MIN_START_HEIGHT_M = 1.0
FLOOR_CLEARANCE_HEIGHT_M = 1.8
"""Above the trainer's floor: it supports an aircraft with a closed throttle at 1.31 m."""
MAX_START_TILT_DEG = 45.0
DRIFT_SPEED_MPS = 0.3
MAX_COAST_S = 6.0
"""How long a drifting aircraft is left uncontrolled, for the trainer to reposition it."""
REPOSITION_TIMEOUT_S = 3.0
"""How long to wait for the trainer to reposition an aircraft that is outside its boundary."""

TOLERANCE_DOUBLING_S = 4.0
"""The tolerances are scaled by 1 + (elapsed time / this)^4."""
REPOSITIONED_TOLERANCE_SCALE = 5
"""The scale just after a teleport. Waiting is no gain then, as the channel map may be wrong."""
RESUME_TOLERANCE_SCALE = 6
"""The scale for the first pose after an interruption."""
FLOOR_START_TOLERANCE_SCALE = 6
"""From this scale on, an aircraft may start on the trainer's floor."""

# An aircraft that exceeds these, or `DRIFT_SPEED_MPS`, would start better after a reset.
_REST_TILT_DEG = 0.5
_REST_RATE_DPS = 5
# An aircraft within these limits was dropped by a trainer, and is too low to recover.
_DROPPED_MAX_HEIGHT_M = 3
_DROPPED_MAX_SPEED_MPS = 8
_DROPPED_MAX_TILT_DEG = 60
_NEAR_GROUND_M = 0.5


def is_repositioned_by_trainer(active_channels: Collection[Channel]) -> bool:
    """Return whether the trainer ever repositions an aircraft with `active_channels`."""
    return "elevator" in active_channels or {"rudder", "throttle"} <= set(active_channels)


def is_on_wheels(pose: Pose) -> bool:
    is_level = math.degrees(pose.tilt_rad) > MAX_START_TILT_DEG
    return pose.has_ground_contact and not pose.is_crashed and is_level


def is_trainer_start(pose: Pose) -> bool:
    """Return whether a teleport to `pose` is a trainer's: upright in the air, not on a runway."""
    return pose.height > MIN_START_HEIGHT_M and math.degrees(pose.tilt_rad) < MAX_START_TILT_DEG


class StartGate:
    """Decides when a flight without teleports has reached a state in which an episode may start.

    It initially requires a motionless hover. Its tolerances grow with time, because wind or a
    misaligned thrust line causes a permanent tilt.

    Args:
        pose: The first pose of the flight.
        reset_pose: The pose after the last teleport, which is the trainer's centre, if known.
        active_channels: The channels that are enabled in the trainer.
        start_anywhere: Accept any aircraft that has not crashed.
        previous_origin: The origin of a flight that was interrupted without a teleport. That
            flight resumes at `pose` if it is still controllable, or else returns to this origin.
    """

    def __init__(
        self,
        pose: Pose,
        reset_pose: Pose | None,
        active_channels: Collection[Channel],
        start_anywhere: bool,
        previous_origin: Pose | None = None,
    ) -> None:
        is_repositioned = is_repositioned_by_trainer(active_channels)
        self._resume_pose = pose if previous_origin else None
        self._reset_pose = reset_pose
        self._start_time_s = pose.time_s
        self._can_climb = "throttle" in active_channels
        self._start_anywhere = start_anywhere
        self._center = previous_origin or (reset_pose if is_repositioned else None)
        # A drifting aircraft soon crosses the boundary, and its teleport reveals the centre.
        is_drifting = math.hypot(pose.velocity_north, pose.velocity_east) > DRIFT_SPEED_MPS
        self._should_coast = is_drifting and is_repositioned and self._center is None
        self._target: Pose | None = None

    def should_request_reset(self, pose: Pose, is_new_connection: bool) -> bool:
        """Return whether a reset would improve on `pose`, which already meets the criteria."""
        if pose is self._resume_pose:
            return False
        speed_mps = math.hypot(*pose.velocity)
        tilt_deg = math.degrees(pose.tilt_rad)
        if self._start_anywhere:
            if pose.has_ground_contact or pose.height < _NEAR_GROUND_M:
                is_falling = tilt_deg < _DROPPED_MAX_TILT_DEG
            else:
                is_falling = speed_mps > DRIFT_SPEED_MPS
            is_low_and_slow = (
                pose.height < _DROPPED_MAX_HEIGHT_M and speed_mps < _DROPPED_MAX_SPEED_MPS
            )
            return is_new_connection and is_falling and is_low_and_slow
        rate_dps = math.degrees(math.hypot(*pose.rates))
        is_moving = speed_mps > DRIFT_SPEED_MPS or rate_dps > _REST_RATE_DPS
        return pose is not self._reset_pose and (is_moving or tilt_deg > _REST_TILT_DEG)

    def get_target(self, pose: Pose) -> Pose | None:
        """Return the pose to fly to, or None to wait for the trainer to reposition the aircraft."""
        if pose.is_grounded or self._is_coasting(pose):
            return None
        if self._target is None:
            reference = self._center or pose
            climb_m = max(START_HEIGHT_M - reference.height, 0)
            self._target = reference._replace(down=reference.down - climb_m)
        return self._target

    def get_blocking_reason(self, pose: Pose) -> str | None:
        """Return a clause with the first criterion that `pose` fails, or None if it meets all."""
        if self._start_anywhere and not pose.is_crashed:
            return None
        elapsed_s = pose.time_s - self._start_time_s
        scale = self._get_tolerance_scale(pose)
        distance_m = pose.compute_horizontal_distance(self._center or pose)
        if pose.is_grounded:
            return "it is wrecked or on the ground"
        if self._is_coasting(pose):
            return "it is drifting, and the trainer has not repositioned it yet"
        if distance_m > BOUNDARY_RADIUS_M and elapsed_s < REPOSITION_TIMEOUT_S:
            return "it is outside the trainer's boundary"
        must_clear_floor = self._can_climb and scale < FLOOR_START_TOLERANCE_SCALE
        if pose.height < (FLOOR_CLEARANCE_HEIGHT_M if must_clear_floor else MIN_START_HEIGHT_M):
            return f"it is {pose.height:.1f} m above the ground"
        tilt_rate_dps = math.degrees(max(abs(pose.q), abs(pose.r)))
        for value, initial_tolerance, max_tolerance, template in (
            (
                math.degrees(pose.tilt_rad),
                5,
                MAX_START_TILT_DEG,
                "its nose is {:.1f} deg from vertical",
            ),
            (math.hypot(*pose.velocity), 0.3, 1.5, "it is moving at {:.1f} m/s"),
            (tilt_rate_dps, 5, 90, "it is tilting at {:.0f} deg/s"),
            (math.degrees(abs(pose.p)), 90, 720, "it is rolling at {:.0f} deg/s"),
            (distance_m, 1, math.inf, "it is {:.1f} m from the trainer's centre"),
        ):
            if value > min(initial_tolerance * scale, max_tolerance):
                return template.format(value)
        return None

    def get_origin(self, pose: Pose) -> Pose:
        """Return the accepted `pose`, raised to `START_HEIGHT_M` if it can climb off the floor."""
        if self._can_climb and pose.height < FLOOR_CLEARANCE_HEIGHT_M and not self._start_anywhere:
            return pose._replace(down=pose.down - (START_HEIGHT_M - pose.height))
        return pose

    def _get_tolerance_scale(self, pose: Pose) -> float:
        if pose is self._reset_pose:
            return REPOSITIONED_TOLERANCE_SCALE
        if pose is self._resume_pose:
            return RESUME_TOLERANCE_SCALE
        return 1 + ((pose.time_s - self._start_time_s) / TOLERANCE_DOUBLING_S) ** 4

    def _is_coasting(self, pose: Pose) -> bool:
        return self._should_coast and pose.time_s - self._start_time_s < MAX_COAST_S
