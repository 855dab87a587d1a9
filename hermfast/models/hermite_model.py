"""The Hermite data model of Üre, Demir and Doğan."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from hermfast._checks import agreed_size, integer, parameter
from hermfast._series import trimmed
from hermfast.models.base import Model
from hermfast.models.covariance import (
    applied,
    checked_covariance,
    compact,
    dense,
    symmetric_root,
    times,
)
from hermfast.models.gaussian import GaussianEquivalent
from hermfast.models.pipeline import Pipeline, PipelineModel, samples_by_pipeline
from hermfast_kernels.types import Array


class HermiteModel(PipelineModel):
    """x = W σ(F z + b), with z ~ N(latent_mean, latent_cov) and σ(s) = Σ_k coef[k] He_k(s).

    ``coef`` is (degree + 1,), or (units, degree + 1) for a series per unit. F is (units, latents)
    and W is (dim, units); both default to the identity, and diagonal ones cost no product.
    b is (units,) and ``latent_mean`` (latents,), or numbers, 0 by default. ``latent_cov`` is as
    ``cov`` in ``Gaussian``. ``dim`` is needed if no shape gives it. σ takes the raw F z + b,
    whatever its variance.

    >>> model = HermiteModel([0.4, 0.5, 0.2, 0.1], dim=2)
    >>> model.mean(), model.cov()[0]
    (array([0.4, 0.4]), array([0.39, 0.  ]))
    """

    def __init__(
        self,
        coef: ArrayLike,
        *,
        dim: int | None = None,
        F: ArrayLike | None = None,
        W: ArrayLike | None = None,
        b: ArrayLike | None = None,
        latent_mean: ArrayLike | None = None,
        latent_cov: ArrayLike | None = None,
    ) -> None:
        self.coef = parameter("coef", coef, (1, 2), "(degree + 1,) or (units, degree + 1)")
        self.F = _optional("F", F, (2,), "(units, latents)")
        self.W = _optional("W", W, (2,), "(dim, units)")
        self.b = _optional("b", b, (0, 1), "(units,) or ()")
        self.latent_mean = _optional("latent_mean", latent_mean, (0, 1), "(latents,) or ()")
        self.latent_cov = (
            None if latent_cov is None else checked_covariance("latent_cov", latent_cov)
        )
        self.dim, self.units, self.latents = self._sizes(dim)
        self._pipeline = self._build_pipeline()

    def __repr__(self) -> str:
        sizes = f"dim={self.dim}, units={self.units}, latents={self.latents}"
        return f"{type(self).__name__}(degree={self.degree}, {sizes})"

    @property
    def degree(self) -> int:
        return self.coef.shape[-1] - 1

    def mean(self) -> Array:
        """The exact mean, (dim,): W E σ."""
        return applied(self._pipeline.readout, next(self._derivatives()))

    def cov(self) -> Array:
        """The exact covariance, (dim, dim): W [Σ_{k≥1} (D_k D_kᵀ) ∘ K^∘k / k!] Wᵀ.

        K is the covariance of F z + b, D_k the mean of σ's k-th derivative, and ∘ is entrywise.
        """
        readout = self._pipeline.readout
        cov = dense(times(times(readout, self._unit_cov()), readout.T))
        return (cov + cov.T) / 2

    def gaussian_equivalent(self) -> Model:
        """The Gaussian with this mean and covariance, drawn from this model's latents.

        Samples of the two under one key are correlated, which cuts the noise in any difference
        between them. A model of degree 1 is Gaussian already, and is returned itself.
        """
        if not samples_by_pipeline(self):
            return super().gaussian_equivalent()
        own = self._pipeline
        if own.coef.shape[1] <= 2:
            return self
        unit_mean, slope, *_ = self._derivatives()
        if own.mix.ndim == 1:
            spread = np.sqrt(self._unit_cov()) * np.where(slope * own.mix < 0, -1, 1)
            pipeline = replace(Pipeline.linear(unit_mean, spread), readout=own.readout)
        else:
            # Keep the part that is linear in the latents, and draw the rest afresh.
            cov, linear = self.cov(), times(own.readout, times(slope, own.mix))
            rest = dense(symmetric_root(cov - linear @ linear.T, cov.diagonal()))
            pipeline = Pipeline.linear(self.mean(), np.hstack([linear, rest]), self.dim)
        return GaussianEquivalent(self, pipeline)

    def _derivatives(self) -> Iterator[Array]:
        """D_k / √k! for k = 0, 1, …, degree, each (units,)."""
        mix, shift, coef = self._pipeline.mix, self._pipeline.shift, self._pipeline.coef
        excess = (mix**2 if mix.ndim == 1 else (mix**2).sum(axis=1)) - 1
        means = [np.ones(self.units), shift]  # of He_n at each unit's pre-activation
        for n in range(1, coef.shape[1] - 1):
            means.append(shift * means[n] + n * excess * means[n - 1])
        table = np.stack(means, axis=1)
        for k in range(1, coef.shape[1] + 1):
            yield (coef * table[:, : coef.shape[1]]).sum(axis=1)
            coef = coef[:, 1:] * np.arange(1, coef.shape[1]) / np.sqrt(k)

    def _unit_cov(self) -> Array:
        """The covariance of σ(F z + b): a vector of variances if the units are independent."""
        mix = self._pipeline.mix
        kernel = times(mix, mix.T)
        cov, power = np.zeros_like(kernel), np.ones_like(kernel)
        for derivative in list(self._derivatives())[1:]:
            power *= kernel
            cov += power * (derivative**2 if kernel.ndim == 1 else np.outer(derivative, derivative))
        return cov

    def _sizes(self, dim: int | None) -> tuple[int, int, int]:
        """(dim, units, latents). An absent matrix is square, so it ties two of them."""
        dims = {"dim": None if dim is None else integer("dim", dim, 1), "W": _length(self.W)}
        latents = {
            "latent_mean": _length(self.latent_mean),
            "latent_cov": _length(self.latent_cov),
            "F": None if self.F is None else self.F.shape[1],
        }
        units = (dims if self.W is None else {}) | (latents if self.F is None else {})
        units |= {
            "coef": len(self.coef) if self.coef.ndim == 2 else None,
            "b": _length(self.b),
            "F": _length(self.F),
            "W": None if self.W is None else self.W.shape[1],
        }
        count = agreed_size("the number of units", units)
        if count is None:
            raise ValueError("HermiteModel needs dim, or an argument whose shape gives it")
        return (
            agreed_size("the dimension", dims) or count,
            count,
            agreed_size("the number of latents", latents) or count,
        )

    def _build_pipeline(self) -> Pipeline:
        def filled(value: Array | None, default: float, size: int) -> Array:
            if value is None or value.ndim == 0:
                return np.full(size, default if value is None else value)
            return compact(value)

        F = filled(self.F, 1.0, self.units)
        mix = times(F, symmetric_root(filled(self.latent_cov, 1.0, self.latents)))
        shift = applied(F, filled(self.latent_mean, 0.0, self.latents))
        coef = trimmed(self.coef)
        return Pipeline(
            mix,
            shift + filled(self.b, 0.0, self.units),
            np.broadcast_to(coef, (self.units, coef.shape[-1])),
            filled(self.W, 1.0, self.units),
        )


def _optional(
    name: str, value: ArrayLike | None, ndims: tuple[int, ...], expected: str
) -> Array | None:
    return None if value is None else parameter(name, value, ndims, expected)


def _length(array: Array | None) -> int | None:
    return None if array is None or array.ndim == 0 else len(array)
