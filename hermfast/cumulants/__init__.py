"""Cumulants: exact values, estimates from data, and coefficients for given values.

Cumulants 1, 2, … run along the first axis throughout, and kurtosis means excess kurtosis.
"""

from hermfast.cumulants.errors import ImpossibleCumulantsError, OutOfReachError
from hermfast.cumulants.estimation import Accumulator, estimate, standard_errors
from hermfast.cumulants.series import exact
from hermfast.cumulants.solver import Solution, kurtosis_range, roots, solve

__all__ = [
    "Accumulator",
    "ImpossibleCumulantsError",
    "OutOfReachError",
    "Solution",
    "estimate",
    "exact",
    "kurtosis_range",
    "roots",
    "solve",
    "standard_errors",
]
