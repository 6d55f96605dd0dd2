"""Evaluating the survival and distinguishability of skills on unseen aircraft."""

import math

import numpy as np

from hoverpilot.flight.state import Floats
from hoverpilot.lab.skills.arguments import SkillSimulationOptions
from hoverpilot.lab.skills.checkpoints import load_discriminator
from hoverpilot.lab.skills.description import describe_manoeuvre
from hoverpilot.lab.skills.reports import Report, format_records
from hoverpilot.lab.skills.simulation import create_core, get_active_step_mask, simulate_skill
from hoverpilot.learn.checkpoint import Checkpoint
from hoverpilot.pilot.evaluation import EVALUATION_DURATION_S

FORMAT_VERSION = 1
MAX_TRAJECTORIES_PER_SKILL = 12
REPORTED_METRICS = ("survival_rate", "stick_change_mean", "stick_saturation")


def evaluate_skills(
    checkpoint: Checkpoint, options: SkillSimulationOptions
) -> tuple[Report, list[Floats]]:
    """Simulate every skill on the same aircraft, and classify each step with the discriminator.

    Return the report, and for each skill the feature table of up to `MAX_TRAJECTORIES_PER_SKILL`
    aircraft, of shape (rows, step_count, trajectory_count).
    """
    policy = checkpoint.policy()
    discriminator = load_discriminator(checkpoint)
    skill_count = discriminator.skill_count
    skill_reports: list[Report] = []
    confusion_matrix = np.zeros((skill_count, skill_count))
    mean_log_ratios = []
    trajectories = []
    for skill_index in range(skill_count):
        flights = simulate_skill(policy, skill_index, create_core(checkpoint, options))
        # This includes the first steps of each episode, in which skills cannot differ yet.
        log_ratios = discriminator.compute_log_ratios_from_table(flights.table)
        log_ratios = log_ratios[get_active_step_mask(flights)]
        prediction_counts = np.bincount(log_ratios.argmax(1), minlength=skill_count)
        confusion_matrix[skill_index] = prediction_counts / len(log_ratios)
        mean_log_ratios.append(log_ratios[:, skill_index].mean())
        trajectories.append(flights.table[:, :, :MAX_TRAJECTORIES_PER_SKILL].copy())
        metrics = flights.measures()
        skill_reports.append(
            {
                "skill": skill_index,
                "accuracy": confusion_matrix[skill_index, skill_index],
                **{name: metrics[name] for name in REPORTED_METRICS},
                **describe_manoeuvre(flights.table[:, flights.settling_steps :]),
            }
        )
    scenario_name, _ = checkpoint.resolve_scenario(options)
    report = {
        "format": FORMAT_VERSION,
        "scenario": scenario_name,
        "aircraft": options.aircraft,
        "duration_s": EVALUATION_DURATION_S,
        "accuracy": float(np.diagonal(confusion_matrix).mean()),
        "min_survival_rate": min(skill_report["survival_rate"] for skill_report in skill_reports),
        "information_nats": float(np.mean(mean_log_ratios)),
        "information_limit_nats": math.log(skill_count),
        "confusion": confusion_matrix.tolist(),
        "skills": skill_reports,
    }
    return report, trajectories


def format_conditions(report: Report) -> str:
    """Return the aircraft count, scenario and duration of an `evaluate_skills` report."""
    return "{aircraft} unseen aircraft per skill, {scenario}, {duration_s:g} s".format(**report)


def format_summary(report: Report) -> str:
    """Return the aggregate metrics of an `evaluate_skills` report, on one line."""
    return (
        "Accuracy {accuracy:.1%}, lowest survival {min_survival_rate:.1%}, mutual information at "
        "least {information_nats:.2f} of {information_limit_nats:.2f} nats"
    ).format(**report)


def format_evaluation(report: Report) -> str:
    """Return an `evaluate_skills` report as text, with one table row per skill."""
    column_templates = {
        "skill": "{skill}  {description}",
        "accuracy": "{accuracy:.1%}",
        "survival": "{survival_rate:.1%}",
        "stick change": "{stick_change_mean:.4f}",
    }
    table = format_records(column_templates, report["skills"])
    return f"On {format_conditions(report)}:\n{table}\n{format_summary(report)}."
