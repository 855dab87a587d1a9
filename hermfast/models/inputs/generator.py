"""The generator that a GAN trains."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.backends import backend_of
from hermfast._core.checks import agreed_size, parameter
from hermfast.io.registry import constructor, declare
from hermfast.key import Key
from hermfast.models.densities.normal import Density, Transformed, UnitGroup
from hermfast.models.densities.preimages import INCREASING
from hermfast.models.inputs.hermite_model import Expansion, HermiteModel
from hermfast.models.inputs.pipeline import Pipeline
from hermfast.models.moments.activation import UnitMoments, correlation_of_rows
from hermfast.models.moments.covariance import row_lengths
from hermfast.models.narrowing import Narrowing
from hermfast.models.row_sampler import RowSampler
from hermfast_kernels.types import Array


@constructor
@declare("F", "b", "offset", "scale", shown=["dim", "F"])
class TanhGenerator(RowSampler):
    """x = offset + scale · tanh(F z + b), with z standard normal and F (dim, latents).

    b, ``offset`` and ``scale`` are (dim,) or numbers.

    >>> TanhGenerator([[1.0], [0.0]], [0, 9]).mean().round(6) + 0
    array([0., 1.])
    """

    def __init__(
        self, F: ArrayLike, b: ArrayLike = 0, *, offset: ArrayLike = 0, scale: ArrayLike = 1
    ) -> None:
        self.F = parameter("F", F, (2,), "(dim, latents)")
        self.dim = len(self.F)

        def per_column(name: str, value: ArrayLike) -> Array:
            vector = parameter(name, value, (0, 1), "(dim,) or ()")
            agreed_size("the dimension", {"F": self.dim, name: vector})
            return np.broadcast_to(vector, self.dim)

        self.b = per_column("b", b)
        self.offset = per_column("offset", offset)
        self.scale = per_column("scale", scale)
        self._first_layer = Pipeline.linear(self.b, self.F)

    def _fill_rows(self, x: Array, key: Key, start: int, where: Array) -> None:
        backend = backend_of(x)
        self._first_layer.fill(x, key, start, where)
        values = x[where] if len(where) else x
        backend.xp.tanh(values, out=values)
        values *= backend.kernel_input(self.scale, x.dtype)
        values += backend.kernel_input(self.offset, x.dtype)
        if len(where):
            x[where] = values

    def mean(self) -> Array:
        """(dim,), by quadrature."""
        return self.offset + self.scale * self._moments.coef[:, 0]

    def cov(self) -> Array:
        """(dim, dim), by quadrature and Mehler's series."""
        cov = self._moments.covariance(correlation_of_rows(self.F))
        return cov * np.outer(self.scale, self.scale)

    def expand(
        self, degree: int, *, standardize: bool, overrides: Mapping[int, float] | None = None
    ) -> Expansion:
        """This model with tanh replaced by a series; see ``HermiteModel.from_activation``."""
        unit = HermiteModel.from_activation(
            "tanh", degree, standardize=standardize, F=self.F, b=self.b, overrides=overrides
        )
        if not self.offset.any() and (self.scale == 1).all():
            return unit
        coef = unit.coef * self.scale[:, None]
        coef[:, 0] += self.offset
        return Expansion(coef, truncation=unit.truncation, F=unit.F, b=unit.b)

    @cached_property
    def _narrowings(self) -> tuple[Narrowing, ...]:
        spread = np.abs(self.scale) * np.minimum(row_lengths(self.F), 1)  # roughly
        return (Narrowing.of_law("x", self.offset, spread),)

    def _density(self) -> Density:
        columns = UnitGroup(slice(None), INCREASING["tanh"])
        return Transformed(self.b, self.F, [columns], self.scale, self.offset)

    @cached_property
    def _moments(self) -> UnitMoments:
        return UnitMoments.of(np.tanh, self.b, row_lengths(self.F))
