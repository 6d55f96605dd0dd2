"""What PicaSim's telemetry lacks: physics time, body rates, ground contact and resets. No I/O."""

import math
from collections import deque

from hoverpilot.flight.pose import Pose, is_position_jump
from hoverpilot.picasim.codec import Quaternion, Telemetry, Vector

BASE_RATE_HZ = 30
"""The physics rate is this times the user's substep setting."""
MAX_FRAME_DURATION_S = 4 / BASE_RATE_HZ
"""A longer frame runs only this much physics, so it does not show the step length."""
MIN_WINDOW_S = 0.2
"""The frames' duration that determines the substep count, despite a remainder of one step."""
MAX_WINDOW_S = 1.0
ROUNDING_STEPS = 0.1
"""The allowance for the rounding of timestamps, as a fraction of a step."""

CONTACT_HEIGHT_M = 0.35
"""Below this height the airplane is taken to touch the ground."""
MAX_RESTING_HEIGHT_M = 1.5
MAX_RESTING_SPEED_MPS = 0.05
MIN_RESTING_TILT_RAD = math.radians(45)
"""A larger airplane touches the ground if it is this low and this still, and in no hover."""
GAP_TOLERANCE_M = 0.5
IMPACT_ACCELERATION_MPS2 = 200.0
"""More than aerodynamic forces or a landing gear give."""


class StepClock:
    """Infers the length of a physics step from the number of steps in each graphics frame.

    Attributes:
        step_s: The length of a step, or 0 until `MIN_WINDOW_S` of frames have been seen.
    """

    def __init__(self) -> None:
        self.step_s = 0.0
        self._frames: deque[tuple[float, int]] = deque()  # duration and step count
        self._frame_time_s = math.nan
        self._frame_duration_s = math.nan
        self._frame_step_count = 0

    @property
    def frame_rate_hz(self) -> float:
        """The recent number of frames for each second of physics, or 0 if none is complete."""
        window_s = sum(duration_s for duration_s, _ in self._frames)
        return len(self._frames) / window_s if window_s else 0.0

    @property
    def is_frame_complete(self) -> bool:
        """Whether less than a step of the current frame remains to be received."""
        physics_s = min(self._frame_duration_s, MAX_FRAME_DURATION_S)
        return not (self._frame_step_count + 1 + ROUNDING_STEPS) * self.step_s < physics_s

    def skip_frames(self) -> None:
        """Discard the current frame's timestamp, because the frames after it were not received."""
        self._frame_time_s = self._frame_duration_s = math.nan

    def count_step(self, frame_time_s: float | None) -> None:
        """Count a step with this timestamp, or with None if its line was malformed."""
        if frame_time_s is not None and frame_time_s != self._frame_time_s:
            self._finish_frame()
            self._frame_duration_s = frame_time_s - self._frame_time_s
            self._frame_time_s = frame_time_s
            self._frame_step_count = 0
        self._frame_step_count += 1

    def _finish_frame(self) -> None:
        if not self._frame_duration_s > 0:  # the first frame, or the scenery was reloaded
            return
        self._frames.append(
            (min(self._frame_duration_s, MAX_FRAME_DURATION_S), self._frame_step_count)
        )
        window_s = sum(duration_s for duration_s, _ in self._frames)
        while window_s > MAX_WINDOW_S:
            window_s -= self._frames.popleft()[0]
        if window_s < MIN_WINDOW_S:
            return
        step_count = sum(count for _, count in self._frames)
        if step_count == len(self._frames):  # a frame shorter than a step is one shortened step
            self.step_s = window_s / step_count
        else:
            substep_count = max(round(step_count / window_s / BASE_RATE_HZ), 1)
            self.step_s = 1 / (BASE_RATE_HZ * substep_count)


