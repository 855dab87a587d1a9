"""Heavy-tailed data with no preferred direction."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from hermfast._core.backends import backend_of
from hermfast._core.checks import integer, positive
from hermfast.cumulants.conversions import cumulants_of
from hermfast.io.registry import constructor, declare
from hermfast.key import OWN_SUBSTREAMS, Key
from hermfast.models.base import Immutable, Model, NoMomentError, check_tile
from hermfast.models.densities.normal import Density
from hermfast.models.overflow import refuse_overflow
from hermfast_kernels.types import Array


@constructor
@declare("dim", "df")
class StudentT(Immutable, Model):
    """x = z / √(χ² / df), with z ~ N(0, I) and one χ² of ``df`` degrees of freedom for each row.

    This is ``scipy.stats.multivariate_t`` with the identity for its shape. The columns are
    uncorrelated, but they are large together; for independent ones, use ``Independent``.
    Only moments of an order below ``df`` exist, and the variance is df / (df − 2), not 1.

    >>> StudentT(2, df=6).cumulants(4, [1, 0])
    array([0.  , 1.5 , 0.  , 6.75])
    """

    def __init__(self, dim: int, df: float) -> None:
        self.dim = integer("dim", dim, 1)
        self.df = positive("df", df)

    @np.errstate(all="ignore")  # an overflow is refused
    def fill(self, x: Array, key: Key, start: int) -> None:
        check_tile(self.dim, x)
        key.fill_normal(x, start)
        scales = self._scales(key, start, len(x))
        x *= backend_of(x).kernel_input(scales, x.dtype)[:, None]
        refuse_overflow("a sample of StudentT", x, start)

    def mean(self) -> Array:
        self._check_moment(1)
        return np.zeros(self.dim)

    def cov(self) -> Array:
        self._check_moment(2)
        return np.eye(self.dim) * self.df / (self.df - 2)

    def _scales(self, key: Key, start: int, rows: int) -> Array:
        """The factor on each row's normals, on the host. It does not depend on ``dim``."""
        from scipy.special import gammaincinv

        uniforms = np.empty(rows)
        key.substream(OWN_SUBSTREAMS).fill_uniform(uniforms, start)
        return np.sqrt(self.df / 2 / gammaincinv(self.df / 2, uniforms))

    def _check_moment(self, order: int) -> None:
        if self.df <= order:
            raise NoMomentError(
                f"{self!r} has no finite moment of order {order}; that needs a df above {order}"
            )

    def _exact_cumulants(self, order: int, direction: Array) -> Array:
        """In fractions, since at a large df the moments are nearly a Gaussian's, and cancel."""
        self._check_moment(order)
        df = Fraction(self.df)
        moments = np.zeros(order + 1, object)
        moments[0] = 1
        for n in range(2, order + 1, 2):
            moments[n] = moments[n - 2] * (n - 1) * df / (df - n)
        powers = np.linalg.norm(direction) ** np.arange(1, order + 1)
        return cumulants_of(moments)[1:].astype(float) * powers

    def _density(self) -> Density:
        from scipy.special import betaln, gammaln

        half = self.dim / 2
        peak = gammaln(half) - betaln(self.df / 2, half) - half * np.log(np.pi * self.df)

        def density(x: Array) -> Array:
            squares = np.square(x, dtype=float).sum(axis=1)
            return peak - (self.df / 2 + half) * np.log1p(squares / self.df)

        return density
