"""Gaussian data."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from operator import attrgetter

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import agreed_size, dimension, integer, parameter
from hermfast.io.registry import constructor, declare
from hermfast.io.reprs import brief
from hermfast.models.base import Model, draws_as
from hermfast.models.densities.normal import Density
from hermfast.models.inputs.pipeline import Pipeline, PipelineModel
from hermfast.models.moments import units
from hermfast.models.moments.covariance import (
    applied,
    checked_covariance,
    compact,
    dense,
    symmetric_root,
)
from hermfast.models.narrowing import Narrowing
from hermfast_kernels.types import Array


@constructor
@declare(computed={"mean": attrgetter("_mean"), "cov": attrgetter("_cov")}, shown=["dim"])
class Gaussian(PipelineModel):
    """x = mean + S ξ, with ξ standard normal and S the symmetric square root of ``cov``.

    ``mean`` is (dim,) or a number, 0 by default. ``cov`` is (dim, dim), singular or not, or the
    variances as (dim,) or a number, 1 by default. ``dim`` is needed if neither gives it.

    >>> Gaussian(mean=[1, 2], cov=4).cov()
    array([[4., 0.],
           [0., 4.]])
    """

    def __init__(
        self, *, dim: int | None = None, mean: ArrayLike | None = None, cov: ArrayLike | None = None
    ) -> None:
        centre = parameter("mean", 0 if mean is None else mean, (0, 1), "(dim,) or ()")
        spread = checked_covariance("cov", 1 if cov is None else cov)
        dim = None if dim is None else dimension(dim)
        size = agreed_size("the dimension", {"dim": dim, "mean": centre, "cov": spread})
        if size is None:
            raise ValueError("Gaussian needs dim, or a mean or cov whose shape gives it")
        self.dim = size
        self._mean = np.broadcast_to(centre, size)
        self._cov = compact(spread) if spread.ndim else np.broadcast_to(spread, size)
        self._pipeline = Pipeline.linear(self._mean, symmetric_root(self._cov))

    def __repr__(self) -> str:
        if type(self) is not Gaussian:
            return super().__repr__()
        mean = f", mean={_summary(self._mean)}" if self._mean.any() else ""
        cov = "" if self._has_identity_cov() else f", cov={_summary(self._cov)}"
        return f"Gaussian(dim={self.dim}{mean}{cov})"

    @property
    def remaining(self) -> dict[int, Array]:
        """As for any rung of the ladder, the cumulants of order 3 to 8: all zero."""
        return {n: np.zeros(self.dim) for n in range(3, 9)}

    def mean(self) -> Array:
        return self._mean.copy()

    def cov(self) -> Array:
        return dense(self._cov).copy()

    def gaussian_equivalent(self) -> Model:
        """This model itself, with the same samples."""
        return self if draws_as(self, Gaussian) else super().gaussian_equivalent()

    def equivalent(self, order: int, *, degree: int | None = None) -> Model:
        """This model itself, if it already is the equivalent of that order."""
        if not draws_as(self, Gaussian):
            return super().equivalent(order)
        if integer("order", order) >= 2:
            return self
        lower = super().equivalent(order)
        return self if self._has_identity_cov() and (lower.mean() == self.mean()).all() else lower

    @cached_property
    def _narrowings(self) -> tuple[Narrowing, ...]:
        return (units.narrowing(self._pipeline),)

    def _has_identity_cov(self) -> bool:
        factors = self._pipeline.mix, self._pipeline.readout
        return all(factor.ndim == 1 and (factor == 1).all() for factor in factors)

    def _density(self) -> Density:
        return units.density(self._pipeline)

    def _exact_cumulants(self, order: int, direction: Array) -> Array:
        weights = applied(self._pipeline.mix.T, applied(self._pipeline.readout.T, direction))
        return np.append([direction @ self.mean(), weights @ weights], np.zeros(order))[:order]


@declare("source", build=lambda source: source.gaussian_equivalent())
class GaussianEquivalent(Gaussian):
    """The Gaussian with the mean and covariance of ``source``, drawn from the same latents."""

    def __init__(self, source: Model, pipeline: Pipeline) -> None:
        self.source = source
        self.dim = source.dim
        self._pipeline = pipeline

    def mean(self) -> Array:
        return self.source.mean()

    def cov(self) -> Array:
        return self.source.cov()


def equivalent_on_latents(
    model: Model, layers: Pipeline, unit_mean: Array, slope: Array, variance: Array | None
) -> GaussianEquivalent:
    """For a model with the matrices of ``layers``, from each unit's mean and mean slope.

    The units' ``variance`` is needed only if ``mix`` is diagonal.
    """
    if layers.mix.ndim == 1 and variance is not None:
        spread = np.sqrt(variance) * np.where(slope * layers.mix < 0, -1, 1)
        gaussian = replace(Pipeline.linear(unit_mean, spread), readout=layers.readout)
    else:
        gaussian = linear_in_latents(model.mean(), model.cov(), layers.linear_part(slope))
    return GaussianEquivalent(model, gaussian)


def linear_in_latents(mean: Array, cov: Array, linear: Array) -> Pipeline:
    """x = mean + linear · ξ + a rest that is drawn afresh, and makes up the covariance."""
    rest = dense(symmetric_root(cov - linear @ linear.T, cov.diagonal()))
    return Pipeline.linear(mean, np.hstack([linear, rest]), len(mean))


def _summary(values: Array) -> str:
    """One number if it says all, a list if that is short, and else the shape and the norm."""
    if values.ndim == 1 and np.ptp(values) == 0:
        return brief(values[0])
    return brief(values).replace(">", f", norm {np.linalg.norm(values):g}>")
