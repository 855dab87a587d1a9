"""How ``sample`` gets its arrays, and fills them a tile at a time."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hermfast._core.backends import Backend
from hermfast._core.checks import FLOATS, check_output, float_dtype, integer
from hermfast._core.gpu import as_cupy, is_read_only, on_gpu
from hermfast._core.tiles import tile_rows
from hermfast.key import Rng, seekable_key
from hermfast.models.narrowing import check_narrowing
from hermfast.models.overflow import near_overflow, refuse_overflow
from hermfast_kernels.types import Array


def fill_in_place(source: Any, x: Array, *rest: Any) -> None:
    """``source.fill``, catching one that returns new rows and leaves x as it was."""
    returned = source.fill(x, *rest)
    rows: Any = returned[0] if isinstance(returned, tuple) and returned else returned
    if getattr(rows, "shape", None) == x.shape and not np.may_share_memory(rows, x):
        name = type(source).__name__
        raise TypeError(
            f"{name}.fill must write into its arrays, as in x[:] = …, not return new ones"
        )


def fill_tiles(
    source: Any, backend: Backend, rng: Rng, start: int, threads: int | None, **arrays: Array
) -> None:
    """Fill the ``arrays`` x, or x and y, from row ``start`` of the source's stream."""
    x = arrays["x"]
    start = integer("start", start)
    check_narrowing("the samples", source, x.dtype, "sample with dtype float64", each_column=True)
    key = seekable_key(rng, start)

    def fill(span: slice) -> None:
        fill_in_place(source, *[array[span] for array in arrays.values()], key, start + span.start)

    is_one_launch = on_gpu(x) and source._has_one_kernel(backend, x.dtype)
    tile = max(len(x), 1) if is_one_launch else tile_rows(source.dim, source.dim**2)
    backend.for_each_tile(fill, len(x), tile, threads)
    if on_gpu(x) and source._stays_finite(x.dtype):
        return  # to look at the values, the host would have to wait for the GPU
    for name, values in arrays.items():
        if getattr(source, "_refuses_overflow", False) and near_overflow(values):
            refuse_overflow(f"the sampled {name}", values, start)


def output_array(
    name: str, out: Any, shape: tuple[int, ...], dtype: DTypeLike | None, backend: Backend
) -> Array:
    if out is None:
        precision = float_dtype(np.float32 if dtype is None else dtype)
        if backend.uses_host_memory:
            backend.check_memory(f"a sample of n = {shape[0]:,} rows", math.prod(shape), precision)
        return backend.empty(shape, precision)
    if on_gpu(out):
        if is_read_only(out):
            raise ValueError(f"{name} must be writable, got a read-only {type(out).__name__}")
        out = as_cupy(name, out)
    elif not backend.uses_host_memory:
        raise ValueError(f"{name} must be on the GPU to sample there, got {type(out).__name__}")
    check_output(name, out, FLOATS if dtype is None else (float_dtype(dtype).name,), shape)
    return out
