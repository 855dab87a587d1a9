"""Averages of functions of two Gaussian fields, and of their derivatives.

Mehler's formula gives E[p(u) q(v)] = Σ_k p_k q_k ρ^k, for the fields' correlation ρ and the
functions' orthonormal Hermite coefficients. So each order in ρ has a small relative error, which
is what keeps a plateau. The series is slow only if both functions have a kink, and those pairs have
closed forms.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from hermfast import hermite
from hermfast._core.quadrature import cut_rule, normal_density, trapezoid_rule
from hermfast.formulas.activations import ActivationName
from hermfast.formulas.pieces import Pieces, pieces_of
from hermfast.models.functions import SeriesFunction
from hermfast_kernels.cpu.statistics.pair_sums import mehler_sums, quartic_sums
from hermfast_kernels.types import Array

# "relu" or "step"; any other activation, which stands for its smooth part; or a function.
Function = ActivationName | Callable[[Array], Array]

_KINKS = {"relu": 0, "step": 1}  # as derivatives of max(u, 0)
_LEAST_TERMS, _MOST_TERMS = 64, 4096
_GRID_EDGE = 9.5  # of a grid, in standard deviations
_LEAST_SPREAD = 1e-6  # of a smooth function's field, since derivatives divide by it
_LEAST_KINKED_SPREAD = 1e-100
_LARGEST_SPREAD = 45  # beyond it, the finest grid could step over a slope's whole bump
_CHECK_NODES = 700  # which are closer than those of any grid
_EXACT_TERMS = 32  # of a rough function's series, which decide the plateaus
_PANEL_EDGES = np.linspace(-12, 12, 97)
_FAR = 37.0  # standard deviations from a kink; the density is about to underflow
_FIXED_TAIL = 1e-12  # the share of a teacher's square that its series may leave out
_ROUGH_TAIL = 1e-8  # the same for the longest series, if its first terms are exact


class UnitSeries(NamedTuple):
    """One function of several units' fields, whose means may differ among the nodes of a law."""

    means: Array  # (units, nodes)
    spreads: Array  # (units,): standard deviations
    series: Sequence[Array] = ()  # (units, nodes, terms), of it and of its first two derivatives
    degree: int | None = None  # if it is a polynomial
    is_converged: bool = True
    kink: int | None = None  # in place of the series
    tail: float = 0  # the share of a student's squared slope that the series leaves out

    def coefficients(self, order: int, terms: int) -> Array:
        """Of that derivative. ``terms`` is for a kink, whose series has no end."""
        if self.kink is None:
            return self.series[order]
        return _kink_series(self, self.kink + order, terms)

    def mean(self, order: int) -> Array:
        """Of that derivative, (units, nodes)."""
        return self.coefficients(order, 1)[..., 0]


def _with_kink(name: str, means: Array, variances: Array) -> UnitSeries:
    spreads = np.sqrt(np.maximum(variances, _LEAST_KINKED_SPREAD**2))
    # A field that is always 0 has the slope 0, as in SGD.
    is_dead = (variances <= 0)[:, None] & (means == 0)
    means = np.where(is_dead, -_FAR * _LEAST_KINKED_SPREAD, means)
    return UnitSeries(means, spreads, kink=_KINKS[name])


def expanded_activation(
    activation: ActivationName, means: Array, variances: Array
) -> list[tuple[float, UnitSeries]]:
    """Its pieces, each with its multiple. It must have no jump."""
    pieces = pieces_of(activation)
    kinks = [(size, _with_kink("relu", means - t, variances)) for t, size in pieces.kinks]
    if not pieces.has_smooth_part:
        return kinks
    return [(1, _expanded_smooth_part(pieces, means, variances)), *kinks]


def _expanded_smooth_part(pieces: Pieces, means: Array, variances: Array) -> UnitSeries:
    """With as many terms as its slope needs, by Parseval's identity."""
    spreads = np.sqrt(np.maximum(variances, _LEAST_SPREAD**2))
    degree = pieces.degree
    for z, weights, basis in _grids(degree, spreads.max()):
        values, slopes = pieces.smooth_part(_fields(means, spreads, z))
        series = _projected(slopes, basis)
        whole = _integral(series, spreads, values @ weights)
        # A long series is for wide fields, far from any saddle, and may leave out more.
        tolerance = 1e-11 * (series.shape[-1] / 64) ** 4
        tail = _tail(slopes, weights, series) if degree is None else 0
        is_converged = tail < tolerance
        if is_converged and degree is None and pieces.is_formula:
            is_converged = _is_resolved(lambda h: pieces.smooth_part(h)[0], means, spreads, whole)
        if is_converged:
            break
    if pieces.is_rough:
        whole[..., :_EXACT_TERMS] = _first_terms(pieces, means, spreads)
        series = _derivative(whole, spreads)
    is_converged &= degree is not None or spreads.max() < _LARGEST_SPREAD
    derivatives = whole, series, _derivative(series, spreads)
    return UnitSeries(means, spreads, derivatives, degree, bool(is_converged), tail=tail)


