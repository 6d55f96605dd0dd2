"""2D overlays: the stick positions, a top-down map, numeric readings and captions."""

import numpy as np
from numpy.typing import ArrayLike

from hoverpilot.flight.channels import CHANNELS
from hoverpilot.scene.airplane_mesh import YELLOW
from hoverpilot.scene.background import BOUNDARY_COLOUR
from hoverpilot.scene.canvas import HEIGHT, WIDTH, Canvas, Colour, Points

PANEL_COLOUR = (14, 24, 40, 170)
TEXT_COLOUR = (255, 255, 255)

GIMBAL_CENTRES = {
    ("rudder", "throttle"): (62, HEIGHT - 68),
    ("aileron", "elevator"): (WIDTH - 62, HEIGHT - 68),
}
"""The centre of each gimbal of a mode 2 transmitter, by its horizontal and vertical channels."""
GIMBAL_HALF_WIDTH = 32

_GRID_COLOUR = (255, 255, 255, 70)
_LABEL_COLOUR = (205, 220, 240)
_PANEL_HALF_WIDTH = 52
_MAP_CENTRE = (WIDTH - 62, 62)
_MAP_RADIUS = 43
_MAP_CLIP_HALF_WIDTH = 48
_MIN_MAP_RANGE_M = 6
_READING_ROW_HEIGHT = 18
_CAPTION_MARGIN = 122


def draw_gimbals(
    canvas: Canvas, controls: ArrayLike, transmitter_controls: ArrayLike | None = None
) -> None:
    """Draw the applied `controls` as knobs and `transmitter_controls` as rings; both are (4,)."""
    unit_square = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)])
    for channels, (x, y) in GIMBAL_CENTRES.items():
        canvas.draw_panel(
            (x - _PANEL_HALF_WIDTH, y - 44, x + _PANEL_HALF_WIDTH, y + 58), PANEL_COLOUR
        )
        canvas.draw_line([(x - GIMBAL_HALF_WIDTH, y), (x + GIMBAL_HALF_WIDTH, y)], _GRID_COLOUR)
        canvas.draw_line([(x, y - GIMBAL_HALF_WIDTH), (x, y + GIMBAL_HALF_WIDTH)], _GRID_COLOUR)
        canvas.draw_line(unit_square * GIMBAL_HALF_WIDTH + (x, y), _GRID_COLOUR)
        knob_position = _compute_stick_position(channels, controls)
        canvas.draw_line([(x, y), knob_position], TEXT_COLOUR, width=2.5)
        canvas.draw_circle(knob_position, radius=6, fill=YELLOW)
        if transmitter_controls is not None:
            ring_position = _compute_stick_position(channels, transmitter_controls)
            canvas.draw_circle(ring_position, radius=9, outline=TEXT_COLOUR)
        horizontal_channel, vertical_channel = channels
        canvas.draw_text(
            (x, y + 47), f"{vertical_channel}, {horizontal_channel}", 11, TEXT_COLOUR, "mm"
        )


def _compute_stick_position(channels: tuple[str, str], controls: ArrayLike) -> tuple[float, float]:
    """Return the canvas position of the stick with the horizontal and vertical `channels`."""
    offsets: dict[str, float] = dict(
        zip(CHANNELS, GIMBAL_HALF_WIDTH * np.clip(controls, -1, 1), strict=True)
    )
    x, y = GIMBAL_CENTRES[channels]
    return x + offsets[channels[0]], y - offsets[channels[1]]


def draw_map(canvas: Canvas, trail: Points, route: Points, arena_radius_m: float) -> None:
    """Draw the scene paths `trail` and `route` from above, with forward at the top.

    If `arena_radius_m` is 0, the map's range doubles until it contains both paths.
    """
    x, y = _MAP_CENTRE
    half_width = _PANEL_HALF_WIDTH
    canvas.draw_panel(
        (x - half_width, y - half_width, x + half_width, y + half_width), PANEL_COLOUR
    )
    if arena_radius_m:
        range_m = arena_radius_m
        outline_colour = BOUNDARY_COLOUR
    else:
        max_distance_m = np.hypot(*np.vstack([trail, route]).T[:2]).max()
        doubling_count = np.ceil(np.log2(max(max_distance_m / _MIN_MAP_RANGE_M, 1)))
        range_m = _MIN_MAP_RANGE_M * 2**doubling_count
        outline_colour = TEXT_COLOUR
        canvas.draw_text((x - 48, y + 45), f"{range_m:.0f} m", 10, TEXT_COLOUR)
    canvas.draw_circle(_MAP_CENTRE, _MAP_RADIUS, outline=outline_colour)
    for fraction in (2 / 3, 1 / 3):
        canvas.draw_circle(_MAP_CENTRE, _MAP_RADIUS * fraction, outline=_GRID_COLOUR)
    canvas.draw_line(_project_onto_map(route, range_m), TEXT_COLOUR, width=1.2)
    map_trail = _project_onto_map(trail, range_m)
    canvas.draw_line(map_trail, YELLOW, width=1.2)
    canvas.draw_circle(map_trail[-1], radius=3.5, fill=YELLOW)


def _project_onto_map(points: Points, range_m: float) -> Points:
    """Map scene `points` (count, 3) to the canvas, clamped to the map's panel."""
    offsets = points[:, [1, 0]] * (1, -1) * _MAP_RADIUS / range_m
    return np.clip(offsets, -_MAP_CLIP_HALF_WIDTH, _MAP_CLIP_HALF_WIDTH) + _MAP_CENTRE


def draw_readings(canvas: Canvas, readings: dict[str, str]) -> None:
    """Draw a table of labels and formatted values at the top left."""
    canvas.draw_panel((10, 10, 150, 22 + _READING_ROW_HEIGHT * len(readings)), PANEL_COLOUR)
    for row_index, (label, value) in enumerate(readings.items()):
        y = 25 + _READING_ROW_HEIGHT * row_index
        canvas.draw_text((20, y), label, 12, _LABEL_COLOUR)
        canvas.draw_text((140, y), value, 13, TEXT_COLOUR, "rm")


def draw_captions(canvas: Canvas, caption: str, hint: str) -> None:
    """Draw `caption` above a smaller `hint`, between the gimbals. Either may be empty."""
    if caption:
        _draw_banner(canvas, caption, y=HEIGHT - 58, font_size=17, colour=YELLOW)
    if hint:
        _draw_banner(canvas, hint, y=HEIGHT - 22, font_size=11, colour=TEXT_COLOUR)


def _draw_banner(canvas: Canvas, text: str, y: float, font_size: float, colour: Colour) -> None:
    canvas.draw_panel(
        (_CAPTION_MARGIN, y - font_size, WIDTH - _CAPTION_MARGIN, y + font_size), PANEL_COLOUR
    )
    canvas.draw_text((WIDTH / 2, y), text, font_size, colour, "mm")
