"""The image from which the model scores a flight: rendered frames, above plots.

They are combined because some servers accept only one image per request. A `trajectory` is one
episode's feature table, of shape (rows, steps), with the weighted reward terms as its last rows.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, SubFigure
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from hoverpilot.flight.channels import Channel
from hoverpilot.flight.state import Floats
from hoverpilot.scene.canvas import MAX_FRAMING_RANGE_M, Canvas
from hoverpilot.scene.overlays import PANEL_COLOUR, TEXT_COLOUR
from hoverpilot.scene.render import FlightRenderer, compute_belly_heading
from hoverpilot.support.files import normalize_axes
from hoverpilot.task.rows import ROW_COUNT, Feature

FRAME_ROW_COUNT = 3
FRAME_COLUMN_COUNT = 4
FRAME_WIDTH_PX = 288
IMAGE_WIDTH_PX = FRAME_COLUMN_COUNT * FRAME_WIDTH_PX
FRAME_GRID_HEIGHT_PX = 648
MOTION_PLOTS_HEIGHT_PX = 460
REWARD_PLOT_HEIGHT_PX = 200
CAPTION_BOX_PX = (3, 3, 228, 23)
CAPTION_POSITION_PX = (9, 13)
CAPTION_FONT_SIZE = 14
DPI = 96
JPEG_QUALITY = 80
PROBE_COLOUR = "yellow"
PROBE_DISC_BOX_PX = (100, 200, IMAGE_WIDTH_PX - 100, IMAGE_WIDTH_PX)


def save_probe_image(path: Path) -> None:
    """Save a disc of `PROBE_COLOUR`, at the size of a flight image to test the server's limits."""
    height_px = FRAME_GRID_HEIGHT_PX + MOTION_PLOTS_HEIGHT_PX + REWARD_PLOT_HEIGHT_PX
    image = Image.new("RGB", (IMAGE_WIDTH_PX, height_px), "grey")
    ImageDraw.Draw(image).ellipse(PROBE_DISC_BOX_PX, PROBE_COLOUR)
    image.save(path)


def save_flight_images(
    trajectory: Floats,
    active_channels: Sequence[Channel],
    term_names: Sequence[str],
    full_image_path: Path,
    motion_image_path: Path,
) -> None:
    """Save the image of one episode, with and without the reward plot.

    Args:
        trajectory: Shape (rows, steps).
        active_channels: The controls to plot.
        term_names: The name of each reward term.
        full_image_path: The output with the reward plot.
        motion_image_path: The output without it.
    """
    heights_px = (MOTION_PLOTS_HEIGHT_PX, REWARD_PLOT_HEIGHT_PX)
    figure = Figure((IMAGE_WIDTH_PX / DPI, sum(heights_px) / DPI), DPI)
    subfigures = figure.subfigures(2, squeeze=False, height_ratios=heights_px)
    motion_figure, reward_figure = subfigures.flat
    _plot_motion(motion_figure, trajectory, active_channels)
    _plot_reward_terms(reward_figure, trajectory, term_names)
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    canvas = FigureCanvasAgg(normalize_axes(figure))
    canvas.draw()
    pixels = np.vstack([_render_frame_grid(trajectory), np.asarray(canvas.buffer_rgba())[..., :3]])
    Image.fromarray(pixels).save(full_image_path, quality=JPEG_QUALITY)
    Image.fromarray(pixels[:-REWARD_PLOT_HEIGHT_PX]).save(motion_image_path, quality=JPEG_QUALITY)


