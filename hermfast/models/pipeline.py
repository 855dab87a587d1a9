"""The sampler behind Gaussian and Hermite models: normals, a matrix, a series, a matrix."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hermfast._checks import check_output
from hermfast._series import working_dtype
from hermfast._tiles import spans, tile_rows
from hermfast.key import ALL_ROWS, Key, checked_start, identity_table, stream
from hermfast.models.base import Model, check_tile
from hermfast_kernels.cpu import matmul, sampling
from hermfast_kernels.types import Array

IDENTITY_SERIES = np.array([0.0, 1.0])


class _Prepared(NamedTuple):
    """A pipeline in one dtype, laid out for the kernels."""

    mix: Array | None
    table: Array
    readout: Array | None


@dataclass(frozen=True, eq=False)
class Pipeline:
    """x = readout · σ(mix · ξ + shift), with ξ standard normal and σ a series for each unit.

    ``mix`` and ``readout`` are vectors where they are diagonal, and then cost no product.
    """

    mix: Array  # (units, latents) or (units,)
    shift: Array  # (units,)
    coef: Array  # (units, degree + 1)
    readout: Array  # (dim, units) or (units,)
    private_latents: int = 0  # how many of the last latents come from sub-stream 1
    _prepared: dict[np.dtype, _Prepared] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def linear(cls, mean: Array, factor: Array, private_latents: int = 0) -> "Pipeline":
        """x = mean + factor · ξ."""
        coef = np.tile(IDENTITY_SERIES, (len(mean), 1))
        return cls(factor, mean, coef, np.ones(len(mean)), private_latents)

    def fill(self, x: Array, key: Key, start: int, where: Array) -> None:
        """Fill the rows of x flagged in ``where``, or all of them if that is empty."""
        latents, units, dim = self.mix.shape[-1], len(self.shift), x.shape[1]
        start = checked_start(start, len(x), latents)
        dtype = working_dtype(x.dtype, self.coef.shape[1] - 1)
        prepared = self._prepare(dtype)
        if prepared.mix is None and prepared.readout is None and dtype == x.dtype:
            sampling.sample_units(x, stream(key), start, prepared.table, where)
            return
        for span in spans(0, len(x), tile_rows(max(latents, units, dim))):
            rows = span.stop - span.start
            chosen = where[span] if len(where) else slice(None)
            x[span][chosen] = self._rows(prepared, key, start + span.start, rows, where[span])

    def _rows(self, prepared: _Prepared, key: Key, start: int, rows: int, where: Array) -> Array:
        """Just the flagged rows, in order."""
        dtype, units = prepared.table.dtype, len(self.shift)

        def draw(key: Key, columns: int, table: Array) -> Array:
            values = np.empty((rows, columns), dtype)
            sampling.sample_units(values, stream(key), start, table, where)
            return values[where] if len(where) else values

        if prepared.mix is None:
            values = draw(key, units, prepared.table)
        else:
            normals = draw(key, self.mix.shape[1] - self.private_latents, identity_table(dtype))
            if self.private_latents:
                private = draw(key.substream(1), self.private_latents, identity_table(dtype))
                normals = np.concatenate([normals, private], axis=1)
            values = _mapped(normals, prepared.mix, units)
            sampling.apply_units(values, prepared.table)
        if prepared.readout is None:
            return values
        return _mapped(values, prepared.readout, len(self.readout))

    def _prepare(self, dtype: np.dtype) -> _Prepared:
        if dtype not in self._prepared:
            mixed, read = self.mix.ndim == 2, self.readout.ndim == 2
            scale = np.ones(len(self.shift)) if mixed else self.mix
            coef = self.coef if read else self.coef * self.readout[:, None]
            self._prepared[dtype] = _Prepared(
                matmul.pack(self.mix, dtype) if mixed else None,
                sampling.unit_table(scale, self.shift, coef, dtype),
                matmul.pack(self.readout, dtype) if read else None,
            )
        return self._prepared[dtype]

    def __getstate__(self) -> dict[str, object]:
        # The packed layout depends on the processor, so it must not travel to another machine.
        return {**self.__dict__, "_prepared": {}}


def _mapped(x: Array, packed: Array, outputs: int) -> Array:
    out = np.empty((len(x), outputs), x.dtype)
    matmul.linear_map(out, x, packed)
    return out


class PipelineModel(Model):
    """A model that samples through a ``Pipeline``. It cannot be changed once built."""

    _pipeline: Pipeline

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_") and name in self.__dict__:
            raise AttributeError(f"a model's {name} cannot be changed; build a new model")
        super().__setattr__(name, value)

    def fill(self, x: Array, key: Key, start: int) -> None:
        check_tile(self.dim, x)
        self._pipeline.fill(x, key, start, ALL_ROWS)

    def fill_where(self, x: Array, key: Key, start: int, where: Array) -> None:
        if type(self).fill is not PipelineModel.fill:  # a subclass changed what a row is
            super().fill_where(x, key, start, where)
            return
        check_tile(self.dim, x)
        check_output("where", where, ("bool",), (len(x),))
        self._pipeline.fill(x, key, start, where)
