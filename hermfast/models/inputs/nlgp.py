"""The non-linear Gaussian process of Ingrosso and Goldt."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from hermfast._core.backends import Backend, backend_of
from hermfast._core.backends.kernels import GridFactors
from hermfast._core.checks import as_list, flag, integer, number
from hermfast.cumulants.conversions import symmetric_cumulants
from hermfast.io.registry import constructor, declare
from hermfast.key import Key, checked_start, stream
from hermfast.models.densities.normal import Density, Transformed, UnitGroup
from hermfast.models.densities.preimages import INCREASING
from hermfast.models.inputs.pipeline import Pipeline, PipelineModel
from hermfast.models.inputs.separable import SeparableRoot
from hermfast.models.moments.covariance import symmetric_root
from hermfast_kernels.types import Array

_MAX_DIM = 8192  # the covariance is a dense matrix, and so in general is its root
_NEGLIGIBLE = 1e-4  # dropping negative eigenvalues up to this moves no correlation of z by more


@constructor
@declare("shape", "xi", "gain", "power", "periodic")
class NLGP(PipelineModel):
    """x = erf(gain · z / √2) / Z, for Gaussian z with correlations exp(−(distance / xi)^power).

    Z sets the variance to 1. ``shape`` is a length, or (height, width) for images, which are
    flattened by rows. If ``periodic``, distances wrap around. ``power`` is 2 in the authors' code
    and 1 for an exponential kernel. A small gain is nearly Gaussian, gain 1 has uniform marginals,
    and a large one has sharp edges.

    Wrapping can leave the kernel with negative eigenvalues. Those above −1e-4 count as zero, so the
    sampled z has the stated covariance to within 1e-4; a lower one is refused.

    >>> NLGP(100, xi=5, gain=1).cumulants(4, np.eye(100)[0]).round(9)
    array([ 0. ,  1. ,  0. , -1.2])
    """

    def __init__(
        self,
        shape: int | Sequence[int],
        xi: float,
        gain: float,
        *,
        power: float = 2,
        periodic: bool = True,
    ) -> None:
        self.shape = tuple(integer("shape", size, 1) for size in as_list(shape))
        self.dim = math.prod(self.shape)
        if len(self.shape) not in (1, 2) or self.dim > _MAX_DIM:
            raise ValueError(
                f"shape must be one or two sizes, with at most {_MAX_DIM} sites, got {shape}"
            )
        self.xi = number("xi", xi, 0)
        self.gain = number("gain", gain, 1e-6, 1e6)
        self.power = number("power", power, 1e-6)
        self.periodic = flag("periodic", periodic)
        self._erf_scale = 1 / np.sqrt(2 / np.pi * self._arcsine(np.ones(1))[0])
        self._separable = None
        if self.power == 2 and len(self.shape) == 2 and min(self.shape) > 1:
            down, across = (self._correlation_on((size,)) for size in self.shape)
            self._separable = SeparableRoot(down, across, self.gain / np.sqrt(2))
            self._check_eigenvalues(self._separable.eigenvalues)
        else:
            correlation = self._correlation_on(self.shape)
            self._check_eigenvalues(np.linalg.eigvalsh(correlation))
            self._root = symmetric_root(correlation) * self.gain / np.sqrt(2)

    def _check_eigenvalues(self, eigenvalues: Array) -> None:
        if (least := eigenvalues.min()) < -_NEGLIGIBLE:
            raise ValueError(
                f"the kernel of {self!r} is not positive semidefinite: it has eigenvalue "
                f"{least:.3g}; use a smaller xi or power, a larger shape, or periodic=False"
            )

    @cached_property
    def _pipeline(self) -> Pipeline:  # type: ignore[override]
        """A separable root is written out only for a device, or a density, that needs it."""
        root = self._separable.dense() if self._separable else self._root
        return replace(Pipeline.linear(np.zeros(self.dim), root), erf_scale=self._erf_scale)

    def _grid_factors(self, backend: Backend, dtype: np.dtype) -> GridFactors | None:
        return self._separable.factors(backend, dtype) if self._separable else None

    def _fill_rows(self, x: Array, key: Key, start: int, where: Array) -> None:
        backend = backend_of(x)
        if (dense := backend.dense) and (factors := self._grid_factors(backend, x.dtype)):
            start = checked_start(start, len(x), self.dim)
            scale = np.full(1, self._erf_scale, x.dtype)
            workspace = dense.grid_workspace(factors)
            dense.sample_grid(x, stream(key), start, factors, scale, where, workspace)
        else:
            super()._fill_rows(x, key, start, where)

    def mean(self) -> Array:
        return np.zeros(self.dim)

    def cov(self) -> Array:
        """asin(γ C) / asin(γ), where C is the correlation of z and γ = gain² / (1 + gain²)."""
        return self._arcsine(self._correlation_on(self.shape)) / self._arcsine(np.ones(1))

    def _density(self) -> Density:
        pipeline = self._pipeline
        scales = np.full(self.dim, self._erf_scale)
        sites = UnitGroup(slice(None), INCREASING["erf"])
        return Transformed(pipeline.shift, pipeline.mix, [sites], scales)

    def _exact_cumulants(self, order: int, direction: Array) -> Array:
        """Any order for a single site, and up to 3 for other directions."""
        from scipy.special import erf

        if order > 3 and np.count_nonzero(direction) > 1:
            raise NotImplementedError(
                "an NLGP has exact cumulants above order 3 for single sites only; for other "
                "directions, use hermfast.cumulants.estimate on its samples"
            )
        if order <= 3:
            return np.array([0, direction @ self.cov() @ direction, 0])[:order]
        # A grid that is even in log z resolves the step of any gain.
        z = np.exp(np.arange(-60, 4, 0.02))
        values = direction.sum() * self._erf_scale * erf(self.gain * z / np.sqrt(2))
        return symmetric_cumulants(values, z * np.exp(-z * z / 2), order)

    def _arcsine(self, correlation: Array) -> Array:
        return np.arcsin(self.gain**2 / (1 + self.gain**2) * correlation)

    def _correlation_on(self, shape: tuple[int, ...]) -> Array:
        sites = math.prod(shape)
        squares = np.zeros((sites, sites))
        for place, size in zip(np.indices(shape).reshape(-1, sites), shape, strict=True):
            apart = np.abs(place[:, None] - place)
            squares += (np.minimum(apart, size - apart) if self.periodic else apart) ** 2
        with np.errstate(all="ignore"):  # xi = 0 is white noise
            return np.where(squares > 0, np.exp(-((np.sqrt(squares) / self.xi) ** self.power)), 1)
