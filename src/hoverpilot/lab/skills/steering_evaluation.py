"""Comparing a steering policy with baselines, on the same aircraft and waypoints."""

import numpy as np

from hoverpilot.flight.state import BOUNDARY_RADIUS_M, Floats
from hoverpilot.lab.skills.arguments import SkillsSteerArguments
from hoverpilot.lab.skills.control_loop import (
    SkillSelector,
    create_skill_loop,
    make_constant_selector,
)
from hoverpilot.lab.skills.environment import SkillSelection
from hoverpilot.lab.skills.reports import Report, format_records
from hoverpilot.lab.skills.simulation import create_core
from hoverpilot.lab.skills.spec import get_skill_count
from hoverpilot.lab.skills.steering_policy import STEPS_PER_DECISION, SteeringPolicy
from hoverpilot.lab.skills.waypoints import POSITION_ROWS, sample_waypoints
from hoverpilot.learn.checkpoint import Checkpoint
from hoverpilot.pilot.control_loop import ControlLoop
from hoverpilot.pilot.episodes import fly_episode
from hoverpilot.pilot.evaluation import EVALUATION_SEED
from hoverpilot.pilot.universal import shipped

ARRIVAL_RADIUS_M = 0.5
MIN_WAYPOINT_RADIUS_M = 1.0
METRIC_NAMES = ("distance_mean_m", "reached_rate", "survival_rate")


def compare_with_baselines(
    checkpoint: Checkpoint, steering_policy: SteeringPolicy, options: SkillsSteerArguments
) -> Report:
    """Return `METRIC_NAMES`, averaged over unseen aircraft, for each of four methods.

    - `steered`: `steering_policy` selects the skills of `checkpoint`.
    - `random`: a uniformly random skill at each decision.
    - `best_single_skill`: for each aircraft, the constant skill with the lowest distance.
    - `commanded`: the shipped pilot, with the waypoint as its setpoint.
    """
    skill_policy = checkpoint.policy()
    skill_count = get_skill_count(checkpoint.spec)
    aircraft_count = options.aircraft
    rng = np.random.default_rng([EVALUATION_SEED, options.seed])
    waypoints_m = sample_waypoints(aircraft_count, rng, MIN_WAYPOINT_RADIUS_M)

    def evaluate_selector(select_skill: SkillSelector) -> Floats:
        loop = create_skill_loop(skill_policy, create_core(checkpoint, options), select_skill)
        return _evaluate_loop(loop, waypoints_m[:, None])

    def select_random_skill(step_index: int, feature_table: Floats) -> SkillSelection | None:
        if step_index % STEPS_PER_DECISION != 0:
            return None
        return rng.integers(skill_count, size=aircraft_count)

    # Shape (skill_count, metric_count, aircraft_count).
    metrics_by_skill = np.array(
        [evaluate_selector(make_constant_selector(index)) for index in range(skill_count)]
    )
    best_skill_indices = metrics_by_skill[:, METRIC_NAMES.index("distance_mean_m")].argmin(0)
    setpoint_core = create_core(checkpoint, options)
    setpoint_core.set_command(forward=waypoints_m[0], right=waypoints_m[1], up=waypoints_m[2])
    metrics_by_method = {
        "steered": evaluate_selector(steering_policy.make_selector(waypoints_m)),
        "random": evaluate_selector(select_random_skill),
        "best_single_skill": metrics_by_skill[best_skill_indices, :, np.arange(aircraft_count)].T,
        # The position features are relative to the setpoint, so this target is the origin.
        "commanded": _evaluate_loop(shipped(setpoint_core.task).pilot(setpoint_core), 0.0),
    }
    return {
        method: dict(zip(METRIC_NAMES, metrics.mean(1).tolist(), strict=True))
        for method, metrics in metrics_by_method.items()
    }


def _evaluate_loop(loop: ControlLoop, targets_m: Floats | float) -> Floats:
    """Fly one episode, and return `METRIC_NAMES` in shape (metric_count, aircraft_count).

    `targets_m` broadcasts to (3, step_count, aircraft_count). The distance is averaged over the
    second half of the episode, and is `BOUNDARY_RADIUS_M` for an aircraft that crashed.
    """
    flights = fly_episode(loop)
    distances_m = np.linalg.norm(flights.table[POSITION_ROWS] - targets_m, axis=0)
    has_survived = ~flights.crashed
    has_arrived = (distances_m.min(0) < ARRIVAL_RADIUS_M) & has_survived
    second_half_m = distances_m[len(distances_m) // 2 :]
    mean_distances_m = np.where(has_survived, second_half_m.mean(0), BOUNDARY_RADIUS_M)
    return np.array([mean_distances_m, has_arrived, has_survived])


def format_comparison(comparison: Report) -> str:
    """Return a `compare_with_baselines` report as text, with one table row per method."""
    column_templates = {
        "method": "{method}",
        "distance": "{distance_mean_m:.2f} m",
        "survival": "{survival_rate:.1%}",
        f"came within {ARRIVAL_RADIUS_M:g} m": "{reached_rate:.1%}",
    }
    records = [
        {"method": method.replace("_", " "), **metrics} for method, metrics in comparison.items()
    ]
    hint = "`commanded` is the shipped pilot; to fly it to a waypoint, use `fly --routine`."
    return f"{format_records(column_templates, records)}\n{hint}"
