"""Showing each batch more than once."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from hermfast._core.backends import backend_of
from hermfast._core.checks import integer
from hermfast._core.limits import MAX_REPEATS
from hermfast.io.registry import constructor, declare
from hermfast.key import Key, checked_start
from hermfast.models.base import Task, check_tile, label_shape
from hermfast.models.queries import (
    Wrapper,
    checked_task,
    fixed_rows_in,
    fresh_form,
    in_batches,
    strata,
)
from hermfast.models.sampling import fill_in_place
from hermfast_kernels.types import Array


@constructor
@declare("task", "times", "batch_size")
class Repeated(Wrapper):
    """A task's rows, with each batch of ``batch_size`` given ``times`` in a row.

    ``batch_size`` is by default that of the learner, and 1 in ``sample``. As a test set it is the
    task itself, without repeats.

    >>> import hermfast as hf
    >>> data = hf.Dataset(np.arange(4)[:, None], np.arange(4), shuffle=False)
    >>> Repeated(data, times=2, batch_size=2).sample(8, rng=0)[1]
    array([0., 1., 0., 1., 2., 3., 2., 3.], dtype=float32)
    """

    _first_row = 0  # where the repeats begin; earlier rows are the task's own

    def __init__(self, task: Task, *, times: int, batch_size: int | None = None) -> None:
        self.task = checked_task("task", task)
        self.dim = task.dim
        self.times = integer("times", times, 1, MAX_REPEATS)
        self.batch_size = (
            None if batch_size is None else integer("batch_size", batch_size, 1, MAX_REPEATS)
        )

    def fill(self, x: Array, y: Array, key: Key, start: int) -> None:
        check_tile(self.dim, x, y, self.label_dim)
        backend = backend_of(x)
        size = self.batch_size or 1
        start = checked_start(start, len(x), 1)
        rows = np.arange(start, start + len(x))
        since = rows - self._first_row
        repeated = self._first_row + since // (size * self.times) * size + since % size
        rows = np.where(since < 0, rows, repeated)
        needed, order = np.unique(rows, return_inverse=True)
        inputs = backend.empty((len(needed), self.dim), x.dtype)
        labels = backend.empty(label_shape(self, len(needed)), y.dtype)
        # A tile that wraps around a large batch needs two stretches of it, not all between them.
        edges = np.flatnonzero(np.diff(needed, prepend=-2, append=-2) != 1).tolist()
        for first, last in pairwise(edges):
            fill_in_place(
                self.task, inputs[first:last], labels[first:last], key, int(needed[first])
            )
        x[:] = inputs[backend.xp.asarray(order)]
        y[:] = labels[backend.xp.asarray(order)]

    def _in_batches(self, size: int) -> Task:
        own_size = self.batch_size or integer("batch_size", size, 1, MAX_REPEATS)
        return self._with(task=in_batches(self.task, size), batch_size=own_size)

    def _strata(self, size: int) -> list[tuple[Task, int]]:
        return strata(self.task, size)

    @property
    def _fixed_rows(self) -> Task | None:
        return fixed_rows_in(self.task)

    def _fresh(self) -> Task | None:
        return self if self._fixed_rows is None else fresh_form(self.task)


def repeats_in(task: Task) -> list[list[int]]:
    """``times`` and ``batch_size`` of each ``Repeated`` that the task is or wraps."""
    if not isinstance(task, Wrapper):
        return []
    own = [[task.times, task.batch_size or 1]] if isinstance(task, Repeated) else []
    return own + repeats_in(task.task)


def repeating_from(task: Task, row: int) -> Task:
    """The task with repeats that begin at this row of the stream, and so on unread rows."""
    if not (row and isinstance(task, Wrapper)):
        return task
    task = task._with(task=repeating_from(task.task, row))
    return task._with(_first_row=row) if isinstance(task, Repeated) else task


def unrepeated(task: Task) -> Task:
    """The task that the rows come from."""
    return unrepeated(task.task) if isinstance(task, Repeated) else task
