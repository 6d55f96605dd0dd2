"""Differences between variants across seeds, with 95% confidence intervals.

The field names of `BaselineComparison` and `FactorEffect` are the JSON keys of `compare --json`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean
from typing import Any, NamedTuple

from hoverpilot.lab.experiments.sweep import Sweep
from hoverpilot.lab.experiments.variants import Variant
from hoverpilot.learn.confidence_intervals import (
    Estimate,
    estimate_contrast,
    estimate_recovered_fraction,
    get_number_format,
)
from hoverpilot.task.metrics import compute_ranking_key
from hoverpilot.task.options import TaskOptions


class Verdict(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    NOT_DISTINGUISHABLE = "not distinguishable"


class Contrast(NamedTuple):
    difference: Estimate
    verdict: Verdict


@dataclass(frozen=True)
class BaselineComparison:
    """One variant minus the baseline."""

    variant: str
    difference: Estimate
    verdict: Verdict
    share: Estimate | None
    """The recovered fraction of the upper bound's advantage, if that advantage is significant."""


@dataclass(frozen=True)
class FactorEffect:
    """One level of a factor minus its first level, averaged over the other factors."""

    factor: str
    level: Any
    against: Any
    """The factor's first level."""
    difference: Estimate
    verdict: Verdict


def compute_contrast(
    ranking_task: TaskOptions, *pairs: tuple[Variant, Variant], require_significance: bool = True
) -> Contrast:
    """Estimate the mean over `pairs` of the first variant's ranking metric minus the second's.

    The verdict is about the first variants. Unless `require_significance` is False, it is
    `NOT_DISTINGUISHABLE` whenever the confidence interval includes zero.
    """
    metric_name = ranking_task.get_ranking_metric() or ""
    first_samples = [first.get_metric_values(metric_name) for first, _ in pairs]
    second_samples = [second.get_metric_values(metric_name) for _, second in pairs]
    weight = 1 / len(pairs)
    difference = estimate_contrast(
        *((weight, sample) for sample in first_samples),
        *((-weight, sample) for sample in second_samples),
    )
    is_displayed = difference.is_nonzero_when_formatted(get_number_format(metric_name))
    if not is_displayed or (require_significance and not difference.excludes_zero):
        return Contrast(difference, Verdict.NOT_DISTINGUISHABLE)
    first_key, second_key = (
        compute_ranking_key(
            {"survival_rate": 1.0, metric_name: fmean(map(fmean, samples))}, ranking_task
        )
        for samples in (first_samples, second_samples)
    )
    return Contrast(difference, Verdict.BETTER if first_key < second_key else Verdict.WORSE)


def compute_factor_effects(
    variants: list[Variant], sweep: Sweep, ranking_task: TaskOptions
) -> Iterator[FactorEffect]:
    """Yield each level's effect, from the pairs of `variants` that differ only in its factor."""
    variants_by_levels = {
        repr(sweep.levels_by_variant[variant.name]): variant for variant in variants
    }
    for factor, (first_level, *other_levels) in sweep.get_factors().items():
        for level in other_levels:
            pairs = []
            for variant in variants:
                levels = sweep.levels_by_variant[variant.name]
                reference = variants_by_levels.get(repr(levels | {factor: first_level}))
                if levels[factor] == level and reference:
                    pairs.append((variant, reference))
            if pairs:
                contrast = compute_contrast(ranking_task, *pairs)
                yield FactorEffect(factor, level, first_level, *contrast)


def compare_with_baseline(
    variant: Variant, baseline: Variant, upper_bound: Variant | None, ranking_task: TaskOptions
) -> BaselineComparison:
    """Compare `variant` with `baseline` in the ranking metric of `ranking_task`.

    If `upper_bound` is significantly better than `baseline`, the result includes the fraction of
    that difference that `variant` recovers.
    """
    recovered_fraction = None
    if (
        upper_bound
        and variant is not upper_bound
        and compute_contrast(ranking_task, (upper_bound, baseline)).verdict == Verdict.BETTER
    ):
        metric_name = ranking_task.get_ranking_metric() or ""
        recovered_fraction = estimate_recovered_fraction(
            variant.get_metric_values(metric_name),
            baseline.get_metric_values(metric_name),
            upper_bound.get_metric_values(metric_name),
        )
    difference, verdict = compute_contrast(ranking_task, (variant, baseline))
    return BaselineComparison(variant.name, difference, verdict, recovered_fraction)


def find_inconsistent_results(
    variant: Variant, baseline: Variant, upper_bound: Variant | None, ranking_task: TaskOptions
) -> Iterator[str]:
    """Yield a warning if `variant` beats its upper bound, or its verdict conceals crashes."""
    if upper_bound:
        pair = (variant, upper_bound)
        mean_contrast = compute_contrast(ranking_task, pair, require_significance=False)
        if mean_contrast.verdict == Verdict.BETTER:
            relation = "beats" if mean_contrast.difference.excludes_zero else "on average beats"
            yield (
                f"{variant.name} {relation} its upper bound, {upper_bound.name}; check that the "
                "bound's settings are no worse, and that it has trained for enough timesteps."
            )
    survival_contrast = compute_contrast(TaskOptions(judge_by="survival_rate"), (variant, baseline))
    if (
        survival_contrast.verdict == Verdict.WORSE
        and compute_contrast(ranking_task, (variant, baseline)).verdict != Verdict.WORSE
    ):
        yield f"{variant.name} crashes more often than {baseline.name}."
