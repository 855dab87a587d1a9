"""Filling one tile for each of many replicas on the GPU."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hermfast._core.backends import CUDA
from hermfast._core.gpu import to_host
from hermfast._core.tiles import spans
from hermfast.formulas.losses import SQUARED, NamedLoss
from hermfast.key import Key, Part, checked_start, stream, with_part
from hermfast.models.base import Model, Task
from hermfast.models.inputs.pipeline import fused_table
from hermfast.models.sampling import fill_in_place
from hermfast.models.tasks.classification import OneClass, class_part, is_two_classes, write_labels
from hermfast_kernels.types import Array

_TILE_VALUES = 1 << 27  # over all the replicas of a launch
_TILE_ROWS = 1 << 15  # the steps of one replica run in turn, and Ctrl-C waits for the launch


def launch_rows(replicas: int, dim: int) -> int:
    """The most rows that each replica should get in one launch."""
    return max(1, min(_TILE_ROWS, _TILE_VALUES // (replicas * dim)))


def rows_until(failed: Array) -> Array:
    """For ``Feed.tiles``, from the row at which each replica failed, or −1."""
    rows = to_host(failed)
    return np.where(rows < 0, np.inf, rows)


class _ClassTables(NamedTuple):
    """One class or two, which the fused kernel samples for all replicas at once."""

    labels: list[int]
    tables: Array  # (classes, replicas, …)
    stay_finite: bool


class Feed:
    """Replica r reads ``tasks[r]`` with ``keys[r]``; the keys differ only in their replica.

    Classes whose columns are independent take one launch for all replicas, whatever their
    coefficients. Any other task is asked through its ``fill``, replica by replica.
    """

    def __init__(
        self, name: str, tasks: Sequence[Task], keys: Sequence[Key], dtype: np.dtype,
        loss: NamedLoss = SQUARED,
    ) -> None:  # fmt: skip
        self._loss = loss
        self._name = name
        self._tasks = tasks
        self._keys = keys
        self.ids = CUDA.kernel_input(np.array([key.replica for key in keys]), np.dtype(np.int64))
        self._dtype = dtype
        self._classes = self._stacked_classes(dtype)

    def tiles(
        self, first: int, last: int, tile: int, last_rows: Callable[[], Array]
    ) -> Iterator[tuple[slice, Array, Array]]:
        """x (replicas, rows, dim) and y (replicas, rows), in one reused buffer.

        So that the host need not wait, bad data are refused only after the last tile. They count
        in the replicas that read on to their tile, by the host vector of ``last_rows``.
        """
        count = len(self._tasks)
        dim = self._tasks[0].dim
        most = count * min(tile, last - first)
        inputs, labels = (CUDA.empty((most * n,), self._dtype) for n in (dim, 1))

        def filled(span: slice) -> tuple[Array, Array]:
            rows = span.stop - span.start
            x = inputs[: count * rows * dim].reshape(count, rows, dim)
            y = labels[: count * rows].reshape(count, rows)
            self._fill(x, y, span.start)
            return x, y

        verdicts = []
        for span in spans(first, last, tile):
            x, y = filled(span)
            if not (self._classes and self._classes.stay_finite):  # whose labels are known too
                verdicts.append((span, self._is_sound(x, y)))
            yield span, x, y
        for span, is_sound in verdicts:
            if not is_sound:
                self._refuse(*filled(span), span.start, last_rows() >= span.start)

    def _fill(self, x: Array, y: Array, start: int) -> None:
        if self._classes:
            self._fill_together(self._classes, x, y, checked_start(start, *x.shape[1:]))
            return
        for r, (task, key) in enumerate(zip(self._tasks, self._keys, strict=True)):
            fill_in_place(task, x[r], y[r], key, start)

    def _is_sound(self, x: Array, y: Array) -> Array:
        """A flag on the device."""
        is_label = CUDA.xp.isfinite(y) & self._loss.kind.labels.accepts(y, self._loss.outputs or 1)
        return CUDA.xp.isfinite(x).all() & is_label.all()

    def _refuse(self, x: Array, y: Array, start: int, is_read: Array) -> None:
        for r in np.flatnonzero(is_read).tolist():
            for label, values in (("x", x), ("y", y)):
                CUDA.finite_tile(f"the {self._name}'s {label}", values[r], x.dtype, start)
            self._loss.check_labels(self._name, y[r])

    def _fill_together(self, classes: _ClassTables, x: Array, y: Array, start: int) -> None:
        key = self._keys[0]
        streams = [stream(with_part(key, class_part(label))) for label in classes.labels]
        if len(streams) == 1:
            y[...] = classes.labels[0]
            CUDA.sampling.sample_replicas(x, streams[0], self.ids, start, classes.tables[0], None)
            return
        words = CUDA.empty(y.shape, np.uint32)
        CUDA.sampling.words_replicas(words, stream(with_part(key, Part.LABELS)), self.ids, start)
        write_labels(y, words)
        CUDA.sampling.sample_classes(x, streams, self.ids, start, classes.tables, y)

    def _stacked_classes(self, dtype: np.dtype) -> _ClassTables | None:
        """None unless every replica's classes can be sampled by the fused kernel alone."""
        models = [_classes(task) for task in self._tasks]
        labels = list(models[0])
        if not labels or any(list(classes) != labels for classes in models):
            return None
        tables = [fused_table(own[label], CUDA, dtype) for label in labels for own in models]
        fused = [table for table in tables if table is not None]
        if len(fused) < len(tables):
            return None
        stacked = CUDA.sampling.stack_tables(fused)
        by_class = stacked.reshape(len(labels), len(models), *stacked.shape[1:])
        stay_finite = all(model._stays_finite(dtype) for own in models for model in own.values())
        return _ClassTables(labels, by_class, stay_finite)


def _classes(task: Any) -> dict[int, Model]:
    if is_two_classes(task):
        return {-1: task.negative, 1: task.positive}
    return {task.label: task.model} if type(task) is OneClass else {}
