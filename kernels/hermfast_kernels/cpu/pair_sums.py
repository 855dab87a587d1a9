"""Sums over each pair of units, for the ODE's averages."""

import numpy as np

from hermfast_kernels.jit import kernel, reduction
from hermfast_kernels.types import Array

_NEGLIGIBLE = 1e-30  # far above the denormals, which are slow


@reduction
def _triple_sum(first: Array, second: Array, third: Array, count: int) -> float:
    total = 0.0
    for k in range(count):
        total += first[k] * second[k] * third[k]
    return total


@reduction
def _sum_with_least(first: Array, second: Array, third: Array, fourth: Array) -> float:
    total = 0.0
    for k in range(len(first)):
        total += first[k] * second[k] * (third[k] if third[k] < fourth[k] else fourth[k])
    return total


@kernel
def mehler_sums(left: Array, right: Array, correlations: Array) -> Array:
    """Σ_k left[i, n, k] right[j, n, k] correlations[i, j]^k, as (i, j, n), over the shorter k."""
    out = np.empty((len(left), len(right), left.shape[1]))
    powers = np.empty(min(left.shape[2], right.shape[2]))
    for i in range(len(left)):
        for j in range(len(right)):
            count = 0
            power = 1.0
            while count < len(powers) and not abs(power) < _NEGLIGIBLE:
                powers[count] = power
                power *= correlations[i, j]
                count += 1
            for n in range(left.shape[1]):
                out[i, j, n] = _triple_sum(left[i, n], right[j, n], powers, count)
    return out


@kernel
def gated_products(values: Array, gates: Array) -> Array:
    """Σ_n values[i, n] values[j, n] min(gates[i, n], gates[j, n]), as (i, j)."""
    out = np.empty((len(values), len(values)))
    for i in range(len(values)):
        for j in range(i + 1):
            out[i, j] = out[j, i] = _sum_with_least(values[i], values[j], gates[i], gates[j])
    return out
