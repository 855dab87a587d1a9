"""The arguments of a HermiteModel that has given moments."""

from typing import Any

import numpy as np

from hermfast._checks import agreed_size, integer, parameter
from hermfast.cumulants.correlation import latent_correlation
from hermfast.cumulants.solver import solve
from hermfast.models.covariance import checked_covariance
from hermfast_kernels.types import Array


def cumulants_from_moments(mean: Any, variance: Any, skewness: Any, kurtosis: Any) -> Array:
    """κ1 … κ4 along the first axis."""
    if np.min(variance) <= 0:
        raise ValueError(f"variance must be positive, got {np.min(variance):g}")
    spread = np.sqrt(variance)
    return np.array(np.broadcast_arrays(mean, variance, skewness * spread**3, kurtosis * spread**4))


def model_arguments(
    moments: dict[str, Any], dim: int | None, correlation: Any, degree: int
) -> dict[str, Any]:
    """``moments`` holds the mean, variance, skewness and kurtosis, in that order."""
    given = {
        name: parameter(name, value, (0, 1), "(dim,) or ()") for name, value in moments.items()
    }
    target = None if correlation is None else _checked_correlation(correlation)
    sizes = {name: len(values) if values.ndim else None for name, values in given.items()}
    sizes["dim"] = None if dim is None else integer("dim", dim, 1)
    size = agreed_size(
        "the dimension", sizes | {"correlation": None if target is None else len(target)}
    )
    if size is None:
        raise ValueError("from_moments needs dim, or an argument whose shape gives it")
    coef = solve(cumulants_from_moments(*given.values()), degree=degree).coef
    if target is None:
        return {"coef": coef, "dim": size}
    per_unit = np.broadcast_to(coef, (size, coef.shape[-1]))
    return {"coef": coef, "latent_cov": latent_correlation(per_unit, target)}


def _checked_correlation(value: Any) -> Array:
    matrix = checked_covariance("correlation", parameter("correlation", value, (2,), "(dim, dim)"))
    if not np.allclose(np.diagonal(matrix), 1, rtol=0, atol=1e-6):
        raise ValueError(f"correlation must have ones on its diagonal, got {np.diagonal(matrix)}")
    return matrix
