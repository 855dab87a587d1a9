"""Fixed data as a stream."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.backends import Backend, DeviceCache, backend_of
from hermfast._core.checks import flag
from hermfast._core.gpu import to_host
from hermfast._core.samples import inputs, label_dim_in, labels
from hermfast.io.registry import constructor, declare
from hermfast.key import Key, Part, checked_start, stream, with_part
from hermfast.models.base import Immutable, Task, check_tile
from hermfast.models.narrowing import Narrowing
from hermfast.models.tasks.classes import class_numbers, classes_among, numbered
from hermfast_kernels.types import Array


class FixedRows(Immutable, Task):
    """A finite number of rows, epoch after epoch. As a test set they are used whole."""

    shuffle: bool
    _skipped = 0  # rows of the stream, so that a later phase can begin with an epoch

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _rows(self, backend: Backend, key: Key, dtype: np.dtype) -> tuple[Array, Array]:
        """All of x and y on that device, for a reader with this key and dtype."""

    def fill(self, x: Array, y: Array, key: Key, start: int) -> None:
        check_tile(self.dim, x, y, self.label_dim)
        start = checked_start(start, len(x), 8) + self._skipped
        backend = backend_of(x)
        inputs, targets = self._rows(backend, key, x.dtype)
        if self.shuffle:
            order = backend.empty((len(x),), np.int64)
            shuffling = stream(with_part(key, Part.SHUFFLE))
            backend.shuffle.shuffled_rows(order, shuffling, start, len(self))
        else:
            order = backend.xp.arange(start, start + len(x), dtype=np.int64) % len(self)
        with np.errstate(over="ignore"):  # the learner reports an infinity with its row
            x[:] = inputs[order]
            y[:] = targets[order]

    def _strata(self, size: int) -> list[tuple[Task, int]]:
        # In order, so that two sets of one length are paired row by row.
        return [(self._with(shuffle=False), len(self))]

    @property
    def _fixed_rows(self) -> Task:
        return self

    def _fresh(self) -> Task | None:
        return None


@constructor
@declare("x", "y", "shuffle", "classes")
class Dataset(FixedRows):
    """The rows of x, (n, dim), and y, (n,) or (n, label_dim), epoch after epoch.

    Each epoch holds every row once, in an order that the key decides, or in the given order
    without ``shuffle``. The data are copied, in float64 if they need it and else in float32.
    Data given on the GPU stay there. As a test set it is used whole.

    y may name classes. Two become −1 and +1, and more become 0, 1, …, in the order of
    ``classes``, which is by default alphabetical.

    >>> data = Dataset([[0.0], [1.0], [2.0]], [-1, 1, 1])
    >>> sorted(data.sample(3, rng=0, start=3)[0][:, 0].tolist())
    [0.0, 1.0, 2.0]
    >>> trees = Dataset([[0.0], [1.0]], ["pine", "oak"])
    >>> trees.y.tolist(), trees.classes
    ([1.0, -1.0], ('oak', 'pine'))
    """

    def __init__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        *,
        shuffle: bool = True,
        classes: Sequence[str] | None = None,
    ) -> None:
        rows = inputs(x)
        if not len(rows):
            raise ValueError(f"x must have at least one row, got shape {rows.shape}")
        numbers, self.classes = numbered("y", y, classes)
        targets = labels(numbers, len(rows), takes_vectors=self.classes is None)
        backend = backend_of(rows, targets)
        self.x = _owned(backend, "x", rows)
        self.y = _owned(backend, "y", targets)
        self._copies = DeviceCache()
        self.dim = rows.shape[1]
        vars(self)["label_dim"] = label_dim_in(targets)
        self.shuffle = flag("shuffle", shuffle)

    def __len__(self) -> int:
        return len(self.x)

    def _rows(self, backend: Backend, key: Key, dtype: np.dtype) -> tuple[Array, Array]:
        """Uploaded once if need be."""
        if backend.uses_host_memory and not backend_of(self.x).uses_host_memory:
            raise ValueError(
                "this Dataset is on the GPU; build it from x.get(), or if the call takes a device, "
                'use device="cuda"'
            )
        return self._copies.get(backend, self.x.dtype, self._uploaded)

    def _uploaded(self, backend: Backend, dtype: np.dtype) -> tuple[Array, Array]:
        return backend.kernel_input(self.x, dtype), backend.kernel_input(self.y, self.y.dtype)

    @cached_property
    def _narrowings(self) -> tuple[Narrowing, ...]:
        of_x = Narrowing.of_values("x", self.x)
        if (classes := self._class_labels) is not None:
            return of_x, Narrowing.of_classes(classes)
        return of_x, Narrowing.of_values("y", self.y)

    @cached_property
    def _class_labels(self) -> Array | None:
        if self.classes is not None:
            return class_numbers(len(self.classes))
        return None if self.label_dim else classes_among(to_host(self.y))


def same_rows(first: Dataset, second: Dataset, *, with_labels: bool) -> bool:
    if first.x.shape != second.x.shape:
        return False
    if with_labels and not np.array_equal(to_host(first.y), to_host(second.y)):
        return False
    return np.array_equal(to_host(first.x), to_host(second.x))


def _owned(backend: Backend, name: str, array: Array) -> Array:
    dtype = np.dtype(np.float32 if np.can_cast(array.dtype, np.float32) else np.float64)
    return backend.finite_tile(name, array.astype(dtype, order="C"), dtype)
