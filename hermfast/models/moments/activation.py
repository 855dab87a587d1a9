"""The moments of σ(s) for Gaussian s, where σ may have kinks and jumps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hermfast import hermite
from hermfast._core.quadrature import cut_rule
from hermfast._core.tiles import spans
from hermfast.formulas import FormulaError, checked_formula
from hermfast.formulas.pieces import MOST_BREAKS, pieces_of
from hermfast.models.functions import NAMED, Named, Own
from hermfast.models.moments.covariance import normalised_rows
from hermfast_kernels.types import Array

TERMS = 100
_TOLERANCE = 1e-7  # of a correlation between two units
_AT_ONCE = 32  # units or pairs, on the widest panels
_REACH = 13  # standard deviations
_CUT_REACH = 8  # the same, beyond which a kink or a jump does no harm
_NEGLIGIBLE = 1e-7  # of the largest unit: an error in one that is almost always constant
# The parts into which a panel may be cut, each with the error that it may leave.
_SPLITS = {1: 1e-6, 2: 1e-6, 4: 1e-6, 8: 1e-6, 16: 1e-6, 32: 1e-4}


def correlation_of_rows(F: Array) -> Array:
    """That of the entries of F z; 0 for a row of zeros."""
    directions = normalised_rows(F)
    return directions @ directions.T


class UnitMoments(NamedTuple):
    """Of the units σ(shift + spread · z), each with its own standard normal z."""

    activation: Callable[[Array], Array]
    shift: Array
    spread: Array
    coef: Array  # (units, TERMS + 1), of He_k(z) / √k!
    variance: Array
    breaks: Array  # the fields at which panels end
    split: int  # the number of parts that each panel is cut into

    @classmethod
    def of(cls, activation: Callable[[Array], Array], shift: Array, spread: Array) -> "UnitMoments":
        distinct, which = np.unique(np.column_stack([shift, spread]), axis=0, return_inverse=True)
        breaks, split = _panels(activation, distinct)
        coef = np.empty((len(distinct), TERMS + 1))
        variance = np.empty(len(distinct))
        for span in spans(0, len(distinct), _AT_ONCE // split):
            z, weights, values = _on_panels(activation, distinct[span], breaks, 52 * split, 12)
            basis = hermite.vander(z, TERMS, normalized=True)
            coef[span] = np.einsum("un,unk->uk", weights * values, basis)
            variance[span] = (weights * (values - coef[span, :1]) ** 2).sum(axis=1)
        rows = which.reshape(-1)
        return cls(activation, shift, spread, coef[rows], variance[rows], breaks, split)

    @property
    def slope(self) -> Array:
        """E σ′, (units,); 0 for a constant unit."""
        return self.coef[:, 1] / np.where(self.spread > 0, self.spread, 1)

    def covariance(self, correlation: Array) -> Array:
        """(units, units), where the z have this correlation matrix."""
        cov = np.zeros_like(correlation)
        for column in self.coef.T[:0:-1]:  # Mehler's Σ_{k≥1} (c_k c_kᵀ) ∘ correlation^∘k
            cov += np.outer(column, column)
            cov *= correlation
        # The terms that were left out add up to no more than this, which matters near ±1.
        left_out = np.sqrt(np.maximum(self.variance - (self.coef[:, 1:] ** 2).sum(axis=1), 0))
        bound = np.outer(left_out, left_out) * np.abs(correlation) ** (TERMS + 1)
        allowed = _TOLERANCE * np.sqrt(np.outer(self.variance, self.variance))
        first, second = np.nonzero(np.triu(bound > allowed, 1))
        for span in spans(0, len(first), max(_AT_ONCE // self.split**2, 1)):
            i, j = first[span], second[span]
            cov[i, j] = cov[j, i] = self._integrated(i, j, np.clip(correlation[i, j], -1, 1))
        np.fill_diagonal(cov, self.variance)
        return cov

    def _integrated(self, i: Array, j: Array, correlation: Array) -> Array:
        """The covariances of pairs of units, over z_i and then the rest of z_j."""
        shift_i, spread_i = self.shift[i, None], self.spread[i, None]
        shared = (self.spread[j] * correlation)[:, None]
        rest = (self.spread[j] * np.sqrt(1 - correlation**2))[:, None]
        # The rest smooths unit j's jump only a little, so the panels narrow toward it.
        around = self.shift[j, None] + rest * np.array([-5, -2, 0, 2, 5])
        near_jumps = (_root(around - place, shared) for place in self.breaks)
        cuts = np.hstack([_root(shift_i - self.breaks, spread_i), *near_jumps])
        z, weights = cut_rule(np.linspace(-8, 8, 8 * self.split + 1), 10, cuts)
        centre = (self.shift[j, None] + shared * z)[:, :, None]
        cuts = _root(centre - self.breaks, rest[:, :, None])
        w, inner_weights = cut_rule(np.linspace(-6, 6, 4 * self.split + 1), 10, cuts)
        inner = self.activation((centre + rest[:, :, None] * w).reshape(len(i), -1))
        given_z = (inner.reshape(w.shape) * inner_weights).sum(axis=2) - self.coef[j, :1]
        outer = self.activation(shift_i + spread_i * z) - self.coef[i, :1]
        return (weights * outer * given_z).sum(axis=1)


def _panels(activation: Callable[[Array], Array], units: Array) -> tuple[Array, int]:
    """The breaks, and a split at which the widest panels give each unit's first moments.

    ``units`` has a shift and a spread in each row. Built-in activations bend sharply only at 0.
    """
    is_formula = isinstance(activation, Named) and activation.given not in NAMED
    if not (is_formula or isinstance(activation, Own)):
        return np.zeros(1), 1
    places = _breaks_of(activation)
    shifts, spreads = units.T
    lowest, highest = (shifts - _CUT_REACH * spreads).min(), (shifts + _CUT_REACH * spreads).max()
    places = places[(lowest < places) & (places < highest)]
    breaks = np.union1d(places if len(places) <= MOST_BREAKS else [], [0.0])
    for split, allowed in _SPLITS.items():
        groups = (units[span] for span in spans(0, len(units), _AT_ONCE))
        if all(_are_resolved(activation, group, breaks, split, allowed) for group in groups):
            return breaks, split
    raise ValueError(
        "the activation changes too fast, or jumps too often, for its moments to be integrated; "
        "give it as a formula with few jumps, or estimate them from samples"
    )


def _breaks_of(activation: Any) -> Array:
    """None are known of a function that is no formula."""
    try:
        given = activation.function if isinstance(activation, Own) else activation.given
        return pieces_of(checked_formula("activation", given, ["h"])).places
    except FormulaError:
        return np.zeros(0)


def _are_resolved(
    activation: Callable[[Array], Array], units: Array, breaks: Array, split: int, allowed: float
) -> bool:
    moments = []
    for panels, nodes in (8, 10), (52, 12):  # as for pairs, and as for single units
        z, weights, values = _on_panels(activation, units, breaks, panels * split, nodes)
        mean = np.vecdot(weights, values)
        deviation = np.sqrt(np.vecdot(weights, (values - mean[:, None]) ** 2))
        slope = np.vecdot(weights, z * values)  # since symmetry can hide an error in those two
        moments.append(np.array([mean, deviation, slope]))
    errors = np.abs(np.subtract(*moments))
    size = np.hypot(mean, deviation).max()
    return not (errors > allowed * deviation + _NEGLIGIBLE * size).any()


def _on_panels(
    activation: Callable[[Array], Array], units: Array, breaks: Array, panels: int, nodes: int
) -> tuple[Array, Array, Array]:
    """Nodes z, their weights and σ there, each (units, points)."""
    shifts, spreads = units.T[:, :, None]
    grid = np.linspace(-_REACH, _REACH, panels + 1)
    z, weights = cut_rule(grid, nodes, _root(shifts - breaks, spreads))
    return z, weights, activation(shifts + spreads * z)


def _root(shift: Array, spread: Array) -> Array:
    """The z at which shift + spread · z is 0, or any if there is none."""
    return -shift / np.where(spread == 0, 1, spread)
