"""Models that are white noise outside a few directions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeGuard

import numpy as np

from hermfast._core.backends import Backend, DeviceCache, backend_of
from hermfast._core.checks import parameter
from hermfast._core.limits import ANY_DIM, check_memory
from hermfast.io.registry import declare
from hermfast.key import (
    OWN_SUBSTREAMS,
    Key,
    Rng,
    Role,
    checked_start,
    identity_table,
    stream,
    with_role,
)
from hermfast.models.base import Model, draws_as
from hermfast.models.densities.normal import Density
from hermfast.models.densities.planted import planted_logpdf
from hermfast.models.inputs.latents import Latent
from hermfast.models.moments.covariance import check_square
from hermfast.models.narrowing import Narrowing
from hermfast.models.row_sampler import RowSampler
from hermfast_kernels.scalar import planted
from hermfast_kernels.types import Array


@dataclass(frozen=True, eq=False)
class Law:
    """Coordinates y = mean + strength · f(ν₀) + noise · n + loadings · ν, for normal n and ν.

    If ν₀ has loadings, ν₁ has none, and is kept for the Gaussian equivalent.
    """

    mean: Array  # (rank,)
    strength: Array  # (rank,)
    noise: Array  # (rank, rank)
    loadings: Array  # (rank, latents)
    latent: Latent

    @classmethod
    def white(cls, rank: int) -> Law:
        zeros = np.zeros(rank)
        return cls(zeros, zeros, np.eye(rank), np.zeros((rank, 1)), Latent("sign"))

    def gaussian(self) -> Law:
        """The same mean and covariance, from the same normals."""
        if not self.strength.any():
            return self
        loadings = self.loadings.copy()
        correlation = self.latent.correlation
        if loadings[:, 0].any():
            loadings[:, 0] += correlation * self.strength
            loadings[:, 1] = np.sqrt(max(1 - correlation**2, 0)) * self.strength
        else:
            loadings[:, 0] = np.copysign(1, correlation) * self.strength
        return replace(self, strength=0 * self.strength, loadings=loadings)

    def at(self, n: Array, nu: Array) -> Array:
        """y, (rows, rank), from n of that shape and ν, (rows, at least latents)."""
        y = self.mean + n @ self.noise.T
        if self.latent_count:
            y += np.outer(self.latent(nu[:, 0]), self.strength)
            y += nu[:, : self.latent_count] @ self.loadings.T
        return y

    @property
    def latent_count(self) -> int:
        """How many of ν it needs."""
        return self.loadings.shape[1] if self.strength.any() or self.loadings.any() else 0

    @property
    def conditional_factor(self) -> Array:
        """A factor of y's covariance, given ν₀."""
        return np.hstack([self.noise, self.loadings[:, 1:]])

    def cov(self) -> Array:
        factor = np.hstack([self.noise, self.gaussian().loadings])
        return factor @ factor.T

    def embedded(self, inside: Array, latents: int = 0) -> Law:
        """In a larger space, in which the rows of ``inside`` are this law's directions.

        It has at least so many ``latents``.
        """
        loadings = np.pad(self.loadings, ((0, 0), (0, max(latents - self.loadings.shape[1], 0))))
        noise = np.eye(inside.shape[1]) + inside.T @ (self.noise - np.eye(len(inside))) @ inside
        return Law(
            self.mean @ inside, self.strength @ inside, noise, inside.T @ loadings, self.latent
        )

    def for_kernels(self, backend: Backend, dtype: np.dtype) -> planted.PackedLaw:
        table = np.column_stack([self.mean, self.strength, self.noise, self.loadings])
        return planted.PackedLaw(
            backend.kernel_input(table, dtype),
            self.latent.kind,
            backend.kernel_input(self.latent.coef, dtype),
        )


