"""PicaSim's text messages, and its coordinates in ours. No I/O.

PicaSim's world is right-handed with z up. Its x is taken as north, so east is -y and down is -z.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

type Vector = tuple[float, float, float]
type Quaternion = tuple[float, float, float, float]

# Loading an airplane gives it back to the transmitter, after which `takecontrol` alone is ignored.
TAKE_CONTROL = b"agent 0 releasecontrol takecontrol requesttelemetry 0.0000001\n"
"""Take the user's airplane, and request a telemetry line for every physics step."""
UNPAUSE = b"unpause\n"
RESET = b"agent 0 reset\n"

MAX_AXIS_ERROR = 0.01
"""The tolerance of the body axes' unit length and orthogonality."""

_NUMBER = rb"(-?\d{1,12}\.\d{1,12})"
_VECTOR = b" ".join([_NUMBER] * 3)
_TELEMETRY = re.compile(
    rb"Agent 0 Telemetry time %b pos %b faceDir %b upDir %b alt %b vel %b(?: .*)?\r?"
    % (_NUMBER, _VECTOR, _VECTOR, _VECTOR, _NUMBER, _VECTOR)
)


class Telemetry(NamedTuple):
    """The airplane after one physics step, in a north-east-down world.

    Attributes:
        frame_time_s: The timestamp of the graphics frame, which all of its physics steps share.
        position: Metres from the scenery's origin.
        height_m: The distance of the centre of mass from the terrain.
        velocity: Metres a second, relative to the ground.
        attitude: The unit quaternion (w, x, y, z) from the forward-right-down body to the world.
    """

    frame_time_s: float
    position: Vector
    height_m: float
    velocity: Vector
    attitude: Quaternion


def encode_controls(controls: Sequence[float]) -> bytes:
    """Encode aileron, elevator, throttle and rudder, each on [-1, 1], as one message."""
    aileron, elevator, throttle, rudder = controls
    return (
        f"control 0 {aileron:.5f} control 1 {elevator:.5f} control 2 {rudder:.5f} "
        f"control 3 {(throttle + 1) / 2:.5f}\n"
    ).encode("ascii")


def parse_telemetry(line: bytes) -> Telemetry | None:
    """Parse a `line` without its newline. Return None if it is malformed."""
    match = _TELEMETRY.fullmatch(line)
    if match is None:
        return None
    values = [float(text) for text in match.groups()]
    nose = _to_north_east_down(values[4:7])
    canopy = _to_north_east_down(values[7:10])
    axis_errors = (math.hypot(*nose) - 1, math.hypot(*canopy) - 1, math.sumprod(nose, canopy))
    if max(map(abs, axis_errors)) > MAX_AXIS_ERROR:
        return None
    return Telemetry(
        frame_time_s=values[0],
        position=_to_north_east_down(values[1:4]),
        height_m=values[10],
        velocity=_to_north_east_down(values[11:14]),
        attitude=_compute_attitude(nose, canopy),
    )


def _to_north_east_down(vector: Sequence[float]) -> Vector:
    x, y, z = vector
    return x, -y, -z


def _compute_attitude(nose: Vector, canopy: Vector) -> Quaternion:
    """Convert the body axes to a quaternion, by Shepperd's method."""
    xx, yx, zx = nose
    xz, yz, zz = -canopy[0], -canopy[1], -canopy[2]
    xy, yy, zy = yz * zx - zz * yx, zz * xx - xz * zx, xz * yx - yz * xx  # belly cross nose
    # Row k is the quaternion times four times its component k. The largest is best conditioned.
    rows = (
        (1 + xx + yy + zz, zy - yz, xz - zx, yx - xy),
        (zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx),
        (xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy),
        (yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz),
    )
    w, x, y, z = rows[max(range(4), key=lambda index: rows[index][index])]
    norm = math.hypot(w, x, y, z)
    return w / norm, x / norm, y / norm, z / norm
