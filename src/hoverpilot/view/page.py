"""Rendering of self-contained HTML pages, with embedded images and every value escaped."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from hoverpilot.support.files import normalize_axes, write_text

TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
WEBP_QUALITY = 75
FIGURE_DPI = 144


def write_page(output_path: Path, template_path: Path, **values: Any) -> None:
    """Render a Jinja template with `values`, which must include `title`, to `output_path`.

    The template extends "base.html" and defines a `body` block. It embeds an image with
    `<img src="{{ image | inline }}">`.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template_path.parent, TEMPLATE_DIRECTORY]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["inline"] = encode_data_url
    html = environment.get_template(template_path.name).render(values)
    # A file name can contain surrogate code points, which UTF-8 cannot encode.
    write_text(output_path, html.encode("utf-8", "replace").decode())


def encode_data_url(image: Any) -> str:
    """Return a `data:` URL for an image file's path, a Pillow image or a Matplotlib figure."""
    buffer = io.BytesIO()
    if isinstance(image, Path):
        buffer.write(image.read_bytes())
    elif isinstance(image, Image.Image):
        image.save(buffer, "webp", quality=WEBP_QUALITY, method=1)
    else:
        normalize_axes(image).savefig(buffer, format="png", dpi=FIGURE_DPI)
    mime_type = Image.open(buffer).get_format_mimetype()
    return f"data:{mime_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"
