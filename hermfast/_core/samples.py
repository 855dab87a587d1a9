"""Checking the arrays of samples and labels that users hand in."""

from typing import Any

import numpy as np

from hermfast._core.checks import real_data
from hermfast._core.gpu import on_gpu
from hermfast_kernels.types import Array


def precision_of(array: Array) -> np.dtype:
    """float32 for float32 in either byte order, and float64 for everything else."""
    return np.dtype(np.float32 if array.dtype.type is np.float32 else np.float64)


def is_source(data: Any) -> bool:
    """Whether this draws its own rows, unlike an array, which has a ``fill`` too."""
    return callable(getattr(data, "fill", None)) and hasattr(data, "dim")


def inputs(x: Any, dim: int | None = None) -> Array:
    """Check a matrix whose rows are samples."""
    array = real_data("x", x)
    if array.ndim != 2 or array.shape[1] == 0 or dim not in (None, array.shape[1]):
        raise ValueError(f"x must have shape (rows, {dim or 'dim'}), got shape {array.shape}")
    return array


def labels(y: Any, rows: int, *, takes_vectors: bool = False) -> Array:
    """Check an array with one label per row."""
    array = real_data("y", y)
    is_vectors = takes_vectors and array.ndim == 2 and array.shape[1] > 0
    if array.shape != ((rows, array.shape[1]) if is_vectors else (rows,)):
        needed = f"({rows},) or ({rows}, any)" if takes_vectors else f"({rows},)"
        raise ValueError(f"y must have shape {needed}, one label per row, got shape {array.shape}")
    return array


def label_dim_in(y: Array) -> int | None:
    return y.shape[1] if y.ndim > 1 else None


def host_samples(x: Any, dim: int | None = None) -> Array:
    """At least two finite rows on the CPU, as floats, for fitting a model to."""
    if on_gpu(x):
        raise TypeError("x must be on the CPU to fit a model, got a GPU array; pass x.get()")
    rows = inputs(x, dim)
    if len(rows) < 2:
        raise ValueError(f"x must have at least two rows, got shape {rows.shape}")
    rows = np.asarray(rows, precision_of(rows))
    if not np.isfinite(rows).all():
        i, j = np.argwhere(~np.isfinite(rows))[0]
        raise ValueError(f"x must be finite, got {rows[i, j]} at row {i}, column {j}")
    return rows
