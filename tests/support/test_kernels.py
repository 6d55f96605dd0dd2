"""Tests of the kernel helpers."""

import numpy as np
import pytest

from hoverpilot.support.kernels import allocate_table, clamp, f32

CACHE_LINE_BYTES = 64


def test_clamp_limits_values_and_propagates_nan():
    clamped = [clamp(f32(value), f32(2)) for value in (np.nan, -np.inf, -1, 3)]
    np.testing.assert_array_equal(clamped, [np.nan, -2, -1, 2])


@pytest.mark.parametrize("column_count", [1, 7, 300, 4096])
def test_table_is_zeroed_and_aligned_to_a_cache_line(column_count):
    table = allocate_table(5, column_count)
    assert table.shape == (5, column_count)
    assert table.ctypes.data % CACHE_LINE_BYTES == 0
    assert not table.any()
