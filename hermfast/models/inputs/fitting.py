"""Fitting a Hermite model to data directly, and judging any model against data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermfast import hermite
from hermfast._core.checks import integer
from hermfast._core.limits import check_memory
from hermfast._core.samples import host_samples
from hermfast.cumulants.correlation import closest_latent_correlation
from hermfast.cumulants.solver import norms
from hermfast.models.base import Model
from hermfast.models.moments.covariance import check_square, normalised_rows
from hermfast_kernels.types import Array

_MAX_DEGREE = 100  # the coefficients, which fall like 1/√k!, would soon underflow
_MATRICES = 7  # of shape (dim, dim), that a fit holds at once


@dataclass(frozen=True, kw_only=True)
class FitQuality:
    """How far a model's first two moments are from those of data.

    Attributes:
        mean_error, cov_error: |model − data| / |data|, in the Euclidean and the Frobenius norm.
            The largest columns dominate them. For centred data, the first is absolute.
        correlation_error: the largest difference of two correlations, whatever the units.
    """

    mean_error: float
    cov_error: float
    correlation_error: float


def fit_quality(model: Model, x: ArrayLike) -> FitQuality:
    """Compare a model's exact mean and covariance with those of x, (rows, dim).

    Where the data's own mean or covariance is zero, that error is absolute.

    >>> import hermfast as hf
    >>> fit_quality(hf.Gaussian(mean=[3.0]), [[1], [3]])
    FitQuality(mean_error=0.5, cov_error=0.0, correlation_error=0.0)
    """
    if not isinstance(model, Model):
        raise TypeError(f"model must be one class's Model, got {type(model).__name__}")
    mean, cov = sample_moments(host_samples(x, model.dim))
    model_cov = model.cov()
    centred = np.linalg.norm(mean) <= 1e-6 * np.sqrt(cov.trace())  # but for float32 rounding
    mean_error = np.linalg.norm(model.mean() - mean) / (1 if centred else np.linalg.norm(mean))
    cov_error = np.linalg.norm(model_cov - cov) / (np.linalg.norm(cov) or 1)
    apart = np.triu(_correlation(model_cov) - _correlation(cov), 1)
    return FitQuality(
        mean_error=float(mean_error),
        cov_error=float(cov_error),
        correlation_error=float(np.abs(apart).max()),
    )


def _correlation(cov: Array) -> Array:
    """0 for a constant column."""
    spread = np.sqrt(np.where(cov.diagonal() > 0, cov.diagonal(), 1))
    return cov / np.outer(spread, spread)


def fitted_arguments(x: ArrayLike, degree: int, latents: int | None) -> dict[str, Any]:
    """The ``coef`` and ``F`` of ``HermiteModel.fit``."""
    rows = host_samples(x)
    degree = integer("degree", degree, 1, _MAX_DEGREE)
    latents = rows.shape[1] if latents is None else integer("latents", latents, 1)
    dim = rows.shape[1]
    check_memory(f"a fit to {dim:,} columns", 8 * _MATRICES * dim**2, "; use fewer columns")
    mean, cov = sample_moments(rows)
    points = _quantile_series(rows, degree)
    spread = np.sqrt(np.diagonal(cov))
    latent = closest_latent_correlation(points, _correlation(cov))[0]
    varying = np.flatnonzero(spread > 0)
    eigenvalues, vectors = np.linalg.eigh(latent[np.ix_(varying, varying)])
    leading = np.flatnonzero(eigenvalues > 1e-12)[::-1][:latents]
    F = np.zeros((len(mean), max(1, len(leading))))
    F[varying, : len(leading)] = vectors[:, leading] * np.sqrt(eigenvalues[leading])
    # A unit needs variance 1, even if no latent suits it.
    F[np.linalg.norm(F, axis=1) < 1e-8, 0] = 1
    F /= np.linalg.norm(F, axis=1, keepdims=True)
    return {"coef": np.column_stack([mean, points * spread[:, None] / norms(degree)]), "F": F}


def sample_moments(rows: Array) -> tuple[Array, Array]:
    """The mean and covariance, in float64 and dividing by the number of rows."""
    check_square(rows.shape[1])
    centred = rows - rows[0].astype(float)  # so that a constant column has no spread at all
    shift = centred.mean(axis=0)
    centred -= shift
    sizes = np.abs(centred).max(axis=0)
    if sizes.max() > 1e150:
        raise ValueError("x is too large: its covariance overflows; rescale it")
    faint = (sizes > 0) & (sizes < 1e-150)
    if faint.any():
        raise ValueError(
            f"column {faint.argmax()} of x is too small: its variance underflows; rescale it"
        )
    return rows[0] + shift, centred.T @ centred / len(rows)


def _quantile_series(rows: Array, degree: int) -> Array:
    """Each column's quantile function of Φ(z) in h_1 … h_degree, scaled to length 1.

    It is a staircase with a step at each e_i = Φ⁻¹(i/n), and a unit step at e has the coefficient
    φ(e) h_{k−1}(e) / √k.
    """
    from scipy.special import ndtri

    edges = ndtri(np.arange(1, len(rows)) / len(rows))
    steps = np.exp(-(edges**2) / 2)[:, None] * hermite.vander(edges, degree - 1, normalized=True)
    ordered = np.array(rows.T, order="C")
    ordered.sort(axis=1)
    points = (
        np.subtract(ordered[:, 1:], ordered[:, :-1], dtype=float)
        @ steps
        / np.sqrt(np.arange(1, degree + 1))
    )
    return normalised_rows(points)