def expanded_function(function: Function, means: Array, variances: Array) -> UnitSeries:
    """For a teacher, whose slope may be unknown. With a hidden kink it does not converge."""
    if isinstance(function, str) and function in _KINKS:
        return _with_kink(function, means, variances)
    spreads = np.sqrt(np.maximum(variances, _LEAST_SPREAD**2))
    degree = None if callable(function) else pieces_of(function).degree
    values_at = function if callable(function) else partial(_smooth_values, function)
    is_rough = isinstance(function, str) and pieces_of(function).is_rough
    for z, weights, basis in _grids(degree, spreads.max()):
        values = values_at(_fields(means, spreads, z))
        series = _projected(values, basis)
        tolerance = _ROUGH_TAIL if is_rough and series.shape[-1] == _MOST_TERMS else _FIXED_TAIL
        is_converged = degree is not None or (
            _tail(values, weights, series) < tolerance
            and _is_resolved(values_at, means, spreads, series)
        )
        if is_converged:
            break
    if is_rough:
        series[..., :_EXACT_TERMS] = _first_terms(pieces_of(function), means, spreads)
    derivatives = series, _derivative(series, spreads)
    return UnitSeries(means, spreads, derivatives, degree, is_converged)


def _first_terms(pieces: Pieces, means: Array, spreads: Array) -> Array:
    """Of a rough function, on panels that end at its breaks. A grid gives only four digits."""
    means, spreads = means[..., None], spreads[:, None, None]
    z, weights = cut_rule(_PANEL_EDGES, 8, (pieces.places - means) / spreads)
    values, _ = pieces.smooth_part(means + spreads * z)
    basis = hermite.vander(z, _EXACT_TERMS - 1, normalized=True)
    return np.einsum("unz,unzk->unk", weights * values, basis)


def _smooth_values(activation: ActivationName, h: Array) -> Array:
    if isinstance(activation, str):
        return pieces_of(activation).smooth_part(h)[0]
    return SeriesFunction(np.array(activation))(h)


def _is_resolved(
    function: Callable[[Array], Array], means: Array, spreads: Array, series: Array
) -> bool:
    """Whether the series has its variance. A grid can step over a bump, or over whole waves."""
    z, weights = trapezoid_rule(_GRID_EDGE, _CHECK_NODES)
    variances = (function(_fields(means, spreads, z)) - series[..., :1]) ** 2 @ weights
    found = np.vecdot(series[..., 1:], series[..., 1:])
    return np.allclose(found, variances, rtol=1e-2, atol=_FIXED_TAIL)


def products(
    left: UnitSeries, right: UnitSeries, covariances: Array, orders: Sequence[tuple[int, int]]
) -> list[Array]:
    """E[p⁽ⁱ⁾(u) q⁽ʲ⁾(v)], (left's units, right's, nodes), for each (i, j) in ``orders``."""
    correlations = covariances / (left.spreads[:, None] * right.spreads)
    if left.kink is not None and right.kink is not None:
        table = _kink_products(left, right, correlations)
        return [table[left.kink + i, right.kink + j] for i, j in orders]
    terms = (left.series or right.series)[0].shape[-1]
    correlations = np.minimum(np.maximum(correlations, -1), 1)
    return [
        mehler_sums(left.coefficients(i, terms), right.coefficients(j, terms), correlations)
        for i, j in orders
    ]


def quartic_products(
    slopes: Array, values: list[Array], correlations: Array, coupling: Array
) -> Array:
    """E[δ_i δ_j], (i, j, nodes), for δ_i = slope_i · Σ_n coupling[i, n] value_n.

    The series are those of polynomials, and the slopes' fields are the first of the values'.
    """
    terms = max(series.shape[-1] for series in values)
    roots = np.append(1, np.cumprod(_roots(terms - 1)))  # of the factorials
    table = np.zeros((slopes.shape[1], len(correlations), terms))
    first = 0
    for series in values:
        table[:, first : first + len(series), : series.shape[-1]] = series.swapaxes(0, 1)
        first += len(series)
    slopes = np.ascontiguousarray(slopes.swapaxes(0, 1) * roots[: slopes.shape[-1]])
    lines = correlations[..., None] ** np.arange(terms) / roots**2
    pairs = zip(slopes, table * roots, strict=True)
    return np.stack([quartic_sums(*pair, lines, coupling) for pair in pairs], axis=-1)


