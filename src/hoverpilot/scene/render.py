"""Renders flights for `replay`, `play --record`, reports, the window and `rgb_array`."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import BOUNDARY_RADIUS_M, START_HEIGHT_M, STEP_S, Floats, State
from hoverpilot.scene import foreground
from hoverpilot.scene.airplane_mesh import build_airplane_mesh
from hoverpilot.scene.background import render_background
from hoverpilot.scene.camera import Camera
from hoverpilot.scene.canvas import (
    HEIGHT,
    MAX_FRAMING_RANGE_M,
    SUPERSAMPLING_FACTOR,
    WIDTH,
    Canvas,
    Points,
)
from hoverpilot.scene.overlays import draw_captions, draw_gimbals, draw_map, draw_readings

TRAIL_STEPS = round(6 / STEP_S)
VIEW_ANGLE_RAD = np.radians(35)
"""The view direction relative to the belly's initial heading; it shows both pitch and yaw."""

_MIN_FRAMING_RANGE_M = (1.5, 1.5, 0.7)
_PILOT_VIEW_FRAMING_RANGE_M = np.array([1.0, 1.6, 0.9])
_ZOOM_OUT_DURATION_S = 1.5
_ROUTE_STRIDE_STEPS = 4
_MAX_GROUND_OFFSET_M = 0.15
"""The mesh is raised by up to this, because its wheels may be lower than the aircraft's."""

_UPSET_MAX_TILT_COSINE = 0.5
_HOVER_MIN_TILT_COSINE = 0.9
_HOVER_MAX_SPEED_MPS = 1
_NOSE_DOWN_TOLERANCE = 1e-5
_QUATERNION = slice(State.qw, State.qz + 1)


def flight_frames(
    states: Floats, sticks: Floats, steps: Iterable[int], width: int = WIDTH
) -> Iterator[Image.Image]:
    """Yield 4:3 images of one continuous flight.

    Args:
        states: Shape (rows, time), starting with the rows of `State`, as a flight log's state does.
        sticks: The controls, of shape (4, time), on [-1, 1].
        steps: The time indices to render.
        width: The image width in pixels.
    """
    renderer = FlightRenderer(states, compute_belly_heading(states[:, 0]))
    times_s = np.cumsum(states[State.dt], dtype=float)
    return (renderer.render_frame(step, sticks[:, step], times_s[step], width) for step in steps)


def compute_belly_heading(state: Floats) -> float:
    """Return the belly's heading after the shortest rotation to nose up.

    `state` is one column of a flight state. The result is in radians clockwise from north.
    """
    w, x, y, z = state[_QUATERNION].astype(float)
    half_angle_phasor = complex(w + y, z - x)
    if abs(half_angle_phasor) <= _NOSE_DOWN_TOLERANCE:
        half_angle_phasor = complex(w - y, x + z)
    return float(np.angle(half_angle_phasor**2))


def count_upset_recovery_steps(states: Floats) -> int:
    """Return the number of steps until a hover, or 0 if the flight starts within 60° of nose up.

    `states` has shape (rows, time). If the aircraft never hovers, the result is its length.
    """
    w, x, y, z = states[_QUATERNION]
    tilt_cosines = 2 * (w * y - x * z)
    if tilt_cosines[0] > _UPSET_MAX_TILT_COSINE:
        return 0
    speeds_mps = np.linalg.norm(states[State.velocity_north : State.velocity_down + 1], axis=0)
    is_hovering = (tilt_cosines > _HOVER_MIN_TILT_COSINE) & (speeds_mps < _HOVER_MAX_SPEED_MPS)
    return int(is_hovering.argmax()) if is_hovering.any() else len(is_hovering)


