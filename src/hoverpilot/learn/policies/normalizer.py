"""Standardization of inputs by their running mean and variance."""

from typing import Self

import torch
from torch import Tensor, nn

from hoverpilot.learn.policies.weight_transfer import IndexMapping

MAX_STANDARD_SCORE = 10.0


class Normalizer(nn.Module):
    """Maps each column to zero mean and unit variance. Only `update` changes it.

    Args:
        size: The number of columns.
        min_std: The lower bound of the standard deviation by which a column is divided.
    """

    mean: Tensor
    variance: Tensor
    count: Tensor
    """The number of samples in each column's statistics."""
    gain: Tensor
    """The reciprocal of each column's standard deviation."""

    def __init__(self, size: int, min_std: float = 1e-3) -> None:
        super().__init__()
        self.min_std = min_std
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        self.register_buffer("gain", torch.ones(size))
        self.register_buffer("count", torch.zeros(size, dtype=torch.float64))

    def forward(self, values: Tensor) -> Tensor:
        """Return the standard scores of (..., size) `values`, clamped to `MAX_STANDARD_SCORE`."""
        return ((values - self.mean) * self.gain).clamp(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)

    @torch.no_grad()
    def update(self, values: Tensor) -> None:
        """Merge the (..., size) `values` into the statistics, by Chan's parallel algorithm."""
        rows = values.flatten(0, -2)
        if not rows.numel():
            return
        self.count += len(rows)
        batch_weight = (len(rows) / self.count).float()
        batch_mean = rows.mean(0)
        mean_difference = batch_mean - self.mean
        self.variance.lerp_((rows - batch_mean).square().mean(0), batch_weight)
        self.variance += batch_weight * (1 - batch_weight) * mean_difference.square()
        self.mean += batch_weight * mean_difference
        self.gain.copy_(self.variance.sqrt().clamp(min=self.min_std).reciprocal())

    def transfer_weights_from(self, source: Self, columns: IndexMapping) -> None:
        """Copy and rescale the statistics of the `columns` that `source` also has."""
        target_indices, source_indices, scale_factors = columns
        self.mean[target_indices] = source.mean[source_indices] / scale_factors
        self.variance[target_indices] = source.variance[source_indices] / scale_factors.square()
        self.gain[target_indices] = source.gain[source_indices] * scale_factors
        self.count[target_indices] = source.count[source_indices]
