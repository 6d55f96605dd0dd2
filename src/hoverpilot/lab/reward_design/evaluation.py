"""Evaluation of a trained candidate: its metrics, and the logs and images that the model scores."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hoverpilot.flight.state import Floats
from hoverpilot.lab.reward_design.flight_images import save_flight_images
from hoverpilot.lab.reward_design.proposals import check_terms_finite
from hoverpilot.lab.reward_design.results import PolicyEvaluation, RolloutRecord
from hoverpilot.lab.reward_design.schemas import SuccessCriteria
from hoverpilot.pilot.episodes import Flights
from hoverpilot.pilot.evaluation import fly_fleet
from hoverpilot.pilot.policies import Policy
from hoverpilot.sim.conditions import Scenario
from hoverpilot.task.metrics import evaluate_expression
from hoverpilot.task.options import TaskOptions
from hoverpilot.task.rows import ROW_COUNT, Feature, Termination
from hoverpilot.view.tables import format_table

SELECTION_SEED = 2**32 + 2
"""Differs from the `evaluate` command's seed, so that its aircraft are not used for selection."""
MAX_LOG_ROWS = 20
LOGGED_FEATURES = (
    Feature.time_s,
    Feature.forward_m,
    Feature.right_m,
    Feature.altitude_error_m,
    Feature.speed_mps,
    Feature.climb_mps,
    Feature.tilt_deg,
    Feature.roll_rate_dps,
    Feature.roll_total_deg,
)
OUTCOME_TEMPLATES = {
    Termination.time_limit: "stayed in the air for all {:.0f} s",
    Termination.boundary: "failed at {:.1f} s by straying too far from home",
    Termination.too_low: "failed at {:.1f} s by sinking to the ground",
    Termination.crash: "failed at {:.1f} s by crashing",
}
"""Prompt text for each termination, formatted with the episode's duration."""


def evaluate_candidate(
    policy: Policy,
    scenario: Scenario,
    rollout_count: int,
    success_criteria: SuccessCriteria | None,
    output_directory: Path,
) -> PolicyEvaluation:
    """Run one episode of `policy` on each of a set of aircraft that all candidates have in common.

    Args:
        policy: The trained policy, whose task includes the reward.
        scenario: The distribution of aircraft, wind and initial states.
        rollout_count: The number of episodes to record as logs and images.
        success_criteria: Defines the success rate, which is omitted if this is None.
        output_directory: Where the images are saved.

    Raises:
        NonFiniteRewardError: A reward term was out of range in some episode.
    """
    term_names = list(policy.task.get_reward_terms())
    flights = fly_fleet(policy, scenario, seed=SELECTION_SEED, duration_s=policy.task.episode_s)
    valid_step_mask = np.arange(flights.table.shape[1])[:, None] < flights.step_counts
    term_values = flights.table[ROW_COUNT:][:, valid_step_mask]
    check_terms_finite(term_names, term_values)
    term_statistics = [
        [name, *(f"{statistic:.3g}" for statistic in (values.mean(), values.min(), values.max()))]
        for name, values in zip(term_names, term_values, strict=True)
    ]
    return PolicyEvaluation(
        measures=flights.measures(),
        terms=format_table([["term", "mean", "min", "max"], *term_statistics]),
        rollouts=[
            _record_rollout(flights, episode_index, term_names, output_directory)
            for episode_index in range(rollout_count)
        ],
        success_rate=_compute_success_rate(flights, success_criteria) if success_criteria else None,
    )


def _compute_success_rate(flights: Flights, criteria: SuccessCriteria) -> float:
    """Return the fraction of episodes that end without failure and meet every condition."""
    success_mask = ~flights.crashed
    for quantifier, expression in criteria.list_conditions():
        is_met = (
            evaluate_expression(expression, flights.table, TaskOptions()) > 0
        )  # (steps, episodes)
        masks = {"ever": is_met.any(0), "always": is_met.all(0), "at_end": is_met[-1]}
        success_mask &= masks[quantifier]
    return float(success_mask.mean())


def _record_rollout(
    flights: Flights, episode_index: int, term_names: Sequence[str], output_directory: Path
) -> RolloutRecord:
    """Save the images of one episode, and return their file names with its logs."""
    trajectory = flights.table[:, : flights.step_counts[episode_index], episode_index]
    channels = flights.mode.channels
    full_image_name = f"flight-{episode_index + 1}.jpg"
    motion_image_name = f"motion-{episode_index + 1}.jpg"
    save_flight_images(
        trajectory,
        channels,
        term_names,
        output_directory / full_image_name,
        output_directory / motion_image_name,
    )
    control_columns = {str(channel): trajectory[Feature[channel]] for channel in channels}
    reward_columns = {
        f"reward_{name}": trajectory[ROW_COUNT + index] for index, name in enumerate(term_names)
    }
    outcome_template = OUTCOME_TEMPLATES[Termination(flights.termination[episode_index])]
    return RolloutRecord(
        outcome=outcome_template.format(trajectory[Feature.time_s, -1]),
        log=_format_csv_log(trajectory, control_columns | reward_columns),
        pictures=[full_image_name],
        motion_log=_format_csv_log(trajectory, control_columns),
        motion_picture=motion_image_name,
    )


def _format_csv_log(trajectory: Floats, averaged_columns: dict[str, Floats]) -> str:
    """Downsample an episode to at most `MAX_LOG_ROWS` intervals, with one CSV row for each.

    Args:
        trajectory: Shape (rows, steps). `LOGGED_FEATURES` are sampled at the end of each interval.
        averaged_columns: Further columns, each of shape (steps,), averaged over each interval.
    """
    step_count = trajectory.shape[1]
    rows = [[*(feature.name for feature in LOGGED_FEATURES), *averaged_columns]]
    for interval in np.array_split(np.arange(step_count), min(MAX_LOG_ROWS, step_count)):
        samples = trajectory[list(LOGGED_FEATURES), interval[-1]]
        means = [column[interval].mean() for column in averaged_columns.values()]
        rows.append([f"{round(float(value), 2):zg}" for value in (*samples, *means)])
    return "\n".join(",".join(row) for row in rows)
