"""Shuffling a rollout into minibatches of sequences."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_AIRCRAFT_GROUP_SIZE = 32


def pad_steps(array: NDArray[Any], sequence_length: int, fill_value: float = 0) -> NDArray[Any]:
    """Extend the first axis of `array` with `fill_value`, to a multiple of `sequence_length`."""
    padding_count = -len(array) % sequence_length
    if not padding_count:
        return array
    padding = np.full((padding_count, *array.shape[1:]), fill_value, array.dtype)
    return np.concatenate([array, padding])


def iterate_minibatches(
    arrays: Sequence[NDArray[Any]],
    sequence_length: int,
    batch_size: int,
    epoch_count: int,
    rng: np.random.Generator,
) -> Iterator[list[NDArray[Any]]]:
    """Yield minibatches of about `batch_size` steps. Each epoch contains every step once.

    `arrays` have shape (steps, aircraft, ...), where steps is a multiple of `sequence_length`. A
    minibatch has one array of shape (sequence_length, sequences, ...) for each of them.

    Aircraft are independent, so adjacent ones are shuffled as a group, which copies much faster.
    """
    step_count, aircraft_count = arrays[0].shape[:2]
    sequences_per_batch = max(1, batch_size // sequence_length)
    group_size = math.gcd(aircraft_count, sequences_per_batch, MAX_AIRCRAFT_GROUP_SIZE)
    group_indices = np.arange(step_count * aircraft_count // group_size).reshape(step_count, -1)
    grouped_arrays = [
        array.reshape(group_indices.size, group_size, *array.shape[2:]) for array in arrays
    ]
    sequence_starts = group_indices[::sequence_length].ravel()
    step_offsets = group_indices[:sequence_length, :1]
    batch_count = max(1, round(len(sequence_starts) * group_size / sequences_per_batch))
    for _ in range(epoch_count):
        for batch_starts in np.array_split(rng.permutation(sequence_starts), batch_count):
            indices = step_offsets + batch_starts
            shape = (sequence_length, len(batch_starts) * group_size)
            yield [
                array.take(indices, 0).reshape(shape + array.shape[2:]) for array in grouped_arrays
            ]
