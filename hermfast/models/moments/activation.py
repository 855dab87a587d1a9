"""The moments of σ(s) for Gaussian s, where σ may have a kink or a jump at 0."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hermfast import hermite
from hermfast._core.quadrature import panel_rule
from hermfast._core.tiles import spans
from hermfast.models.moments.covariance import normalised_rows
from hermfast_kernels.types import Array

TERMS = 100
_TOLERANCE = 1e-7  # of a correlation between two units
_AT_ONCE = 32  # units or pairs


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

    @classmethod
    def of(cls, activation: Callable[[Array], Array], shift: Array, spread: Array) -> "UnitMoments":
        distinct, which = np.unique(np.column_stack([shift, spread]), axis=0, return_inverse=True)
        coef = np.empty((len(distinct), TERMS + 1))
        variance = np.empty(len(distinct))
        for span in spans(0, len(distinct), _AT_ONCE):
            shifts, spreads = distinct[span].T[:, :, None]
            z, weights = _cut_rule(np.linspace(-13, 13, 53), 12, _root(shifts, spreads))
            values = activation(shifts + spreads * z)
            basis = hermite.vander(z, TERMS, normalized=True)
            coef[span] = np.einsum("un,unk->uk", weights * values, basis)
            variance[span] = (weights * (values - coef[span, :1]) ** 2).sum(axis=1)
        rows = which.reshape(-1)
        return cls(activation, shift, spread, coef[rows], variance[rows])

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
        for span in spans(0, len(first), _AT_ONCE):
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
        near_jump = _root(self.shift[j, None] + rest * np.array([-5, -2, 0, 2, 5]), shared)
        cuts = np.hstack([_root(shift_i, spread_i), near_jump])
        z, weights = _cut_rule(np.linspace(-8, 8, 9), 10, cuts)
        centre = (self.shift[j, None] + shared * z)[:, :, None]
        w, inner_weights = _cut_rule(np.linspace(-6, 6, 5), 10, _root(centre, rest[:, :, None]))
        inner = self.activation((centre + rest[:, :, None] * w).reshape(len(i), -1))
        given_z = (inner.reshape(w.shape) * inner_weights).sum(axis=2) - self.coef[j, :1]
        outer = self.activation(shift_i + spread_i * z) - self.coef[i, :1]
        return (weights * outer * given_z).sum(axis=1)


def _root(shift: Array, spread: Array) -> Array:
    """The z at which shift + spread · z is 0, or any if there is none."""
    return -shift / np.where(spread == 0, 1, spread)


def _cut_rule(grid: Array, nodes: int, cuts: Array) -> tuple[Array, Array]:
    """``panel_rule`` on the grid, with the ``cuts``, (..., count), as further edges."""
    grids = np.broadcast_to(grid, (*cuts.shape[:-1], len(grid)))
    edges = np.concatenate([grids, np.clip(cuts, grid[0], grid[-1])], axis=-1)
    return panel_rule(np.sort(edges), nodes)
