"""Perspective projection from the scene frame to the canvas.

The scene frame is in metres: forward from the viewer, right, and up from the ground.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hoverpilot.scene.canvas import WIDTH, Canvas, Colour, Points

HORIZON_Y = 300
FOCAL_LENGTH = 800
"""In layout units, as `HORIZON_Y` is."""
NEAR_PLANE_M = 0.5

_EYE_HEIGHT_M = 1.15
_MAX_HEIGHT_ABOVE_BOX_M = 0.4
_MAX_HEIGHT_BELOW_BOX_M = 0.85
"""Bounds on the camera's height, relative to the bottom of the framed box."""
_MIN_DISTANCE_M = 5.8
_FRAMING_MARGIN_M = 0.8
_VIEWPORT_HALF_WIDTH = 250
_VIEWPORT_HEIGHT_ABOVE_HORIZON = 285


class Camera(NamedTuple):
    """A position in the scene frame. The view is level and forward, so the horizon is fixed."""

    forward: float
    right: float
    up: float

    @classmethod
    def fit_box(cls, min_corner: Points, max_corner: Points) -> Self:
        """Return a camera that has the whole axis-aligned box in view."""
        min_forward, min_right, min_up = min_corner
        _, max_right, max_up = max_corner
        up = min(_EYE_HEIGHT_M, max(min_up, 0) + _MAX_HEIGHT_ABOVE_BOX_M)
        up = max(up, min_up - _MAX_HEIGHT_BELOW_BOX_M)
        distance_m = max(
            _MIN_DISTANCE_M,
            FOCAL_LENGTH * ((max_right - min_right) / 2 + _FRAMING_MARGIN_M) / _VIEWPORT_HALF_WIDTH,
            FOCAL_LENGTH * (max_up + _FRAMING_MARGIN_M - up) / _VIEWPORT_HEIGHT_ABOVE_HORIZON,
        )
        return cls(min_forward - distance_m, (min_right + max_right) / 2, up)

    def project_points(self, points: ArrayLike) -> Points:
        """Map scene `points` (..., 3) to the canvas (..., 2), clamping depth to the near plane."""
        offsets = np.subtract(points, self)
        magnification = FOCAL_LENGTH / np.maximum(offsets[..., :1], NEAR_PLANE_M)
        return (WIDTH / 2, HORIZON_Y) + magnification * offsets[..., 1:] * (1, -1)

    def is_in_front(self, points: Points) -> np.ndarray:
        """Return whether each of the scene `points` (..., 3) is beyond the near plane."""
        return points[..., 0] > self.forward + NEAR_PLANE_M


def draw_clipped_path(
    canvas: Canvas, camera: Camera, path: Points, colour: Colour, width: float
) -> None:
    """Draw the parts of the scene polyline `path` (count, 3) that are beyond the near plane."""
    is_visible = camera.is_in_front(path)
    segment_starts = np.flatnonzero(np.diff(is_visible)) + 1
    for indices in np.split(np.arange(len(path)), segment_starts):
        if is_visible[indices[0]]:
            canvas.draw_line(camera.project_points(path[indices]), colour, width)
