"""The waypoints of the steering task, in metres forward, right and up from the start position."""

import numpy as np

from hoverpilot.flight.state import Floats
from hoverpilot.lab.skills.options import MAX_WAYPOINT_RADIUS_M, WAYPOINT_HEIGHT_RANGE_M
from hoverpilot.task.rows import Feature

POSITION_ROWS = [Feature.forward_m, Feature.right_m, Feature.altitude_error_m]
"""The rows of the feature table that hold the aircraft's position in waypoint coordinates."""


def sample_waypoints(count: int, rng: np.random.Generator, min_radius_m: float = 0.0) -> Floats:
    """Return waypoints of shape (3, count).

    They are uniform over the annulus from `min_radius_m` to `MAX_WAYPOINT_RADIUS_M`, and over
    `WAYPOINT_HEIGHT_RANGE_M`.
    """
    radii_m = np.sqrt(rng.uniform(min_radius_m**2, MAX_WAYPOINT_RADIUS_M**2, count))
    horizontal_m = radii_m * np.exp(2j * np.pi * rng.random(count))  # forward + 1j * right
    heights_m = rng.uniform(*WAYPOINT_HEIGHT_RANGE_M, count)
    return np.array([horizontal_m.real, horizontal_m.imag, heights_m], np.float32)
