"""Newton's method for Hermite coefficients with given moments, many problems to a call.

The unknowns a are the coefficients of the orthonormal h_1 … h_degree. The equations are
E x^n = moments[n − 2] for n = 2, 3, …, with the expectation taken by an exact Gauss rule.
"""

import math

import numpy as np

from hermfast_kernels.jit import inline, kernel
from hermfast_kernels.types import Array

_MAX_STEP = 0.3  # of a vector of length 1; longer steps jump between roots
_ITERATIONS = 80
_TOLERANCE = 1e-11  # on each moment, relative to E |x|^n
_EXACT = 2e-15


@inline
def _linearise(
    a: Array, moments: Array, basis: Array, weights: Array, system: Array, sizes: Array
) -> float:
    """Row n of ``system`` gets the gradient and then the shortfall. Returns the worst of those."""
    equations, unknowns = len(moments), len(a)
    for n in range(equations):
        sizes[n], system[n, unknowns] = 0.0, moments[n]
        for k in range(unknowns):
            system[n, k] = 0.0
    for q in range(len(weights)):
        x = 0.0
        for k in range(unknowns):
            x += a[k] * basis[q, k]
        power = weights[q] * x
        for n in range(equations):
            for k in range(unknowns):
                system[n, k] += (n + 2) * power * basis[q, k]
            power *= x
            system[n, unknowns] -= power
            sizes[n] += abs(power)
    worst = 0.0
    for n in range(equations):
        worst = max(worst, abs(system[n, unknowns]) / sizes[n])
    return worst


@inline
def _shortest_step(system: Array, step: Array) -> float:
    """Solve the linearised equations by Gram–Schmidt on their rows. Returns the step's length."""
    unknowns, squared_length = len(step), 0.0
    for k in range(unknowns):
        step[k] = 0.0
    for n in range(len(system)):
        norm = 0.0
        for k in range(unknowns):
            norm += system[n, k] ** 2
        inverse = 1 / norm
        for m in range(n + 1, len(system)):
            overlap = 0.0
            for k in range(unknowns):
                overlap += system[n, k] * system[m, k]
            for k in range(unknowns + 1):
                system[m, k] -= overlap * inverse * system[n, k]
        for k in range(unknowns):
            step[k] += system[n, unknowns] * inverse * system[n, k]
        squared_length += system[n, unknowns] ** 2 * inverse
    return math.sqrt(squared_length)


@kernel
def newton(roots: Array, moments: Array, basis: Array, weights: Array) -> None:
    """Move each row of roots, (problems, degree), to a solution for that row of ``moments``.

    basis is (nodes, degree). A row that does not converge becomes NaN.
    """
    unknowns, equations = roots.shape[1], moments.shape[1]
    system, sizes, step = (
        np.empty((equations, unknowns + 1)),
        np.empty(equations),
        np.empty(unknowns),
    )
    for problem in range(len(roots)):
        a, wanted, solved = roots[problem], moments[problem], False
        for _ in range(_ITERATIONS):
            error = _linearise(a, wanted, basis, weights, system, sizes)
            length = _shortest_step(system, step)
            solved = error < _TOLERANCE
            if error < _EXACT or not length < math.inf or (solved and length > 1e-8):
                break
            for k in range(unknowns):
                a[k] += step[k] * min(1.0, _MAX_STEP / length)
            if solved:  # that last step took it to rounding error
                break
        if not solved:
            a[:] = np.nan
