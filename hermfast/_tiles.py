"""Tiles: blocks of rows small enough to stay in cache and to keep each kernel call short."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hermfast._checks import real_data
from hermfast._gpu import on_gpu
from hermfast_kernels.types import Array

_TILE_VALUES = 1 << 19
_TILE_PRODUCTS = 1 << 29


def tile_rows(dim: int, products_per_row: int = 1, multiple: int = 1) -> int:
    """Rows per tile, bounded by memory and by work, as a positive multiple of ``multiple``."""
    rows = min(_TILE_VALUES // dim, _TILE_PRODUCTS // products_per_row)
    return max(1, rows // multiple) * multiple


def spans(first: int, last: int, step: int) -> Iterator[slice]:
    """Cut range(first, last) into slices of at most ``step``."""
    return (slice(row, min(row + step, last)) for row in range(first, last, step))


def inputs(x: Any, dim: int | None = None) -> Array:
    """Check a matrix whose rows are samples."""
    array = real_data("x", x)
    if array.ndim != 2 or array.shape[1] == 0 or dim not in (None, array.shape[1]):
        raise ValueError(f"x must have shape (rows, {dim or 'dim'}), got shape {array.shape}")
    return array


def labels(y: Any, rows: int) -> Array:
    """Check a vector with one label per row."""
    array = real_data("y", y)
    if array.shape != (rows,):
        raise ValueError(f"y must have shape ({rows},), one label per row, got shape {array.shape}")
    return array


def host_samples(x: Any, dim: int | None = None) -> Array:
    """At least two finite rows on the CPU, as floats, for fitting a model to."""
    if on_gpu(x):
        raise TypeError("x must be on the CPU to fit a model, got a GPU array; pass x.get()")
    rows = inputs(x, dim)
    if len(rows) < 2:
        raise ValueError(f"x must have at least two rows, got shape {rows.shape}")
    rows = np.asarray(rows, np.float32 if rows.dtype == np.float32 else np.float64)
    if not np.isfinite(rows).all():
        i, j = np.argwhere(~np.isfinite(rows))[0]
        raise ValueError(f"x must be finite, got {rows[i, j]} at row {i}, column {j}")
    return rows
