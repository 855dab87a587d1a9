"""Inverting an activation: every h at which σ(h) is a given value, with the slope of σ there."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial.hermite_e import hermeder, hermeroots, hermeval

from hermfast._core.series import trimmed
from hermfast._core.tiles import spans
from hermfast_kernels.types import Array

Function = Callable[[Array], Any]

_KNOTS = np.sinh(np.linspace(-15, 15, 4097))  # 0.007 apart near 0, and out to 1.6 million
_HUGE = 1e300
_CHUNK = 8192  # values, so that the solver's arrays stay in cache
_MAX_ITERATIONS = 60
_TOLERANCE = 1e-9  # of a Newton step, after which the error is about its square
_ROUNDINGS = 4  # by which a sample may miss the range of σ


class Preimages(NamedTuple):
    """Both are (branch, *shape of the values). Where a branch has none, the slope is infinite."""

    points: Array
    log_slopes: Array  # log |σ′|


class _Piece(NamedTuple):
    """A table on which σ is monotone, in the order of its values."""

    knots: Array
    values: Array


class Piecewise:
    """For any smooth σ whose turning points are known: a table, refined by Newton's method."""

    def __init__(self, function: Function, slope: Function, turning_points: Array) -> None:
        self._function = function
        self._slope = slope
        knots = np.union1d(_KNOTS, turning_points)
        with np.errstate(all="ignore"):
            values = function(knots)
            is_new = np.diff(values, prepend=np.nan) != 0
        is_kept = is_new & (np.abs(values) < _HUGE)
        knots = knots[is_kept]
        values = values[is_kept]
        self._spread = np.ptp(function(np.array([-1.0, 0.0, 1.0])))
        rises = np.diff(values) > 0
        turns = np.flatnonzero(np.diff(rises)) + 1
        self._pieces = []
        for first, last in pairwise([0, *turns, len(knots) - 1]):
            order = slice(None, None, 1 if rises[first] else -1)
            stretch = slice(first, last + 1)
            self._pieces.append(_Piece(knots[stretch][order], values[stretch][order]))

    @classmethod
    def of_series(cls, coef: Array) -> "Piecewise":
        coef = trimmed(coef)
        slope = hermeder(coef)
        # Rounding may make a real root complex, and a knot too many does no harm.
        turning_points = hermeroots(slope).real
        return cls(partial(hermeval, c=coef), partial(hermeval, c=slope), turning_points)

    @property
    def branches(self) -> int:
        """The number of pieces on which σ is monotone."""
        return len(self._pieces)

    def __call__(self, values: Array, epsilon: float) -> Preimages:
        """``epsilon`` is the relative precision to which the values were rounded."""
        values = values.astype(float, copy=False)
        points = np.zeros((self.branches, *values.shape))
        log_slopes = np.full(points.shape, np.inf)
        for branch, piece in enumerate(self._pieces):
            # A sample that was rounded onto a turning point, or past it, is moved back inside.
            ends = piece.values[[0, -1]]
            inward = _ROUNDINGS * epsilon * (np.abs(ends) + self._spread) * [1, -1]
            low, high = ends - inward
            is_reached = (values >= low) & (values <= high)
            targets = np.clip(values[is_reached], *_inside(ends, inward))
            roots = np.empty_like(targets)
            for span in spans(0, len(targets), _CHUNK):
                roots[span] = self._solve(piece, targets[span])
            points[branch, is_reached] = roots
            with np.errstate(divide="ignore"):
                log_slopes[branch, is_reached] = np.log(np.abs(self._slope(roots)))
        return Preimages(points, log_slopes)

    def _solve(self, piece: _Piece, targets: Array) -> Array:
        """Newton's steps, with bisection for any that would leave the bracket."""
        cell = np.searchsorted(piece.values[1:-1], targets)
        under = piece.knots[cell]
        over = piece.knots[cell + 1]
        share = (targets - piece.values[cell]) / np.diff(piece.values)[cell]
        guess = under + share * (over - under)
        roots = np.empty_like(guess)
        waiting = np.arange(len(guess))
        for _ in range(_MAX_ITERATIONS):
            excess = self._function(guess) - targets
            under = np.where(excess < 0, guess, under)
            over = np.where(excess > 0, guess, over)
            with np.errstate(all="ignore"):
                newton = guess - excess / self._slope(guess)
                is_inside = (newton - under) * (newton - over) <= 0
            better = np.where(is_inside, newton, (under + over) / 2)
            roots[waiting] = better
            moved = np.flatnonzero(np.abs(better - guess) > _TOLERANCE * np.abs(guess))
            if not len(moved):
                break
            waiting, guess, targets, under, over = (
                array[moved] for array in (waiting, better, targets, under, over)
            )
        return roots


def _inside(ends: Array, inward: Array) -> Array:
    """The ends moved inward, though not past each other."""
    return ends + inward if inward[0] - inward[1] < ends[1] - ends[0] else np.full(2, ends.mean())


class Increasing(NamedTuple):
    """For a σ that rises from ``low`` to ``high``, and has an inverse in closed form."""

    low: float
    high: float
    inverse: Function
    log_slope: Function

    @property
    def branches(self) -> int:
        return 1

    def __call__(self, values: Array, epsilon: float) -> Preimages:
        ends = np.array([self.low, self.high])
        inward = np.maximum(epsilon * np.abs(ends), 1 / _HUGE) * [1, -1]
        low, high = ends - _ROUNDINGS * inward
        is_reached = (values >= low) & (values <= high)
        inside = np.clip(values, *(ends + inward))
        if (is_reached & (inside != values)).any():
            raise ValueError(
                "x has values that were rounded to an end of the activation's range, where their "
                "density is lost; sample with dtype float64, or use a smaller gain"
            )
        points = self.inverse(inside)
        log_slopes = np.where(is_reached, self.log_slope(points), np.inf)
        return Preimages(points[None], log_slopes[None])


Inverse: TypeAlias = Piecewise | Increasing


def _erf(gain: float) -> Increasing:
    """For erf(gain · h)."""

    def inverse(values: Array) -> Array:
        from scipy.special import erfinv

        return erfinv(values) / gain

    return Increasing(-1, 1, inverse, lambda h: np.log(2 * gain / np.sqrt(np.pi)) - (gain * h) ** 2)


def _log_sigmoid(h: Array) -> Array:
    return -np.logaddexp(0, -h)


INCREASING = {
    "erf": _erf(1),
    "scaled-erf": _erf(0.5**0.5),
    "tanh": Increasing(-1, 1, np.arctanh, lambda h: -2 * np.log(np.cosh(h))),
    "sigmoid": Increasing(
        0, 1, lambda p: np.log(p) - np.log1p(-p), lambda h: _log_sigmoid(h) + _log_sigmoid(-h)
    ),
    "softplus": Increasing(0, _HUGE, lambda y: y + np.log(-np.expm1(-y)), _log_sigmoid),
}
