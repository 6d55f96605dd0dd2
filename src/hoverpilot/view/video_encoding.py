"""Encoding of frames as GIF or MP4. They are streamed to ffmpeg, not accumulated in memory."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from PIL import Image

from hoverpilot.errors import HoverpilotError
from hoverpilot.scene.canvas import HEIGHT, WIDTH
from hoverpilot.support.files import write_atomically

ENCODER_TIMEOUT_S = 120
ENCODER_OPTIONS: dict[str, dict[str, object]] = {
    ".gif": {"codec": "gif", "pix_fmt_in": "pal8", "pix_fmt_out": "pal8"},
    ".mp4": {"output_params": ["-preset", "veryfast", "-crf", "20"]},
}
_PALETTE_SIZE = 256
_COLOR_COUNTS = {Image.Quantize.MEDIANCUT: 135, Image.Quantize.MAXCOVERAGE: 120}
"""The palette entries per method. Median cut preserves gradients, and coverage rare colours."""


def write_video(
    output_path: Path,
    frames: Iterable[Image.Image],
    palette_samples: Iterable[Image.Image],
    frames_per_s: int,
) -> None:
    """Encode `frames` in the format of the suffix of `output_path`, and write it atomically.

    Args:
        output_path: A .gif or .mp4 file.
        frames: RGB images of `WIDTH` by `HEIGHT` pixels.
        palette_samples: The frames from which a GIF's palette is computed. An MP4 ignores them.
        frames_per_s: The playback rate.
    """
    suffix = output_path.suffix.lower()
    if suffix == ".gif":
        raw_frames = _quantize_frames(frames, palette_samples)
    else:
        raw_frames = (frame.tobytes() for frame in frames)
    with tempfile.TemporaryDirectory() as temporary_directory:
        temporary_path = Path(temporary_directory, f"replay{suffix}")
        if not _try_encode(temporary_path, raw_frames, frames_per_s):
            raise HoverpilotError(
                f"ffmpeg could not encode {output_path.name}; check for free space in "
                f"{Path(temporary_directory).parent}, or reinstall imageio-ffmpeg."
            )
        with temporary_path.open("rb") as source, write_atomically(output_path) as target:
            shutil.copyfileobj(source, target)


def _quantize_frames(
    frames: Iterable[Image.Image], palette_samples: Iterable[Image.Image]
) -> Iterator[bytes]:
    """Yield each frame in ffmpeg's `pal8` format: palette indices, then a BGRA colour table.

    With one palette and no dithering, static pixels are equal across frames, and are stored once.
    """
    mosaic = Image.fromarray(np.vstack([np.asarray(frame)[::2, ::2] for frame in palette_samples]))
    partial_palettes = [
        mosaic.quantize(color_count, method).getpalette() or []
        for method, color_count in _COLOR_COUNTS.items()
    ]
    rgb_colors = np.concatenate(partial_palettes).reshape(-1, 3)
    palette = Image.new("P", (1, 1))
    palette.putpalette(rgb_colors.ravel().tolist())
    # At least one entry remains transparent, which the encoder uses for unchanged pixels.
    color_table = np.zeros((_PALETTE_SIZE, 4), np.uint8)
    color_table[: len(rgb_colors), :3] = rgb_colors[:, ::-1]
    color_table[: len(rgb_colors), 3] = 255
    for frame in frames:
        indices = frame.quantize(palette=palette, dither=Image.Dither.NONE)
        yield indices.tobytes() + color_table.tobytes()


def _try_encode(path: Path, raw_frames: Iterable[bytes], frames_per_s: int) -> bool:
    """Encode `raw_frames` to `path`, and return whether the file contains all of them.

    The frames are counted because imageio-ffmpeg ignores ffmpeg's exit code.
    """
    encoder = imageio_ffmpeg.write_frames(
        str(path),
        (WIDTH, HEIGHT),
        fps=frames_per_s,
        quality=None,
        ffmpeg_log_level="error",
        ffmpeg_timeout=ENCODER_TIMEOUT_S,
        **ENCODER_OPTIONS[path.suffix],
    )
    frame_count = 0
    try:
        with closing(encoder):
            encoder.send(None)
            for raw_frame in raw_frames:
                encoder.send(raw_frame)
                frame_count += 1
        return _count_frames(path) == frame_count
    except OSError, RuntimeError:
        return False


def _count_frames(path: Path) -> int:
    """Decode the video at `path`, and return its frame count.

    `count_frames_and_secs` lets ffmpeg inherit the terminal as stdin, which suspends a background
    job. `read_frames` gives it a pipe.
    """
    output_params = ["-s", "2x2", "-fps_mode", "passthrough"]
    with closing(imageio_ffmpeg.read_frames(str(path), output_params=output_params)) as reader:
        next(reader)  # The first item is the metadata.
        return sum(1 for _ in reader)
