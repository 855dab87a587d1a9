"""Hermite series and bases over arrays."""

import math

import numpy as np

from hermfast_kernels.cpu.intrinsics.pointers import address
from hermfast_kernels.cpu.intrinsics.simd import any_nan, lanes, load, splat, store
from hermfast_kernels.jit import kernel
from hermfast_kernels.scalar.hermite import basis, clenshaw_step, series, wide_series
from hermfast_kernels.types import Array


@kernel
def evaluate(out: Array, x: Array, coef: Array) -> None:
    """out[i] = Σ_k coef[k] He_k(x[i]), for distinct vectors out and x.

    coef is float64 and ends on a non-zero, unless it has one entry.
    """
    source, target = address(x), address(out)
    real, width = type(source[0]), lanes(source)
    whole = len(x) - len(x) % width
    zero = probe = splat(real(0))
    for i in range(0, whole, width):
        points, b1, b2 = load(source, i), zero, zero
        for k in range(len(coef) - 1, -1, -1):
            b1, b2 = clenshaw_step(points, splat(real(coef[k])), splat(real(k + 1)), b1, b2), b1
        store(target, i, b1)
        probe = probe + zero * b1  # turns NaN if any value is not finite
    for i in range(whole, len(x)):
        out[i] = series(x[i], coef, len(coef))
    for i in range(0 if any_nan(probe) else whole, len(x)):
        if not math.isfinite(out[i]):
            out[i] = wide_series(np.float64(x[i]), coef, len(coef))


@kernel
def vander(out: Array, x: Array, gain: Array, drop: Array) -> None:
    """Row i of out is the basis at x[i]; see ``scalar.hermite.basis``."""
    for i in range(len(x)):
        basis(np.float64(x[i]), gain, drop, len(gain), address(out), i * len(gain))
