"""Estimates with 95% confidence intervals, from samples with one value for each training run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

from hoverpilot.task.metrics import METRICS

type Sample = Sequence[float]

LOWER_QUANTILE = 0.025
UPPER_QUANTILE = 0.975
_INITIAL_BRACKET_STEP = 0.01


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval. The bounds are None if the sample is too small."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high

    def is_nonzero_when_formatted(self, format_spec: str) -> bool:
        """Return whether the value is nonzero at the precision of `format_spec`.

        Rounding errors on a locked axis can be statistically significant but negligible.
        """
        return format(abs(self.value), format_spec) != format(0, format_spec)

    def format_interval(self, format_spec: str) -> str:
        """Return text such as "+0.10 [-0.05, +0.25]"."""
        signed_spec = f"+z{format_spec}"
        bounds = "no interval"
        if self.low is not None:
            bounds = f"{self.low:{signed_spec}}, {self.high:{signed_spec}}"
        return f"{self.value:{signed_spec}} [{bounds}]"


def get_number_format(metric_name: str) -> str:
    """Return the format spec of a metric, such as ".3f", without its sign and unit."""
    template = METRICS[metric_name].format_string if metric_name in METRICS else "{:.4f}"
    return template.partition(":")[2].partition("}")[0].lstrip("+")


def estimate_contrast(*terms: tuple[float, Sample]) -> Estimate:
    """Estimate a weighted sum of means from (weight, sample) `terms`.

    The interval is Welch's, so the samples may have unequal variances.
    """
    value = float(sum(weight * np.mean(sample) for weight, sample in terms))
    sample_sizes = np.array([len(sample) for _, sample in terms])
    if sample_sizes.min() < 2:
        return Estimate(value)
    weighted_variances = [weight**2 * np.var(sample, ddof=1) for weight, sample in terms]
    term_variances = np.array(weighted_variances) / sample_sizes
    variance = term_variances.sum()
    if not variance:
        return Estimate(value, value, value)
    degrees_of_freedom = 1 / ((term_variances / variance) ** 2 / (sample_sizes - 1)).sum()
    margin = float(stdtrit(degrees_of_freedom, UPPER_QUANTILE) * np.sqrt(variance))
    return Estimate(value, value - margin, value + margin)


def estimate_difference(sample: Sample, baseline: Sample) -> Estimate:
    """Estimate the mean of `sample` minus the mean of `baseline`."""
    return estimate_contrast((1, sample), (-1, baseline))


def estimate_recovered_fraction(sample: Sample, baseline: Sample, bound: Sample) -> Estimate | None:
    """Estimate (sample - baseline) / (bound - baseline), in terms of their means.

    The interval is Fieller's: every fraction that a t-test does not reject. It is finite only if
    the denominator's interval excludes zero; otherwise the result is None.
    """
    denominator = estimate_difference(bound, baseline)
    if not denominator.excludes_zero:
        return None
    fraction = estimate_difference(sample, baseline).value / denominator.value
    if len(sample) < 2:
        return Estimate(fraction)

    def compute_rejection_margin(candidate: float) -> float:
        """Return a value that is positive if the samples reject the fraction `candidate`."""
        residual = estimate_contrast((1, sample), (candidate - 1, baseline), (-candidate, bound))
        return max(residual.low or 0.0, -(residual.high or 0.0))

    def find_interval_bound(step: float) -> float:
        """Bracket and solve for the interval's bound in the direction of `step`."""
        while compute_rejection_margin(fraction + step) <= 0:
            step *= 2
        return float(brentq(compute_rejection_margin, fraction, fraction + step))

    if compute_rejection_margin(fraction) >= 0:  # the samples have zero variance
        return Estimate(fraction, fraction, fraction)
    low = find_interval_bound(-_INITIAL_BRACKET_STEP)
    high = find_interval_bound(_INITIAL_BRACKET_STEP)
    return Estimate(fraction, low, high)
