"""The style that all plots in a report share."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

LEGEND_STYLE: dict[str, Any] = {
    "fontsize": 8,
    "frameon": False,
    "handlelength": 1,
    "labelspacing": 0.25,
}
_TICK_MULTIPLES = (1, 2, 5, 10)
_MAX_TICK_INTERVALS = 5


def apply_axes_style(axes: Axes, title: str, max_y_intervals: int = _MAX_TICK_INTERVALS) -> None:
    """Set the title, grid and ticks of `axes`, with at most `max_y_intervals` on the y axis."""
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold", y=1.0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    axes.grid(color="#e6eaf0")
    axes.xaxis.set_major_locator(MaxNLocator(_MAX_TICK_INTERVALS, steps=_TICK_MULTIPLES))
    axes.yaxis.set_major_locator(MaxNLocator(max_y_intervals, steps=_TICK_MULTIPLES))
