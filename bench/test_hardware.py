"""What one core can do at best, per multiply-add and per byte."""

import numpy as np
import pytest

from hermfast_kernels.cpu.intrinsics.pointers import address
from hermfast_kernels.cpu.intrinsics.simd import lanes, load, panel_width, splat, store
from hermfast_kernels.cpu.matmul import aligned_zeros
from hermfast_kernels.jit import kernel

ROUNDS, BYTES = 10**7, 1 << 29  # far more than any cache holds


@kernel
def multiply_add(values, rounds):
    """Six independent chains, which never leave the registers."""
    p, n = address(values), lanes(address(values))
    a, b, c = load(p, 0), load(p, n), load(p, 2 * n)
    d, e, f, k = load(p, 3 * n), load(p, 4 * n), load(p, 5 * n), splat(p[6 * n])
    for _ in range(rounds):
        a, b, c, d, e, f = a * k + k, b * k + k, c * k + k, d * k + k, e * k + k, f * k + k
    store(p, 0, a + b + c + d + e + f)


@kernel
def total(values):
    """Reads four stretches at once, which keeps more of memory's lanes busy than one does."""
    p, part = address(values), len(values) // 4
    a = b = splat(p[0])
    for i in range(0, part, lanes(p)):
        a, b = a + (load(p, i) + load(p, part + i)), b + load(p, 2 * part + i)
        b = b + load(p, 3 * part + i)
    store(p, 0, a + b)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_multiply_add_peak(record, dtype):
    width = panel_width(dtype)
    values = np.full(7 * width, 0.5, dtype)
    record(f"multiply-add-{dtype}", lambda: multiply_add(values, ROUNDS), 6 * width * ROUNDS)


def test_read_bandwidth(record):
    values = aligned_zeros((BYTES // 4,), np.dtype(np.float32))
    values[1:] = 1  # untouched pages would all be the same page of zeros
    record("read", lambda: total(values), BYTES, 3)


def test_write_bandwidth(record):
    values = np.ones(BYTES, np.uint8)
    record("write", lambda: values.fill(2), BYTES, 3)
