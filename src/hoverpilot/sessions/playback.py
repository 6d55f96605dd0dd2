"""`play`: fly a policy's episodes on one aircraft, and print a summary of each."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hoverpilot.envs.core import HoverCore
from hoverpilot.envs.live import LiveCore
from hoverpilot.flight.state import STEP_S
from hoverpilot.identification.limits import has_failed
from hoverpilot.pilot.episodes import Flights, fly_episodes
from hoverpilot.pilot.options import EpisodeOptions
from hoverpilot.pilot.policies import Policy
from hoverpilot.sessions.event_log import open_logged_flight
from hoverpilot.sessions.flight_setup import get_delay_warning
from hoverpilot.task.metrics import (
    RECOVERED_EXPRESSION,
    evaluate_expression,
    format_metric,
    get_metric_label,
    is_metric_applicable,
)

TRACKING_METRIC_NAMES = ("radial_p95_m", "altitude_p95_m", "roll_error_p95_deg")
OSCILLATION_THRESHOLDS = {"stick_swing": 0.15, "stick_change_mean": 0.015}
"""Exceeding both is a fault, however small the errors. Gusts alone move the controls slower."""


def _summarize_episode(policy: Policy, episode: Flights) -> tuple[str, bool]:
    """Return a description of one aircraft's `episode`, and whether it reports a fault."""
    if episode.crashed[0]:
        termination_name = episode.task.get_termination_names()[episode.termination[0]]
        return f"ended early ({termination_name.replace('_', ' ')})", True
    metrics = episode.measures()
    recovery_text = ""
    if metrics["recovered_rate"] and not _is_initially_hovering(episode):
        recovery_text = f"recovered in {format_metric('recovery_s', metrics)}, then "
        settling_steps = round(metrics["recovery_s"] / STEP_S)
        metrics = replace(episode, settling_steps=settling_steps).measures()
    metric_names = dict.fromkeys([*TRACKING_METRIC_NAMES, episode.task.get_ranking_metric()])
    metrics_text = ", ".join(
        f"{get_metric_label(name)} {format_metric(name, metrics)}"
        for name in metric_names
        if name and is_metric_applicable(name, episode.mode)
    )
    description = policy.describe_episode(episode) or recovery_text + metrics_text
    is_oscillating = all(metrics[name] > limit for name, limit in OSCILLATION_THRESHOLDS.items())
    if is_oscillating:
        description += f", but the sticks swing by +-{metrics['stick_swing']:.2f}"
    return description, is_oscillating


def _is_initially_hovering(episode: Flights) -> bool:
    return bool(evaluate_expression(RECOVERED_EXPRESSION, episode.table[:, :1], episode.task))


def _describe_unlocked_channels(core: HoverCore) -> str | None:
    """If a real-time flight ended in a failure, describe the inactive axes that were not locked."""
    monitor = core.channel_monitor if isinstance(core, LiveCore) else None
    if monitor and monitor.history_rows and has_failed(monitor.state):
        return monitor.describe_unlocked_channels()
    return None


def play_episodes(
    policy: Policy,
    options: EpisodeOptions,
    metadata: Mapping[str, Any] = {},
    log_message: Callable[[str], object] = print,
) -> Path:
    """Fly `options.episodes` episodes, log a line for each, and return the flight log's path.

    `metadata` is saved in the run directory's record.
    """

    def report_episode(episode_number: int, episode: Flights) -> None:
        description, is_fault = _summarize_episode(policy, episode)
        message = f"Episode {episode_number}: {episode.step_counts[0]} steps, {description}"
        event_log.write_message(message, is_fault)

    def log_fault(message: str) -> None:
        event_log.log_message(message, fault=True)

    with open_logged_flight(policy, options, "play", metadata, log_message) as (loop, event_log):
        delay_warning = None
        try:
            episodes = fly_episodes(loop, options.episodes, log_fault)
            for episode_number, episode in enumerate(episodes, 1):
                # Computing the metrics in this thread would delay the next step.
                event_log.executor.submit(report_episode, episode_number, episode)
                if not delay_warning and (delay_warning := get_delay_warning(policy, loop.core)):
                    log_fault(delay_warning)
        except KeyboardInterrupt:
            if options.episodes:  # without a limit, Ctrl-C is the normal way to stop
                raise
    if note := _describe_unlocked_channels(loop.core):
        event_log.write_message(f"Note: {note}.", fault=True)
    return event_log.flight_log_path
