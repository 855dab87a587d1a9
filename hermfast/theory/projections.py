"""Averages over the law of s = w·x, for a unit vector w with given planted coordinates."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hermfast._core.checks import real_array
from hermfast._core.quadrature import panel_rule, split_rule
from hermfast.models.inputs.planted import Law
from hermfast.models.reductions.source import Reduction
from hermfast_kernels.scalar.latents import SIGN
from hermfast_kernels.types import Array

_REACH = 11.0  # standard deviations of the Gaussian part
_SIDES = np.array([-np.inf, 0, np.inf])  # of s


class Projection(NamedTuple):
    """A quadrature grid over ν₀ and the Gaussian part of s, for one class."""

    s: Array  # (latent nodes, noise nodes)
    weights: Array  # the same shape; over all classes, Σ weights · G(s) is the loss less a constant
    centres: Array  # (latent nodes, rank): E[y | ν₀]
    gaussian: Array  # as s: its Gaussian part
    gain: Array  # (rank,): E[y | ν₀, s] = centres + gain · gaussian


def projections(reduced: Reduction, m: Array) -> Iterator[Projection]:
    """For each class. The noise is integrated on both sides of s = 0, where ReLU has its kink."""
    signs = [1.0] if len(reduced.laws) == 1 else [0.5, -0.5]
    for law, sign in zip(reduced.laws, signs, strict=True):
        z, latent_weights = _latent_rule(law)
        centres = law.mean + np.outer(z, law.loadings[:, 0]) + np.outer(law.latent(z), law.strength)
        factor = law.conditional_factor
        variance = max(1 - m @ m, 0) + (m @ factor) @ (m @ factor)
        middle = (centres @ m)[:, None]
        edges = np.clip(_SIDES - middle / np.sqrt(variance), -_REACH, _REACH)
        noise, density = panel_rule(edges, 64)
        density *= sign * latent_weights[:, None]
        gaussian = np.sqrt(variance) * noise
        gain = factor @ (m @ factor) / variance
        yield Projection(middle + gaussian, density, centres, gaussian, gain)


def _latent_rule(law: Law) -> tuple[Array, Array]:
    z, weights = split_rule()
    if not law.strength.any() and not law.loadings[:, 0].any():
        return np.ones(1), np.ones(1)
    if law.latent.kind == SIGN and not law.loadings[:, 0].any():
        return np.array([-1.0, 1.0]), np.full(2, 0.5)
    return z[np.abs(z) < _REACH], weights[np.abs(z) < _REACH]


def direction_matrix(reduced: Reduction) -> Array:
    """(direction, rank). The overlaps must fix every coordinate that matters."""
    matrix = np.array(list(reduced.directions.values()))
    outside = np.eye(reduced.rank) - np.linalg.pinv(matrix, 1e-10) @ matrix
    if any(np.abs(outside @ law.mean).max() > 1e-9 for law in reduced.laws):
        raise ValueError("the source has a mean outside its named directions; use MixedCumulant")
    return matrix


def coordinates(reduced: Reduction, name: str, overlap: Any) -> Array:
    """(..., direction), or (...) for a single direction, to (..., rank)."""
    matrix = direction_matrix(reduced)
    given = real_array(name, overlap).astype(float)
    if len(matrix) == 1:
        given = given[..., None]
    if given.shape[-1:] != (len(matrix),):
        raise ValueError(
            f"{name} must have a last axis for {list(reduced.directions)}, got shape {given.shape}"
        )
    m = given @ np.linalg.pinv(matrix, 1e-10).T
    if not ((m * m).sum(axis=-1) <= 1 + 1e-9).all() or not np.allclose(m @ matrix.T, given):
        raise ValueError(f"no unit vector has the overlaps in {name}")
    return m


def overlaps(reduced: Reduction, m: Array) -> Array:
    """The inverse of ``coordinates``."""
    result = m @ direction_matrix(reduced).T
    return result[..., 0][()] if len(reduced.directions) == 1 else result
