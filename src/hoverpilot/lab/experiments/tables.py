"""A comparison as text tables."""

from hoverpilot.lab.experiments.comparison import Comparison
from hoverpilot.lab.experiments.contrasts import BaselineComparison, Verdict
from hoverpilot.lab.experiments.run_metrics import FINAL_FRACTION, MeasuredRun
from hoverpilot.lab.experiments.serialization import (
    serialize_run,
    serialize_shared_task,
    summarize_metric,
)
from hoverpilot.lab.experiments.setting_tables import format_setting
from hoverpilot.lab.experiments.variants import Variant
from hoverpilot.learn.confidence_intervals import get_number_format
from hoverpilot.learn.evaluation_task import describe_task
from hoverpilot.task.metrics import METRICS, format_metric, get_metric_label
from hoverpilot.view.tables import format_table

_SUMMARY_METRICS = ("survival_rate", "radial_p95_m", "altitude_p95_m", "stick_change_mean")
_ISO_DATE_LENGTH = len("YYYY-MM-DD")


def describe_metric_source(comparison: Comparison) -> str:
    """Return a phrase that names the flights on which the ranking metric was measured."""
    if scenario := comparison.options.scenario:
        return f"held-out aircraft in {scenario}"
    training_metrics = comparison.variants[0].members[0].run.get_metric_group("flight")
    if comparison.metric_name in training_metrics or comparison.metric_name == "survival_rate":
        return f"the last {FINAL_FRACTION:.0%} of training, with its exploration noise"
    return "its last evaluation"


def format_metric_title(metric_name: str) -> str:
    """Return the metric's label, followed by its unit in parentheses if it has one."""
    label = get_metric_label(metric_name)
    if metric_name not in METRICS:
        return label
    unit = METRICS[metric_name].format_string.partition("}")[2].strip()
    return f"{label} ({unit})" if unit else label


def _format_mean_and_std(metric_name: str, mean: float, std: float | None) -> str:
    number_format = get_number_format(metric_name)
    if std is None:
        return f"{mean:{number_format}}"
    return f"{mean:{number_format}} +- {std:{number_format}}"


def _is_crash_placeholder(member: MeasuredRun, metric_name: str) -> bool:
    """Return whether the metric's value only signifies that the aircraft crashed."""
    return format_metric(metric_name, member.metrics) == "crashed"


def _format_run_row(member: MeasuredRun, variant_name: str, metric_name: str) -> list[str]:
    run = serialize_run(member)
    if _is_crash_placeholder(member, metric_name):
        value = "crashed"
    else:
        std = member.within_run_std.get(metric_name)
        value = _format_mean_and_std(metric_name, member.metrics[metric_name], std)
    date = run["started"][:_ISO_DATE_LENGTH]
    steps = f"{run['steps']:,}"
    return [run["source"], date, run["commit"], variant_name, str(run["seed"]), steps, value]


def _format_runs_table(comparison: Comparison) -> str:
    metric_title = format_metric_title(comparison.metric_name)
    rows = [["source", "started", "commit", "variant", "seed", "steps", metric_title]]
    for variant in comparison.variants:
        for member in variant.members:
            rows.append(_format_run_row(member, variant.name, comparison.metric_name))
    heading = f"Each run, on {describe_metric_source(comparison)}"
    if not comparison.options.scenario:
        heading += " (mean +- standard deviation within the run)"
    return f"{heading}:\n{format_table(rows)}"


def _format_variant_metric(variant: Variant, metric_name: str) -> str:
    """Format the mean across seeds, or the number of crashed runs if there are any."""
    crash_count = sum(_is_crash_placeholder(member, metric_name) for member in variant.members)
    if crash_count:
        return f"{crash_count} of {len(variant.members)} crashed"
    return _format_mean_and_std(metric_name, **summarize_metric(variant, metric_name))


def _format_variants_table(comparison: Comparison) -> str:
    metric_names = dict.fromkeys([*_SUMMARY_METRICS, comparison.metric_name])
    rows = [["variant", "seeds", *map(format_metric_title, metric_names)]]
    for variant in comparison.variants:
        cells = [_format_variant_metric(variant, name) for name in metric_names]
        rows.append([variant.name, str(len(variant.members)), *cells])
    return f"Each variant (mean +- standard deviation across seeds):\n{format_table(rows)}"


def _format_recovered_fraction(result: BaselineComparison, upper_bound: str) -> str:
    if result.variant == upper_bound:
        return "(the bound)"
    return result.share.format_interval(".0%") if result.share else "undefined"


def _format_baseline_table(comparison: Comparison) -> str:
    """Return the table of each variant's difference from the baseline, with its notes."""
    results = comparison.baseline_comparisons
    upper_bound = comparison.upper_bound
    if not results:
        return f"These runs are seeds of one variant, so they are {Verdict.NOT_DISTINGUISHABLE}."
    rows = [["variant", "difference", "verdict"]]
    if upper_bound:
        rows[0].append("share recovered")
    for result in results:
        difference = result.difference.format_interval(get_number_format(comparison.metric_name))
        row = [result.variant, difference, str(result.verdict)]
        if upper_bound:
            row.append(_format_recovered_fraction(result, upper_bound))
        rows.append(row)
    metric_title = format_metric_title(comparison.metric_name)
    lines = [
        f"Against {comparison.baseline}, in {metric_title}, with 95% intervals:",
        format_table(rows),
    ]
    if any(result.difference.low is None for result in results):
        lines.append("One seed gives no variance across seeds; train three or more.")
    if upper_bound and any(
        result.share is None and result.variant != upper_bound for result in results
    ):
        lines.append(
            f"The share is undefined: {upper_bound} is not shown to beat {comparison.baseline}."
        )
    return "\n".join(lines)


def _format_effects_table(comparison: Comparison) -> str:
    rows = [["factor", "from", "to", "effect", "verdict"]]
    for effect in comparison.effects:
        difference = effect.difference.format_interval(get_number_format(comparison.metric_name))
        levels = map(format_setting, (effect.against, effect.level))
        rows.append([effect.factor, *levels, difference, str(effect.verdict)])
    return f"Each factor, averaged over the others:\n{format_table(rows)}"


def format_comparison(comparison: Comparison) -> str:
    """Return the text that `compare` prints."""
    sections = [
        _format_runs_table(comparison),
        _format_variants_table(comparison),
        _format_baseline_table(comparison),
    ]
    if comparison.effects:
        sections.append(_format_effects_table(comparison))
    if task := serialize_shared_task(comparison):
        sections.append(f"Each run flew {describe_task(task['source'], task['settings'])}.")
    if comparison.warnings:
        sections.append("\n".join(f"WARNING: {warning}" for warning in comparison.warnings))
    return "\n\n".join(sections)
