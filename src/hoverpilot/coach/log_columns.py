"""The columns that a coached session adds to the flight log. Their names are a stored format."""

import numpy as np

from hoverpilot.flight.channels import CHANNELS
from hoverpilot.flight.log import FlightLog
from hoverpilot.flight.state import Doubles

CHANNEL_COLUMN_PREFIXES = ("person", "pilot", "live", "authority", "lag_s", "balance")
"""Each has a column for every channel: the student's control, the coach's control, whether the
channel is active, and the autopilot's estimates of control effectiveness, lag and hover trim."""
LOG_COLUMNS = (
    *(f"{prefix}_{channel}" for prefix in CHANNEL_COLUMN_PREFIXES for channel in CHANNELS),
    "coach_share",  # SharedControl.coach_weight
    "coach_assist",  # SharedControl.assist
    "coach_rescue",  # where a rescue begins, 1 + the index of its cause in HAZARD_NAMES; else 0
)


def get_channel_columns(log: FlightLog, prefix: str) -> Doubles:
    """Return the (channel, row) array of the log columns that begin with `prefix`."""
    return np.array([log.extra_columns[f"{prefix}_{channel}"] for channel in CHANNELS])
