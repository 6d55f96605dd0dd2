"""`rgb_array` frames. Only `render` imports this module, so stepping does not load Pillow."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from hoverpilot.flight.state import Floats, State
from hoverpilot.scene.render import FlightRenderer
from hoverpilot.task.rows import Feature, Memory

MAX_TRAIL_GAP_S = 0.5
"""The trail connects the rendered states, and restarts after a longer interval between two."""
MAX_TRAIL_LENGTH = 1500


class Renderer:
    """Renders aircraft with a trail each. `arena_radius_m` is the radius of the boundary."""

    def __init__(self, arena_radius_m: float) -> None:
        self._arena_radius_m = arena_radius_m
        self._trails: dict[int, deque[Floats]] = {}

    def render_frame(self, feature_table: Floats, aircraft_index: int) -> NDArray[np.uint8]:
        """Return an image, of shape (height, width, 3), of one column of `feature_table`."""
        features = feature_table[:, aircraft_index].copy()
        time_s = features[Feature.time_s]
        trail = self._trails.setdefault(aircraft_index, deque(maxlen=MAX_TRAIL_LENGTH))
        if trail and not 0 <= time_s - trail[-1][Feature.time_s] <= MAX_TRAIL_GAP_S:
            trail.clear()
        if trail and time_s == trail[-1][Feature.time_s]:
            trail.pop()
        trail.append(features)
        heading = np.arctan2(features[Memory.belly_east], features[Memory.belly_north])
        history = np.array(trail).T
        setpoints = history[Feature.command_forward_m : Feature.command_up_m + 1]
        renderer = FlightRenderer(history[: len(State)], heading, setpoints, self._arena_radius_m)
        controls = features[Feature.aileron : Feature.rudder + 1]
        return np.array(renderer.render_frame(len(trail) - 1, controls, time_s))
