"""The report's plots of a logged flight: its trajectory, and its signals over time."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from numpy.typing import NDArray

from hoverpilot.flight.setpoint import Setpoint
from hoverpilot.flight.state import Floats
from hoverpilot.task.rows import Feature
from hoverpilot.view.flight_metrics import FlightAnalysis
from hoverpilot.view.plot_style import LEGEND_STYLE, apply_axes_style

TIMELINE_EXTENT = (0.1, 0.98)
"""The left and right edges of the timeline's axes, as fractions of the figure's width."""

_FORWARD, _RIGHT, _HEIGHT = range(3)
_POSITION_LABELS = ("forward (m)", "right (m)", "height (m)")
_VIEWS = {"From above": (_RIGHT, _FORWARD), "From the side": (_FORWARD, _HEIGHT)}
"""The position components on each view's x and y axes."""
_MIN_VIEW_SPAN_M = 0.2
_VIEW_SPAN_FACTOR = 1.2
_MIN_TIMELINE_SPAN_S = 0.1

_FOREGROUND_COLOR = "#1b2536"
_SURVIVED_COLOR = "#2f6fc4"
_CRASHED_COLOR = "#d6403a"
_BOUNDARY_COLOR = "orange"
_SETPOINT_STYLE: dict[str, Any] = {"color": _FOREGROUND_COLOR, "linewidth": 0.8, "linestyle": "--"}
_UNLABELED = ""


class _Panel(NamedTuple):
    """One plot of the timeline. Each array has a value per log row."""

    title: str
    signals: dict[str, Floats]
    """By legend label. A panel with an `_UNLABELED` signal has no legend."""
    setpoint: Floats | None = None
    starts_at_zero: bool = False


def plot_trajectories(analysis: FlightAnalysis) -> Figure:
    """Plot the flights from above and from the side, at one scale that fits their extent."""
    positions, setpoints = _compute_positions(analysis)
    all_points = np.hstack([positions, setpoints])
    span_m = max(_MIN_VIEW_SPAN_M, _VIEW_SPAN_FACTOR * float(np.ptp(all_points, axis=1).max()))
    lower_limits = (all_points.min(axis=1) + all_points.max(axis=1) - span_m) / 2
    lower_limits[_HEIGHT] = max(lower_limits[_HEIGHT], 0)
    upper_limits = lower_limits + span_m
    flights = list(zip(analysis.log.get_flight_slices(), analysis.get_crash_flags(), strict=True))

    figure = Figure((10, 4.3))
    views = figure.subplots(1, 2, gridspec_kw={"left": 0.06, "right": 0.99, "top": 0.92})
    for axes, (title, (x_index, y_index)) in zip(views, _VIEWS.items(), strict=True):
        for rows, has_crashed in flights:
            x, y = positions[[x_index, y_index], rows]
            axes.plot(x, y, color=_CRASHED_COLOR if has_crashed else _SURVIVED_COLOR, linewidth=1.2)
            route = setpoints[[x_index, y_index], rows]
            axes.plot(*route, **_SETPOINT_STYLE, marker="+", markevery=[-1], markersize=10)
            marker_style = {"color": _FOREGROUND_COLOR, "markersize": 5}
            axes.plot(x[0], y[0], "o", markerfacecolor="white", **marker_style)
            axes.plot(x[-1], y[-1], "x" if has_crashed else "o", **marker_style)
        axes.set(
            xlim=(lower_limits[x_index], upper_limits[x_index]),
            ylim=(lower_limits[y_index], upper_limits[y_index]),
            aspect=1,
            xlabel=_POSITION_LABELS[x_index],
            ylabel=_POSITION_LABELS[y_index],
        )
        apply_axes_style(axes, title)
    if radius_m := analysis.log.arena_radius_m:
        top_view, side_view = views
        top_view.add_patch(Circle((0, 0), radius_m, fill=False, color=_BOUNDARY_COLOR))
        side_view.vlines(
            [-radius_m, radius_m], 0, upper_limits[_HEIGHT], _BOUNDARY_COLOR, linewidth=1
        )
    return figure


