"""The gradient of Σ T[i, j, …] w_i w_j … over i < j < …, for orders 2 to 4.

T is packed with its last index slowest. So the entries whose last index is l form a packed tensor
of one order less on the first l coordinates, and each order is a loop over the one below.
"""

from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.simd import lane_sum, lanes, load, splat, store
from hermfast_kernels.jit import inline, kernel, routine
from hermfast_kernels.types import Array, Pointer, Real


@inline
def _first_order(out: Pointer, T: Pointer, w: Pointer, size: int, weight: Real) -> Real:
    total, width, i = splat(type(weight)(0)), lanes(T), 0
    while i + width <= size:
        row = load(T, i)
        total = total + row * load(w, i)
        store(out, i, load(out, i) + splat(weight) * row)
        i += width
    value = lane_sum(total)
    while i < size:
        value += T[i] * w[i]
        out[i] += weight * T[i]
        i += 1
    return value


@routine
def _second_order(out: Pointer, T: Pointer, w: Pointer, size: int, weight: Real) -> Real:
    """Add ``weight`` times the gradient to ``out``, and return the value."""
    value = type(weight)(0)
    for j in range(1, size):
        inner = _first_order(out, shifted(T, j * (j - 1) // 2), w, j, weight * w[j])
        out[j] += weight * inner
        value += w[j] * inner
    return value


@routine
def _third_order(out: Pointer, T: Pointer, w: Pointer, size: int, weight: Real) -> Real:
    value = type(weight)(0)
    for k in range(2, size):
        inner = _second_order(out, shifted(T, k * (k - 1) * (k - 2) // 6), w, k, weight * w[k])
        out[k] += weight * inner
        value += w[k] * inner
    return value


@kernel
def tensor_gradient(out: Array, packed: Array, order: int, w: Array) -> None:
    """All three arrays have one dtype; out and w are (size,)."""
    out[:] = 0
    target, T, point, one = address(out), address(packed), address(w), type(w[0])(1)
    if order == 2:
        _second_order(target, T, point, len(w), one)
    elif order == 3:
        _third_order(target, T, point, len(w), one)
    else:
        for n in range(3, len(w)):
            block = shifted(T, n * (n - 1) * (n - 2) * (n - 3) // 24)
            out[n] += _third_order(target, block, point, n, w[n])
