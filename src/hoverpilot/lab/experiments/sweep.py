"""The definition of a sweep: named variants and a grid of settings, crossed with seeds."""

import math
import re
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, model_validator

from hoverpilot.errors import HoverpilotError, suggest_nearest
from hoverpilot.lab.experiments.setting_tables import (
    SettingTable,
    flatten_settings,
    format_setting,
    merge_settings,
    normalize_settings,
)
from hoverpilot.sim.conditions import ScenarioName
from hoverpilot.support.files import read_json, read_toml
from hoverpilot.support.options import Options, Seed

SWEEP_FORMAT = 1
MAX_RUN_COUNT = 1000
SWEEP_FILE = "sweep.json"
"""The file in a sweep's output directory that stores its `Sweep`."""
VARIANT_FACTOR = "variant"
"""The factor whose levels are the names in `Sweep.variants`."""


class SweepRun(NamedTuple):
    variant_name: str
    seed: int


class Sweep(Options):
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1)] = (0, 1, 2)
    scenarios: tuple[ScenarioName, ...] = ()
    """The scenarios in which each trained policy is evaluated."""
    baseline: str | None = None
    """The variant that the others are compared with (default: the first)."""
    upper_bound: str | None = None
    """A variant that no other should outperform."""
    settings: SettingTable = {}
    """Training settings for every variant."""
    variants: dict[str, SettingTable] = {}
    """Each variant's overrides of `settings`."""
    grid: SettingTable = {}
    """Lists of values. Every combination is a variant, or is crossed with each of `variants`."""

    def get_factors(self) -> dict[str, list[Any]]:
        """Return the levels of each factor, with dotted names such as `reward.position`."""
        variant_factor = {VARIANT_FACTOR: list(self.variants)} if self.variants else {}
        return variant_factor | flatten_settings(normalize_settings(self.grid, "[grid]"))

    @cached_property
    def levels_by_variant(self) -> dict[str, dict[str, Any]]:
        """The level of each factor, for every combination of levels, by variant name."""
        factors = self.get_factors()
        combinations = [
            dict(zip(factors, levels, strict=True)) for levels in product(*factors.values())
        ]
        return {_format_variant_name(levels): levels for levels in combinations}

    def list_runs(self) -> dict[str, SweepRun]:
        """Return the runs by directory name, in seed order so that a partial sweep is balanced."""
        return {
            f"{variant_name}-seed{seed}": SweepRun(variant_name, seed)
            for seed in self.seeds
            for variant_name in self.levels_by_variant
        }

    def get_variant_overrides(self, variant_name: str) -> SettingTable:
        """Return the settings that the variant's table and its grid levels set."""
        levels = dict(self.levels_by_variant[variant_name])
        table_name = levels.pop(VARIANT_FACTOR, None)
        overrides = normalize_settings(
            self.variants.get(table_name, {}), f"[variants.{table_name}]"
        )
        for factor, level in levels.items():
            setting, _, key = factor.partition(".")
            overrides = merge_settings(overrides, {setting: {key: level} if key else level})
        return overrides

    def get_variant_settings(self, variant_name: str) -> SettingTable:
        """Return the shared settings with the variant's overrides applied."""
        shared_settings = normalize_settings(self.settings, "[settings]")
        return merge_settings(shared_settings, self.get_variant_overrides(variant_name))

    @model_validator(mode="after")
    def _validate_factors(self) -> Self:
        """Reject an empty or oversized sweep, duplicate names or seeds, and an unknown baseline."""
        factors = self.get_factors()
        if not factors:
            raise HoverpilotError("A sweep needs something to vary; add [variants.NAME] or [grid].")
        uses_reserved_name = VARIANT_FACTOR in normalize_settings(self.grid, "[grid]")
        for factor, levels in factors.items():
            if not isinstance(levels, list) or not levels or uses_reserved_name:
                raise HoverpilotError(f"[grid]: give {factor} as a setting's list of values.")
        variant_count = math.prod(map(len, factors.values()))
        if len(self.seeds) * variant_count > MAX_RUN_COUNT:
            raise HoverpilotError(f"A sweep has at most {MAX_RUN_COUNT:,} runs; split this one.")
        variant_names = list(self.levels_by_variant)
        if len(variant_names) < variant_count:
            raise HoverpilotError("[grid] has two values that give one name; remove one.")
        if len(set(self.seeds)) < len(self.seeds):
            raise HoverpilotError("seeds names a seed twice; remove one.")
        if any("seed" in self.get_variant_settings(name) for name in variant_names):
            raise HoverpilotError("A sweep takes its seeds from `seeds = [...]`; remove `seed`.")
        for name in (self.baseline, self.upper_bound):
            if name:
                find_variant_name(name, variant_names)
        return self


def _format_variant_name(levels: dict[str, Any]) -> str:
    """Return a name that is valid as a directory name, such as `mlp_gamma-0.9`."""
    parts = []
    for factor, level in levels.items():
        if factor == VARIANT_FACTOR:
            parts.append(level)
        else:
            parts.append(re.sub(r"[^\w.-]+", "-", f"{factor}-{format_setting(level)}").strip(".-"))
    return "_".join(parts)


def find_variant_name(requested_name: str, variant_names: list[str]) -> str:
    """Return the member of `variant_names` that equals `requested_name`, ignoring case."""
    for name in variant_names:
        if name.casefold() == requested_name.strip().casefold():
            return name
    suggestion = suggest_nearest(requested_name, variant_names)
    raise HoverpilotError(f"There is no variant {requested_name!r}; {suggestion}")


def read_sweep(path: Path) -> Sweep:
    """Read a user's TOML sweep file."""
    return Sweep.parse(read_toml(path, SWEEP_FORMAT), path)


def read_stored_sweep(output_directory: Path) -> Sweep:
    """Read the sweep that produced `output_directory`."""
    path = output_directory / SWEEP_FILE
    return Sweep.parse_known_fields(read_json(path), path)
