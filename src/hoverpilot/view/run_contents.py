"""What TensorBoard and the report both show of a run: its charts, its metrics and its settings."""

from collections.abc import Iterator, Mapping
from typing import Any

from hoverpilot.task.metrics import format_metric, is_metric_applicable
from hoverpilot.task.modes import ControlMode

TERMINATIONS_CHART = "Endings per episode"
REWARD_TERMS_CHART = "Reward by term, per step"

CHARTS = {
    "Survival": {
        "Survival per episode": r"(episodes|evaluation)/survival_rate",
        TERMINATIONS_CHART: r"endings/.*",
        "Episode length (steps)": r"episodes/length_mean",
    },
    "Hover accuracy": {
        "Distance from the centre (m)": r"flight/radial_(mean|p95|max)_m",
        "Errors without noise (m)": r"evaluation/(radial|altitude)_p95_m",
        "Tilt against target (deg)": r"flight/(target_)?tilt_mean_deg",
        "Roll error (deg)": r"(flight|evaluation)/roll_error_p95_deg",
    },
    "Reward": {
        "Episode return": r"episodes/return_mean",
        "Reward per step": r"reward/total",
        REWARD_TERMS_CHART: r"reward/(?!total$).*",
    },
    "Controls": {
        "Stick saturation": r"(flight|evaluation)/stick_saturation",
        "Stick change per step": r"(flight|evaluation)/stick_change_mean",
        "Gains and trims": r"gains/.*",
        "Recovery probe: minimum margin": r"probe/.*/minimum_restoring_margin",
        "Recovery probe: asymmetry": r"probe/.*/symmetry_error",
    },
    "PPO updates": {
        "Size of an update": r"ppo/(kl|clip_fraction)",
        "Critic and exploration": r"ppo/(explained_variance|std)",
        "Policy loss": r"ppo/policy_loss",
        "Imitation error": r"imitation/action_error",
        "Learning rate": r"ppo/(gain_)?learning_rate",
    },
    "Link timing": {
        "Link rate (Hz)": r"link/.*_rate_hz",
        "Overruns and retries": r"link/(overruns|retries|reconnections)",
    },
}
"""The regular expression for each chart's tags, by category and chart title."""


def filter_valid_metrics(metrics: Mapping[str, float], mode: ControlMode) -> dict[str, float]:
    """Drop the metrics of locked axes, and evaluation errors that are only a crash penalty.

    The keys of `metrics` are "group/name" tags.
    """
    evaluation = {
        tag.removeprefix("evaluation/"): value
        for tag, value in metrics.items()
        if tag.startswith("evaluation/")
    }
    valid_metrics = {}
    for tag, value in metrics.items():
        group, _, name = tag.partition("/")
        is_crash_penalty = group == "evaluation" and format_metric(name, evaluation) == "crashed"
        if is_metric_applicable(name, mode) and not is_crash_penalty:
            valid_metrics[tag] = value
    return valid_metrics


def flatten_table(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key, after `prefix`, and the value of each leaf of a nested TOML table."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten_table(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
