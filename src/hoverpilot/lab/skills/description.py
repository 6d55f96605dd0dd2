"""Describing a manoeuvre in words, from the medians of its features."""

import math

import numpy as np

from hoverpilot.flight.state import Floats
from hoverpilot.lab.skills.reports import Report
from hoverpilot.task.rows import Feature

SUMMARY_FEATURES = (
    "roll_rate_dps",
    "forward_m",
    "right_m",
    "radial_m",
    "speed_mps",
    "altitude_error_m",
    "climb_mps",
)
# A motion is described only if its median magnitude reaches the corresponding threshold.
ROLL_RATE_THRESHOLD_DPS = 8.0
RADIUS_THRESHOLD_M = 0.8
SPEED_THRESHOLD_MPS = 0.35
ALTITUDE_THRESHOLD_M = 0.4
CLIMB_RATE_THRESHOLD_MPS = 0.1
BEARING_NAMES = (
    "forward",
    "forward right",
    "right",
    "back right",
    "back",
    "back left",
    "left",
    "forward left",
)


def describe_manoeuvre(feature_table: Floats) -> Report:
    """Return the `medians` of `SUMMARY_FEATURES`, and a `description` derived from them.

    `feature_table` has shape (rows, ...); each median is over all axes after the first.
    """
    medians = {name: float(np.median(feature_table[Feature[name]])) for name in SUMMARY_FEATURES}
    phrases = [
        _describe_roll(medians["roll_rate_dps"]),
        _describe_horizontal_motion(
            medians["forward_m"], medians["right_m"], medians["radial_m"], medians["speed_mps"]
        ),
        _describe_vertical_motion(medians["altitude_error_m"], medians["climb_mps"]),
    ]
    description = ", ".join(phrase for phrase in phrases if phrase)
    return {"description": description or "hover at the start", "medians": medians}


def _describe_roll(roll_rate_dps: float) -> str | None:
    """Describe a torque roll, or return None below the threshold."""
    if abs(roll_rate_dps) >= ROLL_RATE_THRESHOLD_DPS:
        direction = "right" if roll_rate_dps > 0 else "left"
        return f"torque roll {direction} at {abs(roll_rate_dps):.0f} deg/s"
    return None


def _describe_horizontal_motion(
    forward_m: float, right_m: float, radial_m: float, speed_mps: float
) -> str | None:
    """Describe an orbit or a fixed offset from the origin, or return None near the origin."""
    if radial_m >= RADIUS_THRESHOLD_M:
        offset_m = math.hypot(forward_m, right_m)
        # Positions distributed around the origin have a median offset far below their radius.
        if speed_mps >= SPEED_THRESHOLD_MPS or offset_m < radial_m / 2:
            return f"slide around {radial_m:.1f} m out at {speed_mps:.1f} m/s"
        sector_rad = math.tau / len(BEARING_NAMES)
        sector_index = round(math.atan2(right_m, forward_m) / sector_rad) % len(BEARING_NAMES)
        return f"slide to a station {offset_m:.1f} m {BEARING_NAMES[sector_index]}"
    return None


def _describe_vertical_motion(altitude_error_m: float, climb_mps: float) -> str | None:
    """Describe a sustained climb rate, or else an altitude offset; None below both thresholds."""
    if abs(climb_mps) >= CLIMB_RATE_THRESHOLD_MPS:
        direction = "climb" if climb_mps > 0 else "sink"
        return f"{direction} at {abs(climb_mps):.1f} m/s"
    if abs(altitude_error_m) >= ALTITUDE_THRESHOLD_M:
        direction = "climb" if altitude_error_m > 0 else "sink"
        return f"{direction} {abs(altitude_error_m):.1f} m"
    return None
