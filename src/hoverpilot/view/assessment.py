"""The assessment of a run directory, whether it comes from training or from a flight session."""

import math

from hoverpilot.flight.log import FlightLog
from hoverpilot.view.findings import Assessment
from hoverpilot.view.flight_assessment import assess_flights
from hoverpilot.view.flight_metrics import analyze_last_interval
from hoverpilot.view.runs import SavedRun
from hoverpilot.view.training_assessment import assess_training

ASSESSED_DURATION_S = 20.0
"""The duration at the end of a training run's flight log that is assessed."""


def assess_run(run: SavedRun, log: FlightLog | None) -> Assessment:
    """Assess `run`, given its latest flight `log`. Only a training run may lack a log."""
    if log and not run.config:
        return assess_flights(analyze_last_interval(log, math.inf, run.task))
    # A built-in run writes its log when it finishes, so an unfinished run's is of an older policy.
    is_log_current = bool(run.summary) or run.backend.capabilities.is_real_time
    if log and is_log_current:
        return assess_training(run, analyze_last_interval(log, ASSESSED_DURATION_S, run.task))
    return assess_training(run, None)
