"""Rendering of a flight log as a video."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.log import FlightLog, read_flight_log
from hoverpilot.scene.canvas import WIDTH
from hoverpilot.scene.render import TRAIL_STEPS, FlightRenderer, compute_belly_heading
from hoverpilot.view.video_encoding import write_video

FRAMES_PER_S = 25
DEFAULT_DURATION_S = 60.0
_PALETTE_SAMPLE_COUNT = 6
_ROUNDING_TOLERANCE = 1e-6

type RowIndices = NDArray[np.intp]


def write_replay(
    log_path: Path, output_path: Path, start_s: float = 0.0, duration_s: float | None = None
) -> None:
    """Render an interval of a flight log as a video.

    Args:
        log_path: A flight log, or a run directory, which selects its latest log.
        output_path: A .gif or .mp4 file.
        start_s: The start of the interval. A negative time is relative to the end of the log.
        duration_s: The maximum duration. If None, it is `DEFAULT_DURATION_S`, and a note on
            stderr reports any truncation.
    """
    log = read_flight_log(log_path)
    rows = select_frame_rows(log.time_s, start_s, duration_s or DEFAULT_DURATION_S)
    sample_rows = rows[np.linspace(0, len(rows) - 1, _PALETTE_SAMPLE_COUNT).astype(int)]
    write_video(
        output_path, render_log_frames(log, rows), render_log_frames(log, sample_rows), FRAMES_PER_S
    )
    first_frame_s, last_frame_s, log_end_s = log.time_s[[rows[0], rows[-1], -1]]
    if duration_s is None and log_end_s - last_frame_s > 1 / FRAMES_PER_S:
        print(
            f"Rendered {first_frame_s:.0f} s to {last_frame_s:.0f} s of {log_end_s:.0f} s; select "
            "another interval with --start-s and --duration-s of `hoverpilot-ppo replay`.",
            file=sys.stderr,
        )


def select_frame_rows(time_s: NDArray[np.float64], start_s: float, duration_s: float) -> RowIndices:
    """Return the log row of each frame, for playback at real-time speed. There is at least one.

    Args:
        time_s: The time of each log row, in ascending order.
        start_s: The time of the first frame. A negative time is relative to the last row.
        duration_s: The maximum duration.
    """
    end_s = time_s[-1]
    if start_s > end_s:
        raise HoverpilotError(f"The log ends at {end_s:.1f} s; give an earlier --start-s.")
    if start_s < 0:
        start_s = end_s + start_s
    start_s = max(start_s, time_s[0])
    available_s = max(end_s - start_s, 0) + 1 / FRAMES_PER_S
    frame_count = int(min(duration_s, available_s) * FRAMES_PER_S + _ROUNDING_TOLERANCE)
    frame_times_s = start_s + np.arange(max(frame_count, 1)) / FRAMES_PER_S
    return np.searchsorted(time_s, frame_times_s - _ROUNDING_TOLERANCE).clip(max=len(time_s) - 1)


def render_log_frames(
    log: FlightLog, rows: RowIndices, width: int = WIDTH
) -> Iterator[Image.Image]:
    """Yield an image `width` pixels wide for each of the ascending `rows`.

    The camera is positioned separately for each flight.
    """
    for flight in log.get_flight_slices():
        flight_rows = rows[(rows >= flight.start) & (rows < flight.stop)]
        if len(flight_rows) == 0:
            continue
        first_row = max(flight.start, flight_rows[0] - TRAIL_STEPS)
        interval = slice(first_row, flight_rows[-1] + 1)
        heading = compute_belly_heading(log.state[:, flight.start])
        renderer = FlightRenderer(
            log.state[:, interval], heading, log.setpoint[:, interval], log.arena_radius_m
        )
        for row in flight_rows:
            yield renderer.render_frame(
                row - first_row, log.controls[:, row], log.time_s[row], width
            )
