"""One aircraft's state in a real-time simulator's own coordinates."""

import math
from operator import mul
from typing import NamedTuple

from hoverpilot.flight.rotations import is_safe_touchdown_attitude
from hoverpilot.flight.state import Event, FlightState, State

_POSITION_TOLERANCE_M = 0.04
_ATTITUDE_TOLERANCE_RAD = math.radians(5)
_MAX_ACCELERATION_MPS2 = 20.0
_ANGULAR_ACCELERATION_MARGIN_RAD_PER_S2 = 10
_FLOAT32_ULP_RATIO = 2**29
"""The spacing of float32 values over that of float64 values."""


class Pose(NamedTuple):
    """A state sample in float64, with its position relative to the simulator's origin.

    The fields up to `r` have the order, axes and units of `State`. `time_s` is the physics time.
    """

    north: float
    east: float
    down: float
    height: float
    velocity_north: float
    velocity_east: float
    velocity_down: float
    qw: float
    qx: float
    qy: float
    qz: float
    p: float
    q: float
    r: float
    time_s: float
    has_ground_contact: bool
    is_damaged: bool

    @property
    def position(self) -> tuple[float, float, float]:
        return self.north, self.east, self.down

    @property
    def velocity(self) -> tuple[float, float, float]:
        return self.velocity_north, self.velocity_east, self.velocity_down

    @property
    def quaternion(self) -> tuple[float, float, float, float]:
        return self.qw, self.qx, self.qy, self.qz

    @property
    def rates(self) -> tuple[float, float, float]:
        return self.p, self.q, self.r

    @property
    def is_grounded(self) -> bool:
        """Whether there is ground contact or damage. Either ends a flight in the Hover Trainer."""
        return self.has_ground_contact or self.is_damaged

    @property
    def is_crashed(self) -> bool:
        """Whether there is damage, or ground contact other than on the wheels or the tail."""
        return self.is_damaged or (
            self.has_ground_contact and not is_safe_touchdown_attitude(*self.quaternion)
        )

    @property
    def resolution(self) -> float:
        """The spacing of float32 values at the largest coordinate, in metres."""
        return math.ulp(max(abs(self.north), abs(self.east), abs(self.down))) * _FLOAT32_ULP_RATIO

    @property
    def tilt_rad(self) -> float:
        """The angle of the nose from the upward vertical."""
        w, x, y, z = self.quaternion
        nose_horizontal = math.hypot(w * w + x * x - y * y - z * z, 2 * (x * y + w * z))
        return math.atan2(nose_horizontal, 2 * (w * y - x * z))

    def compute_horizontal_distance(self, other: Pose) -> float:
        """Return the horizontal distance to `other`, in metres."""
        return math.hypot(self.north - other.north, self.east - other.east)


def is_position_jump(before: Pose, after: Pose) -> bool:
    """Return whether the change from `before` to `after` is a teleport.

    It is one if the change of position or of attitude exceeds what the velocities and rates allow.
    """
    dt = after.time_s - before.time_s
    half_dt = dt / 2
    position_residual_m = math.hypot(
        after.north - before.north - half_dt * (before.velocity_north + after.velocity_north),
        after.east - before.east - half_dt * (before.velocity_east + after.velocity_east),
        after.down - before.down - half_dt * (before.velocity_down + after.velocity_down),
    )
    # A bounce, a gust or a change of thrust alters the velocity at an unknown time within dt.
    velocity_change_mps = math.dist(before.velocity, after.velocity)
    integration_error_m = half_dt * (velocity_change_mps + _MAX_ACCELERATION_MPS2 * half_dt)
    if position_residual_m > _POSITION_TOLERANCE_M + 2 * after.resolution + integration_error_m:
        return True
    max_rate = max(math.hypot(*before.rates), math.hypot(*after.rates))
    max_rotation_rad = dt * (2 * max_rate + _ANGULAR_ACCELERATION_MARGIN_RAD_PER_S2 * dt)
    dot_product = sum(map(mul, before.quaternion, after.quaternion, strict=True))
    cosine = abs(dot_product) / (math.hypot(*before.quaternion) * math.hypot(*after.quaternion))
    return 2 * math.acos(min(cosine, 1.0)) > _ATTITUDE_TOLERANCE_RAD + max_rotation_rad


def fill_state(state: FlightState, pose: Pose, origin: Pose, dt: float, event: Event) -> None:
    """Write `pose`, with its position relative to `origin`, into a one-aircraft `state`."""
    state[:, 0] = (
        pose.north - origin.north,
        pose.east - origin.east,
        pose.down - origin.down,
        *pose[State.height : State.dt],
        dt,
        pose.resolution,
        event,
    )
