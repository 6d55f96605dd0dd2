"""The plots that `diagnose` and `calibrate` write to their run directory."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hoverpilot.calibration.calibration_report import PredictionError
from hoverpilot.calibration.manoeuvres import Doublets
from hoverpilot.calibration.segments import OUTPUT_CHANNELS, RATE_LABELS, SEGMENT_S, Segments
from hoverpilot.flight.channels import CHANNELS, Channel
from hoverpilot.flight.state import Doubles, FlightState, Floats, State
from hoverpilot.identification.channel_check import ChannelFinding
from hoverpilot.identification.kinematics import compute_axis_rates
from hoverpilot.support.files import write_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_PLOTTED_SEGMENTS = 20
_DPI = 100
_BLUE = "#1f6fb4"
_ORANGE = "#e07b00"
_GREY = "#8a8a8a"


def _create_panels(panel_count: int, title: str) -> tuple[Figure, list[Axes]]:
    """Return a figure and its stacked panels, which share their time axis."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.2 + 1.9 * panel_count), layout="constrained")
    figure.suptitle(title)
    return figure, list(figure.subplots(panel_count, sharex=True, squeeze=False)[:, 0])


def plot_pulses(
    path: Path,
    state: FlightState,
    controls: Floats,
    findings: Sequence[ChannelFinding],
    doublets: Mapping[Channel, Doublets],
) -> None:
    """Plot each axis's rate and control over the recording, with its doublets shaded."""
    title = "The controls are excited to identify the channels, and then pulsed (shaded)"
    figure, panels = _create_panels(len(findings), title)
    times_s = np.cumsum(state[State.dt])
    rates = compute_axis_rates(state)
    rates[:, state[State.dt] == 0] = np.nan  # Break the line at each reset.
    for panel, finding in zip(panels, findings, strict=True):
        axis = finding.axis_index
        control_index = axis if finding.control_index is None else finding.control_index
        panel.plot(times_s, rates[axis], color=_BLUE)
        panel.set_ylabel(RATE_LABELS[axis], color=_BLUE)
        panel.set_title(f"{finding.channel}: {finding.status}", loc="left")
        control_panel = panel.twinx()
        control_panel.step(times_s, controls[control_index], color=_ORANGE, linewidth=1)
        control_panel.set_ylabel(f"{CHANNELS[control_index]} stick", color=_ORANGE)
        if finding.channel in doublets:
            for columns in doublets[finding.channel].column_ranges:
                start_s, end_s = times_s[[columns.start - 1, columns.stop - 1]]
                panel.axvspan(start_s, end_s, color=_GREY, alpha=0.2, linewidth=0)
    panels[-1].set_xlabel("seconds of flight")
    write_figure(path, figure, _DPI)


def plot_prediction(
    path: Path, segments: Segments, predicted: Doubles, errors: Mapping[str, PredictionError]
) -> None:
    """Plot the measured and the `predicted` outputs that have an entry in `errors`."""
    title = f"Flight that was not fitted; each prediction runs for {SEGMENT_S:g} s from its dot"
    figure, panels = _create_panels(len(errors), title)
    # The segments of a long log are far apart, so they are plotted consecutively.
    count = min(len(segments), _MAX_PLOTTED_SEGMENTS)
    times_s = SEGMENT_S * np.add.outer(np.linspace(0, 1, predicted.shape[1]), np.arange(count))
    for panel, (label, error) in zip(panels, errors.items(), strict=True):
        row = list(OUTPUT_CHANNELS).index(label)
        measured_lines = panel.plot(
            times_s, segments.measured[row, :, :count], color=_BLUE, linewidth=2.5
        )
        predicted_lines = panel.plot(
            times_s, predicted[row, :, :count], ".-", color=_ORANGE, markevery=[0]
        )
        panel.set_title(f"{label}: the error is {error.relative:.0%} of the change", loc="left")
    handles = [measured_lines[0], predicted_lines[0]]
    figure.legend(handles, ["measured", "twin"], loc="outside lower right", ncols=2)
    panels[-1].set_xlabel("seconds")
    write_figure(path, figure, _DPI)