def plot_timeline(analysis: FlightAnalysis) -> Figure:
    """Plot each active axis and the controls against time, with setpoints as dashed lines."""
    panels = _create_panels(analysis)
    time_s = analysis.log.time_s
    flight_starts = [flight.start for flight in analysis.log.get_flight_slices()[1:]]

    def insert_gaps(values: NDArray[np.floating]) -> NDArray[np.floating]:
        """Insert NaN between flights, which interrupts the line."""
        return np.insert(values, flight_starts, np.nan)

    figure = Figure((5.6, max(4.2, 1.15 * len(panels))))
    left, right = TIMELINE_EXTENT
    grid = {"left": left, "right": right, "top": 0.94, "bottom": 0.1, "hspace": 0.45}
    all_axes = figure.subplots(len(panels), sharex=True, squeeze=False, gridspec_kw=grid)[:, 0]
    for axes, panel in zip(all_axes, panels, strict=True):
        for label, values in panel.signals.items():
            axes.plot(insert_gaps(time_s), insert_gaps(values), label=label, linewidth=1)
        if panel.setpoint is not None:
            axes.plot(insert_gaps(time_s), insert_gaps(panel.setpoint), **_SETPOINT_STYLE)
        apply_axes_style(axes, panel.title, max_y_intervals=3)
        if _UNLABELED not in panel.signals:
            axes.legend(
                loc="lower right", bbox_to_anchor=(1, 0.9), ncols=len(panel.signals), **LEGEND_STYLE
            )
        if panel.starts_at_zero:
            axes.set_ylim(bottom=0)
    controls_axes = all_axes[-1]
    end_s = max(time_s[-1], time_s[0] + _MIN_TIMELINE_SPAN_S)
    controls_axes.set(xlim=(time_s[0], end_s), ylim=(-1.1, 1.1), xlabel="time (s)")
    return figure


def _create_panels(analysis: FlightAnalysis) -> list[_Panel]:
    """Return the timeline's panels for the active channels. The last one shows the controls."""
    table = analysis.table
    channels = analysis.task.mode.channels
    tilts = {}
    if "elevator" in channels:
        tilts["pitch"] = table[Feature.lean_long_deg]
    if "rudder" in channels:
        tilts["yaw"] = table[Feature.lean_lat_deg]

    panels = []
    if tilts:
        title = "Off target (m)" if analysis.has_setpoints else "Off centre (m)"
        panels.append(_Panel(title, {_UNLABELED: table[Feature.radial_m]}, starts_at_zero=True))
        panels.append(_Panel("Tilt (deg)", tilts))
    if "throttle" in channels:
        positions, setpoints = _compute_positions(analysis)
        panels.append(_Panel("Height (m)", {_UNLABELED: positions[_HEIGHT]}, setpoints[_HEIGHT]))
    if "aileron" in channels:
        setpoint_deg = np.degrees(analysis.log.setpoint[Setpoint.roll])
        roll_deg = table[Feature.roll_total_deg]
        panels.append(_Panel("Roll (deg)", {_UNLABELED: roll_deg}, setpoint_deg))
    panels.append(_Panel("Sticks", {channel: table[Feature[channel]] for channel in channels}))
    return panels


def _compute_positions(analysis: FlightAnalysis) -> tuple[Floats, Floats]:
    """Return the positions and their setpoints in metres, each with shape (3, log rows).

    The components are forward, right and height above the ground.
    """
    errors = analysis.table[[Feature.forward_m, Feature.right_m, Feature.altitude_error_m]]
    horizontal_setpoints = analysis.log.setpoint[[Setpoint.forward, Setpoint.right]]
    horizontal_positions = errors[:_HEIGHT] + horizontal_setpoints
    positions = np.vstack([horizontal_positions, analysis.table[Feature.height_m]])
    return positions, positions - errors
