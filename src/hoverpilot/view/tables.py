"""Plain-text tables for console output."""

from collections.abc import Mapping, Sequence

from hoverpilot.task.metrics import format_metric, get_metric_label, get_primary_metric_names
from hoverpilot.task.options import TaskOptions


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Return `rows` as plain text. The first column is left-aligned, the others right-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for label, *values in rows:
        cells = [value.rjust(width) for value, width in zip(values, widths[1:], strict=True)]
        lines.append("  ".join([label.ljust(widths[0]), *cells]))
    return "\n".join(lines)


def format_metrics_table(
    metrics_by_column: Mapping[str, Mapping[str, float]], task: TaskOptions
) -> str:
    """Return a table with a row for each of the task's primary metrics."""
    rows = [["", *metrics_by_column]]
    for name in get_primary_metric_names(task):
        values = [format_metric(name, metrics) for metrics in metrics_by_column.values()]
        rows.append([get_metric_label(name), *values])
    return format_table(rows)
