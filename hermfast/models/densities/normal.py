"""Log densities of normals, and of normals sent through an activation and a matrix."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from hermfast.models.densities.preimages import Inverse, Preimages
from hermfast.models.moments.covariance import are_uncorrelated, row_lengths
from hermfast_kernels.types import Array

Density: TypeAlias = Callable[[Array], Array]  # from rows to the logs of their densities

MAX_PREIMAGES = 729  # of a row, if the units are dependent: six cubics that fold
_SINGULAR = 1e-7  # a ratio of singular values whose square, in a covariance, is lost to rounding
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class NoDensityError(NotImplementedError, ValueError):
    """A model has no density, or none that can be computed."""


class Whitening:
    """Turns factor · ξ back into white noise. A vector stands for a diagonal matrix."""

    def __init__(self, factor: Array) -> None:
        lengths = row_lengths(factor)
        if not lengths.all() or len(factor) > factor.shape[-1]:
            raise flat_error()
        self.log_volume = float(np.log(lengths).sum())
        if factor.ndim == 1:
            self._matrix = 1 / factor
            return
        left, sizes, right = np.linalg.svd(factor / lengths[:, None], full_matrices=False)
        if sizes[-1] < _SINGULAR * sizes[0]:
            raise flat_error()
        self.log_volume += float(np.log(sizes).sum())
        self._matrix = left / sizes / lengths[:, None]
        if len(factor) == factor.shape[1]:  # then it is the exact inverse
            self._matrix = self._matrix @ right

    def __call__(self, rows: Array) -> Array:
        return rows * self._matrix if self._matrix.ndim == 1 else rows @ self._matrix


def flat_error() -> NoDensityError:
    return NoDensityError(
        "its rows lie, to within rounding, on a surface of fewer dimensions, as with a singular "
        "covariance or fewer latents than columns"
    )


def white_logpdf(rows: Array) -> Array:
    """Of N(0, I), over the last axis."""
    return -np.einsum("...i,...i->...", rows, rows) / 2 - rows.shape[-1] * _LOG_ROOT_TWO_PI


class Normal:
    """The log density of mean + factor · ξ."""

    def __init__(self, mean: Array, factor: Array) -> None:
        self.mean = mean
        self.whitening = Whitening(factor)

    def __call__(self, x: Array) -> Array:
        return white_logpdf(self.whitening(x - self.mean)) - self.whitening.log_volume


class UnitGroup(NamedTuple):
    """The units that share an activation."""

    columns: Array | slice
    inverse: Inverse


class Transformed:
    """The log density of offset + readout · σ(h), with h = shift + mix · ξ.

    It is the sum, over every h that gives x, of p(h) / |Jacobian|.
    """

    def __init__(
        self,
        shift: Array,
        mix: Array,
        groups: Sequence[UnitGroup],
        readout: Array,
        offset: Array | float = 0,
    ) -> None:
        if len(readout) < readout.shape[-1]:
            raise NoDensityError("W mixes its units into fewer columns, so it cannot be inverted")
        self._readout = Whitening(readout)
        self._offset = offset
        if are_uncorrelated(mix):
            mix = row_lengths(mix)
        self._normal = Normal(shift, mix)
        self._groups = groups
        self._spreads = mix if mix.ndim == 1 else None  # if the units are independent
        self._branches = np.empty(len(shift), int)
        for columns, inverse in groups:
            self._branches[columns] = inverse.branches
        if mix.ndim == 2 and np.log(self._branches).sum() > np.log(MAX_PREIMAGES + 0.5):
            raise NoDensityError(
                f"its units are dependent and their activation is not monotone, so that a row has "
                f"more than {MAX_PREIMAGES} preimages to sum over"
            )

    def __call__(self, x: Array) -> Array:
        epsilon = float(np.finfo(x.dtype).eps)
        outputs = self._readout(x - self._offset)
        preimages = [inverse(outputs[:, columns], epsilon) for columns, inverse in self._groups]
        if self._spreads is None:
            return self._sum_over_rows(preimages) - self._readout.log_volume
        return self._sum_by_unit(preimages, self._spreads) - self._readout.log_volume

    def _sum_by_unit(self, preimages: list[Preimages], spreads: Array) -> Array:
        total = -self._normal.whitening.log_volume
        for (columns, _), (points, log_slopes) in zip(self._groups, preimages, strict=True):
            standard = (points - self._normal.mean[columns]) / spreads[columns]
            terms = white_logpdf(standard[..., None]) - log_slopes
            total = total + np.logaddexp.reduce(terms, axis=0).sum(axis=1)
        return np.asarray(total)

    def _sum_over_rows(self, preimages: list[Preimages]) -> Array:
        """Dependent units must each be put on a branch together."""
        shape = self._branches.max(), len(preimages[0].points[0]), len(self._branches)
        points, log_slopes = np.empty((2, *shape))
        for (columns, inverse), found in zip(self._groups, preimages, strict=True):
            points[: inverse.branches, :, columns] = found.points
            log_slopes[: inverse.branches, :, columns] = found.log_slopes
        units = np.arange(len(self._branches))
        total = np.full(shape[1], -np.inf)
        for branches in product(*map(range, self._branches)):
            log_jacobian = log_slopes[branches, :, units].sum(axis=0)
            total = np.logaddexp(total, self._normal(points[branches, :, units].T) - log_jacobian)
        return total
