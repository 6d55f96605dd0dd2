"""A comparison as a figure: each run's learning curve, and each variant's final values."""

import textwrap
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hoverpilot.lab.experiments.comparison import Comparison
from hoverpilot.lab.experiments.tables import describe_metric_source, format_metric_title
from hoverpilot.lab.experiments.variants import Variant
from hoverpilot.learn.confidence_intervals import estimate_contrast
from hoverpilot.support.files import write_figure

CURVE_BIN_COUNT = 40
FIGURE_DPI = 110


def _draw_learning_curves(axes: Axes, variant: Variant, metric_name: str, color: str) -> None:
    """Draw each run's curve, averaged in `CURVE_BIN_COUNT` bins."""
    for index, member in enumerate(variant.members):
        curve = member.learning_curve.dropna().reset_index()
        bin_indices = np.arange(len(curve)) * CURVE_BIN_COUNT // max(len(curve), 1)
        means = curve.groupby(bin_indices).mean()
        label = variant.name if index == 0 else None
        axes.plot(means["steps"], means[metric_name], ".-", ms=2, c=color, alpha=0.7, label=label)


def _draw_final_values(axes: Axes, row: int, values: list[float], color: str) -> None:
    """Draw each seed's value, and above them the mean with its 95% confidence interval."""
    mean = estimate_contrast((1, values))
    axes.plot(values, np.full(len(values), row + 0.1), "o", color=color, alpha=0.6)
    half_width = None if mean.high is None else mean.high - mean.value
    axes.errorbar(mean.value, row - 0.1, xerr=half_width, fmt="D", color="black", capsize=4)


@rc_context({"text.parse_math": False})
def plot_comparison(comparison: Comparison, path: Path) -> None:
    """Write a figure of each variant's learning curves and final metric values to `path`."""
    metric_name = comparison.metric_name
    variants = comparison.variants
    height_inches = max(4.5, min(0.6 * len(variants), 30))
    figure = Figure((12, height_inches), layout="constrained")
    curve_axes, value_axes = figure.subplots(1, 2)
    verdicts = {result.variant: result.verdict for result in comparison.baseline_comparisons}
    labels = []
    for row, variant in enumerate(variants):
        _draw_learning_curves(curve_axes, variant, metric_name, f"C{row}")
        _draw_final_values(value_axes, row, variant.get_metric_values(metric_name), f"C{row}")
        verdict = verdicts.get(variant.name, "baseline")
        labels.append(f"{textwrap.fill(variant.name, width=30)}\n({verdict})")
    metric_title = format_metric_title(metric_name)
    curve_axes.set(title="Each run while training", xlabel="steps", ylabel=metric_title)
    curve_axes.legend()
    value_axes.set(
        title=f"On {describe_metric_source(comparison)}",
        xlabel=f"{metric_title}: each seed, and the mean with its 95% interval",
        ylim=(len(variants) - 0.5, -0.5),
    )
    value_axes.set_yticks(range(len(variants)), labels)
    for axes in (curve_axes, value_axes):
        axes.grid(alpha=0.3)
    if comparison.warnings:
        figure.suptitle("This comparison has warnings: read them in its table.", color="firebrick")
    write_figure(path, figure, FIGURE_DPI)
