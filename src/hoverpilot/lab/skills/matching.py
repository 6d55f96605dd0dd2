"""Classifying recorded flights with the skill discriminator."""

import numpy as np

from hoverpilot.errors import HoverpilotError
from hoverpilot.flight.log import FlightLog
from hoverpilot.flight.state import Floats
from hoverpilot.lab.skills.checkpoints import load_discriminator
from hoverpilot.lab.skills.description import describe_manoeuvre
from hoverpilot.lab.skills.reports import Report, format_records
from hoverpilot.learn.checkpoint import Checkpoint
from hoverpilot.task.tracker import compute_logged_features

FORMAT_VERSION = 1
MIN_FLIGHT_DURATION_S = 1.0


def match_flights(checkpoint: Checkpoint, flight_log: FlightLog) -> Report:
    """Return the most likely skill for each flight in `parse_flight_log_path`, and for all flights
    combined.

    Flights shorter than `MIN_FLIGHT_DURATION_S` are skipped; `HoverpilotError` is raised if none
    remains. Each flight's description covers its second half.
    """
    flight_slices = [
        rows
        for rows in flight_log.get_flight_slices()
        if np.ptp(flight_log.time_s[rows]) >= MIN_FLIGHT_DURATION_S
    ]
    if not flight_slices:
        raise HoverpilotError(
            f"No flight in the log lasts at least {MIN_FLIGHT_DURATION_S:g} s; record a longer one."
        )
    feature_table = compute_logged_features(flight_log)
    log_ratios = load_discriminator(checkpoint).compute_log_ratios_from_table(feature_table)
    flight_reports = []
    for rows in flight_slices:
        second_half = slice((rows.start + rows.stop) // 2, rows.stop)
        flight_reports.append(
            {
                "flight": int(flight_log.flight_number[rows.start]),
                "duration_s": float(np.ptp(flight_log.time_s[rows])),
                **describe_manoeuvre(feature_table[:, second_half]),
                **_classify_steps(log_ratios[rows]),
            }
        )
    overall_match = _classify_steps(np.concatenate([log_ratios[rows] for rows in flight_slices]))
    return {"format": FORMAT_VERSION, **overall_match, "flights": flight_reports}


def _classify_steps(log_ratios: Floats) -> Report:
    """Find the `skill` with the greatest product of q(z | s) over the steps.

    `log_ratios` has shape (step_count, skill_count). In the result, `agreement` is the fraction of
    steps individually classified as that skill, and `log_odds` is each skill's mean log ratio.
    """
    mean_log_ratios = log_ratios.mean(0, dtype=float)
    skill_index = int(mean_log_ratios.argmax())
    return {
        "skill": skill_index,
        "agreement": float((log_ratios.argmax(1) == skill_index).mean()),
        "log_odds": mean_log_ratios.tolist(),
    }


def format_matches(report: Report) -> str:
    """Return a `match_flights` report as text, with one table row per flight."""
    column_templates = {
        "flight": "{flight}  {description}",
        "seconds": "{duration_s:.1f}",
        "skill": "{skill}",
        "agreement": "{agreement:.0%}",
    }
    summary = "The best match is skill {skill}; {agreement:.0%} of the steps agree."
    return f"{format_records(column_templates, report['flights'])}\n{summary.format(**report)}"
