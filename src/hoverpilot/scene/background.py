"""The static scene: the sky, the ground and the boundary cylinder."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from hoverpilot.scene.camera import HORIZON_Y, Camera, draw_clipped_path
from hoverpilot.scene.canvas import HEIGHT, WIDTH, Canvas, Colour, Points

BOUNDARY_COLOUR = (255, 150, 40)

_BOUNDARY_HEIGHT_M = 4.6
_BOUNDARY_WALL_HEIGHT_M = 0.35
_BOUNDARY_POST_COUNT = 36
_BOUNDARY_POST_COLOUR = (255, 255, 255, 80)
_RANGE_RING_RADII_M = (1, 2, 4)
_RANGE_RING_COLOUR = (255, 255, 255, 90)
_CENTRE_MARKER_RADIUS_M = 0.25
_CENTRE_MARKER_COLOUR = (255, 255, 255, 210)
_STRIPE_COUNT = 10
"""On each side of the camera, and in front of it."""
_STRIPE_COLOUR = (225, 255, 170, 13)
_STRIPE_HEIGHT_RANGES_M = {3.0: (0.0, 12.0), 40.0: (3.7, 160.0)}
"""For each stripe spacing in metres, the camera heights at which it is drawn."""
_NEAREST_GROUND_PER_HEIGHT = 4
"""Ground nearer than this multiple of the camera's height is at the bottom edge or below it."""

_GRADIENT_STOPS = {
    0: (84, 148, 222),
    HORIZON_Y - 110: (158, 200, 240),
    HORIZON_Y - 1: (226, 238, 246),
    HORIZON_Y: (150, 182, 120),
    HORIZON_Y + 40: (106, 158, 78),
    HEIGHT: (74, 132, 58),
}
"""The colour of the sky or the ground at each y coordinate."""


class _Skyline(NamedTuple):
    colour: Colour
    mean_height: float
    horizontal_scale: float


_SKYLINES_FAR_TO_NEAR = (
    _Skyline((182, 205, 220), 20, 130.0),
    _Skyline((146, 180, 176), 11, 55.0),
    _Skyline((98, 142, 104), 5, 7.0),
)
_SKYLINE_FREQUENCIES = (0.7, 1.3, 2.9)
_SKYLINE_RELATIVE_AMPLITUDE = 0.3


def make_circle(radius_m: float, segment_count: int = 72) -> Points:
    """Return a closed circle on the ground about the origin, of shape (segment_count + 1, 3)."""
    angles = np.linspace(0, 2 * np.pi, segment_count + 1)
    return np.stack(
        [radius_m * np.cos(angles), radius_m * np.sin(angles), np.zeros_like(angles)], axis=1
    )


@lru_cache(2)
def render_background(
    camera: Camera, size_px: tuple[int, int], arena_radius_m: float
) -> Image.Image:
    """Return a cached image, which must be copied before it is drawn on.

    An `arena_radius_m` of 0 omits the boundary.
    """
    canvas = Canvas(_render_backdrop(size_px).copy(), size_px[0] / WIDTH)
    for spacing_m, (min_height_m, max_height_m) in _STRIPE_HEIGHT_RANGES_M.items():
        if min_height_m <= camera.up < max_height_m:
            _draw_ground_stripes(canvas, camera, spacing_m)
    for radius_m in _RANGE_RING_RADII_M:
        draw_clipped_path(canvas, camera, make_circle(radius_m), _RANGE_RING_COLOUR, width=1)
    centre_marker = camera.project_points(make_circle(_CENTRE_MARKER_RADIUS_M))
    canvas.draw_polygon(centre_marker, _CENTRE_MARKER_COLOUR)
    if arena_radius_m:
        _draw_boundary(canvas, camera, arena_radius_m)
    return canvas.image


@lru_cache(2)
def _render_backdrop(size_px: tuple[int, int]) -> Image.Image:
    """Render the gradient and the skylines, which do not depend on the camera."""
    y = np.linspace(0, HEIGHT, size_px[1])
    components = [
        np.interp(y, list(_GRADIENT_STOPS), stops)
        for stops in zip(*_GRADIENT_STOPS.values(), strict=True)
    ]
    gradient_column = Image.fromarray(np.stack(components, axis=1)[:, None].astype(np.uint8))
    canvas = Canvas(gradient_column.resize(size_px), size_px[0] / WIDTH)
    x = np.arange(WIDTH + 1.0)
    for colour, mean_height, horizontal_scale in _SKYLINES_FAR_TO_NEAR:
        profile = sum(
            np.sin(x * frequency / horizontal_scale + mean_height * frequency) / frequency
            for frequency in _SKYLINE_FREQUENCIES
        )
        heights = mean_height * (1 + _SKYLINE_RELATIVE_AMPLITUDE * profile)
        ridge = np.stack([x, HORIZON_Y - heights], axis=1)
        canvas.draw_polygon([(0, HORIZON_Y), *ridge, (WIDTH, HORIZON_Y)], colour)
    return canvas.image


def _draw_ground_stripes(canvas: Canvas, camera: Camera, spacing_m: float) -> None:
    """Draw a grid of stripes near the camera, as a cue for height and motion."""
    forward_m = spacing_m * round(camera.forward / spacing_m)
    right_m = spacing_m * round(camera.right / spacing_m)
    length_m = 3 * _STRIPE_COUNT * spacing_m
    offsets_m = spacing_m * np.arange(-_STRIPE_COUNT, _STRIPE_COUNT + 1)[:, None, None]
    unit_square = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)])
    longitudinal = unit_square * (length_m, spacing_m / 2, 0) + (forward_m - spacing_m, right_m, 0)
    lateral = unit_square * (spacing_m / 2, length_m, 0) + (forward_m, right_m - length_m / 2, 0)
    stripes = np.vstack(
        [longitudinal + offsets_m * (0, 1, 0), lateral + offsets_m[_STRIPE_COUNT:] * (1, 0, 0)]
    )
    stripes[..., 0] = stripes[..., 0].clip(camera.forward + _NEAREST_GROUND_PER_HEIGHT * camera.up)
    canvas.draw_polygons(camera.project_points(stripes), _STRIPE_COLOUR)


def _draw_boundary(canvas: Canvas, camera: Camera, radius_m: float) -> None:
    """Draw only the cylinder's far wall, so that it never occludes the aircraft."""
    post_bases = make_circle(radius_m, _BOUNDARY_POST_COUNT)[:-1]
    post_bases = np.roll(post_bases, _BOUNDARY_POST_COUNT // 2, axis=0)  # far side contiguous
    is_seen_from_inside = (post_bases[:, :2] * (post_bases - camera)[:, :2]).sum(axis=1) > 0
    post_bases = post_bases[is_seen_from_inside & camera.is_in_front(post_bases)]
    if len(post_bases) < 2:  # the cylinder is behind the camera
        return
    wall_tops = post_bases + np.array([0, 0, _BOUNDARY_WALL_HEIGHT_M])
    post_tops = post_bases + np.array([0, 0, _BOUNDARY_HEIGHT_M])
    wall = camera.project_points([*post_bases, *wall_tops[::-1]])
    canvas.draw_polygon(wall, (*BOUNDARY_COLOUR, 70))
    for base, top in zip(post_bases, post_tops, strict=True):
        canvas.draw_line(camera.project_points([base, top]), _BOUNDARY_POST_COLOUR)
    canvas.draw_line(camera.project_points(post_tops), (*BOUNDARY_COLOUR, 190), width=1.5)
    draw_clipped_path(canvas, camera, make_circle(radius_m), BOUNDARY_COLOUR, width=2)
