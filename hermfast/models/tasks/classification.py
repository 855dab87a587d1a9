"""Telling one model's samples from another's."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TypeGuard

import numpy as np

from hermfast._core.backends import backend_of
from hermfast._core.checks import agreed_size
from hermfast.io.registry import constructor, declare
from hermfast.key import Key, Part, with_part
from hermfast.models.base import Immutable, Model, Task, check_tile, draws_as
from hermfast.models.narrowing import Narrowing, narrowings
from hermfast.models.queries import agreed_tokens, tokens_of
from hermfast.models.sampling import fill_in_place
from hermfast.models.tasks.classes import class_numbers
from hermfast_kernels.types import Array


@constructor
@declare("negative", "positive")
class Classification(Immutable, Task):
    """y = −1 or +1 by a fair coin, and x from the model of that class.

    Row i is row i of its class's own stream, so changing one class leaves the labels and the
    other class's rows as they were.

    >>> import hermfast as hf
    >>> task = Classification(hf.Gaussian(dim=8), hf.HermiteModel([0.4, 0.5, 0.3], dim=8))
    >>> x, y = task.sample(1000, rng=0)
    >>> x.shape, sorted(set(y.tolist()))
    ((1000, 8), [-1.0, 1.0])
    """

    def __init__(self, negative: Model, positive: Model) -> None:
        for name, model in (("negative", negative), ("positive", positive)):
            if not isinstance(model, Model) or not hasattr(model, "dim"):
                raise TypeError(
                    f"{name} must be a hermfast.Model with a dim, got {type(model).__name__}"
                )
        agreed_size("the dimension", {"negative": negative.dim, "positive": positive.dim})
        self.negative = negative
        self.positive = positive
        self.dim = negative.dim
        vars(self)["tokens"] = agreed_tokens({"negative": negative, "positive": positive})

    @cached_property
    def directions(self) -> Mapping[str, Array]:
        """Those of both classes. Where names clash, the negative class's get "negative." first."""
        positive = self.positive.directions
        negative = {
            f"negative.{name}" if name in positive else name: vector
            for name, vector in self.negative.directions.items()
            if not np.array_equal(vector, positive.get(name, ()))
        }
        return {**negative, **positive}

    def fill(self, x: Array, y: Array, key: Key, start: int) -> None:
        check_tile(self.dim, x, y)
        words = backend_of(x).empty((len(x),), np.uint32)
        with_part(key, Part.LABELS).fill_words(words, start)
        write_labels(y, words)
        self.negative.fill_where(x, with_part(key, Part.NEGATIVE), start, y < 0)
        self.positive.fill_where(x, with_part(key, Part.POSITIVE), start, y > 0)

    def gaussian_equivalent(self) -> Classification:
        """The task with each class replaced by its Gaussian equivalent."""
        return Classification(
            self.negative.gaussian_equivalent(), self.positive.gaussian_equivalent()
        )

    def equivalent(self, order: int, *, degree: int | None = None) -> Classification:
        """The task with each class replaced by its ``equivalent`` of this order."""
        classes = (
            model.equivalent(order, degree=degree) for model in (self.negative, self.positive)
        )
        return Classification(*classes)

    def _stays_finite(self, dtype: np.dtype) -> bool:
        models = self.negative, self.positive
        return is_two_classes(self) and all(model._stays_finite(dtype) for model in models)

    @cached_property
    def _narrowings(self) -> tuple[Narrowing, ...]:
        return narrowings(self.negative, self.positive)

    def _strata(self, size: int) -> list[tuple[Task, int]]:
        if not is_two_classes(self):
            return [(self, 2 * size)]
        return [(OneClass(self.negative, -1), size), (OneClass(self.positive, 1), size)]

    @property
    def _class_labels(self) -> Array | None:
        return class_numbers(2)


class OneClass(Task):
    """Every row of one class's stream."""

    def __init__(self, model: Model, label: int) -> None:
        self.model = model
        self.label = label
        self.dim = model.dim

    def fill(self, x: Array, y: Array, key: Key, start: int) -> None:
        y[:] = self.label
        fill_in_place(self.model, x, with_part(key, class_part(self.label)), start)


class Unlabelled(Task):
    """A model's own rows as a task. With their y = −1, the loss −y G is the contrast G."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.dim = model.dim
        self.tokens = tokens_of(model)

    @cached_property
    def directions(self) -> Mapping[str, Array]:
        return self.model.directions

    def fill(self, x: Array, y: Array, key: Key, start: int) -> None:
        y[:] = -1
        fill_in_place(self.model, x, key, start)


def is_two_classes(source: object) -> TypeGuard[Classification]:
    return draws_as(source, Classification)


def class_part(label: int) -> Part:
    return Part.POSITIVE if label > 0 else Part.NEGATIVE


def write_labels(y: Array, words: Array) -> None:
    """+1 where a word's top bit is set, and −1 elsewhere."""
    y[...] = words >> 31
    y *= 2
    y -= 1
