"""The forward pass of the first layer: the fields h = W x of a block of samples."""

from typing import NamedTuple

from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.simd import (
    copy,
    lane_sum,
    lanes,
    load,
    panel_width,
    splat,
    store,
)
from hermfast_kernels.cpu.intrinsics.transpose import transpose
from hermfast_kernels.cpu.matmul import aligned_zeros, panel_product, whole_panels
from hermfast_kernels.jit import inline, routine
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.types import Array, Pointer, Span

_GROUP_PANELS = 3  # units are handled this many vectors at a time, a whole number of tiles too
_SUM_COST = 4  # of adding up a vector's lanes, in multiply-adds


class ForwardScratch(NamedTuple):
    samples: Array  # (block, padded dim)
    transposed: Array  # (CHUNK / panel width, padded dim, panel width): a chunk of samples
    group: Array  # (3 panel widths, CHUNK): a piece of W xᵀ


def forward_scratch(W: Array, rows: int, shares: int) -> ForwardScratch:
    """For blocks of up to ``rows`` samples, with a first axis for the threads' shares."""
    dim = W.shape[1]
    width = panel_width(W.dtype)
    shapes = (
        (whole_panels(rows, W.dtype), dim),
        (CHUNK // width, dim, width),
        (_GROUP_PANELS * width, CHUNK),
    )
    return ForwardScratch._make(aligned_zeros((shares, *shape), W.dtype) for shape in shapes)


@inline
def one_share(stack: ForwardScratch, share: int) -> ForwardScratch:
    return ForwardScratch(stack.samples[share], stack.transposed[share], stack.group[share])


@routine
def stage(work: ForwardScratch, samples: Pointer, x: Pointer, dim: int, rows: int) -> None:
    """Copy up to a chunk of contiguous rows to ``samples``, and into ``work.transposed``."""
    stride = work.samples.shape[1]
    width = lanes(x)
    for s in range(rows):
        copy(shifted(samples, s * stride), shifted(x, s * dim), dim)
    for s in range(0, rows, width):
        panel = shifted(address(work.transposed), s * stride)
        transpose(panel, width, shifted(samples, s * stride), stride, width, dim)


@routine
def project_group(
    W: Array, work: ForwardScratch, first: int, count: int, dim: int, rows: int
) -> None:
    """``work.group`` = W xᵀ, for ``count`` units from ``first`` on and the staged rows.

    The vectors run over samples, so that W needs no packing and the update can skip rows of it.
    """
    stride = W.shape[1]
    group = address(work.group)
    weights = shifted(address(W), first * stride)
    width = lanes(group)
    for s in range(0, rows, width):
        panel = shifted(address(work.transposed), s * stride)
        panel_product(count, shifted(group, s), CHUNK, weights, stride, 1, panel, width, dim, False)


@routine
def project_few(
    h: Pointer, h_row: int, W: Array, span: Span, x: Pointer, dim: int, rows: int
) -> None:
    """h = x Wᵀ with the vectors along the dimension, for rows too few to fill one."""
    stride = W.shape[1]
    first, last = span
    for s in range(rows):  # for any units that pad the network
        store(h, s * h_row + (last - 1) // lanes(h) * lanes(h), splat(type(x[0])(0)))
    for j in range(first, last, 4):
        w = shifted(address(W), j * stride)
        for s in range(rows):
            h0 = h1 = h2 = h3 = splat(type(x[0])(0))
            k = 0
            while k < dim:
                sample = load(x, s * stride + k)
                column = shifted(w, k)
                h0 = h0 + sample * load(column, 0)
                h1 = h1 + sample * load(column, stride)
                h2 = h2 + sample * load(column, 2 * stride)
                h3 = h3 + sample * load(column, 3 * stride)
                k += lanes(x)
            out = shifted(h, s * h_row + j)
            out[0], out[1], out[2], out[3] = lane_sum(h0), lane_sum(h1), lane_sum(h2), lane_sum(h3)


@routine
def project(
    hidden: Array, W: Array, span: Span, work: ForwardScratch, x: Pointer, dim: int, rows: int,
    all_alike: bool = False,
) -> None:  # fmt: skip
    """Copy contiguous rows into ``work.samples``, and put x Wᵀ for these units in ``hidden``.

    With ``all_alike`` a row's bits do not depend on how many rows come with it.
    """
    first, last = span
    most = len(work.group)
    if last - first > most:  # a lone group's spare rows would stay zero
        last += -last % lanes(x)
    stride = W.shape[1]
    h_row = hidden.shape[1]
    for row in range(0, rows, CHUNK):
        size = min(CHUNK, rows - row)
        samples = shifted(address(work.samples), row * stride)
        h = shifted(address(hidden), row * h_row)
        spare = size % lanes(x)
        singly = not all_alike and spare * (2 * dim + _SUM_COST * lanes(x)) < dim * lanes(x)
        together = size - spare if singly else size
        stage(work, samples, shifted(x, row * dim), dim, size)
        if together:
            for j in range(first, last, most):
                count = min(most, last - j)
                project_group(W, work, j, count, dim, together)
                transpose(shifted(h, j), h_row, address(work.group), CHUNK, count, together)
        if together < size:
            rest = shifted(samples, together * stride)
            project_few(shifted(h, together * h_row), h_row, W, span, rest, dim, spare)
