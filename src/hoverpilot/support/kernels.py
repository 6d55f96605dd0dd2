"""Numba decorators and tiling helpers for kernels over a table with one column per aircraft.

LLVM vectorizes a loop over aircraft only if it can prove that the table's rows do not overlap,
which requires a compile-time row length. A kernel therefore copies a block of columns at a time
into a tile: a scratch table of fixed width, which also fits in the CPU cache.

Every number in such a loop must be float32. A Python literal promotes an expression to float64.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from hoverpilot.support.kernel_cache import add_disk_cache

type Floats = NDArray[np.float32]

TILE_WIDTH = 128
"""The number of columns in a tile."""
FLOATS_PER_VECTOR = 8
FLOATS_PER_CACHE_LINE = 16
FAST_MATH_FLAGS = {"contract", "reassoc", "arcp", "nsz"}
"""LLVM's fast-math flags, except those that assume finite values or approximate functions."""

_JIT_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": FAST_MATH_FLAGS,
    "no_cfunc_wrapper": True,
}
_NO_ALLOCATION: dict[str, Any] = {"_nrt": False}
"""Disables Numba's runtime: the function cannot allocate arrays, and counts no references."""

kernel = add_disk_cache(njit(nogil=True, **_JIT_OPTIONS))
"""Decorates a function that Python calls. Its machine code is cached, and it releases the GIL."""

tile_kernel = add_disk_cache(njit(nogil=True, **_JIT_OPTIONS, **_NO_ALLOCATION))
"""Like `kernel`, for a function that receives a tile, checks its width, and allocates nothing."""

inline_function = njit(forceinline=True, **_JIT_OPTIONS, **_NO_ALLOCATION)
"""Decorates a small function that only kernels call. LLVM always inlines it."""

helper_function = njit(**_JIT_OPTIONS, **_NO_ALLOCATION)
"""Decorates a helper whose inlining would increase a kernel's size and compilation time."""

kernel_stage = njit(inline="always", **_JIT_OPTIONS)
"""Decorates a large loop of a kernel. Numba inlines it, so that LLVM optimizes it only once."""

f32 = np.float32
ZERO = f32(0)
HALF = f32(0.5)
ONE = f32(1)
TWO = f32(2)


def allocate_table(row_count: int, column_count: int) -> Floats:
    """Return a zeroed array that is aligned to a cache line, so that no vector load spans two."""
    size = row_count * column_count
    buffer = np.zeros(size + FLOATS_PER_CACHE_LINE, np.float32)
    offset = -buffer.ctypes.data // buffer.itemsize % FLOATS_PER_CACHE_LINE
    return buffer[offset : offset + size].reshape(row_count, column_count)


def allocate_tile(row_count: int) -> Floats:
    """Return a zeroed tile of `row_count` rows."""
    return allocate_table(row_count, TILE_WIDTH)


@kernel_stage
def check_tile_width(tile: Floats) -> None:
    """Check the width of `tile`, which makes it a compile-time constant in the code after."""
    if tile.shape[1] != TILE_WIDTH:
        raise ValueError("The tile does not have the fixed tile width.")


@inline_function
def count_tile_columns(table: Floats, start_column: int) -> np.uintp:
    """Return the number of columns of `table` in the tile that begins at `start_column`.

    The result is unsigned, so that a loop over it compiles without checks for negative indices.
    """
    return np.uintp(min(TILE_WIDTH, table.shape[1] - start_column))


@inline_function
def round_up_to_vector_width(count: np.uintp) -> np.uintp:
    """Round `count` up to a multiple of the vector width, so that a loop needs no scalar tail."""
    return (count + np.uintp(FLOATS_PER_VECTOR - 1)) & ~np.uintp(FLOATS_PER_VECTOR - 1)


@helper_function
def _copy_rows(
    tile: Floats, table: Floats, rows: tuple[int, int, int], start_column: int, into_tile: int
) -> None:
    """Copy `rows` = (tile_row, start_row, stop_row) into the tile, or out if `into_tile` is 0."""
    tile_row, start_row, stop_row = rows
    column_count = count_tile_columns(table, start_column)
    for row_offset in range(stop_row - start_row):
        tile_values = tile[tile_row + row_offset]
        table_values = table[start_row + row_offset, start_column:]
        source, target = (table_values, tile_values) if into_tile else (tile_values, table_values)
        for column in range(column_count):
            target[column] = source[column]


@kernel_stage
def load_tile(
    tile: Floats, tile_row: int, table: Floats, start_row: int, stop_row: int, start_column: int
) -> None:
    """Copy `table[start_row:stop_row]`, from `start_column` on, into `tile` at `tile_row`."""
    # Without the casts, Numba would compile `_copy_rows` again for each literal argument.
    rows = (np.intp(tile_row), np.intp(start_row), np.intp(stop_row))
    _copy_rows(tile, table, rows, start_column, np.intp(1))


@kernel_stage
def store_tile(
    tile: Floats, tile_row: int, table: Floats, start_row: int, stop_row: int, start_column: int
) -> None:
    """Copy `tile`, from `tile_row` on, into `table[start_row:stop_row]` at `start_column`."""
    rows = (np.intp(tile_row), np.intp(start_row), np.intp(stop_row))
    _copy_rows(tile, table, rows, start_column, np.intp(0))


@kernel
def set_columns(table: Floats, columns: NDArray[np.intp], values: Floats) -> None:
    """Assign `table[:, columns] = values` by rows, which is faster than NumPy's column order."""
    for row in range(len(table)):
        for index in range(len(columns)):
            table[row, columns[index]] = values[row, index]


@inline_function
def clamp(value: f32, limit: f32) -> f32:
    """Clamp `value` to [-limit, limit]. NaN fails both comparisons, and is returned unchanged."""
    value = limit if value > limit else value
    return -limit if value < -limit else value


@inline_function
def compute_body_axes(w: f32, x: f32, y: f32, z: f32) -> tuple[tuple[f32, f32, f32], ...]:
    """Return the nose, right wing and belly axes of a unit quaternion, as (north, east, down)."""
    return (
        (ONE - TWO * (y * y + z * z), TWO * (x * y + w * z), TWO * (x * z - w * y)),
        (TWO * (x * y - w * z), ONE - TWO * (x * x + z * z), TWO * (y * z + w * x)),
        (TWO * (x * z + w * y), TWO * (y * z - w * x), ONE - TWO * (x * x + y * y)),
    )
