"""The README's animation: the shipped pilot on one hangar airplane, in the built-in simulator.

python -m benchmarks.readme_animation docs/images/flight.gif
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from hoverpilot.flight.log import read_flight_log
from hoverpilot.flight.state import STEP_S
from hoverpilot.pilot.options import SessionOptions
from hoverpilot.pilot.universal import shipped
from hoverpilot.scene.render import (
    FlightRenderer,
    compute_belly_heading,
    count_upset_recovery_steps,
)
from hoverpilot.sessions.flight_sequencer import run_flight_sequence
from hoverpilot.task.routines import read_routine

SEED = 0
WIDTH_PX = 480
STEPS_PER_FRAME = 4
ROUTINE_PLAYBACK_SPEED = 4
HOVER_STEP_COUNT = 50
"""Shown after each recovery."""
SKIPPED_STEP_COUNT = 100
"""Omitted at both ends of the routine."""
UPSET_START = {"speed_mps": 10, "height_m": 5}
PALETTE_FRAME_STRIDE = 16
COLORS_PER_METHOD = 80
QUANTIZATION_METHODS = (Image.Quantize.MEDIANCUT, Image.Quantize.MAXCOVERAGE)
"""The first preserves gradients, and the second rare colors."""


def record_flight(routine=None, **settings):
    """Fly the shipped pilot with the `SessionOptions` in `settings`, and return the flight log."""
    options = SessionOptions(sim="builtin", seed=SEED, speed=1e6, **settings)
    summary = run_flight_sequence(shipped(), options, routine)
    assert not summary["crashes"]
    return read_flight_log(Path(summary["folder"]))


def render_clip(log, caption, start_step, stop_step, playback_speed=1):
    """Yield the frames of the steps of `log` from `start_step` up to `stop_step`."""
    heading = compute_belly_heading(log.state[:, 0])
    renderer = FlightRenderer(log.state[:, :stop_step], heading, log.setpoint[:, :stop_step], 0)
    renderer.caption = caption
    for step in range(start_step, stop_step, STEPS_PER_FRAME * playback_speed):
        yield renderer.render_frame(step, log.controls[:, step], log.time_s[step], WIDTH_PX)


def render_frames():
    """Yield the frames of a take-off, an upset recovery and a routine."""
    routine_log = record_flight(read_routine("rolling-circle"), scenario="hangar-runway")
    recovery_log = record_flight(scenario="hangar-catch", start=UPSET_START, duration_s=10)
    takeoff_end = count_upset_recovery_steps(routine_log.state) + HOVER_STEP_COUNT
    recovery_end = count_upset_recovery_steps(recovery_log.state) + HOVER_STEP_COUNT
    yield from render_clip(routine_log, "Take-off", 0, takeoff_end)
    yield from render_clip(recovery_log, "Catch", 0, recovery_end)
    yield from render_clip(
        routine_log,
        f"Rolling circle, at {ROUTINE_PLAYBACK_SPEED}x speed",
        takeoff_end + SKIPPED_STEP_COUNT,
        len(routine_log.time_s) - SKIPPED_STEP_COUNT,
        ROUTINE_PLAYBACK_SPEED,
    )


def write_gif(frames, path):
    """Write `frames` with one palette and no dithering, so that static pixels are stored once."""
    sample = Image.fromarray(np.vstack(frames[::PALETTE_FRAME_STRIDE]))
    colors = []
    for method in QUANTIZATION_METHODS:
        colors += sample.quantize(COLORS_PER_METHOD, method).getpalette()
    palette = Image.new("P", (1, 1))
    palette.putpalette(colors)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    duration_ms = round(1000 * STEP_S * STEPS_PER_FRAME)
    first.save(path, save_all=True, append_images=rest, duration=duration_ms, loop=0)


def main():
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        frames = list(render_frames())
    write_gif(frames, sys.argv[1])


if __name__ == "__main__":
    main()
