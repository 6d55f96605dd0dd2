"""The report's plots of metrics against training steps."""

import re
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from hoverpilot.task.metrics import get_metric_label
from hoverpilot.task.options import TaskOptions
from hoverpilot.view.plot_style import LEGEND_STYLE, apply_axes_style
from hoverpilot.view.run_contents import (
    CHARTS,
    REWARD_TERMS_CHART,
    TERMINATIONS_CHART,
    filter_valid_metrics,
)

MAX_POINT_COUNT = 250
"""A longer curve is averaged in this many bins."""
MAX_CURVE_COUNT = 9

_MIN_UNMARKED_POINT_COUNT = 25
_Y_LIMIT_FACTOR = 1.08
_MAX_TWO_COLUMN_LABEL_COUNT = 4
_MAX_THREE_COLUMN_LABEL_LENGTH = 21
_REMAINDER_LABEL = "all others"
_GROUP_LABELS = {"flight": "training", "episodes": "training", "evaluation": "without noise"}

# Red is last, and grey is reserved for `_COLORS_BY_LABEL`.
_DEFAULT_COLORS: list[Any] = [colormaps["tab10"](index) for index in (0, 1, 2, 4, 5, 6, 8, 9, 3)]
_FAILURE_COLORS = ["#c2302e", "#f08c1a", "#7a3b12", "#d65fb0", "#6a3d9a", "#b8a000"]
_COLORS_BY_LABEL = {"time limit": "#1d7f4b", "interrupted": "grey", _REMAINDER_LABEL: "grey"}


def plot_training_curves(metrics: pd.DataFrame, task: TaskOptions) -> Iterator[tuple[str, Figure]]:
    """Yield the title and figure of each chart for which `metrics` has data.

    The task's own metrics come first, and then `CHARTS`. `metrics` is `SavedRun.metrics`.
    """
    valid_rows = [filter_valid_metrics(row, task.mode) for row in metrics.to_dict("records")]
    curves_by_tag = pd.DataFrame(valid_rows).set_index(metrics["steps"]).dropna(axis=1, how="all")
    task_charts = {
        get_metric_label(name): f"evaluation/{name}"
        for name in (task.get_ranking_metric(), *task.get_metric_terms())
        if name
    }
    for charts in (task_charts, *CHARTS.values()):
        for title, tag_pattern in charts.items():
            tags = [tag for tag in curves_by_tag if re.fullmatch(tag_pattern, tag)]
            if tags:
                labels = [_format_curve_label(tag, tags) for tag in tags]
                yield title, _plot_chart(title, curves_by_tag[tags].set_axis(labels, axis=1))


def _format_curve_label(tag: str, chart_tags: list[str]) -> str:
    """Return a legend label from the part of `tag` that differs among `chart_tags`."""
    group, _, name = tag.partition("/")
    label = get_metric_label(name).replace("_", " ")
    if len(chart_tags) == 1 and group in _GROUP_LABELS:
        return f"{label}, {_GROUP_LABELS[group]}"
    if all(other.endswith(f"/{name}") for other in chart_tags):
        return _GROUP_LABELS.get(group, name.replace("_", " "))
    last_component = tag[tag.rindex("/") :]
    if all(other.endswith(last_component) for other in chart_tags):
        return name.split("/")[0]
    return label.replace("/", ": ").replace("$", "")  # Matplotlib parses "$" as mathematics.


def _select_curves(title: str, curves: pd.DataFrame) -> pd.DataFrame:
    """Return at most `MAX_CURVE_COUNT` of `curves`, preferring those of the largest magnitude.

    In the chart of reward terms, constant terms are omitted, as they would compress the scale,
    and the terms over the limit are summed into one curve.
    """
    is_reward_chart = title == REWARD_TERMS_CHART
    if is_reward_chart:
        varying_curves = curves.loc[:, curves.nunique() > 1]
        if not varying_curves.empty:
            curves = varying_curves
    if len(curves.columns) <= MAX_CURVE_COUNT:
        return curves
    largest_labels = curves.abs().mean().nlargest(MAX_CURVE_COUNT - 1).index
    if not is_reward_chart:
        return curves[largest_labels]
    remainder = curves.drop(columns=largest_labels).sum(axis=1, min_count=1)
    return curves[largest_labels].assign(**{_REMAINDER_LABEL: remainder})


def _plot_chart(title: str, curves: pd.DataFrame) -> Figure:
    """Plot `curves`, which is indexed by steps and has legend labels as column names."""
    curves = _select_curves(title, curves)
    figure = Figure((4.4, 3.2))
    axes = figure.add_axes((0.16, 0.3, 0.8, 0.6))
    colors = cycle(_FAILURE_COLORS if title == TERMINATIONS_CHART else _DEFAULT_COLORS)
    for label, curve in curves.items():
        points = curve.dropna().reset_index()
        bin_indices = points.index * MAX_POINT_COUNT // max(len(points), MAX_POINT_COUNT)
        steps, values = points.groupby(bin_indices).mean().to_numpy().T
        axes.plot(
            steps,
            values,
            color=_COLORS_BY_LABEL.get(label) or next(colors),
            linewidth=1.3,
            marker="o" if len(steps) < _MIN_UNMARKED_POINT_COUNT else "",
            markersize=3,
            label=label,
        )
    apply_axes_style(axes, title)
    if not (curves < 0).any(axis=None):
        axes.set_ylim(0, _Y_LIMIT_FACTOR * curves.max(axis=None) or 1)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    has_many_labels = len(curves.columns) > _MAX_TWO_COLUMN_LABEL_COUNT
    has_short_labels = max(map(len, curves.columns)) <= _MAX_THREE_COLUMN_LABEL_LENGTH
    figure.legend(
        loc="upper center",
        bbox_to_anchor=(0.52, 0.23),
        ncols=3 if has_many_labels and has_short_labels else 2,
        **LEGEND_STYLE,
    )
    return figure
