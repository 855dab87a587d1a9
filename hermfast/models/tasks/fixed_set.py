"""A finite sample of a source, drawn anew for each key."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from hermfast._core.backends import Backend, backend_of
from hermfast._core.checks import integer
from hermfast._core.tiles import spans
from hermfast.io.registry import constructor, declare
from hermfast.key import Key, Role, numbered_key, with_role
from hermfast.models.base import Model, Task, label_shape
from hermfast.models.queries import Wrapper, checked_task, equivalent_of, fixed_rows_in, fresh_form
from hermfast.models.sampling import fill_in_place
from hermfast.models.tasks.classification import Unlabelled
from hermfast.models.tasks.dataset import FixedRows
from hermfast.models.tasks.repeated import repeats_in
from hermfast_kernels.types import Array


class _Draw:
    """One key's rows, made by the first thread that needs them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.rows: tuple[Array, Array] | None = None


class _Draws:
    """Keeps those that a learner holds, and the latest, so that none pile up. It pickles empty."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: WeakValueDictionary[object, _Draw] = WeakValueDictionary()

    def get(self, backend: Backend, key: Key, dtype: np.dtype) -> _Draw:
        place = backend.place, with_role(key, Role.FIXED), dtype
        with self._lock:
            self._latest = self._held.setdefault(place, _Draw())
            return self._latest

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Draws, ()


@constructor
@declare("source", "n")
class FixedSet(FixedRows, Wrapper):
    """``n`` rows of ``source``, epoch after epoch, each time in a new order.

    The key decides the rows, so each replica has its own. They are the same in training and as a
    test, and independent of the source's own stream, its test rows, and a set of another ``n``.
    ``train`` tests by default on them, as "train", and on the source, as "test".

    ``source`` is a task; or a model, for ``Denoising`` or ``spherical_sgd``.
    ``FixedSet(Denoising(m), n)`` fixes the noise too, and ``Denoising(FixedSet(m, n))`` does not.
    Of a ``Dataset`` it is a random subset, which has no default "test".

    >>> import hermfast as hf
    >>> data = FixedSet(hf.Teacher(5, [[0, 1]], rng=0), 3)
    >>> len(set(data.sample(30, rng=0)[1].tolist()))
    3
    >>> list(hf.train(hf.TwoLayerNet(5, 4), data, epochs=10, lr=0.1).loss)
    ['train', 'test']
    """

    def __init__(self, source: Model | Task, n: int) -> None:
        self.source = source
        self._has_labels = not isinstance(source, Model)
        self.task = (
            Unlabelled(source) if isinstance(source, Model) else checked_task("source", source)
        )
        self.dim = source.dim
        self.n = integer("n", n, 1)
        if repeats_in(self.task):
            raise ValueError("source cannot be Repeated; use Repeated(FixedSet(…))")
        if isinstance(source, FixedRows) and self.n > len(source):
            raise ValueError(f"n must be at most the source's {len(source):,} rows, got {self.n:,}")
        self.shuffle = True
        self._draws = _Draws()

    def __len__(self) -> int:
        return self.n

    def sample(self, n: int, *, out: Any = None, **options: Any) -> Any:
        """As the source's ``sample``: x and y for a task, and x alone for a model.

        Rows 0 to ``self.n`` − 1 are the whole set.
        """
        if self._has_labels:
            return super().sample(n, out=out, **options)
        pair = None if out is None else (out, backend_of(out).empty((len(out),), out.dtype))
        return super().sample(n, out=pair, **options)[0]

    def gaussian_equivalent(self) -> FixedSet:
        """As many rows of that of ``source``, which share their latents with these."""
        return FixedSet(equivalent_of(self.source, "gaussian_equivalent"), self.n)

    def equivalent(self, order: int, *, degree: int | None = None) -> FixedSet:
        """As many rows of that of ``source``."""
        return FixedSet(
            equivalent_of(self.source, "equivalent", order=order, degree=degree), self.n
        )

    def _rows(self, backend: Backend, key: Key, dtype: np.dtype) -> tuple[Array, Array]:
        draw = self._draws.get(backend, key, dtype)
        with draw.lock:
            draw.rows = draw.rows or self._drawn(backend, key, dtype)
            return draw.rows

    def _drawn(self, backend: Backend, key: Key, dtype: np.dtype) -> tuple[Array, Array]:
        _check_memory(backend, [(self, dtype)])
        own_key = numbered_key(with_role(key, Role.FIXED), self.n)
        x = backend.empty((self.n, self.dim), dtype)
        y = backend.empty(label_shape(self, self.n), dtype)
        _held = hold_rows(backend, [(self.task, own_key, dtype)])
        for span in spans(0, self.n, backend.tile_rows(self.dim)):
            fill_in_place(self.task, x[span], y[span], own_key, span.start)
        return x, y

    def _fresh(self) -> Task | None:
        return fresh_form(self.task)


def has_fixed_set(task: Task) -> bool:
    return isinstance(fixed_rows_in(task), FixedSet)


def hold_rows(backend: Backend, readers: Iterable[tuple[Task, Key, np.dtype]]) -> list[object]:
    """While the list lives, no set in these tasks is drawn twice. It refuses what cannot fit."""
    sizes = {}
    for task, key, dtype in readers:
        if isinstance(rows := fixed_rows_in(task), FixedSet):
            sizes[rows._draws.get(backend, key, dtype)] = rows, dtype
    if sizes:
        _check_memory(backend, list(sizes.values()))
    return list(sizes)


def _check_memory(backend: Backend, sets: list[tuple[FixedSet, np.dtype]]) -> None:
    largest = max((rows for rows, _ in sets), key=len)
    size = sum(
        (rows.n * rows.dim + math.prod(label_shape(rows, rows.n))) * dtype.itemsize
        for rows, dtype in sets
    )
    what = f"a FixedSet of n = {largest.n:,} at dim {largest.dim:,}, for {len(sets):,} replica(s),"
    backend.check_memory(what, size, np.uint8)
