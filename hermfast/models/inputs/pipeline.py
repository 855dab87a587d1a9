"""The sampler behind Gaussian and Hermite models: normals, a matrix, a series, a matrix."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeGuard

import numpy as np

from hermfast._core.backends import Backend, DeviceCache, backend_of
from hermfast._core.series import working_dtype
from hermfast._core.tiles import spans
from hermfast.key import OWN_SUBSTREAMS, Key, checked_start, identity_table, stream
from hermfast.models.base import Model, draws_as
from hermfast.models.moments.covariance import times
from hermfast.models.row_sampler import RowSampler
from hermfast_kernels.scalar.hermite import clenshaw_step
from hermfast_kernels.types import Array

IDENTITY_SERIES = np.array([0.0, 1.0])

_LARGEST_NORMAL = 6.8  # √(−2 ln 2⁻³³), rounded up


class _Prepared(NamedTuple):
    """A pipeline in one dtype, laid out for the kernels."""

    mix: Array | None
    table: Array
    readout: Array | None
    windows: Array | None  # of ``mix``, if the CPU's fused kernel can do all the work


@dataclass(frozen=True, eq=False)
class Pipeline:
    """x = readout · σ(mix · ξ + shift), with ξ standard normal and σ a series for each unit.

    ``mix`` and ``readout`` are vectors where they are diagonal, and then cost no product.
    """

    mix: Array  # (units, latents) or (units,)
    shift: Array  # (units,)
    coef: Array  # (units, degree + 1)
    readout: Array  # (dim, units) or (units,)
    private_latents: int = 0  # how many of the last latents come from a sub-stream
    erf_scale: float = 0  # if set, x is this times erf(mix · ξ), with no series or readout
    _prepared: DeviceCache = field(default_factory=DeviceCache, init=False, repr=False)

    @classmethod
    def linear(cls, mean: Array, factor: Array, private_latents: int = 0) -> "Pipeline":
        """x = mean + factor · ξ."""
        coef = np.tile(IDENTITY_SERIES, (len(mean), 1))
        return cls(factor, mean, coef, np.ones(len(mean)), private_latents)

    @property
    def degree(self) -> int:
        return self.coef.shape[1] - 1

    @cached_property
    def bound(self) -> float:
        """An upper bound on every number that sampling computes, whatever the normals."""
        with np.errstate(over="ignore", invalid="ignore"):
            field = _largest_product(self.mix, _LARGEST_NORMAL) + np.abs(self.shift)
            value = before = np.zeros_like(field)
            largest = field
            for k in reversed(range(self.coef.shape[1])):  # with every term positive
                coef = np.abs(self.coef[:, k])
                value, before = clenshaw_step(field, coef, -(k + 1), value, before), value
                largest = np.maximum(largest, (k + 1) * value)
            read = _largest_product(self.readout, largest)
        return float(np.max([largest.max(), read.max(), abs(self.erf_scale)]))

    def linear_part(self, slope: Array) -> Array:
        """The matrix from ξ to x, if each unit were linear with this slope."""
        return times(self.readout, times(slope, self.mix))

    def fused_table(self, backend: Backend, dtype: np.dtype) -> Array | None:
        """The unit table, if the fused sampling kernel can do all the work."""
        diagonal = self.mix.ndim == self.readout.ndim == 1
        fused = diagonal and not self.erf_scale and working_dtype(dtype, self.degree) == dtype
        return self._prepare(backend, dtype).table if fused else None

    def dense_layers(
        self, backend: Backend, dtype: np.dtype
    ) -> tuple[Array, Array, Array, Array] | None:
        """The matrix, its windows, the table and erf's scale, if one CPU kernel can do it all."""
        mix, table, _, windows = self._prepare(backend, dtype)
        if mix is None or windows is None or table.dtype != dtype:
            return None
        return mix, windows, table, np.full(1, self.erf_scale, dtype)

    def fill(self, x: Array, key: Key, start: int, where: Array) -> None:
        """Fill the rows of x flagged in ``where``, or all of them if that is empty."""
        latents = self.mix.shape[-1]
        units = len(self.shift)
        dim = x.shape[1]
        backend = backend_of(x)
        start = checked_start(start, len(x), latents)
        if (table := self.fused_table(backend, x.dtype)) is not None:
            backend.sampling.sample_units(x, stream(key), start, table, where)
            return
        if (dense := backend.dense) and (layers := self.dense_layers(backend, x.dtype)):
            plain = identity_table(backend, x.dtype)
            dense.sample_dense(
                x, stream(key), start, plain, *layers, where, dense.workspace(layers[0])
            )
            return
        prepared = self._prepare(backend, x.dtype)
        for span in spans(0, len(x), backend.tile_rows(max(latents, units, dim))):
            rows = range(start + span.start, start + span.stop)
            values = self._rows(backend, prepared, key, rows, where[span])
            x[span][where[span] if len(where) else slice(None)] = values.astype(x.dtype, copy=False)

    def _rows(
        self, backend: Backend, prepared: _Prepared, key: Key, rows: range, where: Array
    ) -> Array:
        """Just the flagged rows, in order."""
        dtype = prepared.table.dtype
        units = len(self.shift)
        sampling = backend.sampling

        def draw(key: Key, columns: int, table: Array) -> Array:
            values = backend.empty((len(rows), columns), dtype)
            sampling.sample_units(values, stream(key), rows.start, table, where)
            return values[where] if len(where) else values

        if prepared.mix is None:
            values = draw(key, units, prepared.table)
        else:
            plain = identity_table(backend, dtype)
            normals = draw(key, self.mix.shape[1] - self.private_latents, plain)
            if self.private_latents:
                private = draw(key.substream(OWN_SUBSTREAMS), self.private_latents, plain)
                normals = backend.xp.ascontiguousarray(
                    backend.xp.concatenate([normals, private], axis=1)
                )
            values = backend.linear_map(normals, prepared.mix, units)
            if not self.erf_scale:
                sampling.apply_units(values, prepared.table)
        if self.erf_scale:
            sampling.apply_erf(values, backend.xp.full(1, self.erf_scale, dtype))
        if prepared.readout is None:
            return values
        return backend.linear_map(values, prepared.readout, len(self.readout))

    def _prepare(self, backend: Backend, dtype: np.dtype) -> _Prepared:
        return self._prepared.get(backend, working_dtype(dtype, self.degree), self._lay_out)

    def _lay_out(self, backend: Backend, dtype: np.dtype) -> _Prepared:
        mixed = self.mix.ndim == 2
        read = self.readout.ndim == 2
        pack = backend.matmul.pack
        backend.check_memory("the model's matrices", self.mix.size + self.readout.size, dtype)
        scale = np.ones(len(self.shift)) if mixed else self.mix
        coef = self.coef if read else self.coef * self.readout[:, None]
        mix = pack(significant_weights(self.mix, dtype), dtype) if mixed else None
        dense = None if read or self.private_latents else backend.dense
        return _Prepared(
            mix,
            backend.sampling.unit_table(scale, self.shift, coef, dtype),
            pack(self.readout, dtype) if read else None,
            dense.windows(mix) if dense and mix is not None else None,
        )


