"""Antialiased 2D drawing, and the types that the renderer's modules share."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont

type Points = NDArray[np.float64]
"""Coordinates, on the last axis."""
type Colour = tuple[int, ...]
"""Red, green, blue and optionally alpha, from 0 to 255."""

WIDTH = 640
HEIGHT = 480
"""The image size in layout units, which are pixels at the default resolution."""
SUPERSAMPLING_FACTOR = 2
MAX_FRAMING_RANGE_M = (8.0, 8.0, 4.0)
"""The maximum distance from the aircraft, along each scene axis, that is kept in the image."""

_CIRCLE_OUTLINE_WIDTH = 1.2
_PANEL_CORNER_RADIUS = 8


@cache
def _load_font(size_px: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(max(1, size_px))


class Canvas:
    """Draws on `image` in layout units, each of which is `scale` pixels.

    Pillow does not antialias shapes, so callers draw at `SUPERSAMPLING_FACTOR` times the final
    resolution and then call `downsample_image`. Points are (x, y) from the top left.
    """

    def __init__(self, image: Image.Image, scale: float = SUPERSAMPLING_FACTOR) -> None:
        self.image = image
        self.scale = scale
        self._draw = ImageDraw.Draw(image, "RGBA")

    def draw_polygon(self, vertices: ArrayLike, colour: Colour) -> None:
        """Fill the polygon whose `vertices` have shape (vertex_count, 2)."""
        self._draw.polygon(self._convert_to_pixels(vertices), colour)

    def draw_polygons(self, polygons: ArrayLike, colours: ArrayLike) -> None:
        """Fill `polygons`, of shape (count, vertex_count, 2), with one colour or one each."""
        pixel_polygons = np.asarray(polygons) * self.scale
        components = np.asarray(colours, int)
        components = np.broadcast_to(components, (len(pixel_polygons), components.shape[-1]))
        for vertices, colour in zip(pixel_polygons, components.tolist(), strict=True):
            self._draw.polygon(vertices.ravel().tolist(), tuple(colour))

    def draw_line(self, points: ArrayLike, colour: Colour, width: float = 1.0) -> None:
        """Draw the polyline through `points`, of shape (count, 2)."""
        self._draw.line(self._convert_to_pixels(points), colour, self._scale_line_width(width))

    def draw_circle(
        self,
        centre: ArrayLike,
        radius: float,
        fill: Colour | None = None,
        outline: Colour | None = None,
    ) -> None:
        """Draw a circle; `fill` and `outline` are each omitted if None."""
        bounding_box = self._convert_to_pixels(np.add(centre, [[-radius], [radius]]))
        outline_width = self._scale_line_width(_CIRCLE_OUTLINE_WIDTH)
        self._draw.ellipse(bounding_box, fill, outline, outline_width)

    def draw_panel(self, bounding_box: ArrayLike, colour: Colour) -> None:
        """Fill a rounded rectangle. `bounding_box` is (left, top, right, bottom)."""
        corner_radius = _PANEL_CORNER_RADIUS * self.scale
        self._draw.rounded_rectangle(self._convert_to_pixels(bounding_box), corner_radius, colour)

    def draw_text(
        self, position: ArrayLike, text: str, font_size: float, colour: Colour, anchor: str = "lm"
    ) -> None:
        """Draw `draw_text`. `anchor` is Pillow's code for the point of the text at `position`."""
        x, y = self._convert_to_pixels(position)
        self._draw.text((x, y), text, colour, _load_font(round(font_size * self.scale)), anchor)

    def downsample_image(self) -> Image.Image:
        """Return the antialiased image at the final resolution."""
        return self.image.reduce(SUPERSAMPLING_FACTOR)

    def _convert_to_pixels(self, points: ArrayLike) -> list[float]:
        return (np.ravel(points) * self.scale).tolist()

    def _scale_line_width(self, width: float) -> int:
        return max(1, round(width * self.scale))
