"""The sums in one FastICA step, in a single pass over the data."""

import numpy as np

from hermfast_kernels.cpu.intrinsics.pointers import address, keep_alive, on_stack, shifted
from hermfast_kernels.cpu.intrinsics.simd import lane_sum, lanes, load, splat, store
from hermfast_kernels.cpu.intrinsics.vectors import dot
from hermfast_kernels.cpu.matmul import pack, panel_product
from hermfast_kernels.cpu.statistics.contrasts import GRAIN, differentiate, unpacked
from hermfast_kernels.jit import inline, kernel
from hermfast_kernels.scalar.sphere import PackedContrast
from hermfast_kernels.types import Array, Pointer

_BLOCK = 2 * 48  # rows; a multiple of the product's tile and of GRAIN
_BLOCKS_PER_SUM = 16  # summed in the data's precision, before float64 takes over


@kernel
def _many_units(
    moments: Array, curvature: Array, x: Array, packed: Array, contrast: PackedContrast
) -> None:
    """moments is (panels, dim, panel width), as is ``packed``; curvature is (panels, width)."""
    (rows, dim), (panels, _, width) = x.shape, packed.shape
    kind, coef, terms, function = unpacked(contrast)
    partial = np.zeros(packed.shape, x.dtype)
    buffer = np.zeros((2 * _BLOCK + 3) * width + 2 * GRAIN, x.dtype)
    g = shifted(address(buffer), -buffer.ctypes.data // buffer.itemsize % width)
    bends, width = shifted(g, _BLOCK * width + GRAIN), lanes(g)
    for row in range(0, rows, _BLOCK):
        size, block = min(_BLOCK, rows - row), shifted(address(x), row * dim)
        for p in range(panels):
            weights = shifted(address(packed), p * dim * width)
            panel_product(size, g, width, block, dim, 1, weights, width, dim, False)
            differentiate(kind, coef, terms, function, g, bends, size * width)
            total = load(bends, 0)
            for i in range(1, size):
                total = total + load(bends, i * width)
            store(bends, 0, total)
            for j in range(width):
                curvature[p, j] += bends[j]
            sums = shifted(address(partial), p * dim * width)
            panel_product(dim, sums, width, block, 1, dim, g, width, size, True)
        if (row // _BLOCK + 1) % _BLOCKS_PER_SUM == 0 or row + size == rows:
            _flush(address(moments), address(partial), partial.size)
    keep_alive((partial, buffer))


@inline
def _flush(total: Pointer, partial: Pointer, count: int) -> None:
    for i in range(count):
        total[i] += partial[i]
        partial[i] = 0


@inline
def _add_rows(total: Pointer, g: Pointer, x: Pointer, rows: int, dim: int) -> None:
    """total += Σ g[i] x[i]."""
    n, k = lanes(x), 0
    while k + 4 * n <= dim:
        t0 = t1 = t2 = t3 = splat(type(x[0])(0))
        for i in range(rows):
            weight, row = splat(g[i]), shifted(x, i * dim + k)
            t0, t1 = t0 + weight * load(row, 0), t1 + weight * load(row, n)
            t2, t3 = t2 + weight * load(row, 2 * n), t3 + weight * load(row, 3 * n)
        for j, value in enumerate((t0, t1, t2, t3)):
            store(total, k + j * n, load(total, k + j * n) + value)
        k += 4 * n
    while k + n <= dim:
        panel_product(1, shifted(total, k), 0, g, 0, 1, shifted(x, k), dim, rows, True)
        k += n
    for j in range(k, dim):
        rest = type(x[0])(0)
        for i in range(rows):
            rest += g[i] * x[i * dim + j]
        total[j] += rest


@kernel
def _one_unit(moments: Array, x: Array, w: Array, contrast: PackedContrast) -> tuple[float, float]:
    (rows, dim), partial = x.shape, np.zeros(x.shape[1], x.dtype)
    kind, coef, terms, function = unpacked(contrast)
    g, bends = on_stack(address(partial), GRAIN), on_stack(address(partial), GRAIN)
    curvature = power = 0.0
    for row in range(0, rows, GRAIN):
        size, block = min(GRAIN, rows - row), shifted(address(x), row * dim)
        for i in range(GRAIN):
            g[i] = dot(shifted(block, i * dim), address(w), dim) if i < size else 0
        differentiate(kind, coef, terms, function, g, bends, size)
        for i in range(size, GRAIN):
            g[i] = bends[i] = 0
        for i in range(0, GRAIN, lanes(g)):
            curvature += lane_sum(load(bends, i))
            power += lane_sum(load(g, i) * load(g, i))
        _add_rows(address(partial), g, block, size, dim)
        if (row // GRAIN + 1) % _BLOCKS_PER_SUM == 0 or row + size == rows:
            _flush(address(moments), address(partial), dim)
    keep_alive(partial)
    return curvature, power


def one_unit_sums(x: Array, w: Array, contrast: PackedContrast) -> tuple[Array, float, float]:
    """Σ G′(s) x as (dim,), Σ G″(s) and Σ G′(s)², over the rows of x, with s = w·x."""
    moments = np.zeros(len(w))
    return moments, *_one_unit(moments, x, w.astype(x.dtype), contrast)


def unit_sums(x: Array, W: Array, contrast: PackedContrast) -> tuple[Array, Array]:
    """Σ G′(s) x as (units, dim) and Σ G″(s) as (units,), for each row w of W."""
    packed = pack(W, x.dtype)
    moments, curvature = np.zeros(packed.shape), np.zeros(packed.shape[::2])
    _many_units(moments, curvature, x, packed, contrast)
    return moments.transpose(0, 2, 1).reshape(-1, x.shape[1])[: len(W)], curvature.ravel()[: len(W)]