def _fields(means: Array, spreads: Array, z: Array) -> Array:
    return means[..., None] + (spreads[:, None] * z)[:, None]


def _projected(values: Array, basis: Array) -> Array:
    return (values.reshape(-1, len(basis)) @ basis).reshape(*values.shape[:2], -1)


def _tail(values: Array, weights: Array, series: Array) -> float:
    square = (values * values) @ weights
    return float(((square - np.vecdot(series, series)) / (1 + square)).max())


def _grids(degree: int | None, spread: float) -> Iterator[tuple[Array, Array, Array]]:
    """Nodes, weights, and the matrix from values to coefficients; ever finer."""
    if degree is not None:
        yield _gauss_rule(max(degree, 1) + 1)
        return
    terms = _LEAST_TERMS
    while terms < _MOST_TERMS:
        if terms >= 8 * spread**2:  # or the grid could not tell its own error
            yield _grid_rule(terms)
        terms *= 2
    yield _grid_rule(_MOST_TERMS)


@cache
def _gauss_rule(terms: int) -> tuple[Array, Array, Array]:
    return _with_basis(*hermite.quadrature(terms), terms)


@cache
def _grid_rule(terms: int) -> tuple[Array, Array, Array]:
    """Even steps converge faster than Gauss's nodes for a function with poles, such as tanh."""
    step = 2 * math.pi / (3 * math.sqrt(terms))  # three nodes in the last polynomial's period
    count = math.ceil(_GRID_EDGE / step)
    z = step * np.arange(-count, count + 1)
    return _with_basis(z, step * normal_density(z), terms)


def _with_basis(z: Array, weights: Array, terms: int) -> tuple[Array, Array, Array]:
    return z, weights, weights[:, None] * hermite.vander(z, terms - 1, normalized=True)


@cache
def _roots(terms: int) -> Array:
    return np.sqrt(np.arange(1.0, terms + 1))


def _derivative(series: Array, spreads: Array) -> Array:
    return series[..., 1:] * (_roots(series.shape[-1] - 1) / spreads[:, None, None])


def _integral(series: Array, spreads: Array, mean: Array) -> Array:
    higher = series * (spreads[:, None, None] / _roots(series.shape[-1]))
    return np.concatenate([mean[..., None], higher], axis=-1)


def _kink_series(units: UnitSeries, order: int, terms: int) -> Array:
    """That derivative of max(u, 0), by integrating the series of the second, a point mass."""
    from scipy.special import ndtr

    spreads = units.spreads[:, None]
    t = np.clip(units.means / spreads, -_FAR, _FAR)
    series = (normal_density(t) / spreads)[..., None]
    if terms > 1:
        series = series * hermite.vander(-t, terms - 1, normalized=True)
    if order <= 1:
        series = _integral(series, units.spreads, ndtr(t))
    if order == 0:
        series = _integral(
            series, units.spreads, units.means * ndtr(t) + spreads * normal_density(t)
        )
    return series


def _kink_products(
    left: UnitSeries, right: UnitSeries, correlations: Array
) -> dict[tuple[int, int], Array]:
    """By the orders of the two derivatives of max(·, 0). Without means they are arc-cosines."""
    from scipy.special import ndtr, owens_t

    rho = np.clip(correlations, -1 + 1e-15, 1 - 1e-15)[..., None]
    sine = np.sqrt((1 - rho) * (1 + rho))
    su = left.spreads[:, None, None]
    sv = right.spreads[None, :, None]
    # The means in standard deviations; Owen's formula divides by them.
    u, v = (np.where(t == 0, 1e-100, t) for t in (left.means[:, None] / su, right.means / sv))
    # The same for v, given that u's field is 0; written so that a unit with itself loses no digits.
    v_at_kink = (v - u + (1 - rho) * u) / sine
    u_at_kink = (u - v + (1 - rho) * v) / sine
    both = (ndtr(u) + ndtr(v) - ((u < 0) != (v < 0))) / 2
    both -= owens_t(u, v_at_kink / u) + owens_t(v, u_at_kink / v)
    edge_u = normal_density(u) * ndtr(v_at_kink)
    edge_v = normal_density(v) * ndtr(u_at_kink)
    corner = sine * normal_density(u) * normal_density(v_at_kink)
    return {
        (0, 0): su * sv * ((u * v + rho) * both + u * edge_v + v * edge_u + corner),
        (0, 1): su * (u * both + edge_u + rho * edge_v),
        (1, 0): sv * (v * both + edge_v + rho * edge_u),
        (1, 1): both,
        (1, 2): edge_v / sv,
        (2, 0): sv / su * (sine * v_at_kink * edge_u + corner),
        (2, 1): edge_u / su,
    }
