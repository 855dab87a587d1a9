"""What is asked of a source, even one that subclasses none of ours, and how a wrapper answers."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from hermfast._core.checks import agreed_size, parameter, unit_vector
from hermfast._core.samples import is_source
from hermfast.models.base import Immutable, Model, Task, is_built_in, label_dim_of
from hermfast.models.narrowing import Narrowing, narrowings
from hermfast.models.tasks.classes import Classes
from hermfast_kernels.types import Array


class Wrapper(Immutable, Task):
    """A task that changes the rows of another, ``task``, and keeps its labels."""

    task: Task
    _has_labels = True  # and else ``task`` stands for a model

    @property
    def tokens(self) -> int:  # type: ignore[override]
        return tokens_of(self.task)

    @property
    def label_dim(self) -> int | None:  # type: ignore[override]
        return label_dim_of(self.task)

    @cached_property
    def directions(self) -> Mapping[str, Array]:
        return directions_of(self.task)

    def _in_batches(self, size: int) -> Task:
        return self._with(task=in_batches(self.task, size))

    @property
    def _narrowings(self) -> tuple[Narrowing, ...]:
        return narrowings(self.task)

    @property
    def _class_labels(self) -> Array | None:
        return class_labels(self.task)


def equivalent_of(source: Any, method: str, **arguments: Any) -> Any:
    """For a wrapper, whose task may have no such method."""
    if not hasattr(source, method):
        raise NotImplementedError(f"a {type(source).__name__} has no {method}")
    return getattr(source, method)(**arguments)


def checked_task(name: str, task: Any) -> Task:
    """Refuse an object that is not a task."""
    if isinstance(task, Model) or (isinstance(task, Wrapper) and not task._has_labels):
        raise TypeError(
            f"{name} must give labels, but {type(task).__name__} gives only inputs; "
            "pair two models with Classification(negative, positive), or use Labelled or Denoising"
        )
    if not is_source(task):
        raise TypeError(
            f"{name} must be a task, with dim and fill(x, y, key, start), got {type(task).__name__}"
        )
    return task


def refuse_vectors(owner: str, task: Task, user: str) -> None:
    """For a ``user`` whose labels are numbers."""
    if label_dim := label_dim_of(task):
        advice = "; use y[:, 0]" if label_dim == 1 else ""
        raise ValueError(
            f"{owner} has labels of shape (rows, {label_dim}), and {user} needs (rows,){advice}"
        )


def tokens_of(source: Any) -> int:
    """Of one of our sources, or of a network. A user's source may mean anything by that name."""
    is_ours = is_built_in(source) or hasattr(source, "_head")
    return getattr(source, "tokens", 1) if is_ours else 1


def input_tokens(source: Any) -> int:
    """Those of a task's rows, even if its teacher reads a row as one vector."""
    inner = unwrapped(source)
    inputs = getattr(inner, "inputs", None) if is_built_in(inner) else None
    return max(tokens_of(source), 1 if inputs is None else input_tokens(inputs))


def agreed_tokens(models: Mapping[str, Model]) -> int:
    """A model of one token, with no directions, can be read as any number of them."""
    claims = {name: tokens_of(m) for name, m in models.items() if tokens_of(m) > 1}
    if claims:
        claims |= {name: tokens_of(m) for name, m in models.items() if m.directions}
    return agreed_size("the number of tokens", claims) or 1


def directions_of(source: Any, given: Any = None) -> dict[str, Array]:
    """Named unit vectors: the source's own, or ``given`` as a mapping, a vector or a matrix."""
    named = getattr(source, "directions", {}) if given is None else given
    if not isinstance(named, Mapping):
        rows = np.atleast_2d(parameter("directions", named, (1, 2), "(dim,) or (count, dim)"))
        named = dict(enumerate(rows))
    length = source.dim // tokens_of(source)
    return {str(k): unit_vector(f"directions[{k!r}]", v, length) for k, v in named.items()}


def unwrapped(task: Task) -> Task:
    """The task inside any ``Padded``, ``Repeated`` and ``FixedSet``."""
    return unwrapped(task.task) if isinstance(task, Wrapper) else task


def in_batches(task: Task, size: int) -> Task:
    """The task for a learner that reads ``size`` rows a step."""
    return task._in_batches(size) if isinstance(task, Wrapper) else task


def strata(task: Task, size: int) -> list[tuple[Task, int]]:
    """The pieces of a task's test set, whether or not it subclasses ``Task``."""
    return task._strata(size) if isinstance(task, Task) else [(task, size)]


def fixed_rows_in(task: Task) -> Any:
    return task._fixed_rows if isinstance(task, Task) else None


def fresh_form(task: Task) -> Task | None:
    return task._fresh() if isinstance(task, Task) else task


def population_of(source: Any) -> Any:
    """With any FixedSet replaced by its source, since its own rows differ from key to key."""
    return fresh_form(source) or source


def class_labels(task: Task) -> Array | None:
    return task._class_labels if is_built_in(task) else None


def class_names(task: Task) -> Classes:
    inner = unwrapped(task)
    return getattr(inner, "classes", None) if isinstance(inner, Immutable) else None
