"""The arguments of a HermiteModel that has given moments."""

from typing import Any

import numpy as np

from hermfast._core.checks import agreed_size, integer, parameter
from hermfast.cumulants.correlation import latent_correlation
from hermfast.cumulants.solver import solve
from hermfast.models.moments.covariance import checked_covariance
from hermfast_kernels.types import Array

_PLAIN_VARIANCES = 1e-100, 1e100  # beyond them κ4 comes near the ends of float64


def cumulants_from_moments(
    mean: Any, variance: Any, skewness: Any, kurtosis: Any
) -> tuple[Array, Array]:
    """κ1 … κ4 along the first axis, and the unit in which the spread is measured there.

    The unit is 1 unless the variance is extreme; ``in_own_units`` takes it out of a solution.
    """
    if np.min(variance) <= 0:
        raise ValueError(f"variance must be positive, got {np.min(variance):g}")
    plain = np.clip(variance, *_PLAIN_VARIANCES) == variance
    unit = np.where(plain, 1, np.sqrt(variance))
    variance = np.where(plain, variance, 1)
    spread = np.sqrt(variance)
    cumulants = np.broadcast_arrays(mean, variance, skewness * spread**3, kurtosis * spread**4)
    return np.array(cumulants), unit


def in_own_units(coef: Array, unit: Array) -> Array:
    """Multiply each series' spread by its unit, and keep its mean."""
    return np.concatenate([coef[..., :1], coef[..., 1:] * unit[..., None]], axis=-1)


def model_arguments(
    moments: dict[str, Any], dim: int | None, correlation: Any, degree: int
) -> dict[str, Any]:
    """``moments`` holds the mean, variance, skewness and kurtosis, in that order."""
    given = {
        name: parameter(name, value, (0, 1), "(dim,) or ()") for name, value in moments.items()
    }
    target = None if correlation is None else _checked_correlation(correlation)
    dim = None if dim is None else integer("dim", dim, 1)
    size = agreed_size("the dimension", {**given, "dim": dim, "correlation": target})
    if size is None:
        raise ValueError("from_moments needs dim, or an argument whose shape gives it")
    cumulants, unit = cumulants_from_moments(*given.values())
    solved = solve(cumulants, degree=degree).coef
    coef = in_own_units(solved, unit)
    if target is None:
        return {"coef": coef, "dim": size}
    per_unit = np.broadcast_to(solved, (size, coef.shape[-1]))
    return {"coef": coef, "latent_cov": latent_correlation(per_unit, target)}


def _checked_correlation(value: Any) -> Array:
    matrix = checked_covariance("correlation", parameter("correlation", value, (2,), "(dim, dim)"))
    if not np.allclose(np.diagonal(matrix), 1, rtol=0, atol=1e-6):
        raise ValueError(f"correlation must have ones on its diagonal, got {np.diagonal(matrix)}")
    return matrix
