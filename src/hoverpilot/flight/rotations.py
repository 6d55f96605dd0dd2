"""Attitude quaternions (w, x, y, z), from the body frame to north-east-down."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Limits at touchdown on the downward component of each unit body axis.
MAX_TOUCHDOWN_NOSE_DOWN = 0.4
MAX_TOUCHDOWN_WING_DOWN = 0.5
MIN_TOUCHDOWN_BELLY_DOWN = -0.5


def compute_hover_attitude(
    heading: ArrayLike, tilt_long: ArrayLike = 0.0, tilt_lat: ArrayLike = 0.0
) -> NDArray[np.float64]:
    """Return the quaternions of nose-up aircraft, with shape (4, *broadcast argument shape).

    Args:
        heading: The direction of the belly, in radians clockwise from north.
        tilt_long: The tilt of the nose from the vertical toward the belly, in radians.
        tilt_lat: The tilt of the nose toward the right wing, in radians.
    """
    heading, tilt_long, tilt_lat = np.broadcast_arrays(heading, tilt_long, tilt_lat)
    tilt = np.hypot(tilt_long, tilt_lat)
    axis_scale = np.sinc(tilt / (2 * np.pi)) / 2  # sin(tilt / 2) / tilt, also at zero tilt
    # The tilt is the body-frame rotation (w, 0, y, z).
    w = np.cos(tilt / 2)
    y = -tilt_long * axis_scale
    z = tilt_lat * axis_scale
    # It follows the vertical attitude (cosine, -sine, cosine, sine).
    cosine = np.cos(heading / 2) / np.sqrt(2)
    sine = np.sin(heading / 2) / np.sqrt(2)
    return np.array(
        [
            cosine * (w - y) - sine * z,
            cosine * z - sine * (w + y),
            cosine * (w + y) + sine * z,
            sine * (w - y) + cosine * z,
        ]
    )


def is_safe_touchdown_attitude(w: float, x: float, y: float, z: float) -> bool:
    """Return whether the wheels or tail would touch first, not the nose, a wing tip or canopy."""
    nose_down = 2 * (x * z - w * y)
    wing_down = 2 * (y * z + w * x)
    belly_down = 1 - 2 * (x * x + y * y)
    return (
        nose_down < MAX_TOUCHDOWN_NOSE_DOWN
        and abs(wing_down) < MAX_TOUCHDOWN_WING_DOWN
        and belly_down > MIN_TOUCHDOWN_BELLY_DOWN
    )
