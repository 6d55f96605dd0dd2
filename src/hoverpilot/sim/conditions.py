"""Scenarios: distributions of airframes, wind and initial states."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from hoverpilot.flight.state import START_HEIGHT_M
from hoverpilot.sim.airframe import Airframe
from hoverpilot.sim.airframe_sampler import compute_max_wind_mps

ScenarioName = Literal[
    "calm",
    "varied",
    "gusty",
    "upset",
    "mix",
    "wide",
    "wide-gusty",
    "hangar",
    "hangar-windy",
    "hangar-gusty",
    "hangar-reversed",
    "hangar-catch",
    "hangar-runway",
    "hangar-mix",
]

StartAttitude = Literal["hover", "level", "any", "parked"]

CONTROL_POWER_FIELDS = ("aileron_power_dps2", "elevator_power_dps2", "rudder_power_dps2")
DAMPING_FIELDS = ("roll_damping_per_s", "pitch_damping_per_s", "yaw_damping_per_s")


@dataclass(frozen=True)
class RandomizationRange:
    """One random draw from [`low`, `high`] for each aircraft, applied to all of `fields`."""

    fields: tuple[str, ...]
    low: float
    high: float
    is_multiplicative: bool = False
    """Multiply by a log-uniform number, instead of replacing with a uniform one."""


type StartValue = float | tuple[float, float]


@dataclass(frozen=True)
class StartConditions:
    """The distribution of initial states. Distance, speed and tilt are relative to a hover.

    A number for the distance, speed, tilt or tipping rate is an upper limit. A range (low, high)
    for any field makes the initial value itself uniform in that range.
    """

    distance_m: StartValue = 0.5
    speed_mps: StartValue = 0.3
    tilt_deg: StartValue = 3.0
    tipping_dps: StartValue = 0.0
    """The combined pitch and yaw rate."""
    roll_rate_dps: StartValue = 0.0
    outward: bool = False
    """Use the exact magnitudes, directed away from the origin, instead of sampling up to them."""
    height_m: StartValue = START_HEIGHT_M
    attitude: StartAttitude = "hover"
    """`level` is horizontal flight at exactly `speed_mps`, with the tilt relative to its attitude.
    `any` is a random attitude, with the velocity roughly along the nose and each body rate up to
    `tipping_dps`. `parked` is at rest on the landing gear."""


START_AT_REST = StartConditions(distance_m=0.0, speed_mps=0.0, tilt_deg=0.0)
LEVEL_START = replace(START_AT_REST, speed_mps=15.0, height_m=30.0, attitude="level")


@dataclass(frozen=True)
class Conditions:
    """One component of a scenario, which is a weighted mixture of them."""

    airframe: Airframe = field(default_factory=Airframe)
    randomization_ranges: tuple[RandomizationRange, ...] = ()
    wind_mps: float = 0.0
    """Steady wind is uniform up to this speed, from any direction."""
    gust_mps: float = 0.0
    """The standard deviation of each horizontal gust component."""
    start: StartConditions = StartConditions()
    samples_airframes: bool = False
    """Use `sample_airframes`, and limit the wind to what each airplane can hover in."""
    reversal_probability: float = 0.0
    """The probability that each channel is reversed."""
    weight: float = 1.0
    """Weight among the conditions of one scenario."""


type Scenario = tuple[Conditions, ...]

VARIED_RANGES = (
    RandomizationRange(CONTROL_POWER_FIELDS, 0.6, 4.0, is_multiplicative=True),
    RandomizationRange(DAMPING_FIELDS, 0.5, 2.5, is_multiplicative=True),
    RandomizationRange(("elevator_trim",), -0.08, 0.08),
    RandomizationRange(("rudder_trim",), -0.08, 0.08),
    RandomizationRange(("aileron_trim",), 0.3, 0.8),
    RandomizationRange(("hover_throttle",), 0.5, 0.75),
    RandomizationRange(("servo_lag_s",), 0.02, 0.08),
    RandomizationRange(("motor_lag_s",), 0.1, 0.3),
    RandomizationRange(("delay_s",), 0.0, 0.04),
    RandomizationRange(("jitter_s",), 0.005, 0.005),
)
# Further variation among unknown aircraft: unequal axes, nonlinear thrust and cross coupling.
_EXTENDED_RANGES = (
    *(
        RandomizationRange((name,), 0.85, 1.2, is_multiplicative=True)
        for name in CONTROL_POWER_FIELDS
    ),
    RandomizationRange(("side_drag_per_s",), 0.7, 1.4, is_multiplicative=True),
    RandomizationRange(("thrust_curve",), 0.0, 1.0),
    RandomizationRange(("cross_coupling",), -0.1, 0.1),
)
# Upset recovery is trivial with high control power, so it is trained with low control power.
_LOW_POWER_RANGES = (
    RandomizationRange(CONTROL_POWER_FIELDS, 0.7, 1.5, is_multiplicative=True),
    *VARIED_RANGES[1:],
)
# Secondary aerodynamic effects. A policy that is trained without them overfits to their absence.
_SECONDARY_EFFECT_RANGES = (
    RandomizationRange(("elevator_push_mps2",), 0.0, 0.8),
    RandomizationRange(("rudder_push_mps2",), 0.0, 0.8),
    RandomizationRange(("rudder_roll_dps2",), -5.0, 20.0),
    RandomizationRange(("saturation",), 0.0, 0.1),
    RandomizationRange(("weathervane_dps2_per_mps",), 0.0, 4.0),
    RandomizationRange(("fuselage_drag_ratio",), 0.5, 1.2),
    RandomizationRange(("servo_lag_s",), 0.02, 0.1),
)
# Weak, slow surfaces with a large direct force make the position response non-minimum phase, which
# limits the gains. The ranges above produce such aircraft too rarely for training.
_NON_MINIMUM_PHASE_RANGES = (
    RandomizationRange(CONTROL_POWER_FIELDS, 0.55, 0.85, is_multiplicative=True),
    *VARIED_RANGES[1:],
    *_SECONDARY_EFFECT_RANGES,
    RandomizationRange(("elevator_push_mps2", "rudder_push_mps2"), 0.4, 0.9),
    RandomizationRange(("servo_lag_s",), 0.05, 0.1),
)
UNPHYSICAL_RANGES = (
    RandomizationRange(CONTROL_POWER_FIELDS, 0.8, 6.0, is_multiplicative=True),
    RandomizationRange(DAMPING_FIELDS, 0.1, 2.0, is_multiplicative=True),
    RandomizationRange(
        ("elevator_push_mps2", "rudder_push_mps2"), 0.02, 1.5, is_multiplicative=True
    ),
    RandomizationRange(("side_drag_per_s", "lift_per_m"), 0.1, 1.0, is_multiplicative=True),
    RandomizationRange(
        ("weathervane_dps2_per_mps", "fin_weathervane_dps2_per_mps"),
        0.02,
        1.0,
        is_multiplicative=True,
    ),
    RandomizationRange(("servo_lag_s",), 0.005, 0.09),
    RandomizationRange(("motor_lag_s",), 0.02, 0.35),
    RandomizationRange(("delay_s",), 0.0, 0.075),
)
"""Applied to sampled airframes, since other simulators' models may be physically inconsistent."""
UPSET_START = StartConditions(
    distance_m=1.5, speed_mps=1.5, tilt_deg=12.0, tipping_dps=8.0, roll_rate_dps=-60.0, outward=True
)
FULL_WIND_CAPABILITY_MPS = 5
"""An airframe that can hover in this wind gets a scenario's wind and gusts unreduced."""
FULL_UPSET_CAPABILITY_MPS = 4
"""An airframe that can hover in this wind gets a scenario's upset unreduced."""


