"""The exact statistics of a pipeline's units, σ_i(s_i) with s = mix · ξ + shift."""

import numpy as np

from hermfast._core.series import trimmed
from hermfast.cumulants import diagrams
from hermfast.cumulants.series import exact
from hermfast.cumulants.solver import norms
from hermfast.models.densities.normal import (
    Density,
    NoDensityError,
    Normal,
    Transformed,
    UnitGroup,
    flat_error,
)
from hermfast.models.densities.preimages import Piecewise
from hermfast.models.inputs.pipeline import Pipeline
from hermfast.models.moments.covariance import applied, are_uncorrelated, row_lengths, times
from hermfast.models.narrowing import Narrowing
from hermfast_kernels.types import Array

_MAX_DENSITY_DEGREE = 100


def derivatives(pipeline: Pipeline) -> Array:
    """Row k is D_k / √k!, where D_k is the mean of each unit's k-th derivative."""
    shift = pipeline.shift
    coef = pipeline.coef
    excess = (pipeline.mix**2).reshape(len(shift), -1).sum(axis=1) - 1  # of the variance of s
    means = [np.ones(len(shift)), shift]  # of He_n(s)
    for n in range(1, coef.shape[1] - 1):
        means.append(shift * means[n] + n * excess * means[n - 1])
    table = np.stack(means, axis=1)
    rows = []
    for k in range(1, coef.shape[1] + 1):
        rows.append((coef * table[:, : coef.shape[1]]).sum(axis=1))
        coef = coef[:, 1:] * np.arange(1, coef.shape[1]) / np.sqrt(k)
    return np.array(rows)


def covariance(pipeline: Pipeline) -> Array:
    """Σ_{k≥1} (D_k D_kᵀ) ∘ K^∘k / k!, or a vector of variances if ``mix`` is diagonal."""
    kernel = times(pipeline.mix, pipeline.mix.T)
    cov = np.zeros_like(kernel)
    power = np.ones_like(kernel)
    for derivative in derivatives(pipeline)[1:]:
        power *= kernel
        cov += power * (derivative**2 if kernel.ndim == 1 else np.outer(derivative, derivative))
    return cov


def standard_series(pipeline: Pipeline) -> Array:
    """Each unit's coefficients in its own standard normal, (units, degree + 1)."""
    scale = pipeline.mix if pipeline.mix.ndim == 1 else row_lengths(pipeline.mix)
    degree = pipeline.degree
    scaled = derivatives(pipeline).T * scale[:, None] ** np.arange(degree + 1)
    return scaled / np.append(1, norms(degree))


@np.errstate(all="ignore")
def narrowing(pipeline: Pipeline) -> Narrowing:
    """Of the columns, roughly: the units count as independent."""
    means, *slopes = derivatives(pipeline)
    scale = row_lengths(pipeline.mix)
    spreads = np.zeros_like(means)
    for k, slope in enumerate(slopes, 1):
        spreads = np.hypot(spreads, slope * scale**k)
    sizes = np.abs(means)
    if slopes:  # a large shift is rounded, even if the series takes it away again
        sizes = np.maximum(sizes, np.abs(slopes[0] * pipeline.shift))
    readout = pipeline.readout
    return Narrowing.of_law(
        "x", applied(np.abs(readout), sizes), row_lengths(times(readout, spreads))
    )


def cumulants_of_sum(pipeline: Pipeline, weights: Array, order: int) -> Array:
    """Cumulants 1..order of Σ weights[i] σ_i. Units of weight 0 count toward no limit."""
    used = weights != 0
    if not used.any():
        return np.zeros(order)
    coef = trimmed(pipeline.coef[used]) * weights[used, None]
    part = Pipeline(pipeline.mix[used], pipeline.shift[used], coef, np.ones(len(coef)))
    if are_uncorrelated(part.mix):
        return exact(standard_series(part), order).sum(axis=1)
    degree = coef.shape[1] - 1
    has_higher = order > 2 and degree > 1
    if has_higher:
        diagrams.check_size(order, degree, len(coef))
    means = derivatives(part) * np.append(1, norms(degree))[:, None]
    cumulants = np.zeros(order + 1)
    cumulants[:2] = means[0].sum(), covariance(part).sum()
    if has_higher:
        for n in range(3, order + 1):
            cumulants[n - 1] = diagrams.cumulant(n, means, part.mix @ part.mix.T)
    return cumulants[:order]


def density(pipeline: Pipeline) -> Density:
    """That of readout · σ(s)."""
    degree = pipeline.degree
    if degree > _MAX_DENSITY_DEGREE:
        raise NoDensityError(f"its degree is above {_MAX_DENSITY_DEGREE}")
    if degree == 0:
        raise flat_error()
    if degree == 1:
        unit_mean, slope = derivatives(pipeline)
        return Normal(applied(pipeline.readout, unit_mean), pipeline.linear_part(slope))
    distinct, which = np.unique(standard_series(pipeline), axis=0, return_inverse=True)
    if not distinct[:, 1:].any(axis=1).all():
        raise flat_error()
    groups = [
        UnitGroup(np.flatnonzero(which.reshape(-1) == k), Piecewise.of_series(series))
        for k, series in enumerate(distinct)
    ]
    standard_mix = times(1 / row_lengths(pipeline.mix), pipeline.mix)
    return Transformed(np.zeros(len(pipeline.shift)), standard_mix, groups, pipeline.readout)
