"""The series that shares a given one's first cumulants, and as little else as it can."""

import numpy as np

from hermfast.cumulants import search
from hermfast.cumulants.conversions import cumulants_of, moments_of
from hermfast.cumulants.series import exact
from hermfast.cumulants.solver import norms, raise_out_of_reach, standard_moments, to_coef
from hermfast_kernels.types import Array


def rung(coef: Array, order: int, degree: int) -> Array:
    """Match cumulants 1..order of one series, and bring the next as near zero as ``degree`` allows.

    Any freedom left goes to the largest c_1. The order is at least 2.
    """
    cumulants = exact(coef, order)
    mean, variance = cumulants[:2]
    if order <= 2 or variance == 0:
        point = np.eye(degree)[0]
    else:
        source = np.zeros(degree)
        source[: len(coef) - 1] = coef[1 : degree + 1]
        point = _nearest(
            standard_moments(cumulants[:, None])[0], source * norms(degree) / variance**0.5
        )
    series = to_coef(point[None], mean, variance)[0]
    if len(coef) > 1 and coef[1] < 0:  # follow the source's latent, so that their samples pair
        series[1::2] *= -1
    return series


def _nearest(moments: Array, source: Array) -> Array:
    """``source`` is the source's series, cut to this degree: a good start, and often a solution."""
    degree = len(source)
    order = len(moments) + 2
    ideal = moments_of(np.append(cumulants_of(np.array([1, 0, *moments])), 0))[2:]
    if degree >= len(ideal):
        solutions = search.solutions(ideal, degree, source)
        if len(solutions):
            return solutions[0]
    ends = [search.extreme(moments, degree, sign, source) for sign in (-1, 1)]
    reached = [point for point in ends if point is not None]
    if not reached:
        raise_out_of_reach(moments, degree, "")
    return min(reached, key=lambda point: abs(search.moment(point, order) - ideal[-1]))
