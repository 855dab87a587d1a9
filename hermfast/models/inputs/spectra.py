"""Spectra, for a covariance, a teacher or the columns of a random matrix."""

from __future__ import annotations

import numpy as np

from hermfast._core.checks import integer, number
from hermfast._core.limits import check_memory
from hermfast.io.registry import constructor
from hermfast_kernels.types import Array


@constructor
def power_law(dim: int, exponent: float, *, total: float | None = None) -> Array:
    """j^−exponent for j = 1, …, dim, as (dim,) in float64; scaled to sum to ``total`` if given.

    It serves as variances, as in ``Gaussian(cov=power_law(d, 1.5))``, or as a teacher's weights,
    as in ``MultiIndex(power_law(d, 0.7), "linear")``.

    >>> power_law(3, 1, total=11)
    array([6., 3., 2.])
    """
    dim = integer("dim", dim, 1)
    exponent = number("exponent", exponent)
    check_memory(f"a power law of dim {dim:,}", 16 * dim)
    with np.errstate(over="ignore"):
        values = np.arange(1.0, dim + 1) ** -exponent
        own_total = values.sum()
    if np.isinf(own_total):
        raise ValueError(f"j^−exponent overflows at dim {dim:,} with exponent {exponent:g}")
    return values if total is None else values / own_total * number("total", total, 0)
