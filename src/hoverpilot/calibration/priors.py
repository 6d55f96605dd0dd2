"""The parameters that calibration fits, and their prior distributions."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from hoverpilot.flight.channels import Channel
from hoverpilot.flight.state import Doubles
from hoverpilot.sim.airframe import Airframe

DEFAULT_PARAMETERS = {"wind_north": 0.0, "wind_east": 0.0, **dict(Airframe())}
_MIN_LOGARITHM_ARGUMENT = 1e-6


class Prior(NamedTuple):
    """A normal distribution of a parameter, or of its logarithm. The fit works in its z-scores."""

    median: float
    standard_deviation: float
    is_logarithmic: bool = False

    def compute_value(self, z_score: Doubles) -> Doubles:
        """Return the parameter's value at `z_score`."""
        offset = self.standard_deviation * z_score
        return self.median * np.exp(offset) if self.is_logarithmic else self.median + offset

    def compute_z_score(self, value: float) -> float:
        """Return the z-score of the parameter's `value`."""
        if self.is_logarithmic:
            offset = math.log(max(value, _MIN_LOGARITHM_ARGUMENT) / self.median)
        else:
            offset = value - self.median
        return offset / self.standard_deviation


NONLINEAR_PRIORS = {
    "expo": Prior(0.1, 0.2),
    "servo_rate_per_s": Prior(6.0, 1.0, is_logarithmic=True),
}
"""The parameters that are observable only in large control movements."""


def build_priors(
    initial_estimates: Mapping[str, float], active_channels: Collection[Channel]
) -> dict[str, Prior]:
    """Return the prior of each parameter to fit with `active_channels`.

    The medians are `initial_estimates`, or else `DEFAULT_PARAMETERS`. The deviations of the
    aerodynamic moments scale with the control effectiveness, as both grow with the surfaces' area.
    """
    medians = DEFAULT_PARAMETERS | dict(initial_estimates)
    tail_channels = [channel for channel in ("elevator", "rudder") if channel in active_channels]
    tail_effectiveness = max(
        (medians[f"{channel}_power_dps2"] for channel in tail_channels), default=0.0
    )
    priors: dict[str, Prior] = {}

    def add_normal(standard_deviation: float, *names: str) -> None:
        for name in names:
            priors[name] = Prior(medians[name], standard_deviation)

    def add_log_normal(standard_deviation: float, *names: str) -> None:
        for name in names:
            priors[name] = Prior(medians[name], standard_deviation, is_logarithmic=True)

    add_log_normal(0.7, "aileron_power_dps2", "elevator_power_dps2", "rudder_power_dps2")
    add_log_normal(1.0, "roll_damping_per_s", "pitch_damping_per_s", "yaw_damping_per_s")
    add_normal(0.25, "aileron_trim")
    add_normal(0.05, "elevator_trim", "rudder_trim")
    add_normal(0.07, "hover_throttle")
    add_log_normal(0.5, "servo_lag_s", "motor_lag_s")
    add_normal(0.025, "delay_s")
    add_log_normal(1.0, "side_drag_per_s", "axial_drag_per_s")
    add_normal(0.3 * tail_effectiveness if tail_channels else 0.7, "weathervane_dps2_per_mps")
    # The wind is a nuisance parameter: omitting it would bias the trims.
    add_normal(0.5, "wind_north", "wind_east")
    if "throttle" in active_channels:
        add_normal(0.3, "thrust_curve")
    for channel in tail_channels:
        add_normal(2.0, f"{channel}_push_mps2")
    if "elevator" in active_channels and "rudder" in active_channels:
        add_log_normal(0.7, "fuselage_drag_ratio")
        add_normal(0.2 * tail_effectiveness, "fin_weathervane_dps2_per_mps")
        add_normal(0.06, "cross_coupling")
        add_normal(0.5, "propeller_gyro_per_s")
    if "aileron" in active_channels and "rudder" in active_channels:
        add_normal(0.3 * medians["aileron_power_dps2"], "dihedral_dps2_per_mps", "rudder_roll_dps2")
    if tail_channels:  # The aileron's trim is far from the centre, where the dead band is.
        add_normal(0.015, "dead_band")
    return priors
