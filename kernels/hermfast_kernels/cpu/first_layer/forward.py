"""The first layer as SGD needs it: a row of pre-activations for each sample."""

from hermfast_kernels.cpu.heads.predict import Activity, project_group, stage
from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.simd import lane_sum, lanes, load, splat, store
from hermfast_kernels.cpu.intrinsics.transpose import transpose
from hermfast_kernels.jit import routine
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.types import Array, Pointer, Span

_SUM_COST = 4  # of adding up a vector's lanes, in multiply-adds


@routine
def _project_few(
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
    hidden: Array, W: Array, span: Span, work: Activity, x: Pointer, dim: int, rows: int
) -> None:
    """Copy contiguous rows into ``work.samples``, and put x Wᵀ for these units in ``hidden``."""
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
        singly = spare * (2 * dim + _SUM_COST * lanes(x)) < dim * lanes(x)
        together = size - spare if singly else size
        stage(work, samples, shifted(x, row * dim), dim, size)
        if together:
            for j in range(first, last, most):
                count = min(most, last - j)
                project_group(W, work, j, count, dim, together)
                transpose(shifted(h, j), h_row, address(work.group), CHUNK, count, together)
        if together < size:
            rest = shifted(samples, together * stride)
            _project_few(shifted(h, together * h_row), h_row, W, span, rest, dim, spare)
