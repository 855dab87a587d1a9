"""A small task among any number of noise inputs."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.backends import backend_of
from hermfast._core.checks import integer, parameter
from hermfast._core.limits import check_memory
from hermfast.io.registry import constructor, declare
from hermfast.key import Key, Part, with_part
from hermfast.models.base import Task, check_tile, draws_as, label_dim_of
from hermfast.models.queries import (
    Wrapper,
    checked_task,
    class_labels,
    directions_of,
    equivalent_of,
    input_tokens,
    strata,
    unwrapped,
)
from hermfast.models.sampling import fill_in_place
from hermfast.models.tasks.denoising import Denoising
from hermfast.models.tasks.fixed_set import has_fixed_set
from hermfast_kernels.types import Array


@constructor
@declare("task", "dim", "variance")
class Padded(Wrapper):
    """x = (the inputs of ``task``, then independent normals up to ``dim``), with its labels.

    It holds nothing of size ``dim``, so with an ``OverlapNet`` the overlap engine and the ODE take
    it at any dimension. The normals have mean 0 and this ``variance``: a number, or one for each
    class in the order of their labels.

    Each token of a sequence is padded by itself, and ``dim`` is the length of the whole row. Around
    a ``Denoising`` it pads the clean rows, and so their labels too.

    >>> import hermfast as hf
    >>> teacher = hf.Teacher(2, [[0, 1], [0, 0, 1]], basis=np.eye(2))
    >>> x, y = Padded(teacher, 100).sample(5, rng=0, dtype=float)
    >>> x.shape, bool(np.allclose(y, x[:, 0] + x[:, 1] ** 2 - 1))
    ((5, 100), True)
    """

    def __init__(self, task: Task, dim: int, *, variance: ArrayLike = 1) -> None:
        self.task = checked_task("task", task)
        if isinstance(task, Padded):
            raise ValueError("task is padded already; pad its own task to the larger dim")
        if has_fixed_set(task):
            raise ValueError(
                "a FixedSet cannot be padded, since the padding would be new in every epoch; "
                "use FixedSet(Padded(…), n)"
            )
        if isinstance(task, Wrapper) and isinstance(unwrapped(task), Denoising):
            raise ValueError(
                "task is a Repeated Denoising; use Repeated(Padded(Denoising(…), dim))"
            )
        if input_tokens(task) != self.tokens and not isinstance(task, Denoising):
            raise ValueError(
                f"the task's inputs have {input_tokens(task)} tokens, each of which would be "
                "padded, but its teacher reads a row as one vector; give it an IndexNet"
            )
        self.dim = integer("dim", dim, task.dim)
        if self.dim % self.tokens:
            raise ValueError(f"dim must be a multiple of the {self.tokens} tokens, got {self.dim}")
        variances = parameter("variance", variance, (0, 1), "() or (classes,)")
        if variances.min() < 0:
            raise ValueError(f"variance must not be negative, got {variances}")
        labels = class_labels(task)
        count = 0 if labels is None else len(labels)
        if variances.ndim and len(variances) != count:
            raise ValueError(
                f"variance must be one number, or one for each of the task's {count} classes, "
                f"got {len(variances)}"
            )
        self.variance: Any = variances if variances.ndim else float(variances)
        self._denoising = self._with_padding_inside()

    @property
    def label_dim(self) -> int | None:  # type: ignore[override]
        return label_dim_of(self._denoising or self.task)

    @cached_property
    def directions(self) -> Mapping[str, Array]:
        named = directions_of(self.task)
        length = self.dim // self.tokens
        check_memory(f"the directions at dim {self.dim:,}", 8 * len(named) * length)
        return {name: np.pad(row, (0, length - len(row))) for name, row in named.items()}

    def fill(self, x: Array, y: Array, key: Key, start: int) -> None:
        if self._denoising:
            self._denoising.fill(x, y, key, start)
            return
        check_tile(self.dim, x, y, self.label_dim)
        own = backend_of(x).empty((len(x), self.task.dim), x.dtype)
        fill_in_place(self.task, own, y, key, start)
        with_part(key, Part.PADDING).fill_normal(x, start)
        if np.ndim(self.variance):
            labels: Any = self._class_labels
            for label, variance in zip(labels.tolist(), self.variance.tolist(), strict=True):
                x[y == label] *= variance**0.5
        elif self.variance != 1:
            x *= self.variance**0.5
        shape = len(x), self.tokens, self.task.dim // self.tokens
        x.reshape(*shape[:2], self.dim // self.tokens)[:, :, : shape[2]] = own.reshape(shape)

    def _with_padding_inside(self) -> Denoising | None:
        """The same task, if it is one of denoising."""
        task = self.task
        if not draws_as(task, Denoising):
            return None
        return task._on(Padded(task._clean, self.dim, variance=self.variance))

    def gaussian_equivalent(self) -> Padded:
        """That of ``task``, with the same padding."""
        small = equivalent_of(self.task, "gaussian_equivalent")
        return Padded(small, self.dim, variance=self.variance)

    def equivalent(self, order: int, *, degree: int | None = None) -> Padded:
        """That of ``task``, with the same padding."""
        small = equivalent_of(self.task, "equivalent", order=order, degree=degree)
        return Padded(small, self.dim, variance=self.variance)

    def _strata(self, size: int) -> list[tuple[Task, int]]:
        return [(self, sum(rows for _, rows in strata(self.task, size)))]


def unpadded(task: Task) -> Task:
    return task.task if draws_as(task, Padded) else task
