"""One ``fill`` for every model that a single kernel samples, and for pairs of them as classes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import overload

from hermfast_kernels.cpu.intrinsics.pointers import address, on_stack, pointer_to
from hermfast_kernels.cpu.sampling.dense import GridFactors, sample_dense, sample_grid
from hermfast_kernels.cpu.sampling.fused import sample_units
from hermfast_kernels.cpu.sampling.planted import sample_planted
from hermfast_kernels.cpu.sampling.ranges import fill_words
from hermfast_kernels.jit import inline, routine
from hermfast_kernels.scalar.planted import PackedLaw
from hermfast_kernels.scalar.streams import (
    LABELS,
    NEGATIVE,
    OWN_SUBSTREAMS,
    POSITIVE,
    substream,
    with_part,
)
from hermfast_kernels.types import Array, Stream

_ROWS = 256  # whose labels are drawn together


class Independent(NamedTuple):
    dim: int
    table: Array


class Dense(NamedTuple):
    dim: int
    table: Array
    identity: Array
    packed: Array
    spans: Array
    erf_scale: Array
    workspace: Array  # so one thread at a time


class Grid(NamedTuple):
    dim: int
    erf_scale: Array
    factors: GridFactors
    workspace: Array  # as above


class Planted(NamedTuple):
    dim: int
    table: Array
    basis: Array
    law: PackedLaw


class TwoClasses(NamedTuple):
    dim: int
    negative: Any
    positive: Any


def fill(x: Array, model: Any, stream: Stream, start: int, where: Array) -> None:
    """As ``sample_units``. Compiled code gets the kernel that suits the model's class."""
    raise NotImplementedError("only for compiled code")


@overload(fill, strict=False)
def _fill(x: Any, model: Any, stream: Any, start: Any, where: Any) -> Callable[..., None]:
    def independent(x: Any, model: Any, stream: Any, start: Any, where: Any) -> None:
        sample_units(x, stream, start, model.table, where)

    def dense(x: Any, model: Any, stream: Any, start: Any, where: Any) -> None:
        _, table, identity, packed, spans, erf_scale, workspace = model
        sample_dense(x, stream, start, identity, packed, spans, table, erf_scale, where, workspace)

    def grid(x: Any, model: Any, stream: Any, start: Any, where: Any) -> None:
        sample_grid(x, stream, start, model.factors, model.erf_scale, where, model.workspace)

    def planted(x: Any, model: Any, stream: Any, start: Any, where: Any) -> None:
        latents = substream(stream, OWN_SUBSTREAMS)
        sample_planted(x, stream, latents, start, model.table, model.basis, model.law, where)

    kernels = {Independent: independent, Dense: dense, Grid: grid, Planted: planted}
    if getattr(model, "instance_class", None) not in kernels:
        raise TypeError("sample takes a model's sampler, and sample_task a Classification's")
    return kernels[model.instance_class]


@inline
def fill_model(x: Array, model: Any, stream: Stream, start: int) -> None:
    fill(x, model, stream, start, numba.carray(pointer_to(address(x), np.bool_), 0))


@routine
def fill_task(x: Array, y: Array, task: TwoClasses, stream: Stream, start: int) -> None:
    """The rows and labels of ``Classification``."""
    words = on_stack(pointer_to(address(x), np.uint32), _ROWS)
    flags = on_stack(pointer_to(address(x), np.bool_), _ROWS)
    for row in range(0, len(x), _ROWS):
        size = min(_ROWS, len(x) - row)
        rows, where = x[row : row + size], numba.carray(flags, size)
        fill_words(words, start + row, size, with_part(stream, LABELS))
        for i in range(size):
            where[i], y[row + i] = words[i] >> 31 == 0, 1 if words[i] >> 31 else -1
        fill(rows, task.negative, with_part(stream, NEGATIVE), start + row, where)
        for i in range(size):
            where[i] = not where[i]
        fill(rows, task.positive, with_part(stream, POSITIVE), start + row, where)
