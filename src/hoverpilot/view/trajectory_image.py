"""The TensorBoard image of an evaluation's trajectories.

It is drawn at every evaluation, so it uses Pillow, which is much faster than Matplotlib.
"""

import io
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hoverpilot.flight.state import BOUNDARY_RADIUS_M, Floats
from hoverpilot.task.rows import Feature

IMAGE_WIDTH = 560
IMAGE_HEIGHT = 440
MAX_FLIGHT_COUNT = 16
POINTS_PER_FLIGHT = 100
AXIS_LIMITS_M = (0.25, 0.5, 1.0, 2.0, 4.0, BOUNDARY_RADIUS_M)
"""The available scales. The smallest that contains every flight is used."""

_ROLL_DEG_PER_ERROR_M = 180

# Positions and sizes are in pixels.
_VIEW_HALF_SIZE = 125
_VIEWS = {
    "From above": ((140, 156), Feature.right_m, Feature.forward_m),
    "From the side": ((420, 156), Feature.forward_m, Feature.altitude_error_m),
}
"""Each view's centre, horizontal feature and vertical feature."""
_ERROR_PLOT_LEFT = 15
_ERROR_PLOT_TOP = 316
_ERROR_PLOT_RIGHT = 545
_ERROR_PLOT_BOTTOM = 408
_LINE_WIDTH = 2
"""Thinner lines disappear when TensorBoard scales the image down."""
_DOT_RADIUS = 2
_FONT_SIZE = 18
_TEXT_MARGIN = 15

_AXIS_COLOR = "#d1d1d1"
_OUTLINE_COLOR = "#999999"
_SURVIVED_COLOR = "#4682d2"
_CRASHED_COLOR = "#e2463c"
_FOREGROUND_COLOR = "#141e3c"


def render_trajectories_png(table: Floats) -> bytes:
    """Return a PNG of the flights from above and from the side, and of their error over time.

    Args:
        table: The task's features, with shape (features, steps, flights).
    """
    step_indices = np.linspace(0, table.shape[1] - 1, POINTS_PER_FLIGHT).astype(int)
    samples = np.nan_to_num(table[:, step_indices, :MAX_FLIGHT_COUNT])
    error_m = (
        samples[Feature.radial_m]
        + abs(samples[Feature.altitude_error_m])
        + abs(samples[Feature.roll_error_deg]) / _ROLL_DEG_PER_ERROR_M
    )
    limit_m = next((limit for limit in AXIS_LIMITS_M if limit >= error_m.max()), BOUNDARY_RADIUS_M)

    paths_by_plot = []  # Pixel coordinates, each with shape (flights, points, 2).
    for center, x_feature, y_feature in _VIEWS.values():
        normalized_positions = (samples[[x_feature, y_feature]].T / limit_m).clip(-1, 1)
        paths_by_plot.append(center + normalized_positions * (_VIEW_HALF_SIZE, -_VIEW_HALF_SIZE))
    error_x = np.linspace(_ERROR_PLOT_LEFT, _ERROR_PLOT_RIGHT, POINTS_PER_FLIGHT)
    error_y = np.interp(error_m.T, (0, limit_m), (_ERROR_PLOT_BOTTOM, _ERROR_PLOT_TOP))
    paths_by_plot.append(np.stack(np.broadcast_arrays(error_x, error_y), axis=2))

    image = _render_background(limit_m).copy()
    draw = ImageDraw.Draw(image)
    for paths in paths_by_plot:
        for path, has_crashed in zip(paths, samples[Feature.failed, -1], strict=True):
            color = _CRASHED_COLOR if has_crashed else _SURVIVED_COLOR
            draw.line(path.ravel().tolist(), color, _LINE_WIDTH)
        for end_point in paths[:, -1].tolist():
            draw.circle(end_point, _DOT_RADIUS, _FOREGROUND_COLOR)
    buffer = io.BytesIO()
    image.save(buffer, "png", compress_level=1)
    return buffer.getvalue()


@cache
def _render_background(limit_m: float) -> Image.Image:
    """Return the axes, outlines and captions for plots whose edges are at `limit_m`."""
    image = Image.new("RGB", (IMAGE_WIDTH, IMAGE_HEIGHT), "white")
    draw = ImageDraw.Draw(image)
    font = ImageFont.load_default(_FONT_SIZE)

    def draw_centered_text(x: float, y: float, text: str) -> None:
        draw.text((x, y), text, _FOREGROUND_COLOR, font, anchor="mm")

    outline_functions = (draw.ellipse, draw.rectangle)
    for (title, ((x, y), *_)), draw_outline in zip(_VIEWS.items(), outline_functions, strict=True):
        left, right = x - _VIEW_HALF_SIZE, x + _VIEW_HALF_SIZE
        top, bottom = y - _VIEW_HALF_SIZE, y + _VIEW_HALF_SIZE
        draw.line((left, y, right, y), _AXIS_COLOR, _LINE_WIDTH)
        draw.line((x, top, x, bottom), _AXIS_COLOR, _LINE_WIDTH)
        draw_outline((left, top, right, bottom), outline=_OUTLINE_COLOR, width=_LINE_WIDTH)
        draw_centered_text(x, _TEXT_MARGIN, title)
    error_plot_box = (_ERROR_PLOT_LEFT, _ERROR_PLOT_TOP, _ERROR_PLOT_RIGHT, _ERROR_PLOT_BOTTOM)
    draw.rectangle(error_plot_box, outline=_OUTLINE_COLOR, width=_LINE_WIDTH)
    draw_centered_text(IMAGE_WIDTH / 2, _ERROR_PLOT_TOP - 14, "Hover error over time")
    legend = f"Each edge is at {limit_m:g} m. Red flights crashed. A dot is the end."
    draw_centered_text(IMAGE_WIDTH / 2, IMAGE_HEIGHT - _TEXT_MARGIN, legend)
    return image
