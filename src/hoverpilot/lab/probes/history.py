"""The history probe: whether past frames predict the motion better than the newest frame alone."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from threadpoolctl import threadpool_limits

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.channels import Channel
from hoverpilot.flight.state import STEP_S
from hoverpilot.lab.probes.arguments import ProbeHistoryArguments
from hoverpilot.lab.probes.cross_validation import (
    MIN_ACCURACY_GAIN,
    MIN_MINORITY_CLASS_COUNT,
    MIN_WINDOW_ACCURACY,
    SOURCE_FOLD_COUNT,
    FoldScore,
    compute_min_gain,
    cross_validate_probes,
    get_min_minority_class_count,
)
from hoverpilot.lab.probes.trajectories import (
    MOTION_FEATURE_BY_CHANNEL,
    Trajectory,
    get_event_name,
    load_trajectories,
    simulate_trajectories,
)
from hoverpilot.view.tables import format_table

FORMAT_VERSION = 1
DEFAULT_EVENT_CHANNELS: tuple[Channel, ...] = ("elevator", "rudder")
HINT_BY_RESULT = {
    "memory helps": "Try --policy-preset history --history-s {history_s:g}.",
    "no case for memory": "Use a single-frame policy, or probe a longer --history-s.",
    "too little data": "Use longer flights, with motion on every active axis.",
}


def probe_history(options: ProbeHistoryArguments) -> dict[str, Any]:
    """Run the probe on recorded or simulated flights; return the report that `--json` prints."""
    window_length = round(options.history_s / STEP_S)
    horizon_steps = round(options.horizon_s / STEP_S)
    if options.flights:
        trajectories = list(load_trajectories(options.flights, horizon_steps))
    else:
        trajectories = list(simulate_trajectories(options, horizon_steps, SOURCE_FOLD_COUNT))
    trajectories = _select_events(trajectories, options.events)
    with threadpool_limits(1):  # the thread pools of NumPy and SciPy would contend for the cores
        results = cross_validate_probes(trajectories, window_length, horizon_steps)
    return {
        "format": FORMAT_VERSION,
        "history_s": options.history_s,
        "horizon_s": options.horizon_s,
        **results,
    }


def _select_events(
    trajectories: list[Trajectory], requested_channels: Sequence[Channel]
) -> list[Trajectory]:
    """Return `trajectories` with only the events of `requested_channels`, which must be active.

    If none is requested, select the active ones of `DEFAULT_EVENT_CHANNELS`, or else all events.
    """
    event_names = []
    for channel in requested_channels or DEFAULT_EVENT_CHANNELS:
        event_name = get_event_name(MOTION_FEATURE_BY_CHANNEL[channel])
        if event_name in trajectories[0].events:
            event_names.append(event_name)
        elif requested_channels:
            raise HoverpilotError(
                f"--events includes {channel}, which is not active in these flights; remove it."
            )
    if not event_names:
        return trajectories
    return [
        trajectory._replace(events={name: trajectory.events[name] for name in event_names})
        for trajectory in trajectories
    ]


def format_history_report(report: dict[str, Any]) -> str:
    """Return a `probe_history` report as text: a table of events, one of values, and the result."""
    score_titles = ["one frame", f"{report['history_s']:g} s", "min gain"]
    event_title = f"Within {report['horizon_s']:g} s (balanced accuracy)"
    event_rows = [[event_title, *score_titles, "events", "gate"]]
    for name, event in report["events"].items():
        event_count = get_min_minority_class_count(event["folds"])
        event_rows.append([name, *_format_scores(event["folds"]), str(event_count), event["gate"]])
    value_rows = [["Next step, and privileged values (R2)", *score_titles]]
    for name, value in report["values"].items():
        value_rows.append([name, *_format_scores(value["folds"])])
    first_event = next(iter(report["events"].values()))
    fold_names = ", ".join(score["fold"] for score in first_event["folds"])
    hint = HINT_BY_RESULT[report["verdict"]].format(history_s=report["history_s"])
    return (
        f"{format_table(event_rows)}\n\n{format_table(value_rows)}\n\n"
        f"Scores are medians over the folds: {fold_names}.\n"
        f"Every event must pass: in every fold, a gain of {MIN_ACCURACY_GAIN}, an accuracy of "
        f"{MIN_WINDOW_ACCURACY} and {MIN_MINORITY_CLASS_COUNT} events.\n"
        f"Verdict: {report['verdict']}. {hint}"
    )


def _format_scores(scores: Sequence[FoldScore]) -> list[str]:
    """Return the table cells for the median frame score, median window score and minimum gain."""
    frame_median = median(score["frame"] for score in scores)
    window_median = median(score["window"] for score in scores)
    return [f"{frame_median:.3f}", f"{window_median:.3f}", f"{compute_min_gain(scores):+.3f}"]
