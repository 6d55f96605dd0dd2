"""A comparison as JSON values, for `compare --json`."""

from dataclasses import asdict
from statistics import fmean, stdev
from typing import Any

from hoverpilot.lab.experiments.comparison import Comparison
from hoverpilot.lab.experiments.run_metrics import COMMIT_KEY, MeasuredRun
from hoverpilot.lab.experiments.variants import Variant, find_differing_settings
from hoverpilot.learn.evaluation_task import get_evaluated_task, get_flight_settings
from hoverpilot.sim.options import SimOptions

COMPARISON_FORMAT = 1


def serialize_shared_task(comparison: Comparison) -> dict[str, Any] | None:
    """Return the `source` and `settings` of the evaluated task, or None without a scenario."""
    if not comparison.options.scenario:
        return None
    run = comparison.reference
    task = get_evaluated_task(run.task, run.config["policy_preset"])
    options = SimOptions.parse_known_fields(run.config, run.directory)
    settings = get_flight_settings(task, options.get_condition_overrides())
    settings |= options.model_dump(mode="json", include={"airframe"}, exclude_none=True)
    return {"source": str(run.directory), "settings": settings}


def summarize_metric(variant: Variant, metric_name: str) -> dict[str, Any]:
    """Return the `mean` and `std` across seeds. `std` is None for a single seed."""
    values = variant.get_metric_values(metric_name)
    return {"mean": fmean(values), "std": stdev(values) if len(values) > 1 else None}


def serialize_run(member: MeasuredRun) -> dict[str, Any]:
    run = member.run
    return {
        "source": str(run.directory),
        "started": run.provenance.get("started", ""),
        "commit": member.settings[COMMIT_KEY],
        "sim": run.config["sim"],
        "seed": run.config["seed"],
        "steps": run.steps,
        "measures": member.metrics,
        "std_within_run": member.within_run_std,
    }


def serialize_comparison(comparison: Comparison) -> dict[str, Any]:
    """Return the JSON document that `compare --json` prints."""
    all_members = [member for variant in comparison.variants for member in variant.members]
    differing_names = find_differing_settings(all_members)
    variants = {
        variant.name: {
            "settings": {name: variant.members[0].settings.get(name) for name in differing_names},
            "measures": {
                name: summarize_metric(variant, name) for name in variant.members[0].metrics
            },
            "runs": [serialize_run(member) for member in variant.members],
        }
        for variant in comparison.variants
    }
    return {
        "format": COMPARISON_FORMAT,
        "scenario": comparison.options.scenario,
        "task": serialize_shared_task(comparison),
        "measure": comparison.metric_name,
        "baseline": comparison.baseline,
        "upper_bound": comparison.upper_bound,
        "variants": variants,
        "comparisons": [asdict(result) for result in comparison.baseline_comparisons],
        "effects": [asdict(effect) for effect in comparison.effects],
        "warnings": comparison.warnings,
    }
