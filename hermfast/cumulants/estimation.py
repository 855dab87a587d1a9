"""Cumulants of data."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.backends import CPU
from hermfast._core.checks import integer, parameter, real_array
from hermfast._core.gpu import on_gpu
from hermfast._core.samples import precision_of
from hermfast._core.tiles import spans, tile_rows
from hermfast.cumulants.conversions import cumulants_of
from hermfast_kernels.cpu.statistics import power_sums
from hermfast_kernels.types import Array

_MAX_ORDER = 16
_MIN_TILE_ROWS = 128


class Accumulator:
    """Cumulants of data that arrive in pieces, in memory that does not grow with their number.

    Sums are held in float64 about the running mean, so a large offset costs no accuracy. With
    ``direction``, (dim,), each row x counts as the one number direction·x. ``errors=False``
    gives up ``standard_errors``, which needs twice as many sums.

    >>> first, second = Accumulator().update([0, 0]), Accumulator().update([0, 0, 1])
    >>> first.merge(second).cumulants().round(12)
    array([0.2, 0.2, 0.2, 0.2])
    """

    def __init__(
        self, order: int = 4, *, direction: ArrayLike | None = None, errors: bool = True
    ) -> None:
        self._order = integer("order", order, 1, _MAX_ORDER)
        self._terms = (2 if errors else 1) * self._order + 1
        self._direction = (
            None if direction is None else parameter("direction", direction, (1,), "(dim,)")
        )
        self._shape: tuple[int, ...] | None = None
        self._centres = np.zeros(0)
        self._sums = np.zeros((0, self._terms))

    @property
    def count(self) -> int:
        """The number of samples so far."""
        return int(self._sums[0, 0]) if len(self._sums) else 0

    def update(self, x: ArrayLike, *, axis: int = 0) -> Self:
        """Add the samples along ``axis``. Bad input is refused whole."""
        rows = _samples_first(x, axis)
        if self._direction is not None and rows.shape[1:] != self._direction.shape:
            dim = len(self._direction)
            raise ValueError(f"x must have {dim} columns, as direction has, got shape {rows.shape}")
        shape = rows.shape[1:] if self._direction is None else ()
        self._check_shape("x", shape)
        dtype = precision_of(rows)
        centres = np.zeros(math.prod(shape))
        sums = np.zeros((math.prod(shape), self._terms))
        for span in spans(0, len(rows), max(_MIN_TILE_ROWS, tile_rows(math.prod(rows.shape[1:])))):
            tile = CPU.finite_tile("x", rows[span], dtype, span.start)
            if self._direction is not None:
                tile = CPU.kernel_input(tile @ self._direction, self._direction.dtype)
            power_sums.accumulate(centres, sums, tile.reshape(len(tile), -1))
        return self._absorb(shape, centres, sums) if len(rows) else self

    def merge(self, other: Accumulator) -> Self:
        """Add the samples that another accumulator has seen. That one is left unchanged."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"other must be an Accumulator, got {type(other).__name__}")
        same_direction = np.array_equal(np.asarray(self._direction), np.asarray(other._direction))
        if (self._order, self._terms) != (other._order, other._terms) or not same_direction:
            raise ValueError("other must have the same order, direction and errors as this one")
        if other._shape is None:
            return self
        self._check_shape("other", other._shape)
        return self._absorb(other._shape, other._centres, other._sums)

    def cumulants(self) -> Array:
        """(order, ...): the unbiased k-statistics to order 4, and the sample's cumulants beyond."""
        n = float(self.count)
        moments = self._central_moments()[: self._order + 1]
        k = cumulants_of(moments)
        k[1] = self._centres + self._sums[:, 1] / n
        if self._order >= 2:
            k[2] *= n / (n - 1)
        if self._order >= 3:
            k[3] *= n * n / ((n - 1) * (n - 2))
        if self._order >= 4:
            k[4] = n * n * ((n + 1) * k[4] + 6 * moments[2] ** 2) / ((n - 1) * (n - 2) * (n - 3))
        return self._shaped(k[1:])

    def standard_errors(self) -> Array:
        """Of ``cumulants``, by the delta method: right for large samples, with any distribution.

        They rest on sample moments of twice the order, and run low while the tails are unseen.
        """
        if self._terms <= 2 * self._order:
            raise ValueError("standard_errors needs an Accumulator made with errors=True")
        moments = self._central_moments()
        order = self._order
        # A sample at distance d from the mean moves log M(t) by (exp(td) − M(t)) / M(t).
        inverse = [np.ones_like(moments[0])]
        for n in range(1, order):
            inverse.append(
                -sum(math.comb(n, j) * moments[j] * inverse[n - j] for j in range(1, n + 1))
            )
        variances = []
        for n in range(1, order + 1):
            weights = {j: math.comb(n, j) * inverse[n - j] for j in range(1, n + 1)}
            variances.append(
                sum(
                    weights[i] * weights[j] * (moments[i + j] - moments[i] * moments[j])
                    for i in weights
                    for j in weights
                )
            )
        degrees_of_freedom = self.count - 1 or np.nan
        return self._shaped(np.sqrt(np.maximum(variances, 0) / degrees_of_freedom))

    def skewness(self) -> Any:
        """k₃ / k₂^(3/2) of each column, and NaN for constant data."""
        return self._standardised(3)

    def kurtosis(self) -> Any:
        """The excess kurtosis k₄ / k₂² of each column, and NaN for constant data."""
        return self._standardised(4)

    def _standardised(self, order: int) -> Any:
        if self._order < order:
            raise ValueError(
                f"the Accumulator needs an order of at least {order}, got {self._order}"
            )
        k = self.cumulants()
        with np.errstate(invalid="ignore", divide="ignore"):
            return k[order - 1] / k[1] ** (order / 2)

    def _central_moments(self) -> Array:
        needed = min(self._order, 4)
        if self.count < needed:
            raise ValueError(
                f"order {self._order} needs at least {needed} samples, got {self.count}"
            )
        if not np.isfinite(self._sums).all():
            raise ValueError(f"x is too large: its power {self._terms - 1} overflows; rescale it")
        about_centre = self._sums.T / self.count
        offset = -about_centre[1]
        return np.array(
            [
                sum(math.comb(n, j) * about_centre[j] * offset ** (n - j) for j in range(n + 1))
                for n in range(self._terms)
            ]
        )

    def _check_shape(self, name: str, shape: tuple[int, ...]) -> None:
        if self._shape not in (None, shape):
            raise ValueError(
                f"{name} must have samples of shape {self._shape} as before, got {shape}"
            )

    def _absorb(self, shape: tuple[int, ...], centres: Array, sums: Array) -> Self:
        if self._shape is None:
            self._shape = shape
            self._centres = centres.copy()
            self._sums = sums.copy()
        else:
            power_sums.merge(self._centres, self._sums, centres, sums)
        return self

    def _shaped(self, values: Array) -> Array:
        return values.reshape(self._order, *(self._shape or ()))