class PlantedModel(RowSampler):
    """x = Uᵀy + the part of white noise outside U, for orthonormal rows U and y from a ``Law``.

    ``origin`` is U, or the key from which to draw it. That is done only when U is first needed, so
    the overlap engine can work in any dimension. ``coordinates`` names directions within U.
    """

    def __init__(
        self, dim: int, law: Law, origin: Key | Array, coordinates: Mapping[str, Array]
    ) -> None:
        self.dim = dim
        self._origin = origin
        self._law = law
        self._coordinates = coordinates
        self._prepared = DeviceCache()

    @cached_property
    def _basis(self) -> Array:
        return basis_from(self._origin, len(self._law.mean), self.dim)

    @property
    def directions(self) -> Mapping[str, Array]:
        return {name: inside @ self._basis for name, inside in self._coordinates.items()}

    def mean(self) -> Array:
        return self._law.mean @ self._basis

    def cov(self) -> Array:
        check_square(self.dim)
        excess = self._basis.T @ (self._law.cov() - np.eye(len(self._basis))) @ self._basis
        return np.eye(self.dim) + (excess + excess.T) / 2

    def gaussian_equivalent(self) -> Model:
        """The Gaussian with this mean and covariance, on the same noise and the same directions."""
        if not is_planted(self):
            return super().gaussian_equivalent()
        gaussian = self._law.latent.gaussian or not self._law.strength.any()
        return self if gaussian else PlantedEquivalent(self)

    @cached_property
    def _narrowings(self) -> tuple[Narrowing, ...]:
        """A strong spike hides the white noise, in columns that share it about equally."""
        spike = np.hypot.reduce(np.append(self._law.mean, self._law.loadings))
        return (Narrowing.of_law("x", spike / self.dim**0.5, 1.0),)

    def _density(self) -> Density:
        return partial(planted_logpdf, self._law, self._basis)

    def _exact_cumulants(self, order: int, direction: Array) -> Array:
        law = self._law
        inside = self._basis @ direction
        loadings = inside @ law.loadings
        outside = direction - inside @ self._basis
        normal = np.concatenate([inside @ law.noise, loadings[1:], outside])
        cumulants = law.latent.cumulants(order, loadings[0], inside @ law.strength)
        return cumulants + np.append([inside @ law.mean, normal @ normal], np.zeros(order))[:order]

    def _for_kernels(self, backend: Backend, dtype: np.dtype) -> tuple[Array, planted.PackedLaw]:
        return self._prepared.get(backend, dtype, self._prepare)

    def _prepare(self, backend: Backend, dtype: np.dtype) -> tuple[Array, planted.PackedLaw]:
        return backend.kernel_input(self._basis, dtype), self._law.for_kernels(backend, dtype)

    def _fill_rows(self, x: Array, key: Key, start: int, where: Array) -> None:
        backend = backend_of(x)
        start = checked_start(start, *x.shape)
        streams = stream(key), stream(key.substream(OWN_SUBSTREAMS))
        plain = identity_table(backend, x.dtype)
        basis, law = self._for_kernels(backend, x.dtype)
        backend.planted.sample_planted(x, *streams, start, plain, basis, law, where)


@declare("source")
class PlantedEquivalent(PlantedModel):
    """What ``gaussian_equivalent`` returns for a planted model."""

    def __init__(self, source: PlantedModel) -> None:
        super().__init__(source.dim, source._law.gaussian(), source._origin, source._coordinates)
        self.source = source


def is_planted(source: object) -> TypeGuard[PlantedModel]:
    return draws_as(source, PlantedModel)


def basis_from(origin: Key | Array, rank: int, dim: int) -> Array:
    """The given rows, or random orthonormal ones, of which the first do not depend on the rank."""
    if not isinstance(origin, Key):
        return origin
    check_memory(f"the planted directions at dim {dim:,}", 8 * (2 * rank + 1) * dim, ANY_DIM)
    rows = np.empty((rank, dim))
    with_role(origin, Role.SPIKES).fill_normal(rows)
    for i, row in enumerate(rows):
        for earlier in (*rows[:i], *rows[:i]):  # the second pass removes the first one's rounding
            row -= (earlier * row).sum() * earlier  # not BLAS, whose bits depend on its threads
        row /= np.sqrt((row * row).sum())
    rows.flags.writeable = False
    return rows


def checked_origin(name: str, rows: Any, rng: Rng, shape: tuple[int, int]) -> Key | Array:
    """The orthonormal rows that were given as ``name``, or else the key that draws them."""
    if rows is None:
        return Key.from_rng(rng)
    if rng is not None:
        raise ValueError(f"rng only draws the {name}, so give {name} or rng and not both")
    rows = parameter(name, rows, (2,), str(shape))
    if rows.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got shape {rows.shape}")
    error = np.abs(rows @ rows.T - np.eye(len(rows))).max()
    if error > 1e-6:
        raise ValueError(f"{name} must have orthonormal rows, but they are off by {error:.2g}")
    return rows