def _largest_product(matrix: Array, sizes: Array | float) -> Array:
    """A bound on matrix · v, where |v| ≤ sizes. A vector stands for a diagonal matrix."""
    terms = np.abs(matrix) * sizes
    return terms if matrix.ndim == 1 else terms.sum(axis=1)


def significant_weights(mix: Array, dtype: np.dtype) -> Array:
    """Drop weights that rounding would lose in their row's sum, so that bands stay narrow."""
    sizes = np.abs(mix)
    return np.where(sizes > np.finfo(dtype).eps / 2 * sizes.max(axis=1, keepdims=True), mix, 0)


class PipelineModel(RowSampler):
    """A model that samples through a ``Pipeline``."""

    _pipeline: Pipeline

    def _fill_rows(self, x: Array, key: Key, start: int, where: Array) -> None:
        self._pipeline.fill(x, key, start, where)

    def _has_one_kernel(self, backend: Backend, dtype: np.dtype) -> bool:
        return fused_table(self, backend, dtype) is not None

    def _stays_finite(self, dtype: np.dtype) -> bool:
        return samples_by_pipeline(self) and self._pipeline.bound < float(np.finfo(dtype).max) / 2


def samples_by_pipeline(source: object) -> TypeGuard[PipelineModel]:
    return draws_as(source, PipelineModel)


def fused_table(model: Model, backend: Backend, dtype: np.dtype) -> Array | None:
    """See ``Pipeline.fused_table``; None for a model that has its own sampler."""
    return model._pipeline.fused_table(backend, dtype) if samples_by_pipeline(model) else None