def estimate(
    x: ArrayLike, order: int = 4, *, axis: int = 0, direction: ArrayLike | None = None
) -> Array:
    """Cumulants 1..order of the samples along ``axis``, as (order, ...) in float64.

    They are the unbiased k-statistics to order 4, and the sample's own cumulants beyond. With
    ``direction``, (dim,), x is (rows, dim) and the result, (order,), is for direction·x.

    >>> estimate(np.array([0, 0, 0, 0, 1]) + 1e4).round(9).tolist()
    [10000.2, 0.2, 0.2, 0.2]
    """
    return Accumulator(order, direction=direction, errors=False).update(x, axis=axis).cumulants()


def standard_errors(
    x: ArrayLike, order: int = 4, *, axis: int = 0, direction: ArrayLike | None = None
) -> Array:
    """Of ``estimate`` with the same arguments; see ``Accumulator.standard_errors``.

    >>> standard_errors([1, 2, 3, 4], 1).round(4)
    array([0.6455])
    """
    return Accumulator(order, direction=direction).update(x, axis=axis).standard_errors()


def _samples_first(x: ArrayLike, axis: int) -> Array:
    if on_gpu(x):
        raise TypeError("x must be on the CPU to estimate cumulants, got a GPU array; pass x.get()")
    array = real_array("x", x)
    if array.ndim == 0:
        raise ValueError("x must have an axis of samples, got one number")
    rows = np.moveaxis(array, integer("axis", axis, -array.ndim, array.ndim - 1), 0)
    if 0 in rows.shape[1:]:
        raise ValueError(f"x must have at least one column, got shape {array.shape}")
    return rows


def excess_kurtosis(x: ArrayLike) -> Array:
    """Of each column, and NaN for a constant one."""
    return Accumulator(errors=False).update(x).kurtosis()
