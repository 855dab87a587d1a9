"""The sampler behind Gaussian and Hermite models: normals, a matrix, a series, a matrix."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from hermfast._core.backends import Backend, DeviceCache, backend_of
from hermfast._core.series import working_dtype
from hermfast._core.tiles import spans, tile_rows
from hermfast.key import OWN_SUBSTREAMS, Key, checked_start, identity_table, stream
from hermfast.models.base import Model
from hermfast.models.row_sampler import RowSampler, samples_as_built
from hermfast_kernels.types import Array

IDENTITY_SERIES = np.array([0.0, 1.0])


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

    def fused_table(self, on: Backend, dtype: np.dtype) -> Array | None:
        """The unit table, if the fused sampling kernel can do all the work."""
        diagonal = self.mix.ndim == self.readout.ndim == 1
        fused = (
            diagonal
            and not self.erf_scale
            and working_dtype(dtype, self.coef.shape[1] - 1) == dtype
        )
        return self._prepare(on, dtype).table if fused else None

    def dense_layers(self, on: Backend, dtype: np.dtype) -> tuple[Any, ...] | None:
        """The matrix, its windows, the table and erf's scale, if one CPU kernel can do it all."""
        mix, table, _, windows = self._prepare(on, working_dtype(dtype, self.coef.shape[1] - 1))
        fused = windows is not None and table.dtype == dtype
        return (mix, windows, table, np.full(1, self.erf_scale, dtype)) if fused else None

    def fill(self, x: Array, key: Key, start: int, where: Array) -> None:
        """Fill the rows of x flagged in ``where``, or all of them if that is empty."""
        latents, units, dim, on = self.mix.shape[-1], len(self.shift), x.shape[1], backend_of(x)
        start = checked_start(start, len(x), latents)
        if (table := self.fused_table(on, x.dtype)) is not None:
            on.kernels("sampling").sample_units(x, stream(key), start, table, where)
            return
        if (layers := self.dense_layers(on, x.dtype)) is not None:
            dense, plain = on.kernels("dense"), identity_table(on, x.dtype)
            dense.sample_dense(x, stream(key), start, plain, *layers, where, dense.room(layers[0]))
            return
        prepared = self._prepare(on, working_dtype(x.dtype, self.coef.shape[1] - 1))
        for span in spans(0, len(x), on.tile_scale * tile_rows(max(latents, units, dim))):
            rows = range(start + span.start, start + span.stop)
            values = self._rows(on, prepared, key, rows, where[span])
            x[span][where[span] if len(where) else slice(None)] = values.astype(x.dtype, copy=False)

    def _rows(self, on: Backend, prepared: _Prepared, key: Key, rows: range, where: Array) -> Array:
        """Just the flagged rows, in order."""
        dtype, units, sampling = prepared.table.dtype, len(self.shift), on.kernels("sampling")

        def draw(key: Key, columns: int, table: Array) -> Array:
            values = on.empty((len(rows), columns), dtype)
            sampling.sample_units(values, stream(key), rows.start, table, where)
            return values[where] if len(where) else values

        def mapped(values: Array, packed: Array, outputs: int) -> Array:
            out = on.empty((len(values), outputs), dtype)
            on.kernels("matmul").linear_map(out, values, packed)
            return out

        if prepared.mix is None:
            values = draw(key, units, prepared.table)
        else:
            plain = identity_table(on, dtype)
            normals = draw(key, self.mix.shape[1] - self.private_latents, plain)
            if self.private_latents:
                private = draw(key.substream(OWN_SUBSTREAMS), self.private_latents, plain)
                normals = on.xp.ascontiguousarray(on.xp.concatenate([normals, private], axis=1))
            values = mapped(normals, prepared.mix, units)
            if not self.erf_scale:
                sampling.apply_units(values, prepared.table)
        if self.erf_scale:
            sampling.apply_erf(values, on.xp.full(1, self.erf_scale, dtype))
        if prepared.readout is None:
            return values
        return mapped(values, prepared.readout, len(self.readout))

    def _prepare(self, on: Backend, dtype: np.dtype) -> _Prepared:
        return self._prepared.get(on, dtype, self._lay_out)

    def _lay_out(self, on: Backend, dtype: np.dtype) -> _Prepared:
        mixed = self.mix.ndim == 2
        read = self.readout.ndim == 2
        pack = on.kernels("matmul").pack
        on.check_room("the model's matrices", self.mix.size + self.readout.size, dtype)
        scale = np.ones(len(self.shift)) if mixed else self.mix
        coef = self.coef if read else self.coef * self.readout[:, None]
        mix = pack(_significant(self.mix, dtype), dtype) if mixed else None
        fused = on.name == "cpu" and mixed and not read and not self.private_latents
        return _Prepared(
            mix,
            on.kernels("sampling").unit_table(scale, self.shift, coef, dtype),
            pack(self.readout, dtype) if read else None,
            on.kernels("dense").windows(mix) if fused else None,
        )


def _significant(mix: Array, dtype: np.dtype) -> Array:
    """Drop weights that rounding would lose in their row's sum, so that bands stay narrow."""
    sizes = np.abs(mix)
    return np.where(sizes > np.finfo(dtype).eps / 2 * sizes.max(axis=1, keepdims=True), mix, 0)


class PipelineModel(RowSampler):
    """A model that samples through a ``Pipeline``."""

    _pipeline: Pipeline

    def _fill_rows(self, x: Array, key: Key, start: int, where: Array) -> None:
        self._pipeline.fill(x, key, start, where)


def samples_by_pipeline(model: Model) -> TypeGuard[PipelineModel]:
    """False for other models, and for a subclass that has changed what a row is."""
    return isinstance(model, PipelineModel) and samples_as_built(model)


def fused_table(model: Model, on: Backend, dtype: np.dtype) -> Array | None:
    """See ``Pipeline.fused_table``; None for a model that samples in its own way."""
    return model._pipeline.fused_table(on, dtype) if samples_by_pipeline(model) else None
