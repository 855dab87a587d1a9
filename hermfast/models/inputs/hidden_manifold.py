"""A one-layer generator with its activation as it is."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.backends import Backend, DeviceCache, backend_of
from hermfast._core.checks import agreed_size, dimension, integer, number, parameter
from hermfast._core.limits import check_memory
from hermfast._core.tiles import spans
from hermfast.io.registry import constructor, declare
from hermfast.key import OWN_SUBSTREAMS, Key, Rng, Role, with_role
from hermfast.models.base import Model, draws_as
from hermfast.models.densities.activation import activation_density
from hermfast.models.densities.normal import Density
from hermfast.models.functions import (
    FunctionLike,
    as_formula,
    checked_function,
    probe_of,
    same_function,
)
from hermfast.models.inputs.gaussian import equivalent_on_latents
from hermfast.models.inputs.hermite_model import Expansion, HermiteModel
from hermfast.models.inputs.pipeline import IDENTITY_SERIES, Pipeline
from hermfast.models.moments import units
from hermfast.models.moments.activation import UnitMoments, correlation_of_rows
from hermfast.models.moments.covariance import applied, check_square, mapped_covariance, row_lengths
from hermfast.models.narrowing import Narrowing
from hermfast.models.row_sampler import RowSampler
from hermfast_kernels.types import Array

# The temporaries of a whole tile go back to the system each time, which costs five times the work.
_PIECES_PER_TILE = 8
_LEAST_ROWS = 48  # for the matrix products


def _from_fields(activation: Any, probe: Array | None, **layers: Any) -> HiddenManifold:
    return same_function(HiddenManifold(activation, **layers), "activation", probe)


def _checked_spectrum(spectrum: ArrayLike, latents: int) -> Array:
    variances = parameter("spectrum", spectrum, (1,), "(latents,)")
    agreed_size("the number of latents", {"latents": latents, "spectrum": variances})
    number("each value of spectrum", variances.min(), 0)
    return variances


@constructor
@declare(
    *("activation", "dim", "F", "b", "W"),
    computed={"probe": attrgetter("_probe")},
    for_files=lambda model: as_formula(model._activation, 2),
    build=_from_fields,
    shown=["activation", "dim", "units", "latents"],
)
class HiddenManifold(RowSampler):
    """x = W σ(F z + b), with z standard normal and σ not truncated.

    F is (units, latents) and W is (dim, units); both default to the identity. b is (units,) or a
    number, 0 by default. ``dim`` is needed if no shape gives it.

    ``activation`` is any that ``TwoLayerNet`` takes, formulas too, "sign" or "abs"; or any function
    that acts on each entry of an array, or its name if it is marked with ``@hermfast.register``.

    >>> np.abs(HiddenManifold("sign", dim=3).sample(2, rng=0)).tolist()
    [[1.0, 1.0, 1.0], [1.0, 1.0, 1.0]]
    >>> HiddenManifold("sign", F=[[1, 0], [1, 1]]).cov().round(6)
    array([[1. , 0.5],
           [0.5, 1. ]])
    """

    _spectrum: Array | None = None  # if F was drawn

    def __init__(
        self,
        activation: FunctionLike,
        *,
        dim: int | None = None,
        F: ArrayLike | None = None,
        b: ArrayLike | None = None,
        W: ArrayLike | None = None,
    ) -> None:
        self._activation = checked_function("activation", activation, reduces=False)
        self._probe = probe_of(self._activation, 2)
        self.activation = self._activation.given
        if dim is None and F is None and W is None and np.ndim(b) == 0:  # type: ignore[arg-type]
            raise ValueError("HiddenManifold needs dim, or an argument whose shape gives it")
        linear = HermiteModel(IDENTITY_SERIES, dim=dim, F=F, b=b, W=W)
        self.F = linear.F
        self.b = linear.b
        self.W = linear.W
        self.dim = linear.dim
        self.units = linear.units
        self.latents = linear.latents
        self._layers = linear._pipeline
        self._first_layer = Pipeline.linear(self._layers.shift, self._layers.mix)
        self._prepared = DeviceCache()

    @staticmethod
    @constructor
    def random(
        activation: FunctionLike,
        *,
        dim: int,
        latents: int,
        spectrum: ArrayLike | None = None,
        rng: Rng = None,
    ) -> HiddenManifold:
        """σ(F z), where F, (dim, latents), has N(0, 1 / latents) entries drawn from ``rng``.

        With a ``spectrum``, (latents,), column j has the variance spectrum[j] / latents. So
        "linear" with ``spectrum=power_law(latents, a)`` gives power-law random features.

        >>> HiddenManifold.random("sign", dim=500, latents=10, rng=0)
        HiddenManifold(activation='sign', dim=500, units=500, latents=10)
        """
        dim = dimension(dim)
        latents = integer("latents", latents, 1)
        check_memory(f"F at dim {dim:,} with {latents:,} latents", 32 * dim * latents)
        variances = np.ones(latents) if spectrum is None else _checked_spectrum(spectrum, latents)
        normals = np.empty((dim, latents))
        with_role(Key.from_rng(rng), Role.SPIKES).substream(OWN_SUBSTREAMS).fill_normal(normals)
        model = HiddenManifold(activation, F=normals / np.sqrt(latents) * np.sqrt(variances))
        model._spectrum = variances
        return model

    def _drawn_fields(self) -> dict[str, Any]:
        if self._spectrum is None:
            return {}
        is_flat = (self._spectrum == 1).all()
        return {"F": {"latents": self.latents, "spectrum": None if is_flat else self._spectrum}}

    def mean(self) -> Array:
        """(dim,), by quadrature."""
        return applied(self._layers.readout, self._moments.coef[:, 0])

    def cov(self) -> Array:
        """(dim, dim), by quadrature and Mehler's series.

        Correlations are right to about 1e-6, or 1e-4 for a σ that is very rough. One that is too
        rough for that is refused.
        """
        mix = self._layers.mix
        of_units = self._moments.variance
        if mix.ndim == 2:
            check_square(self.units)
            of_units = self._moments.covariance(correlation_of_rows(mix))
        return mapped_covariance(self._layers.readout, of_units)

    def gaussian_equivalent(self) -> Model:
        """The Gaussian with this mean and covariance, drawn from this model's latents."""
        if not draws_as(self, HiddenManifold):
            return super().gaussian_equivalent()
        moments = self._moments
        return equivalent_on_latents(
            self, self._layers, moments.coef[:, 0], moments.slope, moments.variance
        )

    def expand(
        self, degree: int, *, standardize: bool, overrides: Mapping[int, float] | None = None
    ) -> Expansion:
        """This model with σ replaced by a series, on the same latents.

        See ``HermiteModel.from_activation``.

        >>> round(HiddenManifold("sign", dim=1).expand(3, standardize=True).truncation.error, 2)
        0.51
        """
        return HermiteModel.from_activation(
            lambda s: self._activation(s[:, None])[:, 0],
            degree,
            standardize=standardize,
            overrides=overrides,
            **{name: getattr(self, name) for name in ("dim", "F", "b", "W")},
        )

    @cached_property
    def _narrowings(self) -> tuple[Narrowing, ...]:
        return (units.narrowing(self._first_layer),)

    def _density(self) -> Density:
        return activation_density(self._activation, self._layers)

    @cached_property
    def _moments(self) -> UnitMoments:
        spread = row_lengths(self._layers.mix)
        return UnitMoments.of(self._activation, self._layers.shift, spread)

    def _fill_rows(self, x: Array, key: Key, start: int, where: Array) -> None:
        backend = backend_of(x)
        widest = max(self.units, self.dim)
        rows = max(_LEAST_ROWS, backend.tile_rows(_PIECES_PER_TILE * widest))
        for span in spans(0, len(x), rows):
            wanted = where[span] if len(where) else slice(None)
            hidden = backend.empty((span.stop - span.start, self.units), x.dtype)
            self._first_layer.fill(hidden, key, start + span.start, where[span])
            x[span][wanted] = self._read_out(backend, self._activation(hidden[wanted]))

    def _read_out(self, backend: Backend, values: Array) -> Array:
        if self.W is None:
            return values
        readout = self._prepared.get(backend, values.dtype, self._lay_out)
        if self._layers.readout.ndim == 1:
            return values * readout
        return backend.linear_map(values, readout, self.dim)

    def _lay_out(self, backend: Backend, dtype: np.dtype) -> Array:
        readout = self._layers.readout
        if readout.ndim == 1:
            return backend.kernel_input(readout, dtype)
        return backend.matmul.pack(readout, dtype)