class FlightRenderer:
    """Renders part of one flight. The camera moves only when the aircraft would leave its view.

    Args:
        states: Shape (rows, time), starting with the rows of `State`.
        initial_heading_rad: The belly's heading at the start of the flight.
        setpoints: Shape (len(Setpoint), time); None is a hover at the origin.
        arena_radius_m: The boundary's radius; 0 on an open field.

    Attributes:
        caption: Text in the large font, between the gimbals.
        hint: Text in the small font, below the caption.
        transmitter_controls: If set, the user's four controls, shown beside the applied ones.
    """

    view_angle_rad = VIEW_ANGLE_RAD

    def __init__(
        self,
        states: Floats,
        initial_heading_rad: float,
        setpoints: Floats | None = None,
        arena_radius_m: float = BOUNDARY_RADIUS_M,
    ) -> None:
        self.caption = ""
        self.hint = ""
        self.transmitter_controls: ArrayLike | None = None
        self._states = states
        self._initial_heading_rad = initial_heading_rad
        self._arena_radius_m = arena_radius_m

        step_count = states.shape[1]
        view_heading_rad = initial_heading_rad + self.view_angle_rad
        self._world_to_scene = _make_heading_rotation(view_heading_rad) * (1, 1, -1)
        origin = np.array([0, 0, states[State.height, 0] + states[State.down, 0]])
        self._path = states[: State.down + 1].T @ self._world_to_scene + origin
        offsets = np.zeros((3, step_count)) if setpoints is None else setpoints[: Setpoint.up + 1]
        self._has_position_setpoints = offsets.any()
        self._route = offsets.T @ _make_heading_rotation(self.view_angle_rad) + origin

        self._recovery_steps = count_upset_recovery_steps(states)
        self._first_hover_step = min(self._recovery_steps, step_count - 1)
        hover_path = self._path[self._first_hover_step :]
        hover_route = self._route[self._first_hover_step :]
        self._flight_box = _compute_bounding_box(self._path, self._route)
        self._hover_box = _compute_bounding_box(hover_path, hover_route)
        self.framing_range_m = (np.ptp(hover_route, axis=0) + _MIN_FRAMING_RANGE_M).clip(
            max=MAX_FRAMING_RANGE_M
        )
        """How far from the aircraft, along each scene axis, the path and route are kept in view."""

    def render_frame(
        self,
        step: int,
        controls: ArrayLike,
        time_s: float,
        width: int = WIDTH,
        readings: bool = True,
    ) -> Image.Image:
        """Return a 4:3 image of the flight.

        Args:
            step: The time index in `states`.
            controls: The applied controls, of shape (4,), on [-1, 1].
            time_s: The time to display.
            width: The image width in pixels.
            readings: Whether to draw the table of time, error, height, tilt and roll.
        """
        position = self._path[step]
        body_axes = _compute_body_axes(self._states[:, step]) @ self._world_to_scene
        vertices = build_airplane_mesh().compute_deflected_vertices(controls) @ body_axes + position
        ground_offset = (0, 0, np.clip(-vertices[..., 2].min(), 0, _MAX_GROUND_OFFSET_M))
        vertices = np.maximum(vertices + ground_offset, (-np.inf, -np.inf, 0))
        trail = self._path[: step + 1][-TRAIL_STEPS:]
        route = self._get_nearby_route(step)

        camera = self._compute_camera(step)
        size_px = (SUPERSAMPLING_FACTOR * width, SUPERSAMPLING_FACTOR * (width * HEIGHT // WIDTH))
        background = render_background(camera, size_px, self._arena_radius_m)
        canvas = Canvas(background.copy(), size_px[0] / WIDTH)
        foreground.draw_shadow(canvas, camera, vertices)
        foreground.draw_setpoint(canvas, camera, self._route[step], route)
        foreground.draw_trail(canvas, camera, trail, TRAIL_STEPS)
        foreground.draw_propeller(canvas, camera, position + ground_offset, body_axes, time_s)
        foreground.draw_airplane(canvas, camera, vertices, (camera - position) @ body_axes[1])

        draw_gimbals(canvas, controls, self.transmitter_controls)
        draw_map(canvas, trail, route, self._arena_radius_m)
        if readings:
            draw_readings(canvas, self._format_readings(step, body_axes, time_s))
        draw_captions(canvas, self.caption, self.hint)
        return canvas.downsample_image()

    def _get_nearby_route(self, step: int) -> Points:
        """Return the position setpoints around `step`, excluding those of an upset recovery."""
        start_step = max(step - TRAIL_STEPS, self._first_hover_step)
        stop_step = max(start_step, step) + 2 * TRAIL_STEPS
        return self._route[start_step:stop_step:_ROUTE_STRIDE_STEPS]

    def _compute_camera(self, step: int) -> Camera:
        """Follow an upset recovery closely, then zoom out to show the whole route."""
        position = self._path[step]
        close_box = np.clip(
            self._flight_box, position - _MIN_FRAMING_RANGE_M, position + _MIN_FRAMING_RANGE_M
        )
        wide_box = np.clip(
            self._hover_box, position - self.framing_range_m, position + self.framing_range_m
        )
        zoom_out_fraction = 1.0
        if self._recovery_steps:
            time_since_recovery_s = (step - self._recovery_steps) * STEP_S
            zoom_out_fraction = np.clip(time_since_recovery_s / _ZOOM_OUT_DURATION_S, 0, 1)
        min_corner, max_corner = (1 - zoom_out_fraction) * close_box + zoom_out_fraction * wide_box
        return Camera.fit_box(min_corner, max_corner)

    def _format_readings(self, step: int, body_axes: Points, time_s: float) -> dict[str, str]:
        """Return the overlay's text for the time, position error and attitude, by label."""
        state = self._states[:, step]
        position_error = self._path[step] - self._route[step]
        error_label = "off target" if self._has_position_setpoints else "off centre"
        tilt_deg = np.degrees(np.arccos(np.clip(body_axes[0, 2], -1, 1)))
        roll_deg = (
            np.degrees(self._initial_heading_rad - compute_belly_heading(state)) + 180
        ) % 360 - 180
        return {
            "time": f"{time_s:.1f} s",
            error_label: f"{np.hypot(*position_error[:2]):.2f} m",
            "height": f"{state[State.height]:.2f} m",
            "tilt": f"{tilt_deg:.0f}\N{DEGREE SIGN}",
            "roll": f"{roll_deg:+z.0f}\N{DEGREE SIGN}",
        }


class PilotViewRenderer(FlightRenderer):
    """Renders for a user who is flying: from the canopy's side, at a fixed zoom."""

    view_angle_rad = np.radians(10)

    def __init__(self, states: Floats, initial_heading_rad: float, arena_radius_m: float) -> None:
        super().__init__(states, initial_heading_rad, None, arena_radius_m)

    def _compute_camera(self, step: int) -> Camera:
        position = self._path[step]
        range_m = _PILOT_VIEW_FRAMING_RANGE_M
        centre = np.clip((0, 0, START_HEIGHT_M), position - range_m, position + range_m)
        return Camera.fit_box(centre - range_m, centre + range_m)


def _compute_bounding_box(path: Points, route: Points) -> Points:
    """Return the minimum and maximum corners, shape (2, 3), of two sets of points."""
    points = np.vstack([path, route])
    return np.array([points.min(axis=0), points.max(axis=0)])


def _make_heading_rotation(heading_rad: float) -> Points:
    """Return the matrix from row vectors (north, east, z) to (along the heading, right, z)."""
    cosine = np.cos(heading_rad)
    sine = np.sin(heading_rad)
    return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])


def _compute_body_axes(state: Floats) -> Points:
    """Return the body's forward, right and down axes as rows, in the world frame."""
    quaternion = state[_QUATERNION].astype(float)
    w, *vector = quaternion / (np.linalg.norm(quaternion) or 1)
    cross_matrix = np.cross(vector, np.eye(3))
    return np.eye(3) + 2 * w * cross_matrix + 2 * cross_matrix @ cross_matrix
