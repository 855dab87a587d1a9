"""Kernels as C function pointers. Each result has ``.address``, and must outlive its use."""

from __future__ import annotations

from typing import Any

import numba
from numba import types
from numpy.typing import DTypeLike

from hermfast._core.checks import float_dtype
from hermfast.embed.handles import sampler, stream
from hermfast.key import Rng
from hermfast.models.base import Model
from hermfast.models.tasks.classification import Classification
from hermfast_kernels.cpu import embedded
from hermfast_kernels.cpu.intrinsics.pointers import by_reference, is_null
from hermfast_kernels.cpu.sampling import tiles
from hermfast_kernels.scalar.streams import for_replica


def c_sampler(source: Model | Classification, *, dtype: DTypeLike, rng: Rng = None) -> Any:
    """``int f(real *x, real *y, int64_t rows, int64_t start, uint32_t replica)``.

    It writes rows ``start``, … of that replica's stream into x, (rows, dim), and for a task the
    labels into y; for a model y may be NULL. It returns 0, or −1 for an argument out of range or
    another NULL. ``real`` is float or double, by ``dtype``. Make one for each thread.
    """
    handle = sampler(source, dtype=dtype)
    rng_stream = stream(rng)
    dim = source.dim
    held = by_reference(handle)
    real = types.CPointer(numba.from_dtype(float_dtype(dtype)))

    def model(x: Any, y: Any, rows: int, start: int, replica: int) -> int:
        if is_null(x) or not embedded.in_range(start, rows, dim):
            return -1
        inputs = numba.carray(x, (rows, dim))
        tiles.fill_model(inputs, held(), for_replica(rng_stream, replica), start)
        return 0

    def task(x: Any, y: Any, rows: int, start: int, replica: int) -> int:
        if is_null(x) or is_null(y) or not embedded.in_range(start, rows, dim):
            return -1
        inputs = numba.carray(x, (rows, dim))
        labels = numba.carray(y, rows)
        tiles.fill_task(inputs, labels, held(), for_replica(rng_stream, replica), start)
        return 0

    signature = types.intc(real, real, types.int64, types.int64, types.uint32)
    return _keeping(
        numba.cfunc(signature)(task if isinstance(handle, tiles.TwoClasses) else model), handle
    )


def c_sgd(trainer: Any) -> Any:
    """``int64_t f(const real *x, const real *y, int64_t rows)``: ``sgd`` on this very trainer."""
    if not isinstance(trainer, embedded.TrainerHandle):
        raise TypeError(f"trainer must come from embed.trainer, got {type(trainer).__name__}")
    held = by_reference(trainer)
    dim = trainer.dim
    real = types.CPointer(numba.from_dtype(trainer.net.W.dtype))

    def step(x: Any, y: Any, rows: int) -> int:
        if is_null(x) or is_null(y) or rows < 0:
            return -1
        return embedded.sgd(held(), numba.carray(x, (rows, dim)), numba.carray(y, rows))

    return _keeping(numba.cfunc(types.int64(real, real, types.int64))(step), trainer)


def _keeping(function: Any, arrays: Any) -> Any:
    function._arrays = arrays  # the code holds only their addresses
    return function