def _render_frame_grid(trajectory: Floats) -> NDArray[np.uint8]:
    """Return evenly spaced frames, captioned with the log's values, as (height, width, RGB)."""
    shot = FlightRenderer(trajectory, compute_belly_heading(trajectory[:, 0]))
    shot.framing_range_m = np.array(
        MAX_FRAMING_RANGE_M
    )  # a tracking camera would hide motion between frames
    frame_count = FRAME_ROW_COUNT * FRAME_COLUMN_COUNT
    frames = []
    for step in np.linspace(0, trajectory.shape[1] - 1, frame_count).astype(int):
        time_s = trajectory[Feature.time_s, step]
        altitude_m = trajectory[Feature.altitude_error_m, step]
        roll_deg = trajectory[Feature.roll_total_deg, step]
        caption = f"{time_s:.1f} s   up {altitude_m:+z.2f} m   roll {roll_deg:+z.0f}\N{DEGREE SIGN}"
        controls = trajectory[Feature.aileron : Feature.rudder + 1, step]
        canvas = Canvas(
            shot.render_frame(step, controls, time_s, FRAME_WIDTH_PX, readings=False), 1
        )
        canvas.draw_panel(CAPTION_BOX_PX, PANEL_COLOUR)
        canvas.draw_text(CAPTION_POSITION_PX, caption, CAPTION_FONT_SIZE, TEXT_COLOUR)
        frames.append(np.asarray(canvas.image))
    return np.vstack([np.hstack(list(row)) for row in np.split(np.array(frames), FRAME_ROW_COUNT)])


def _plot_motion(figure: SubFigure, trajectory: Floats, active_channels: Sequence[Channel]) -> None:
    """Plot the ground track, and the altitude, distance, roll and controls against time.

    Each axis has a minimum range, so that autoscaling does not make noise look like a manoeuvre.
    """
    margins = {"left": 0.07, "right": 0.99, "top": 0.94, "bottom": 0.1, "hspace": 0.5}
    panels = figure.subplot_mosaic(
        [["track", "altitude", "distance"], ["track", "roll", "controls"]], gridspec_kw=margins
    )
    _plot_ground_track(panels["track"], trajectory)
    time_series = {
        "altitude": ("up from home (m)", [Feature.altitude_error_m], (-1, 1)),
        "distance": ("distance from home (m)", [Feature.radial_m], (0, 1)),
        "roll": ("total roll (deg), negative is left", [Feature.roll_total_deg], (-90, 90)),
        "controls": ("sticks", [Feature[channel] for channel in active_channels], (-1, 1.4)),
    }
    for panel_name, (title, features, min_range) in time_series.items():
        axes = panels[panel_name]
        for feature in features:
            axes.plot(trajectory[Feature.time_s], trajectory[feature], label=feature.name)
        axes.update_datalim([(0, limit) for limit in min_range])
        axes.set(title=title, xlabel="time (s)")
    panels["controls"].legend(
        fontsize=8, loc="upper center", ncols=4, columnspacing=0.8, handlelength=1
    )


def _plot_ground_track(axes: Axes, trajectory: Floats) -> None:
    right_m = trajectory[Feature.right_m]
    forward_m = trajectory[Feature.forward_m]
    limit_m = 1.1 * max(1.0, trajectory[Feature.radial_m].max())
    axes.plot(right_m, forward_m)
    axes.plot(right_m[0], forward_m[0], "go", label="start")
    axes.plot(right_m[-1], forward_m[-1], "rs", label="end")
    axes.set(title="path from above", xlabel="right (m)", ylabel="forward (m)", aspect="equal")
    axes.set(xlim=(-limit_m, limit_m), ylim=(-limit_m, limit_m))
    axes.legend(fontsize=8, loc="upper right")


def _plot_reward_terms(figure: SubFigure, trajectory: Floats, term_names: Sequence[str]) -> None:
    """Plot each weighted term against time.

    The last step, which has any failure penalty, and constant terms are omitted, because they
    would dominate the range of the axis. The legend gives each constant's value.
    """
    axes = figure.add_axes((0.07, 0.14, 0.6, 0.72))
    colours = colormaps["tab10"](range(10)).tolist()
    line_styles = ("-", "--", ":")
    axes.set_prop_cycle(
        color=colours * len(line_styles), linestyle=np.repeat(line_styles, len(colours)).tolist()
    )
    trajectory = trajectory[:, : max(trajectory.shape[1] - 1, 1)]
    for name, values in zip(term_names, trajectory[ROW_COUNT:], strict=True):
        if np.ptp(values):
            axes.plot(trajectory[Feature.time_s], values, linewidth=1, label=name)
        else:
            axes.plot([], [], " ", label=f"{name} stays {values[0]:zg}")
    axes.set_title("weighted reward terms, by time (s)")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7, ncols=2, frameon=False)
