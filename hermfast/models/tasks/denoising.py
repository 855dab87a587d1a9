"""Recovering a row from a noisy or masked copy."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.backends import backend_of
from hermfast._core.checks import number, one_of
from hermfast._core.samples import inputs as checked_rows
from hermfast._core.samples import is_source
from hermfast._core.tiles import spans
from hermfast.io.registry import constructor, declare
from hermfast.key import OWN_SUBSTREAMS, Key, Part, with_part
from hermfast.models.base import Immutable, Model, Task, check_tile, draws_as, label_shape
from hermfast.models.narrowing import Narrowing, narrowings
from hermfast.models.queries import (
    directions_of,
    fixed_rows_in,
    fresh_form,
    strata,
    tokens_of,
    unwrapped,
)
from hermfast.models.sampling import fill_in_place
from hermfast.models.tasks.classification import Unlabelled
from hermfast.models.tasks.dataset import Dataset, FixedRows
from hermfast.models.tasks.fixed_set import FixedSet
from hermfast.models.tasks.repeated import repeats_in
from hermfast_kernels.types import Array

_TARGETS = "clean", "noise", "hidden"
_CACHED_VALUES = 1 << 16  # at a time, so that NumPy's several passes find them in cache


@constructor
@declare("inputs", "signal", "noise", "mask", "target")
class Denoising(Immutable, Task):
    """The input is signal · x + noise · ξ, with each entry set to 0 with probability ``mask``.

    x is a row of ``inputs``: a model; a task, whose labels are dropped; or an array (n, dim), which
    is shown as a ``Dataset`` is. ξ is standard normal. It and the mask are new for every row, in
    every epoch. With the defaults, the input is x itself. The label depends on ``target``:

    - "clean": x, (dim,).
    - "noise": ξ, (dim,).
    - "hidden": x, and then 1 for each entry that was masked and 0 for the others, (2 dim,). It is
      for ``loss="masked"``, which then counts the masked entries alone.

    >>> import hermfast as hf
    >>> noisy, clean = Denoising(hf.Gaussian(dim=5), signal=0.8, noise=0.6).sample(10**5, rng=0)
    >>> clean.shape, round(float((noisy * clean).mean()), 1)
    ((100000, 5), 0.8)
    """

    def __init__(
        self,
        inputs: Model | Task | ArrayLike,
        *,
        signal: float = 1,
        noise: float = 0,
        mask: float = 0,
        target: str = "clean",
    ) -> None:
        self.inputs = _checked_inputs(inputs)
        self.signal = number("signal", signal, 0)
        self.noise = number("noise", noise, 0)
        self.mask = number("mask", mask, 0, 1)
        self.target = one_of("target", target, _TARGETS)
        if target == "noise" and not self.noise:
            raise ValueError('target="noise" needs a noise above 0')
        if target == "hidden" and not self.mask:
            raise ValueError('target="hidden" needs a mask above 0')
        self.dim = self.inputs.dim
        vars(self)["label_dim"] = 2 * self.dim if target == "hidden" else self.dim

    @cached_property
    def directions(self) -> Mapping[str, Array]:
        return directions_of(self._clean) if tokens_of(self._clean) == 1 else {}

    @np.errstate(over="ignore", invalid="ignore")  # the caller reports an infinity with its row
    def fill(self, x: Array, y: Array, key: Key, start: int) -> None:
        check_tile(self.dim, x, y, self.label_dim)
        backend = backend_of(x)
        source = self._clean
        clean = y if self.target == "clean" else backend.empty(x.shape, x.dtype)
        fill_in_place(
            source, clean, backend.empty(label_shape(source, len(x)), x.dtype), key, start
        )
        own_key = with_part(key, Part.NOISE)
        for span in spans(0, len(x), backend.tile_scale * max(1, _CACHED_VALUES // self.dim)):
            if self.noise:
                own_key.fill_normal(x[span], start + span.start)
            else:
                x[span] = 0
            if self.target == "noise":
                y[span] = x[span]
            self._mix(x[span], clean[span])
        if self.mask:
            words = backend.empty(x.shape, np.uint32)
            own_key.substream(OWN_SUBSTREAMS).fill_words(words, start)
            is_hidden = words < np.float64(self.mask * 2**32)
            x *= ~is_hidden
            if self.target == "hidden":
                y[:, : self.dim] = clean
                y[:, self.dim :] = is_hidden

    def gaussian_equivalent(self) -> Task:
        """The same noise on the one Gaussian that has the mean and covariance of the clean rows."""
        if isinstance(self.inputs, Model):
            return self._on(self.inputs.gaussian_equivalent())
        return self.equivalent(2)

    def equivalent(self, order: int, *, degree: int | None = None) -> Task:
        """The same noise on the ``equivalent`` of the clean rows, with any classes pooled."""
        # Both modules import this one.
        from hermfast.models.reductions.pooled import pooled_equivalent, pooled_padding
        from hermfast.models.tasks.padded import Padded

        if draws_as(self.inputs, FixedSet):
            fresh: Any = self._on(self.inputs.source).equivalent(order, degree=degree)
            if isinstance(fresh, Padded):
                fresh = fresh._denoising
            return self._on(FixedSet(fresh.inputs, self.inputs.n))
        if draws_as(self.inputs, Padded):
            small = self._on(self.inputs.task).equivalent(order, degree=degree)
            return Padded(small, self.dim, variance=pooled_padding(self.inputs))
        return self._on(pooled_equivalent(self._clean, order, degree))

    def _on(self, inputs: Model | Task) -> Denoising:
        return Denoising(
            inputs, signal=self.signal, noise=self.noise, mask=self.mask, target=self.target
        )

    def _mix(self, white: Array, clean: Array) -> None:
        """Turn ξ into the input, before any mask."""
        white *= self.noise
        white += self.signal * clean

    @property
    def _clean(self) -> Task:
        return Unlabelled(self.inputs) if isinstance(self.inputs, Model) else self.inputs

    @cached_property
    def _narrowings(self) -> tuple[Narrowing, ...]:
        return tuple(part for part in narrowings(self.inputs) if part.name == "x")

    def _strata(self, size: int) -> list[tuple[Task, int]]:
        """In one piece, since two would share their noise. Fixed rows come in whole epochs."""
        pieces = strata(self._clean, size)
        if not isinstance(self.inputs, FixedRows):
            return [(self, sum(rows for _, rows in pieces))]
        ((in_order, rows),) = pieces
        epochs = max(1, size // rows) if self.noise or self.mask else 1
        return [(self._with(inputs=in_order), epochs * rows)]

    @property
    def _fixed_rows(self) -> Task | None:
        return fixed_rows_in(self._clean)

    def _fresh(self) -> Task | None:
        if self._fixed_rows is None:
            return self
        clean = fresh_form(self._clean)
        if clean is None:
            return None
        return self._on(clean.model if isinstance(clean, Unlabelled) else clean)


def _checked_inputs(inputs: Any) -> Any:
    if isinstance(inputs, tuple) and len(inputs) == 2 and np.ndim(inputs[0]) == 2:
        raise TypeError("inputs must be the rows alone, got a pair (x, y); give its first part")
    if not is_source(inputs):
        rows = checked_rows(inputs)
        return Dataset(rows, np.zeros(len(rows)))
    if isinstance(unwrapped(inputs), Denoising):  # the two would draw the same noise
        raise ValueError("inputs is a Denoising already; give its own inputs, and more noise")
    if repeats_in(inputs):
        raise ValueError("inputs cannot be Repeated; use Repeated(Denoising(…)), or a Dataset")
    return inputs
