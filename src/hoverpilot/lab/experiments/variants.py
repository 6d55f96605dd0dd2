"""Grouping of measured runs into variants: sets of runs that should differ only in their seed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hoverpilot.errors import HoverpilotError, suggest_nearest
from hoverpilot.lab.experiments.run_metrics import COMMIT_KEY, IGNORED_SETTINGS, MeasuredRun
from hoverpilot.lab.experiments.setting_tables import (
    flatten_settings,
    format_setting,
    is_setting_included,
)
from hoverpilot.lab.experiments.sweep import Sweep
from hoverpilot.learn.presets import LIVE_DEFAULTS
from hoverpilot.learn.settings import Settings


@dataclass(frozen=True)
class Variant:
    name: str
    members: list[MeasuredRun]
    varied_settings: frozenset[str]
    """The settings in which it is intended to differ from other variants."""

    def get_metric_values(self, metric_name: str) -> list[float]:
        return [member.metrics[metric_name] for member in self.members]


def find_differing_settings(members: Sequence[MeasuredRun]) -> list[str]:
    """Return the settings that differ among `members`, each before those whose default it sets."""
    first_settings = members[0].settings
    differing_names = [
        name
        for name in {name for member in members for name in member.settings}
        if any(member.settings.get(name) != first_settings.get(name) for member in members)
    ]
    return sorted(
        differing_names,
        key=lambda name: (name != "policy_preset", name == COMMIT_KEY, name in LIVE_DEFAULTS, name),
    )


def group_by_sweep(members: Sequence[MeasuredRun], sweep: Sweep) -> list[Variant]:
    """Group `members` into the variants of `sweep`, in the sweep's order."""
    sweep_runs = sweep.list_runs()
    groups = defaultdict(list)
    for member in members:
        groups[sweep_runs[member.run.directory.resolve().name].variant_name].append(member)
    return [
        Variant(name, groups[name], frozenset(flatten_settings(sweep.get_variant_overrides(name))))
        for name in sweep.levels_by_variant
        if name in groups
    ]


def group_by_settings(
    members: Sequence[MeasuredRun], varied_settings: frozenset[str]
) -> list[Variant]:
    """Group `members` by the values of `varied_settings`, or of all settings if that is empty.

    A variant's name includes only the settings that are needed to distinguish it.
    """
    names = [""] * len(members)
    for setting in find_differing_settings(members):
        if varied_settings and not is_setting_included(varied_settings, setting):
            continue
        if not varied_settings and setting == COMMIT_KEY:
            continue
        prefix = "" if setting == "policy_preset" else f"{setting}="
        extended_names = [
            f"{name} {prefix}{format_setting(member.settings.get(setting))}".strip()
            for name, member in zip(names, members, strict=True)
        ]
        if len(set(extended_names)) > len(set(names)):
            names = extended_names
    groups = defaultdict(list)
    for name, member in zip(names, members, strict=True):
        groups[name or member.settings["policy_preset"]].append(member)
    return [Variant(name, group, frozenset()) for name, group in groups.items()]


def remove_duplicate_runs(variant: Variant, warnings: list[str]) -> Variant:
    """Remove runs with another's seed and metrics, which would understate the variance."""
    distinct_members: dict[object, MeasuredRun] = {}
    for member in variant.members:
        key = (member.run.config["seed"], *member.metrics.values())
        original = distinct_members.setdefault(key, member)
        if original is not member:
            warnings.append(
                f"{member.run.directory} repeats {original.run.directory}, so it is excluded."
            )
    return replace(variant, members=list(distinct_members.values()))


def parse_setting_names(arguments: Sequence[str]) -> frozenset[str]:
    """Normalize and validate the values of `--vary`."""
    names = frozenset(argument.strip().lower().replace("-", "_") for argument in arguments)
    valid_names = frozenset({COMMIT_KEY, *Settings.get_fields()} - IGNORED_SETTINGS)
    for name in sorted(names):
        if not is_setting_included(valid_names, name):
            suggestion = suggest_nearest(name, valid_names)
            raise HoverpilotError(f"--vary cannot be {name!r}; {suggestion}")
    return names
