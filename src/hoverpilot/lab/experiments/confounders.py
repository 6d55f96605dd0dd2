"""Warnings about unintended differences between runs, found in the settings that they saved."""

from collections.abc import Iterator, Sequence

from hoverpilot.lab.experiments.run_metrics import MeasuredRun
from hoverpilot.lab.experiments.setting_tables import format_setting, is_setting_included
from hoverpilot.lab.experiments.variants import Variant, find_differing_settings
from hoverpilot.learn.evaluation_task import FLIGHT_SETTINGS
from hoverpilot.sim.conditions import ScenarioName

_TRAINING_CONDITIONS = ("sim", "scenario", "airframe", "episode_s", *FLIGHT_SETTINGS)
"""Settings that affect the metrics of training, but not those of an evaluation in a scenario."""


def _format_differences(settings: Sequence[str], members: Sequence[MeasuredRun]) -> str:
    """Format each of `settings` with its distinct values, as in `gamma (0.9 vs 0.99)`."""
    descriptions = []
    for setting in settings:
        values = dict.fromkeys(format_setting(member.settings.get(setting)) for member in members)
        descriptions.append(f"{setting} ({' vs '.join(values)})")
    return ", ".join(descriptions)


def find_differences_within_variant(variant: Variant) -> Iterator[str]:
    """Yield a warning for each run whose settings differ from the variant's most common ones."""
    all_settings = [member.settings for member in variant.members]
    typical = max(variant.members, key=lambda member: all_settings.count(member.settings))
    for member in variant.members:
        if differing_names := find_differing_settings([member, typical]):
            yield (
                f"{member.run.directory} differs from {typical.run.directory}, of the same "
                f"variant, in {_format_differences(differing_names, [member, typical])}."
            )


def find_differences_from_baseline(
    variant: Variant,
    baseline: Variant,
    varied_settings: frozenset[str],
    scenario: ScenarioName | None,
) -> Iterator[str]:
    """Yield warnings about unintended differences, and about metrics from different tasks.

    If neither `varied_settings` nor the sweep declares a difference, the first one is intended.
    """
    members = variant.members + baseline.members
    subject = f"{variant.name} and {baseline.name}"
    differing_names = find_differing_settings(members)
    declared_names = varied_settings | variant.varied_settings | baseline.varied_settings
    intended_names = declared_names or differing_names[:1]
    unintended_names = [
        name for name in differing_names if not is_setting_included(intended_names, name)
    ]
    if unintended_names:
        yield (
            f"{subject} also differ in {_format_differences(unintended_names, members)}; make "
            "these equal, or name them with --vary if they are part of the variant."
        )
    task_settings = ["control_mode"] if scenario else ["control_mode", *_TRAINING_CONDITIONS]
    task_names = [name for name in differing_names if is_setting_included(task_settings, name)]
    if task_names:
        hint = "" if "control_mode" in task_names else " Evaluate them with --scenario."
        differences = _format_differences(task_names, members)
        yield f"{subject} were not measured on the same task: {differences}.{hint}"
