"""The pipeline of `compare`: find the runs, measure them, group them and contrast the groups."""

from dataclasses import dataclass
from typing import Literal

from hoverpilot.errors import HoverpilotError
from hoverpilot.lab.experiments.confounders import (
    find_differences_from_baseline,
    find_differences_within_variant,
)
from hoverpilot.lab.experiments.contrasts import (
    BaselineComparison,
    FactorEffect,
    compare_with_baseline,
    compute_factor_effects,
    find_inconsistent_results,
)
from hoverpilot.lab.experiments.options import CompareArguments
from hoverpilot.lab.experiments.run_discovery import find_runs, select_finished_runs
from hoverpilot.lab.experiments.run_metrics import MeasuredRun, measure_run
from hoverpilot.lab.experiments.setting_tables import is_setting_included
from hoverpilot.lab.experiments.sweep import Sweep, find_variant_name
from hoverpilot.lab.experiments.variants import (
    Variant,
    find_differing_settings,
    group_by_settings,
    group_by_sweep,
    parse_setting_names,
    remove_duplicate_runs,
)
from hoverpilot.task.options import TaskOptions
from hoverpilot.view.runs import SavedRun, read_run


@dataclass(frozen=True)
class Comparison:
    options: CompareArguments
    ranking_task: TaskOptions
    """The task whose `judge_by` defines the ranking metric."""
    variants: list[Variant]
    baseline: str
    upper_bound: str | None
    baseline_comparisons: list[BaselineComparison]
    effects: list[FactorEffect]
    warnings: list[str]
    reference: SavedRun
    """The run whose task every policy flies, if `options` name a scenario."""

    @property
    def metric_name(self) -> str:
        return self.ranking_task.get_ranking_metric() or ""


def _group_runs(
    members: list[MeasuredRun],
    sweep: Sweep | None,
    varied_settings: frozenset[str],
    warnings: list[str],
) -> tuple[list[Variant], Sweep | None]:
    """Return the variants, and `sweep` if they are that sweep's variants.

    The runs of a sweep are regrouped if `varied_settings` has a setting that its variants set.
    """
    differing_names = find_differing_settings(members)
    for name in sorted(varied_settings):
        if not any(is_setting_included([name], setting) for setting in differing_names):
            warnings.append(f"--vary {name} changes nothing: it is the same in all these runs.")
    if sweep:
        variants = group_by_sweep(members, sweep)
        swept_names = {name for variant in variants for name in variant.varied_settings}
        if not any(is_setting_included(varied_settings, name) for name in swept_names):
            return variants, sweep
    return group_by_settings(members, varied_settings), None


def _select_variant(
    role: Literal["baseline", "upper_bound"],
    variants: list[Variant],
    options: CompareArguments,
    sweep: Sweep | None,
) -> Variant | None:
    """Return the variant that `options` give `role`, or else the sweep's if it is in `variants`."""
    variants_by_name = {variant.name: variant for variant in variants}
    if requested_name := getattr(options, role):
        return variants_by_name[find_variant_name(requested_name, list(variants_by_name))]
    if sweep and (declared_name := getattr(sweep, role)):
        return variants_by_name.get(find_variant_name(declared_name, list(sweep.levels_by_variant)))
    return None


def compare_runs(options: CompareArguments) -> Comparison:
    """Compare each variant in `options.runs` with the baseline."""
    varied_settings = parse_setting_names(options.vary)
    warnings: list[str] = []
    directories, sweep = find_runs(options.runs)
    if sweep:
        directories = select_finished_runs(directories, warnings)
    if not directories:
        raise HoverpilotError("There is no finished run to compare; run the sweep first.")

    reference = read_run(directories[0])
    judge_by = options.measure or reference.task.judge_by or "radial_p95_m"
    ranking_task = TaskOptions.parse(reference.task.model_dump() | {"judge_by": judge_by})
    members = [
        measure_run(directory, options.scenario, ranking_task, reference)
        for directory in directories
    ]
    for member in members:
        if not member.run.summary:
            warnings.append(f"{member.run.directory} was stopped at {member.run.steps:,} steps.")

    variants, sweep = _group_runs(members, sweep, varied_settings, warnings)
    variants = [remove_duplicate_runs(variant, warnings) for variant in variants]
    upper_bound = _select_variant("upper_bound", variants, options, sweep)
    baseline = _select_variant("baseline", variants, options, sweep)
    if baseline is None:
        baseline = next((other for other in variants if other is not upper_bound), variants[0])

    baseline_comparisons = []
    for variant in variants:
        warnings += find_differences_within_variant(variant)
        if variant is not baseline:
            warnings += find_differences_from_baseline(
                variant, baseline, varied_settings, options.scenario
            )
            baseline_comparisons.append(
                compare_with_baseline(variant, baseline, upper_bound, ranking_task)
            )
        warnings += find_inconsistent_results(variant, baseline, upper_bound, ranking_task)
    effects = []
    if sweep and sweep.grid:
        effects = list(compute_factor_effects(variants, sweep, ranking_task))
    return Comparison(
        options=options,
        ranking_task=ranking_task,
        variants=variants,
        baseline=baseline.name,
        upper_bound=upper_bound.name if upper_bound else None,
        baseline_comparisons=baseline_comparisons,
        effects=effects,
        warnings=warnings,
        reference=reference,
    )