def _add_secondary_effects(conditions: Conditions) -> Conditions:
    ranges = conditions.randomization_ranges + _SECONDARY_EFFECT_RANGES
    return replace(conditions, randomization_ranges=ranges)


def _scale_start_value(value: StartValue, factor: float) -> StartValue:
    return (factor * value[0], factor * value[1]) if isinstance(value, tuple) else factor * value


def _limit_disturbances(conditions: Conditions) -> Conditions:
    """Scale wind and upsets to the airframe, so that unavoidable crashes do not dominate."""
    airframe = {name: np.array(value) for name, value in conditions.airframe}
    max_wind_mps = float(compute_max_wind_mps(airframe))
    wind_scale = min(max_wind_mps / FULL_WIND_CAPABILITY_MPS, 1)
    start = conditions.start
    upset_scale = min(max_wind_mps / FULL_UPSET_CAPABILITY_MPS, 1) if start.outward else 1
    return replace(
        conditions,
        wind_mps=wind_scale * conditions.wind_mps,
        gust_mps=wind_scale * conditions.gust_mps,
        start=replace(
            start,
            speed_mps=_scale_start_value(start.speed_mps, upset_scale),
            tilt_deg=_scale_start_value(start.tilt_deg, upset_scale),
        ),
    )


def scenario(
    name: ScenarioName,
    airframe: Airframe | None = None,
    randomization_ranges: tuple[RandomizationRange, ...] | None = None,
) -> Scenario:
    """Build the scenario called `name`.

    Args:
        name: The scenario's name.
        airframe: The nominal aircraft, in place of the Hover Trainer's.
        randomization_ranges: Replace the default ranges wherever `airframe` is randomized.
    """
    calm = Conditions(airframe or Airframe())

    def randomize(default_ranges: tuple[RandomizationRange, ...]) -> Conditions:
        ranges = default_ranges if randomization_ranges is None else randomization_ranges
        return replace(calm, randomization_ranges=ranges)

    varied = randomize(VARIED_RANGES)
    wide = randomize(VARIED_RANGES + _EXTENDED_RANGES)
    still_air = replace(wide, weight=0.25)
    gusts = replace(wide, wind_mps=2.0, gust_mps=1.0, weight=0.55)
    upsets = replace(randomize(_LOW_POWER_RANGES), start=UPSET_START, weight=0.2)
    mix = (still_air, gusts, upsets)
    if randomization_ranges is None:
        non_minimum_phase = randomize(_NON_MINIMUM_PHASE_RANGES)
        wide_mix = (*map(_add_secondary_effects, mix), replace(non_minimum_phase, weight=0.15))
        gusty_mix: Scenario = (
            _add_secondary_effects(still_air),
            replace(gusts, weight=0.42),
            _add_secondary_effects(replace(gusts, weight=0.28)),
            _add_secondary_effects(replace(upsets, weight=0.1)),
            replace(non_minimum_phase, weight=0.12),
        )
    else:
        wide_mix = tuple(map(_limit_disturbances, mix))
        gusty_mix = wide_mix
    hangar = Conditions(
        start=StartConditions(distance_m=0.0, speed_mps=0.1, tilt_deg=2.0), samples_airframes=True
    )
    gusty_hangar = replace(hangar, wind_mps=2.0, gust_mps=1.0)
    tumbling = StartConditions(speed_mps=20.0, tipping_dps=180.0, height_m=30.0, attitude="any")
    scenarios: dict[ScenarioName, Scenario] = {
        "calm": (calm,),
        "varied": (varied,),
        "gusty": (replace(varied, wind_mps=2.0, gust_mps=1.0),),
        "upset": (replace(calm, start=UPSET_START),),
        "mix": mix,
        "wide": wide_mix,
        "wide-gusty": gusty_mix,
        "hangar": (hangar,),
        "hangar-windy": (replace(hangar, wind_mps=3.0),),
        "hangar-gusty": (gusty_hangar,),
        "hangar-reversed": (replace(hangar, reversal_probability=0.5),),
        "hangar-catch": (replace(hangar, start=tumbling),),
        "hangar-runway": (replace(hangar, start=StartConditions(attitude="parked")),),
        "hangar-mix": (
            replace(hangar, wind_mps=3.0, reversal_probability=0.05, weight=0.2),
            replace(gusty_hangar, weight=0.55),
            replace(gusty_hangar, randomization_ranges=UNPHYSICAL_RANGES, weight=0.2),
            replace(wide, wind_mps=2.0, gust_mps=0.5, weight=0.05),
        ),
    }
    return scenarios[name]
