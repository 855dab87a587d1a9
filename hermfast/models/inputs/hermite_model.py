"""The Hermite data model of Üre, Demir and Doğan."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import agreed_size, dimension, integer, parameter
from hermfast._core.series import trimmed
from hermfast.cumulants.ladder import rung
from hermfast.cumulants.series import exact
from hermfast.cumulants.solver import MAX_SOLVED_DEGREE, MAX_TARGETS
from hermfast.io.registry import constructor, declare
from hermfast.models.base import Model, draws_as
from hermfast.models.densities.normal import Density
from hermfast.models.inputs.expansion import Truncation, expansion
from hermfast.models.inputs.fitting import fitted_arguments
from hermfast.models.inputs.from_moments import model_arguments
from hermfast.models.inputs.gaussian import Gaussian, equivalent_on_latents
from hermfast.models.inputs.pipeline import Pipeline, PipelineModel
from hermfast.models.moments import units
from hermfast.models.moments.covariance import (
    applied,
    are_uncorrelated,
    checked_covariance,
    compact,
    mapped_covariance,
    normalised_rows,
    row_lengths,
    symmetric_root,
    times,
)
from hermfast.models.narrowing import Narrowing
from hermfast_kernels.types import Array

_FIELDS = "coef", "dim", "F", "W", "b", "latent_mean", "latent_cov"
_SHOWN = "degree", "dim", "units", "latents"


@constructor
@declare(*_FIELDS, shown=_SHOWN)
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

    @staticmethod
    @constructor
    def from_moments(
        *,
        mean: ArrayLike = 0,
        variance: ArrayLike = 1,
        skewness: ArrayLike = 0,
        kurtosis: ArrayLike = 0,
        dim: int | None = None,
        correlation: ArrayLike | None = None,
        degree: int = 3,
    ) -> HermiteModel:
        """The model whose columns have this mean, variance, skewness and *excess* kurtosis.

        Each is a number or (dim,). Columns are independent, or have the ``correlation`` matrix
        (dim, dim). The coefficients, and the errors, are those of ``hermfast.cumulants.solve``.

        >>> pair = [[1, 0.5], [0.5, 1]]
        >>> model = HermiteModel.from_moments(skewness=2, kurtosis=7, correlation=pair)
        >>> model.cov()[0].round(9), model.latent_cov[0].round(4)
        (array([1. , 0.5]), array([1.    , 0.5401]))
        """
        moments = {"mean": mean, "variance": variance, "skewness": skewness, "kurtosis": kurtosis}
        return HermiteModel(**model_arguments(moments, dim, correlation, degree))

    @staticmethod
    @constructor
    def from_activation(
        activation: str | Callable[[Any], Any],
        degree: int,
        *,
        standardize: bool,
        overrides: Mapping[int, float] | None = None,
        **layers: Any,
    ) -> Expansion:
        """W σ(F z + b) with σ replaced by its Hermite series; ``layers`` are this class's keywords.

        Without ``standardize`` all units share the series for N(0, 1), as in the paper, which is
        poor where F z + b is wider or off centre. With it each unit is expanded about its own mean
        and spread, which are folded into F and b. ``overrides`` maps degrees to coefficients that
        replace those of every unit. The model's ``truncation`` reports the error and the tails,
        and a ``TruncationWarning`` is given if the series blows up.

        >>> model = HermiteModel.from_activation("tanh", 5, standardize=True, F=[[2.0]])
        >>> round(model.truncation.error, 2)
        0.18
        """
        linear = HermiteModel([0, 1], **layers)
        means = linear._pipeline.shift
        spreads = row_lengths(linear._pipeline.mix)
        coef, report = expansion(activation, degree, standardize, means, spreads, overrides)
        if standardize:
            divisor = np.where(spreads > 0, spreads, 1)
            F = np.eye(linear.units) if linear.F is None else linear.F
            b = (0 if linear.b is None else linear.b) - means
            layers |= {"F": F / divisor[:, None], "b": b / divisor}
        return Expansion(coef, truncation=report, **layers)

    @staticmethod
    @constructor
    def fit(x: ArrayLike, *, degree: int = 3, latents: int | None = None) -> HermiteModel:
        """Fit the rows of x, (rows, dim), in one pass with no training.

        Each column's series is its quantile function of Φ(z), truncated and rescaled so that the
        mean and variance are exact. F is then chosen to match the covariances, from at most
        ``latents`` leading eigenvectors. A constant column stays constant.

        >>> HermiteModel.fit([[0, 5], [1, 5], [5, 5]], degree=3).mean().round(9)
        array([2., 5.])
        """
        return HermiteModel(**fitted_arguments(x, degree, latents))

    @property
    def degree(self) -> int:
        """That of the last coefficient, zero or not."""
        return self.coef.shape[-1] - 1

    def mean(self) -> Array:
        """The exact mean, (dim,): W E σ."""
        return applied(self._pipeline.readout, units.derivatives(self._pipeline)[0])

    def cov(self) -> Array:
        """The exact covariance, (dim, dim): W [Σ_{k≥1} (D_k D_kᵀ) ∘ K^∘k / k!] Wᵀ.

        K is the covariance of F z + b, D_k the mean of σ's k-th derivative, and ∘ is entrywise.
        """
        return mapped_covariance(self._pipeline.readout, units.covariance(self._pipeline))

    def gaussian_equivalent(self) -> Model:
        """The Gaussian with this mean and covariance, drawn from this model's latents.

        Samples of the two under one key are correlated, which cuts the noise in any difference
        between them. A model of degree 1 is Gaussian already, and is returned itself.
        """
        if not draws_as(self, HermiteModel):
            return super().gaussian_equivalent()
        pipeline = self._pipeline
        if pipeline.degree <= 1:
            return self
        unit_mean, slope, *_ = units.derivatives(pipeline)
        variance = units.covariance(pipeline) if pipeline.mix.ndim == 1 else None
        return equivalent_on_latents(self, pipeline, unit_mean, slope, variance)

    def equivalent(self, order: int, *, degree: int | None = None) -> Model:
        """A rung of the ladder from N(0, I) to this model: each unit keeps cumulants 1..order.

        The next cumulant is as near zero as series of ``degree`` allow, and any freedom left goes
        to the largest c_1. ``degree`` is by default this model's, or ``order`` if that is higher.
        A rung's ``remaining`` holds the cumulants that could not be removed, and if the units are
        independent it shares this model's latents. Order 0 is N(0, I) and order 1 is N(mean, I).
        Orders 3 to 6 need independent units. A gap in test loss between two rungs need not mean
        that a cumulant was learned, since the lower rung may have got worse; see
        ``hermfast.measure.cumulant_use``.

        >>> rung = HermiteModel.from_moments(skewness=0.5, kurtosis=3, dim=1).equivalent(3)
        >>> rung.cumulants(4, [1]).round(9) + 0
        array([0. , 1. , 0.5, 0. ])
        """
        pipeline = self._pipeline
        order = integer("order", order, 0, MAX_TARGETS)
        if order < 2 or not draws_as(self, HermiteModel):
            return super().equivalent(order)
        if not are_uncorrelated(pipeline.mix):
            if pipeline.degree <= 1:  # Gaussian already
                return Gaussian(mean=self.mean(), cov=self.cov())
            return super().equivalent(order)
        if degree is None:
            degree = min(max(pipeline.degree, order), MAX_SOLVED_DEGREE)
        degree = integer("degree", degree, order - 1, MAX_SOLVED_DEGREE)
        distinct, which = np.unique(units.standard_series(pipeline), axis=0, return_inverse=True)
        coef = trimmed(np.array([rung(series, order, degree) for series in distinct]))
        F = normalised_rows(pipeline.mix) if pipeline.mix.ndim == 2 else None
        shared = coef[0] if len(coef) == 1 else coef[which.reshape(-1)]
        return Rung(shared, order=order, dim=self.dim, F=F, W=self.W)

    @cached_property
    def _narrowings(self) -> tuple[Narrowing, ...]:
        return (units.narrowing(self._pipeline),)

    def _density(self) -> Density:
        return units.density(self._pipeline)

    def _exact_cumulants(self, order: int, direction: Array) -> Array:
        weights = applied(self._pipeline.readout.T, direction)
        return units.cumulants_of_sum(self._pipeline, weights, order)

    def _sizes(self, dim: int | None) -> tuple[int, int, int]:
        """(dim, units, latents). An absent matrix is square, so it ties two of them."""
        dims = {"dim": None if dim is None else dimension(dim), "W": self.W}
        latents = {
            "latent_mean": self.latent_mean,
            "latent_cov": self.latent_cov,
            "F": None if self.F is None else self.F.shape[1],
        }
        claims = (dims if self.W is None else {}) | (latents if self.F is None else {})
        claims |= {
            "coef": len(self.coef) if self.coef.ndim == 2 else None,
            "b": self.b,
            "F": self.F,
            "W": None if self.W is None else self.W.shape[1],
        }
        count = agreed_size("the number of units", claims)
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


@declare(
    *_FIELDS,
    computed={"truncation": lambda model: vars(model.truncation)},
    build=lambda truncation, **rest: Expansion(**rest, truncation=Truncation(**truncation)),
    shown=_SHOWN,
)
class Expansion(HermiteModel):
    """What ``HermiteModel.from_activation`` returns: a model with its ``truncation`` report."""

    def __init__(self, coef: Array, *, truncation: Truncation, **layers: Any) -> None:
        super().__init__(coef, **layers)
        self.truncation = truncation


@declare("coef", "order", "dim", "F", "W", shown=_SHOWN)
class Rung(HermiteModel):
    """What ``HermiteModel.equivalent`` returns: it matches its source up to ``order``."""

    def __init__(
        self, coef: Array, *, order: int, dim: int, F: Array | None, W: Array | None
    ) -> None:
        super().__init__(coef, dim=dim, F=F, W=W)
        self.order = order

    @property
    def remaining(self) -> dict[int, Array]:
        """n → each unit's cumulant of order n, (units,), for the unmatched n from 3 to 8."""
        cumulants = exact(self._pipeline.coef, 8)
        return {n: cumulants[n - 1] for n in range(self.order + 1, 9)}


def _optional(
    name: str, value: ArrayLike | None, ndims: tuple[int, ...], expected: str
) -> Array | None:
    return None if value is None else parameter(name, value, ndims, expected)
