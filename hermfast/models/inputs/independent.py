"""Independent columns from one of SciPy's distributions."""

from __future__ import annotations

from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from hermfast._core.backends import backend_of
from hermfast._core.checks import integer
from hermfast.io.registry import constructor, declare
from hermfast.io.reprs import brief
from hermfast.key import OWN_SUBSTREAMS, Key
from hermfast.models.base import Immutable, Model, NoMomentError, check_tile
from hermfast.models.densities.normal import Density, NoDensityError
from hermfast.models.inputs.distributions import distribution_table, frozen, is_discrete
from hermfast.models.narrowing import Narrowing
from hermfast.models.overflow import refuse_overflow
from hermfast_kernels.types import Array

_SUBSTREAM = OWN_SUBSTREAMS + 1  # apart from the normals of its Gaussian equivalent
_STATISTICS = "mvsk"  # SciPy's letters for the mean, variance, skewness and kurtosis
_TYPICAL = (np.arange(64)[:, None] + 0.5) / 64  # probabilities whose quantiles stand for a law
_FAR_OUT = np.array([[2.0**-30], [2.0**-40]])  # probabilities of a tail


@constructor
@declare("dim", computed={"distribution": attrgetter("_table")})
class Independent(Immutable, Model):
    """Independent columns, each with a continuous or discrete distribution of ``scipy.stats``.

    ``distribution`` is one of:

    - a frozen distribution, such as ``stats.t(3, scale=0.1)``, or ``stats.rv_discrete(values=…)``;
    - one with no shape parameter, or its name: ``stats.laplace`` or "laplace";
    - a mapping of the name and the parameters: {"name": "t", "df": 3, "scale": 0.1}.

    Each parameter is a number, or (dim,). The columns are not standardised. A value is SciPy's
    ``ppf`` of a float64 uniform, so it takes as long as that does, and is computed on the CPU.

    >>> Independent("laplace", 2).cumulants(4, [1, 0])
    array([ 0.,  2.,  0., 12.])
    """

    def __init__(self, distribution: Any, dim: int) -> None:
        self.dim = integer("dim", dim, 1)
        self._table = distribution_table("distribution", distribution)
        self.distribution = frozen(self._table)
        with np.errstate(all="ignore"):
            medians = self.distribution.median()
        if np.shape(medians) not in ((), (self.dim,)):
            raise ValueError(
                f"each parameter of distribution must be a number or have shape ({self.dim},), "
                f"got shape {np.shape(medians)}"
            )
        if not np.isfinite(medians).all():
            raise ValueError(
                f"distribution has a parameter that is out of range: {brief(self._table)}; see "
                f"help(scipy.stats.{self._table['name']})"
            )

    @np.errstate(all="ignore")  # an overflow is refused
    def fill(self, x: Array, key: Key, start: int) -> None:
        check_tile(self.dim, x)
        uniforms = np.empty(x.shape)
        key.substream(_SUBSTREAM).fill_uniform(uniforms, start)
        backend_of(x).assign(x, self.distribution.ppf(uniforms))
        refuse_overflow("a sample of Independent", x, start)

    def mean(self) -> Array:
        return self._by_column(1)[0]

    def cov(self) -> Array:
        return np.diag(self._by_column(2)[1])

    @cached_property
    def _narrowings(self) -> tuple[Narrowing, ...]:
        return (Narrowing.of_values("x", self.distribution.ppf(_TYPICAL)),)

    def _exact_cumulants(self, order: int, direction: Array) -> Array:
        if order > len(_STATISTICS):
            raise NotImplementedError(
                f"Independent has no exact cumulants above order {len(_STATISTICS)}; use "
                "hermfast.cumulants.estimate on its samples"
            )
        return np.vecdot(self._by_column(order), direction ** np.arange(1, order + 1)[:, None])

    @np.errstate(all="ignore")
    def _by_column(self, order: int) -> Array:
        """The cumulants 1..order of each column, (order, dim)."""
        cumulants = np.full((order, self.dim), np.nan)
        if is_discrete(self.distribution) or self._has_light_tails(order):
            cumulants[:] = np.reshape(self.distribution.stats(_STATISTICS[:order]), (order, -1))
        for n in range(3, order + 1):
            cumulants[n - 1] *= cumulants[1] ** (n / 2)
        if not np.isfinite(cumulants).all():
            raise NoMomentError(f"{self!r} has tails too heavy for a moment of order {order}")
        return cumulants

    def _has_light_tails(self, order: int) -> bool:
        """Whether |x|^order · P(beyond x) falls. SciPy gives numbers for some infinite moments."""
        near, far = self.distribution.isf(_FAR_OUT) - self.distribution.ppf(_FAR_OUT)
        return bool((0.99 * _FAR_OUT[0] > (far / near) ** order * _FAR_OUT[1]).all())

    def _density(self) -> Density:
        if is_discrete(self.distribution):
            raise NoDensityError("its distribution is discrete")
        return lambda x: self.distribution.logpdf(x.astype(float)).sum(axis=1)
