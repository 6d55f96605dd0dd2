"""The flight, reward and termination metrics that are logged for each rollout."""

import numpy as np

from hoverpilot.learn.rollout import Rollout
from hoverpilot.task.metrics import compute_step_metrics
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import IS_FAILURE, IS_SUCCESS, ROW_COUNT, Termination


def compute_rollout_metrics(rollout: Rollout, task: TaskOptions) -> dict[str, float]:
    """Return metrics named `group/name`. Per-episode rates are omitted if no episode ended."""
    feature_table = rollout.infos["table"]
    flight_metrics = compute_step_metrics(feature_table.swapaxes(0, 1), task.mode)
    metrics = {f"flight/{name}": value for name, value in flight_metrics.items()}

    metrics["reward/total"] = float(rollout.reward.mean())
    term_means = feature_table[:, ROW_COUNT:].mean((0, 2)).tolist()
    for name, term_mean in zip(task.get_reward_terms(), term_means, strict=True):
        metrics[f"reward/{name}"] = term_mean

    terminations = rollout.termination[rollout.termination != Termination.none]
    termination_counts = np.bincount(terminations, minlength=len(IS_FAILURE))
    episode_count = int(termination_counts.sum())
    failure_count = int(termination_counts @ IS_FAILURE)
    metrics["episodes/count"] = episode_count
    metrics["episodes/failures"] = failure_count
    if episode_count:
        metrics["episodes/survival_rate"] = 1 - failure_count / episode_count
        if task.has_success_termination:
            metrics["episodes/success_rate"] = int(termination_counts @ IS_SUCCESS) / episode_count
        for code, name in task.get_termination_names().items():
            if code != Termination.none:
                metrics[f"endings/{name}"] = float(termination_counts[code] / episode_count)
    return metrics
