"""Copying weights from a source policy into a target policy with other inputs and outputs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hoverpilot.learn.policies.mlp import Mlp

type ScaleFactors = Mapping[str, float]
"""For each input name, the factor that converts the target's scaled value into the source's."""


class IndexMapping(NamedTuple):
    """The inputs or outputs that both policies have. Each field has one element for each."""

    target_indices: list[int]
    source_indices: list[int]
    scale_factors: Tensor


def match_names(
    target_names: Sequence[str], source_names: Sequence[str], scale_factors: ScaleFactors
) -> IndexMapping:
    """Return the mapping of the names in both sequences. A missing scale factor is 1."""
    shared_names = [name for name in target_names if name in source_names]
    return IndexMapping(
        target_indices=[target_names.index(name) for name in shared_names],
        source_indices=[source_names.index(name) for name in shared_names],
        scale_factors=torch.tensor([scale_factors.get(name, 1.0) for name in shared_names]),
    )


def transfer_network_weights(
    target: Mlp, source: Mlp, inputs: IndexMapping, outputs: IndexMapping | None = None
) -> None:
    """Make `target` compute the outputs of `source`. Their hidden sizes must be equal.

    Inputs that only `target` has get zero weights. Outputs that only it has keep their weights.
    If `outputs` is None, both networks have the same outputs.
    """
    target_layers = target.get_layers()
    source_layers = source.get_layers()

    weights, bias = target_layers[0]
    source_weights, source_bias = source_layers[0]
    weights.zero_()
    weights[inputs.target_indices] = (
        inputs.scale_factors[:, None] * source_weights[inputs.source_indices]
    )
    bias.copy_(source_bias)

    middle_layers = zip(target_layers[1:-1], source_layers[1:-1], strict=True)
    for (weights, bias), (source_weights, source_bias) in middle_layers:
        weights.copy_(source_weights)
        bias.copy_(source_bias)

    weights, bias = target_layers[-1]
    source_weights, source_bias = source_layers[-1]
    target_columns = outputs.target_indices if outputs else slice(None)
    source_columns = outputs.source_indices if outputs else slice(None)
    weights[:, target_columns] = source_weights[:, source_columns]
    bias[target_columns] = source_bias[source_columns]
