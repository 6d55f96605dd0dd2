"""The airframe file: a digital twin of one aircraft, with the uncertainty of each parameter."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import tomlkit
from pydantic import Field, model_validator

from hoverpilot.errors import HoverpilotError, suggest_nearest
from hoverpilot.flight.channels import ChannelOptions, convert_throttle_to_control
from hoverpilot.sim.airframe import NAMED_AIRFRAMES, Airframe, get_field_limits
from hoverpilot.sim.conditions import CONTROL_POWER_FIELDS, DAMPING_FIELDS, RandomizationRange
from hoverpilot.support.files import normalize_keys, read_toml, write_text
from hoverpilot.support.options import Options

FORMAT_VERSION = 2
_FIELD_NAMES = list(Airframe.model_fields)
_FORMAT_2_FIELDS = _FIELD_NAMES[_FIELD_NAMES.index("fuselage_drag_ratio") :]
RANGE_STANDARD_DEVIATIONS = 2.0
"""The half-width of a randomization range, in standard deviations."""

# A fit's uncertainty excludes model error, so each range has a minimum factor or half-width.
MIN_FACTORS = {
    **dict.fromkeys(CONTROL_POWER_FIELDS, 1.3),
    **dict.fromkeys(DAMPING_FIELDS, 1.5),
    **dict.fromkeys(("servo_lag_s", "motor_lag_s", "side_drag_per_s", "axial_drag_per_s"), 1.4),
}
MIN_HALF_WIDTHS = {
    "aileron_trim": 0.05,
    "elevator_trim": 0.025,
    "rudder_trim": 0.025,
    "hover_throttle": 0.025,
    "delay_s": 0.015,
    "weathervane_dps2_per_mps": 0.5,
}
MIN_RELATIVE_HALF_WIDTH = 0.25
"""The minimum half-width of other fields, as a fraction of the value, from format 2 on."""
MAX_FACTOR = 4.0
DEFAULT_RANGES = {
    "jitter_s": (0.005, 0.005),
    "thrust_curve": (0.0, 1.0),
    "expo": (0.0, 0.2),
    "dead_band": (0.0, 0.03),
    "servo_rate_per_s": (3.0, 20.0),
    "cross_coupling": (-0.1, 0.1),
}
"""The ranges of these fields, unless the file specifies a value or an uncertainty."""
_TRIM_FIELDS = ("aileron_trim", "elevator_trim", "rudder_trim", "hover_throttle")
_MAX_TRIM = 0.92
"""A larger trim leaves no control margin."""
_TABLE_MODELS: dict[str, type[Options]] = {
    "airframe": Airframe,
    "uncertainty": Airframe,
    "channels": ChannelOptions,
}


class Twin(Options):
    """The contents of an airframe file."""

    airframe: Airframe = Airframe()
    uncertainty: dict[str, Annotated[float, Field(ge=0)]] = {}
    """One standard deviation for fields of the airframe, in their own units."""
    channels: ChannelOptions = ChannelOptions()

    @model_validator(mode="before")
    @classmethod
    def _normalize_tables(cls, values: Any) -> Any:
        """Normalize the spelling of each table's keys, and reject unknown keys."""
        tables = dict(values)
        for name, model in _TABLE_MODELS.items():
            if isinstance(tables.get(name), dict):
                tables[name] = normalize_keys(tables[name], f"The airframe file's [{name}]")
                fields = model.model_fields
                if unknown_keys := tables[name].keys() - fields.keys():
                    key = min(unknown_keys)
                    raise HoverpilotError(
                        f"The airframe file's [{name}] has no {key[:60]!r}; "
                        f"{suggest_nearest(key, fields)}"
                    )
        return tables

    @property
    def format(self) -> int:
        """The oldest file format version that can represent this twin."""
        return 1 if all(map(self._is_unspecified, _FORMAT_2_FIELDS)) else FORMAT_VERSION

    @property
    def hover_trim(self) -> list[float]:
        """The four controls for a hover, clamped to `_MAX_TRIM`."""
        controls = (
            self.airframe.aileron_trim,
            self.airframe.elevator_trim,
            convert_throttle_to_control(self.airframe.hover_throttle),
            self.airframe.rudder_trim,
        )
        return [min(max(control, -_MAX_TRIM), _MAX_TRIM) for control in controls]

    def get_randomization_ranges(self) -> tuple[RandomizationRange, ...]:
        """Return a range around each field of the airframe, omitting those that change nothing."""
        ranges = []
        for name, value in self.airframe:
            field_range = self._compute_range(name, value)
            if not field_range.low == field_range.high == value:
                ranges.append(field_range)
        return tuple(ranges)

    def _compute_range(self, name: str, value: float) -> RandomizationRange:
        """Return the randomization range of the field `name`, within the field's limits."""
        half_width = RANGE_STANDARD_DEVIATIONS * self.uncertainty.get(name, 0.0)
        minimum, maximum = get_field_limits(name)
        if name in MIN_FACTORS and value > 0:
            factor = math.exp(min(half_width / value, math.log(MAX_FACTOR)))
            factor = max(factor, MIN_FACTORS[name])
            low = max(1 / factor, minimum / value)
            high = min(factor, maximum / value)
            return RandomizationRange((name,), low, high, is_multiplicative=True)
        if name in DEFAULT_RANGES and self._is_unspecified(name):
            return RandomizationRange((name,), *DEFAULT_RANGES[name])
        if name in _TRIM_FIELDS:
            minimum = max(minimum, min(value, -_MAX_TRIM))
            maximum = max(value, _MAX_TRIM)
        elif name != "delay_s" and self.format > 1:
            half_width = max(half_width, MIN_RELATIVE_HALF_WIDTH * abs(value))
        half_width = max(half_width, MIN_HALF_WIDTHS.get(name, 0.0))
        return RandomizationRange(
            (name,), max(value - half_width, minimum), min(value + half_width, maximum)
        )

    def _is_unspecified(self, name: str) -> bool:
        """Return whether the field `name` has its default value and no uncertainty."""
        default = Airframe.model_fields[name].default
        return name not in self.uncertainty and getattr(self.airframe, name) == default


def read_twin(path: Path) -> Twin:
    """Read the airframe file at `path`, or return the entry of `NAMED_AIRFRAMES` of that name."""
    if str(path).lower() in NAMED_AIRFRAMES and not path.is_file():
        return Twin(airframe=NAMED_AIRFRAMES[str(path).lower()])
    return Twin.parse(read_toml(path, FORMAT_VERSION), path)


def write_twin(path: Path, twin: Twin, header_comments: Sequence[str]) -> None:
    """Write `header_comments`, then the explicitly set fields of `twin` with their descriptions."""
    lines = [*(f"# {comment}" for comment in header_comments), f"format = {twin.format}"]
    for title, table in (("channels", twin.channels), ("airframe", twin.airframe)):
        values = table.model_dump(mode="json", exclude_unset=table is twin.airframe)
        if values:
            lines += ["", f"[{title}]"]
        for name, value in values.items():
            lines.append(f"# {type(table).model_fields[name].description}")
            lines.append(tomlkit.dumps({name: value}).strip())
    if twin.uncertainty:
        lines += ["", f"# {Twin.model_fields['uncertainty'].description}", "[uncertainty]"]
        lines.append(tomlkit.dumps(twin.uncertainty).strip())
    write_text(path, "\n".join(lines) + "\n")
