"""The options that select the built-in simulator's scenario and airframe."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from hoverpilot.errors import HoverpilotError, suggest_nearest
from hoverpilot.flight.channels import ChannelOptions
from hoverpilot.sim.airframe import Airframe, get_field_limits
from hoverpilot.sim.conditions import (
    LEVEL_START,
    RandomizationRange,
    Scenario,
    ScenarioName,
    StartAttitude,
    StartConditions,
    scenario,
)
from hoverpilot.sim.twin import Twin, read_twin
from hoverpilot.support.options import Options, Table
from hoverpilot.support.ranges import accept_range

MIN_FACTOR = 0.01
MAX_FACTOR = 100
CONDITION_FIELDS = ("wind_mps", "gust_mps", "start", "spreads")
"""The fields of `SimOptions` that belong to a task. They override any named scenario."""


class _StartOverrides(Options):
    """The fields of `StartConditions` that a user may override, with their limits."""

    distance_m: Annotated[Any, accept_range(0, 1000)] = 0
    speed_mps: Annotated[Any, accept_range(0, 30)] = 0
    tilt_deg: Annotated[Any, accept_range(0, 180)] = 0
    tipping_dps: Annotated[Any, accept_range(0, 1000)] = 0
    roll_rate_dps: Annotated[Any, accept_range(-1000, 1000)] = 0
    outward: bool = False
    height_m: Annotated[Any, accept_range(0, 1000)] = 0
    attitude: StartAttitude = "hover"

    def apply_to(self, start: StartConditions) -> StartConditions:
        """Return `start` with the explicit values. Level flight has its own defaults instead."""
        defaults = LEVEL_START if self.attitude == "level" else start
        return replace(defaults, **self.get_explicit_values())


def _parse_randomization_range(name: str, entry: Any) -> RandomizationRange:
    """Parse an entry of `spreads`: a number, [low, high], or either as { factor = ... }."""
    if name not in Airframe.model_fields:
        hint = suggest_nearest(name, Airframe.model_fields)
        raise HoverpilotError(f"spreads: an airframe has no {name[:40]!r}; {hint}")
    is_factor = isinstance(entry, dict)
    minimum, maximum = (MIN_FACTOR, MAX_FACTOR) if is_factor else get_field_limits(name)
    bounds = entry.get("factor") if is_factor and len(entry) == 1 else entry
    match bounds:
        case [int() | float() as low, int() | float() as high] if minimum <= low <= high <= maximum:
            return RandomizationRange((name,), low, high, is_factor)
        case int() | float() as value if minimum <= value <= maximum:
            return RandomizationRange((name,), value, value, is_factor)
    syntax = "{ factor = [low, high] }" if is_factor else "[low, high]"
    raise HoverpilotError(
        f"spreads: give {name} as {syntax}, rising, from {minimum:g} to {maximum:g}."
    )


class SimOptions(Options):
    scenario: ScenarioName | None = None
    """The aircraft, air and starts (default: calm; to train, varied for gains, else wide)."""
    airframe: Path | None = None
    """An airframe file from `calibrate`, in place of the default aircraft."""
    wind_mps: Annotated[float, Field(ge=0, le=30)] | None = None
    """Steady wind of up to this speed, in place of the scenario's."""
    gust_mps: Annotated[float, Field(ge=0, le=10)] | None = None
    """The standard deviation of gusts, in place of the scenario's."""
    start: Annotated[dict[str, Any], Table] = {}
    """Changes to the scenario's starts, such as height_m = [3, 8] or attitude = "level"."""
    spreads: Annotated[dict[str, Any], Table] = {}
    """Extra randomization: delay_s = [0, 0.06], or servo_lag_s = { factor = [0.5, 2] }."""

    @model_validator(mode="after")
    def _check_conditions(self) -> Self:
        self._apply_overrides(())
        return self

    def get_condition_overrides(self) -> dict[str, Any]:
        """Return those of `CONDITION_FIELDS` that are set, as JSON values."""
        return self.model_dump(mode="json", include=set(CONDITION_FIELDS), exclude_defaults=True)

    def inherit_conditions(self, inherited: Mapping[str, Any]) -> Self:
        """Return a copy that takes its unset `CONDITION_FIELDS` from `inherited`.

        `inherited` is a result of `get_condition_overrides`. Tables are merged key by key.
        """
        merged = dict(inherited)
        for name, value in self.get_condition_overrides().items():
            if isinstance(value, dict):
                merged[name] = inherited.get(name, {}) | value
            else:
                merged[name] = value
        return self.model_copy(update=merged)

    def load_twin(self) -> Twin | None:
        """Read the airframe file, or return None if none is set."""
        return read_twin(self.airframe) if self.airframe else None

    def get_channel_map(self, twin: Twin | None = None) -> ChannelOptions:
        """Return the airframe file's channel map, overridden by explicit channel options."""
        twin = twin or self.load_twin()
        stored = twin.channels.model_dump() if twin else {}
        overrides = self.model_dump(
            include=self.model_fields_set & set(ChannelOptions.model_fields)
        )
        return ChannelOptions.parse(stored | overrides)

    def build_scenario(self, default: ScenarioName, twin: Twin | None = None) -> Scenario:
        """Build the selected scenario, or else `default`, around `twin` or the airframe file."""
        twin = twin or self.load_twin()
        name = self.scenario or default
        if twin is None:
            return self._apply_overrides(scenario(name))
        return self._apply_overrides(scenario(name, twin.airframe, twin.get_randomization_ranges()))

    def _apply_overrides(self, base_scenario: Scenario) -> Scenario:
        """Validate `CONDITION_FIELDS`, and apply them to each component of `base_scenario`."""
        start_overrides = _StartOverrides.parse(self.start, "start")
        extra_ranges = tuple(
            _parse_randomization_range(name, entry) for name, entry in self.spreads.items()
        )
        wind_overrides = self.model_dump(include={"wind_mps", "gust_mps"}, exclude_none=True)
        return tuple(
            replace(
                conditions,
                start=start_overrides.apply_to(conditions.start),
                randomization_ranges=conditions.randomization_ranges + extra_ranges,
                **wind_overrides,
            )
            for conditions in base_scenario
        )