class PoseEstimator:
    """Turns the telemetry of consecutive physics steps into poses.

    Attributes:
        pose: The newest pose, or None until the step length is known. Its time counts steps, and
            `broken` stays set from an impact until the next teleport.
        pose_before_teleport: The last pose before a reset or a change of airplane moved it, or
            None. The caller clears it.
    """

    def __init__(self) -> None:
        self.clock = StepClock()
        self.pose: Pose | None = None
        self.pose_before_teleport: Pose | None = None
        self._previous: Telemetry | None = None
        self._steps_since_previous = 0
        self._time_s = 0.0
        self._follows_gap = False

    def mark_gap(self) -> None:
        """Declare that an unknown number of steps were lost before the next one."""
        self.clock.skip_frames()
        self._follows_gap = True

    def update(self, telemetry: Telemetry | None) -> None:
        """Process one physics step. `telemetry` is None if its line was malformed."""
        self.clock.count_step(None if telemetry is None else telemetry.frame_time_s)
        self._steps_since_previous += 1
        if telemetry is None:
            return
        elapsed_s = self._steps_since_previous * self.clock.step_s
        if self._previous is not None and elapsed_s > 0:
            if self._follows_gap:
                elapsed_s += max(telemetry.frame_time_s - self._previous.frame_time_s, 0.0)
            self._time_s += elapsed_s
            self.pose = self._estimate_pose(self._previous, telemetry, elapsed_s)
        self._previous = telemetry
        self._follows_gap = False
        self._steps_since_previous = 0

    def _estimate_pose(self, previous: Telemetry, current: Telemetry, elapsed_s: float) -> Pose:
        pose = Pose(
            *current.position,
            current.height_m,
            *current.velocity,
            *current.attitude,
            p=0.0,
            q=0.0,
            r=0.0,
            time_s=self._time_s,
            has_ground_contact=False,
            is_damaged=False,
        )
        is_resting = (
            pose.height < MAX_RESTING_HEIGHT_M
            and math.hypot(*pose.velocity) < MAX_RESTING_SPEED_MPS
            and pose.tilt_rad > MIN_RESTING_TILT_RAD
        )
        pose = pose._replace(has_ground_contact=pose.height < CONTACT_HEIGHT_M or is_resting)
        # The rates are still zero, because a rate derived from a teleport would explain it away.
        if self.pose is not None and self._is_teleport(self.pose, pose):
            self.pose_before_teleport = self.pose_before_teleport or self.pose
            return pose
        p, q, r = compute_body_rates(previous.attitude, current.attitude, elapsed_s)
        acceleration = math.dist(previous.velocity, current.velocity) / elapsed_s
        was_damaged = self.pose is not None and self.pose.is_damaged
        return pose._replace(
            p=p, q=q, r=r, is_damaged=was_damaged or acceleration > IMPACT_ACCELERATION_MPS2
        )

    def _is_teleport(self, before: Pose, after: Pose) -> bool:
        if not self._follows_gap:
            return is_position_jump(before, after)
        # The gap's length is known only to a frame, so only its upper bound can be used.
        speed_mps = max(math.hypot(*before.velocity), math.hypot(*after.velocity))
        max_distance_m = GAP_TOLERANCE_M + speed_mps * (after.time_s - before.time_s)
        return math.dist(before.position, after.position) > max_distance_m


def compute_body_rates(before: Quaternion, after: Quaternion, elapsed_s: float) -> Vector:
    """Return the constant body rates, in rad/s, that rotate `before` to `after` in `elapsed_s`."""
    w0, x0, y0, z0 = before
    w1, x1, y1, z1 = after
    # The relative rotation is the conjugate of `before` times `after`.
    w = w0 * w1 + x0 * x1 + y0 * y1 + z0 * z1
    x = w0 * x1 - x0 * w1 - y0 * z1 + z0 * y1
    y = w0 * y1 + x0 * z1 - y0 * w1 - z0 * x1
    z = w0 * z1 - x0 * y1 + y0 * x1 - z0 * w1
    sine = math.hypot(x, y, z)
    if sine == 0:
        return 0.0, 0.0, 0.0
    scale = math.copysign(2 * math.atan2(sine, abs(w)), w) / (sine * elapsed_s)
    return scale * x, scale * y, scale * z
