"""A run's report: one self-contained HTML page."""

from pathlib import Path
from typing import Any

import numpy as np

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.log import FlightLog, read_flight_log
from hoverpilot.task.metrics import (
    format_metric,
    get_metric_label,
    get_primary_metric_names,
    is_metric_applicable,
)
from hoverpilot.task.options import TaskOptions
from hoverpilot.view.assessment import ASSESSED_DURATION_S, assess_run
from hoverpilot.view.findings import HINTS, Assessment
from hoverpilot.view.flight_metrics import FlightAnalysis, analyze_last_interval
from hoverpilot.view.flight_plots import TIMELINE_EXTENT, plot_timeline, plot_trajectories
from hoverpilot.view.page import TEMPLATE_DIRECTORY, encode_data_url, write_page
from hoverpilot.view.replay import render_log_frames
from hoverpilot.view.run_contents import flatten_table
from hoverpilot.view.runs import SavedRun
from hoverpilot.view.training_plots import plot_training_curves

MAX_FRAME_COUNT = 160
FRAME_WIDTH = 480
"""In pixels."""


def write_report(run: SavedRun, output_path: Path) -> Assessment:
    """Write the report of `run` to `output_path`, and return its assessment.

    Raises:
        HoverpilotError: `run` is a flight session, and has no readable flight log.
    """
    log = None
    log_error = ""
    try:
        log = read_flight_log(run.directory)
    except HoverpilotError as error:
        if not run.config:
            raise
        log_error = str(error)
    assessment = assess_run(run, log)
    task = run.task
    flight = None
    if log:
        analysis = analyze_last_interval(log, ASSESSED_DURATION_S, run.task)
        task = analysis.task
        flight = _render_flight(log, analysis)
    write_page(
        output_path,
        TEMPLATE_DIRECTORY / "report.html",
        title=run.directory.resolve().name,
        run=run,
        assessment=assessment,
        control_mode=task.control_mode,
        hints=HINTS,
        metric_rows=_format_metric_rows(assessment, task),
        flight=flight,
        log_error=log_error,
        charts=list(plot_training_curves(run.metrics, task)),
        settings=[(key, value) for key, value in flatten_table(run.settings) if value is not None],
    )
    return assessment


def _format_metric_rows(assessment: Assessment, task: TaskOptions) -> dict[str, list[str]]:
    """Return the cells of the metrics table, by row label."""
    columns = assessment.metrics_by_column.values()
    return {
        get_metric_label(name): [format_metric(name, metrics) for metrics in columns]
        for name in (*get_primary_metric_names(task), "tilt_p95_deg", "stick_saturation")
        if is_metric_applicable(name, task.mode) and any(name in metrics for metrics in columns)
    }


def _render_flight(log: FlightLog, analysis: FlightAnalysis) -> dict[str, Any]:
    """Return the template's frames and plots for `analysis`, which covers the end of `log`.

    The frames are rendered from the whole log, because they depend on a flight's initial heading.
    """
    time_s = analysis.log.time_s
    row_offset = len(log.time_s) - len(time_s)
    rows = np.unique(np.linspace(0, len(time_s) - 1, MAX_FRAME_COUNT).round().astype(np.intp))
    frames = render_log_frames(log, rows + row_offset, FRAME_WIDTH)
    return {
        "frames": [encode_data_url(frame) for frame in frames],
        "times": time_s[rows].round(3).tolist(),
        "timeline": plot_timeline(analysis),
        "timeline_extent": TIMELINE_EXTENT,
        "trajectories": plot_trajectories(analysis),
    }
