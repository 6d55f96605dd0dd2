"""The figure of `skills show`: each skill's trajectories, and the confusion matrix."""

import math
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Circle

from hoverpilot.flight.state import BOUNDARY_RADIUS_M, Floats
from hoverpilot.lab.skills.evaluation import format_conditions, format_summary
from hoverpilot.lab.skills.reports import Report
from hoverpilot.support.files import write_figure
from hoverpilot.task.rows import Feature

PANEL_WIDTH_INCHES = 4.6
PANEL_HEIGHT_INCHES = 3.1
HEADER_HEIGHT_INCHES = 0.6
FIGURE_DPI = 100
TITLE_WIDTH_CHARACTERS = 54
STEP_STRIDE = 5
LINE_STYLE: dict[str, Any] = {"linewidth": 0.9, "alpha": 0.6}
TIME_SERIES = {"height (m)": (Feature.height_m, 1), "roll (turns)": (Feature.roll_total_deg, 360)}
"""For each axis label: the feature, and the divisor that converts it to the label's unit."""
TIME_SERIES_MARGIN = 0.3
TOP_VIEW_RADIUS_QUANTILE = 0.98
"""The top view covers this quantile of the radial distance, so the largest excursions are cut."""
TOP_VIEW_MARGIN_M = 1
MAX_CONFUSION_TICKS = 10
MIN_LABELLED_FRACTION = 0.005
"""Smaller entries of the confusion matrix would be displayed as 0%."""


def write_gallery(report: Report, trajectories: list[Floats], output_path: Path) -> None:
    """Plot the `report` and `trajectories` from `evaluate_skills`, and save the figure."""
    skill_count = len(trajectories)
    panel_count = skill_count + 1
    column_count = math.ceil(math.sqrt(panel_count))
    row_count = math.ceil(panel_count / column_count)
    width_inches = PANEL_WIDTH_INCHES * column_count
    height_inches = PANEL_HEIGHT_INCHES * row_count + HEADER_HEIGHT_INCHES
    figure = Figure((width_inches, height_inches), layout=ConstrainedLayoutEngine(w_pad=0.08))
    figure.suptitle(f"{format_summary(report)}\n{format_conditions(report)}")
    grid = figure.subfigures(row_count, column_count, squeeze=False, hspace=0.05, wspace=0.03)
    panels = grid.ravel()
    subsampled_trajectories = np.array(trajectories)[:, :, ::STEP_STRIDE]
    for panel, skill_report in zip(panels[:skill_count], report["skills"], strict=True):
        _plot_skill(panel, skill_report, subsampled_trajectories)
    _plot_confusion_matrix(panels[skill_count], report["confusion"])
    write_figure(output_path, figure, FIGURE_DPI)


def _plot_skill(panel: SubFigure, skill_report: Report, all_trajectories: Floats) -> None:
    """Plot one skill's top view and time series, with axis limits common to all skills.

    `all_trajectories` has shape (skill_count, rows, step_count, trajectory_count).
    """
    skill_index = skill_report["skill"]
    trajectories = all_trajectories[skill_index]
    color = f"C{skill_index}"
    title = textwrap.fill(f"{skill_index}: {skill_report['description']}", TITLE_WIDTH_CHARACTERS)
    if "\n" not in title:
        title += "\n"  # two lines in every title keep the panels aligned
    panel.suptitle(title, fontsize=10, fontweight="bold")
    caption = "survival {survival_rate:.1%}, stick change {stick_change_mean:.4f} per step"
    panel.supxlabel(caption.format(**skill_report), fontsize=9)

    axes_by_name = panel.subplot_mosaic(
        [["top view", label] for label in TIME_SERIES], width_ratios=(1.5, 1)
    )
    radius_m = np.quantile(all_trajectories[:, Feature.radial_m], TOP_VIEW_RADIUS_QUANTILE)
    limit_m = float(TOP_VIEW_MARGIN_M + radius_m)
    _plot_top_view(axes_by_name["top view"], trajectories, color, limit_m)
    time_s = trajectories[Feature.time_s]
    for label, (feature, divisor) in TIME_SERIES.items():
        axes = axes_by_name[label]
        axes.plot(time_s, trajectories[feature] / divisor, color=color, **LINE_STYLE)
        lower_limit = all_trajectories[:, feature].min() / divisor - TIME_SERIES_MARGIN
        upper_limit = all_trajectories[:, feature].max() / divisor + TIME_SERIES_MARGIN
        axes.set(ylim=(lower_limit, upper_limit), ylabel=label)
    axes.set_xlabel("time (s)")  # on the bottom plot only
    for axes in axes_by_name.values():
        axes.grid(alpha=0.3)


def _plot_top_view(axes: Axes, trajectories: Floats, color: str, limit_m: float) -> None:
    """Plot horizontal paths and their end points, within `limit_m` of the origin on each axis."""
    right_m = trajectories[Feature.right_m]
    forward_m = trajectories[Feature.forward_m]
    axes.add_patch(Circle((0, 0), BOUNDARY_RADIUS_M, fill=False, color="0.5", linestyle="--"))
    axes.plot(right_m, forward_m, color=color, **LINE_STYLE)
    axes.plot(right_m[-1], forward_m[-1], "o", color=color, markersize=3, markeredgecolor="0.15")
    axes.plot(0, 0, "k+")
    axes.set(xlim=(-limit_m, limit_m), ylim=(-limit_m, limit_m), aspect="equal")
    axes.set(xlabel="right (m)", ylabel="forward (m)")


def _plot_confusion_matrix(panel: SubFigure, confusion_matrix: list[list[float]]) -> None:
    """Plot the fraction of each true skill's steps (rows) assigned to each skill (columns)."""
    skill_count = len(confusion_matrix)
    panel.suptitle("Discriminator confusion matrix (% of steps)", fontsize=10, fontweight="bold")
    axes = panel.subplots()
    axes.imshow(confusion_matrix, cmap="Blues", vmin=0, vmax=1)
    ticks = range(0, skill_count, math.ceil(skill_count / MAX_CONFUSION_TICKS))
    axes.set(xticks=ticks, yticks=ticks, xlabel="predicted skill", ylabel="true skill")
    font_size = min(9, 80 / skill_count)
    for (row, column), fraction in np.ndenumerate(confusion_matrix):
        if fraction >= MIN_LABELLED_FRACTION:
            font = {"color": "white" if fraction > 0.5 else "black", "size": font_size}
            axes.text(column, row, f"{100 * fraction:.0f}", font, ha="center", va="center")
