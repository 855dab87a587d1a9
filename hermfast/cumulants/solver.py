"""From target cumulants to Hermite coefficients."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.polynomial import HermiteE
from numpy.typing import ArrayLike

from hermfast._core.checks import integer, number, parameter
from hermfast.cumulants import search
from hermfast.cumulants.conversions import cumulants_of, moments_of
from hermfast.cumulants.errors import ImpossibleCumulantsError, OutOfReachError
from hermfast_kernels.types import Array

MAX_TARGETS = 6
MAX_SOLVED_DEGREE = 9
_NAMES = {3: "skewness", 4: "kurtosis", 5: "standardised κ5", 6: "standardised κ6"}


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution:
    """``coef`` is (degree + 1,), or (problems, degree + 1), as ``HermiteModel`` takes it."""

    coef: Array

    @cached_property
    def monotone(self) -> Any:
        """Whether the series never decreases, which makes it the quantile map of its law."""
        if self.coef.ndim == 1:
            return _is_monotone(self.coef)
        return np.array([_is_monotone(row) for row in self.coef])


def solve(targets: ArrayLike, *, degree: int | None = None, root: int = 0) -> Solution:
    """Coefficients whose series Σ c_k He_k(z) has the cumulants κ1, κ2, … in ``targets``.

    ``targets`` is (count,), or (count, problems), with at most six cumulants. ``degree`` is at
    least count − 1, its default, and at most 9. Of all solutions found, this gives the nearest to
    Gaussian: the one with the largest c_1. ``root=1`` gives the next; see ``roots``.

    Raises ``ImpossibleCumulantsError`` if no distribution has the targets, and ``OutOfReachError``
    if this degree does not reach them. It never returns an approximation.

    >>> solution = solve([0, 1, 1, 2])
    >>> solution.coef.round(4), solution.monotone
    (array([0.    , 0.9763, 0.1472, 0.0239]), True)
    """
    given = _checked(targets, (1, 2))
    table = given.reshape(len(given), -1)
    root = integer("root", root)
    degree = _checked_degree(degree, len(table))
    moments = standard_moments(table)
    points = np.full((table.shape[1], degree), np.nan)
    identity = np.broadcast_to(np.eye(degree)[0], points.shape)
    if root == 0 and degree == len(table) - 1 <= 3:
        # Up to degree 3, Newton's method from the identity map lands on the nearest root, except
        # close to a pure He_2. Those targets, and any that it loses, get the full search.
        points = search.converge(identity, moments)
        points[(np.abs(points[:, 1:2]) > 0.9).any(axis=1)] = np.nan
    constant = table[1] == 0
    points[constant] = 0
    solved: dict[bytes, Array] = {}
    for problem in np.flatnonzero(np.isnan(points[:, 0])).tolist():
        place = f" (targets[:, {problem}])" if given.ndim == 2 else ""
        row = moments[problem]
        if row.tobytes() not in solved:
            solved[row.tobytes()] = _solutions(row, degree, place)
        solutions = solved[row.tobytes()]
        count = len(solutions)
        if root >= count:
            raise ValueError(f"root must be below {count}, the number found{place}, got {root}")
        points[problem] = solutions[root]
    return Solution(coef=to_coef(points, table[0], table[1]).reshape(*given.shape[1:], degree + 1))


def roots(targets: ArrayLike, *, degree: int | None = None) -> list[Solution]:
    """Every distinct law found for one set of targets, (count,), nearest to Gaussian first.

    Series that differ only by z → −z count as one. With more coefficients than targets the
    solutions form a continuum, and the list holds its nearest point alone.

    >>> [solution.coef[1].round(4).item() for solution in roots([0, 1, 1, 2])]
    [0.9763, 0.7717]
    """
    given = _checked(targets, (1,))
    if given[1] == 0:
        return [solve(given, degree=degree)]
    degree = _checked_degree(degree, len(given))
    (moments,) = standard_moments(given[:, None])
    return [Solution(coef=coef) for coef in to_coef(_solutions(moments, degree, ""), *given[:2])]


def kurtosis_range(skewness: float, *, degree: int = 3) -> tuple[float, float]:
    """The lowest and highest excess kurtosis found for series of this degree and skewness.

    >>> np.round(kurtosis_range(0), 4)
    array([ -1.1513, 101.3801])
    """
    moments = np.array([1, number("skewness", skewness)])
    degree = integer("degree", degree, 2, MAX_SOLVED_DEGREE)
    return _next_range(moments, degree) or raise_out_of_reach(moments, degree, "")


def standard_moments(table: Array) -> Array:
    """E xⁿ from n = 2 on, for x standardised: (count, problems) → (problems, count − 1).

    Refuses cumulants that no distribution has. A constant gets a Gaussian's moments.
    """
    variance = table[1]
    orders = np.arange(len(table) + 1)[:, None]
    _require(variance >= 0, lambda i: f"the variance is {variance[i]:g}")
    _require((variance > 0) | ~table[2:].any(axis=0), lambda _: "only a constant has variance 0")
    standard = np.zeros((len(table) + 1, table.shape[1]))
    standard[2] = 1
    with np.errstate(all="ignore"):
        standard[3:] = table[2:] / np.sqrt(np.where(variance > 0, variance, 1)) ** orders[3:]
        standard[3:][table[2:] == 0] = 0  # even where the power underflowed
        m = moments_of(standard)
        if not np.isfinite(m).all():
            raise ValueError(
                "targets are too large for their variance: standardised, they overflow"
            )
        if len(table) >= 4:  # the Hankel matrices of moments must be positive semidefinite
            slack = m[4] - 1 - m[3] ** 2
            _require(
                slack >= -1e-12 * m[4],
                lambda i: (
                    f"skewness {m[3, i]:g} needs a kurtosis of at least "
                    f"{m[3, i] ** 2 - 2:g}, got {standard[4, i]:g}"
                ),
            )
        if len(table) >= 5:
            tilt = m[5] - m[3] * (1 + m[4])
            two_points = slack <= 1e-12 * m[4]
            agrees = np.abs(tilt) <= 1e-9 * m[4] ** 1.5
            _require(
                ~two_points | agrees,
                lambda _: "the first four fix a two-point distribution, which has another κ5",
            )
        if len(table) >= 6:
            least = (
                m[3] ** 2 + m[4] ** 2 + np.where(tilt == 0, 0, tilt**2 / np.maximum(slack, 1e-12))
            )
            _require(
                m[6] >= least * (1 - 1e-12),
                lambda i: (
                    f"the lower ones need a standardised κ6 of at least "
                    f"{standard[6, i] + least[i] - m[6, i]:g}, got {standard[6, i]:g}"
                ),
            )
    return m[2:].T


def to_coef(points: Array, mean: Any, variance: Any) -> Array:
    """Points of the search, (problems, degree), as scaled and shifted Hermite coefficients."""
    coef = np.empty((len(points), points.shape[1] + 1))
    coef[:, 0] = mean
    coef[:, 1:] = points * np.sqrt(variance)[..., None] / norms(points.shape[1])
    return coef


def norms(degree: int) -> Array:
    """√k! for k = 1 … degree."""
    return np.cumprod(np.sqrt(np.arange(1, degree + 1)))


def _checked(targets: ArrayLike, ndims: tuple[int, ...]) -> Array:
    given = parameter(
        "targets", targets, ndims, " or ".join(["(count,)", "(count, problems)"][: len(ndims)])
    )
    if not 2 <= len(given) <= MAX_TARGETS:
        raise ValueError(
            f"targets must hold 2 to {MAX_TARGETS} cumulants along its first axis, "
            f"got shape {given.shape}"
        )
    return given


def _checked_degree(degree: int | None, count: int) -> int:
    if degree is None:
        return count - 1
    return integer(f"degree, for {count} targets,", degree, count - 1, MAX_SOLVED_DEGREE)


def _require(holds: Array, reason: Callable[[int], str]) -> None:
    if not holds.all():
        problem = int(holds.argmin())
        place = f" (targets[:, {problem}])" if len(holds) > 1 else ""
        raise ImpossibleCumulantsError(
            f"no distribution has these cumulants{place}: {reason(problem)}"
        )


def _solutions(moments: Array, degree: int, place: str) -> Array:
    points = search.solutions(moments, degree)
    if not len(points) and len(moments) > 3:  # on the edge of a lower range, start from that edge
        edges = (
            search.extreme(moments[:n], degree, s) for n in range(2, len(moments)) for s in (-1, 1)
        )
        if hints := [point for point in edges if point is not None]:
            points = search.solutions(moments, degree, np.array(hints))
    return points if len(points) else raise_out_of_reach(moments, degree, place)


def _next_range(moments: Array, degree: int) -> tuple[float, float] | None:
    """Of the standardised cumulant that follows these moments; None if they are out of reach."""
    ends = []
    for sign in (-1, 1):
        point = search.extreme(moments, degree, sign)
        if point is None:
            return None
        following = search.moment(point, len(moments) + 2)
        ends.append(float(cumulants_of(np.array([1, 0, *moments, following]))[-1]))
    return ends[0], ends[1]


def raise_out_of_reach(moments: Array, degree: int, place: str) -> NoReturn:
    """Name the first target that fails, with the range that the ones before it leave."""
    standard = cumulants_of(np.array([1, 0, *moments]))
    order = len(moments) + 1
    while (ends := _next_range(moments[: order - 2], degree)) is None:
        order -= 1
    earlier = " and ".join(f"{_NAMES[n]} {standard[n]:g}" for n in range(3, order))
    two_points = order == 4 and math.isclose(moments[2], 1 + moments[1] ** 2)
    advice = "try a higher degree" if degree < MAX_SOLVED_DEGREE else "this is the highest degree"
    raise OutOfReachError(
        f"{_NAMES[order]} {standard[order]:g}{place} is out of reach at degree {degree}: "
        f"{f'with {earlier} ' if earlier else ''}its range is {ends[0]:.7g} to {ends[1]:.7g}; "
        f"{'only a two-point distribution has it, so no degree helps' if two_points else advice}"
    )


def _is_monotone(coef: Array) -> bool:
    slope = HermiteE(coef).trim().deriv()
    if slope.degree() % 2 or slope.coef[-1] < 0:
        return False
    turning_points = slope.deriv().roots().real
    return bool((slope(turning_points) >= -1e-12 * np.abs(slope.coef).max()).all())
