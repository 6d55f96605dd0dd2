"""The debrief of a coached session, as terminal text and as an HTML page."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hoverpilot.flight.log import FlightLog
from hoverpilot.support.run_directory import Artifact, RunDirectory
from hoverpilot.view.page import TEMPLATE_DIRECTORY, write_page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ADVICE_BY_ERROR_PATTERN = {
    "flailing": "Flailing: the sticks move a lot, but not in response to the airplane. Fly one "
    "channel, and make one small correction at a time",
    "frozen": "Frozen: the sticks stop when the nose starts to fall. Keep correcting, even if you "
    "are unsure; the coach will recover from a mistake",
    "late": "Late: you respond long after the airplane moves. Watch the nose, and correct as it "
    "starts to tilt",
    "over-controlling": "Over-controlling: your corrections are too large, so each needs another. "
    "Use half as much stick, or lower rates",
    "reversed": "Reversed: you push {} the wrong way. Practise that with --lesson. Belly-in, move "
    "the rudder stick toward the side that the nose falls to",
}
"""The advice for each value of a debrief's `habit` key."""
MAX_LISTED_CAUSES = 3
MAX_PLOTTED_RESCUES = 3
PLOT_BEFORE_RESCUE_S = 6.0
PLOT_AFTER_RESCUE_S = 2.0
STUDENT_COLOR = "#d1495b"
COACH_COLOR = "#1f6fb2"
COACH_WEIGHT_COLOR = "#f3dfae"


def format_findings(debrief: dict[str, Any]) -> list[str]:
    """Return the lines of text for `debrief`, a record from `coach.debrief.load_debrief`."""
    templates = [
        "Of {flown_s:.0f} s you had the sticks for {at_the_sticks_s:.0f} s, and flew "
        "{unaided_s:.0f} s unaided; your longest unaided interval was {longest_unaided_s:.0f} s.",
        "Rescues: {rescued}. Crashes: {crashes}. The coach's share ended at {assist:.0%}.",
    ]
    lines = [template.format(**debrief) for template in templates]
    if debrief["trouble"]:
        return [*lines, debrief["trouble"]]
    cause_counts = Counter(
        f"it was {rescue['danger']}, and you {rescue['you']}" for rescue in debrief["rescues"]
    )
    for cause, count in cause_counts.most_common(MAX_LISTED_CAUSES):
        lines.append(f"  {count} x {cause}")
    if debrief["delay_s"] is None:
        lines.append("Reaction delay: not found, as the sticks did not follow for long enough.")
    else:
        lines.append(
            f"Reaction delay: {1000 * debrief['delay_s']:.0f} ms. Size of corrections: "
            f"{debrief['over_control']:.1f} (near 3 or more is over-control)."
        )
    for orientation, fractions in debrief["wrong_way"].items():
        entries = [
            f"{channel} {fraction:.0%}"
            for channel, fraction in fractions.items()
            if fraction is not None
        ]
        if entries:
            lines.append(f"Wrong way when {orientation}: {', '.join(entries)}.")
    advice = ADVICE_BY_ERROR_PATTERN.get(debrief["habit"], "No bad habit showed")
    lines.append(advice.format(" and ".join(debrief["reversed"])) + ".")
    earlier_sessions = [
        session for session in debrief["progress"][:-1] if session["lesson"] == debrief["lesson"]
    ]
    if earlier_sessions:
        template = (
            "Last time: {unaided_s:.0f} s unaided of {flown_s:.0f} s, and rescues: {rescued}."
        )
        lines.append(template.format(**earlier_sessions[-1]))
    if debrief["passed"]:
        lines.append(f"Passed. Next: `coach --lesson {debrief['next_lesson']}`.")
    return lines


def _plot_controls(log: FlightLog, channels: list[str], start_s: float, end_s: float) -> Figure:
    """Plot the student's and the coach's controls of `channels` from `start_s` to `end_s`."""
    from matplotlib.figure import Figure

    rows = slice(*np.searchsorted(log.time_s, [start_s, end_s]))
    time_s = log.time_s[rows]
    weight_on_control_scale = 2 * log.extra_columns["coach_share"][rows] - 1
    figure = Figure((9, 0.8 + 1.05 * len(channels)), layout="constrained")
    all_axes = figure.subplots(len(channels), sharex=True, squeeze=False)[:, 0]
    for axes, channel in zip(all_axes, channels, strict=True):
        coach_controls = log.extra_columns[f"pilot_{channel}"][rows]
        student_controls = log.extra_columns[f"person_{channel}"][rows]
        axes.fill_between(
            time_s,
            -1,
            weight_on_control_scale,
            color=COACH_WEIGHT_COLOR,
            lw=0,
            label="the coach's share",
        )
        axes.plot(time_s, coach_controls, COACH_COLOR, lw=1, label="the coach's sticks")
        axes.plot(time_s, student_controls, STUDENT_COLOR, lw=1.8, label="yours")
        axes.set(ylabel=channel, ylim=(-1.05, 1.05), yticks=(-1, 0, 1), xmargin=0)
    all_axes[-1].set_xlabel("seconds")
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def write_debrief(debrief: dict[str, Any], log: FlightLog) -> Path:
    """Write the page into the session's run directory, and return its path.

    It plots the controls around the first, the middle and the last rescue, or, if there was no
    rescue, at the end of the flight.
    """
    rescues = debrief["rescues"]
    if rescues:
        plot_count = min(MAX_PLOTTED_RESCUES, len(rescues))
        indices = np.linspace(0, len(rescues) - 1, plot_count, dtype=int)
        times_by_title = {f"Rescue {index + 1}": rescues[index]["time_s"] for index in indices}
    else:
        times_by_title = {"The last seconds": log.time_s[-1] - PLOT_AFTER_RESCUE_S}
    figures = {
        title: _plot_controls(
            log, debrief["you"], time_s - PLOT_BEFORE_RESCUE_S, time_s + PLOT_AFTER_RESCUE_S
        )
        for title, time_s in times_by_title.items()
    }
    path = RunDirectory(Path(debrief["folder"])).get_artifact_path(Artifact.DEBRIEF_PAGE)
    write_page(
        path,
        TEMPLATE_DIRECTORY / "debrief.html",
        title=f"Debrief: {debrief['lesson']}, {debrief['ended']}",
        findings=format_findings(debrief),
        figures=figures,
        **debrief,
    )
    return path
