"""The autopilot's estimates of each channel's response, as `fly` reports them."""

import math
from collections.abc import Collection
from typing import Any

from hoverpilot.control.controller import ControllerStatus
from hoverpilot.flight.channels import CHANNELS, Channel
from hoverpilot.flight.state import Doubles
from hoverpilot.sessions.status_panel import PanelRows, format_control

type ChannelEstimates = dict[Channel, dict[str, Any]]
"""For each channel: `authority`, the magnitude of the control effectiveness in deg/s^2, or in m/s^2
for the throttle; `reversed`; `trim`, on [-1, 1]; `lag_s`; and the throttle's `hover_throttle`."""

MIN_T_STATISTIC = 3.0
"""A less significant estimate is not reported."""
MEDIUM_EFFECTIVENESS_DPS2 = 300
HIGH_EFFECTIVENESS_DPS2 = 3000


def collect_channel_estimates(
    status: ControllerStatus, trims: Doubles, channels: Collection[Channel]
) -> ChannelEstimates:
    """Return the first aircraft's significant estimates for `channels`. `trims` has shape (4,)."""
    estimates: ChannelEstimates = {}
    for index, channel in enumerate(CHANNELS):
        is_significant = status.t_statistic[index, 0] > MIN_T_STATISTIC
        if channel not in channels or not is_significant:
            continue
        effectiveness = status.effectiveness[index, 0]
        unit_scale = 1 if channel == "throttle" else 180 / math.pi
        trim = float(trims[index])
        estimates[channel] = {
            "authority": abs(effectiveness) * unit_scale,
            "reversed": bool(effectiveness < 0),
            "trim": trim,
            "lag_s": float(status.lag_s[index, 0]),
        }
        if channel == "throttle":
            estimates[channel]["hover_throttle"] = (trim + 1) / 2
    return estimates


def format_channel_estimates(estimates: ChannelEstimates) -> PanelRows:
    """Return a panel row for each channel of `estimates`."""
    rows = []
    for channel, estimate in estimates.items():
        parts = ["reversed"] if estimate["reversed"] else []
        trim = format_control(channel, estimate["trim"])
        if channel == "throttle":
            parts.append(f"hovers at {trim}")
        else:
            parts += [_describe_effectiveness(estimate["authority"]), f"trim {trim}"]
        parts.append(f"answers in {1000 * estimate['lag_s']:.0f} ms")
        rows.append((channel.capitalize(), ", ".join(parts)))
    return rows


def _describe_effectiveness(effectiveness_dps2: float) -> str:
    """Return a pilot's term for the effectiveness, and its value to two significant digits."""
    if effectiveness_dps2 < MEDIUM_EFFECTIVENESS_DPS2:
        label = "sluggish"
    elif effectiveness_dps2 < HIGH_EFFECTIVENESS_DPS2:
        label = "lively"
    else:
        label = "very lively"
    rounded_dps2 = float(f"{effectiveness_dps2:.2g}")
    return f"{label} ({rounded_dps2:,.0f} deg/s2)"
