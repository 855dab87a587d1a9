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
        own = np.zeros(degree)
        own[: len(coef) - 1] = coef[1 : degree + 1]
        point = _nearest(
            standard_moments(cumulants[:, None])[0], own * norms(degree) / variance**0.5
        )
    series = to_coef(point[None], mean, variance)[0]
    if len(coef) > 1 and coef[1] < 0:  # follow the source's latent, so that their samples pair
        series[1::2] *= -1
    return series


def _nearest(moments: Array, own: Array) -> Array:
    """``own`` is the source series, cut to this degree: a good start, and often a solution."""
    degree, order = len(own), len(moments) + 2
    ideal = moments_of(np.append(cumulants_of(np.array([1, 0, *moments])), 0))[2:]
    if degree >= len(ideal) and len(found := search.solutions(ideal, degree, own)):
        return found[0]
    ends = [search.extreme(moments, degree, sign, own) for sign in (-1, 1)]
    reached = [point for point in ends if point is not None]
    if not reached:
        raise_out_of_reach(moments, degree, "")
    return min(reached, key=lambda point: abs(search.moment(point, order) - ideal[-1]))
