"""Hermite series and bases over arrays."""

from __future__ import annotations

import math

import numpy as np

from hermfast_kernels.cuda.runtime import Doubles, Int, Kernel, Reals, cuda
from hermfast_kernels.scalar.hermite import basis, series, wide_series
from hermfast_kernels.types import Array


@Kernel
def sum_series(out: Reals, x: Reals, count: Int, coef: Reals, exact: Doubles, terms: Int) -> None:
    for i in range(cuda.grid(1), count, cuda.gridsize(1)):
        value = series(x[i], coef, terms)
        out[i] = value if math.isfinite(value) else wide_series(np.float64(x[i]), exact, terms)


@Kernel
def fill_basis(out: Reals, x: Reals, count: Int, gain: Doubles, drop: Doubles, terms: Int) -> None:
    for i in range(cuda.grid(1), count, cuda.gridsize(1)):
        basis(np.float64(x[i]), gain, drop, terms, out, i * terms)


def evaluate(out: Array, x: Array, coef: Array) -> None:
    """out[i] = Σ_k coef[k] He_k(x[i]); coef is float64 and ends on a non-zero, or has one entry."""
    sum_series.over(len(x), out, x, len(x), coef.astype(x.dtype), coef, len(coef))


def vander(out: Array, x: Array, gain: Array, drop: Array) -> None:
    """Row i of out is the basis at x[i]; see ``scalar.hermite.basis``."""
    fill_basis.over(len(x), out, x, len(x), gain, drop, len(gain))
