"""A task with any number of classes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.backends import backend_of
from hermfast._core.checks import agreed_size, parameter
from hermfast.io.registry import constructor, declare
from hermfast.key import Key, Part, numbered_key, with_part
from hermfast.models.base import Immutable, Model, Task, check_tile, draws_as
from hermfast.models.inputs.gaussian import Gaussian
from hermfast.models.narrowing import Narrowing, narrowings
from hermfast.models.queries import agreed_tokens
from hermfast.models.tasks.classes import class_numbers, numbered
from hermfast.models.tasks.classification import OneClass, is_two_classes
from hermfast_kernels.types import Array

Component: TypeAlias = tuple[Model, float, float]  # with its label, and its share of the rows


@constructor
@declare("models", "labels", "weights", "bounds", "classes")
class Mixture(Immutable, Task):
    """Class k comes with a probability in proportion to weights[k], as y = labels[k] and x from
    models[k]. ``bounds``, (2, dim), clips each column of x from below and above.

    Several models may share a label. Labels may be names, with ``classes``, as in ``Dataset``.

    >>> import hermfast as hf
    >>> task = Mixture([hf.Gaussian(mean=[k], cov=0) for k in range(3)], labels=[0, 1, 2])
    >>> x, y = task.sample(9, rng=0)
    >>> bool((x[:, 0] == y).all())
    True
    """

    def __init__(
        self,
        models: Sequence[Model],
        labels: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        bounds: ArrayLike | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(models, Sequence) or not all(isinstance(m, Model) for m in models):
            raise TypeError(f"models must be a list of hermfast.Model, got {models!r}")
        self.models = tuple(models)
        numbers, self.classes = numbered("labels", labels, classes)
        self.labels = parameter("labels", numbers, (1,), "(classes,)")
        given = np.ones(len(self.labels)) if weights is None else weights
        self.weights = parameter("weights", given, (1,), "(classes,)")
        sizes = {"models": len(models), "labels": len(self.labels), "weights": len(self.weights)}
        agreed_size("the number of classes", sizes)
        agreed_size("the dimension", {f"models[{k}]": m.dim for k, m in enumerate(models)})
        self.dim = models[0].dim
        vars(self)["tokens"] = agreed_tokens({f"models[{k}]": m for k, m in enumerate(models)})
        if self.weights.min() < 0 or not self.weights.any():
            raise ValueError(f"weights must not be negative, nor all zero, got {self.weights}")
        self.bounds = None if bounds is None else parameter("bounds", bounds, (2,), "(2, dim)")
        if self.bounds is not None and (
            self.bounds.shape != (2, self.dim) or (np.diff(self.bounds, axis=0) < 0).any()
        ):
            raise ValueError(f"bounds must be (2, {self.dim}), with the lower bounds first")

    @cached_property
    def directions(self) -> Mapping[str, Array]:
        """Those of class k have "k." before their names."""
        of_classes = enumerate(model.directions for model in self.models)
        return {f"{k}.{name}": vector for k, named in of_classes for name, vector in named.items()}

    def fill(self, x: Array, y: Array, key: Key, start: int) -> None:
        check_tile(self.dim, x, y)
        backend = backend_of(x)
        words = backend.empty((len(x),), np.uint32)
        with_part(key, Part.LABELS).fill_words(words, start)
        draws = words.astype(np.int64)
        shares = np.cumsum(np.append(0, self.weights))
        edges = np.rint(shares / shares[-1] * 2**32).astype(np.int64).tolist()
        for k, model in enumerate(self.models):
            in_class = (draws >= edges[k]) & (draws < edges[k + 1])
            y[in_class] = float(self.labels[k])
            model.fill_where(x, numbered_key(with_part(key, Part.CLASSES), k), start, in_class)
        if self.bounds is not None:
            backend.xp.clip(x, *backend.kernel_input(self.bounds, x.dtype), out=x)

    def gaussian_equivalent(self) -> Mixture:
        """The task with one Gaussian for each label, of the same mean and covariance."""
        if self.bounds is not None:
            raise ValueError(
                "a clipped Mixture has no exact covariance, so no equivalent; drop bounds"
            )
        labels = list(dict.fromkeys(self.labels.tolist()))
        members = [np.flatnonzero(self.labels == label) for label in labels]
        models = [
            _pooled([self.models[k] for k in group], self.weights[group]) for group in members
        ]
        weights = [self.weights[group].sum() for group in members]
        return Mixture(models, labels, weights=weights, classes=self.classes)

    @cached_property
    def _narrowings(self) -> tuple[Narrowing, ...]:
        return *narrowings(*self.models), Narrowing.of_classes(self.labels)

    def _strata(self, size: int) -> list[tuple[Task, int]]:
        return [(self, size * len(self.models))]

    @property
    def _class_labels(self) -> Array | None:
        if self.classes is not None:
            return class_numbers(len(self.classes))
        return np.unique(self.labels[self.weights > 0])


def as_mixture(task: object) -> Mixture | None:
    """A Mixture of the same law, if the task is known to draw its classes from models."""
    if is_two_classes(task):
        return Mixture([task.negative, task.positive], [-1, 1])
    if isinstance(task, OneClass):
        return Mixture([task.model], [task.label])
    return task if draws_as(task, Mixture) else None


def components_of(task: object) -> list[Component]:
    """The models that it draws rows from; none if they are unknown, or if it clips the rows."""
    mixture = as_mixture(task)
    if mixture is None or mixture.bounds is not None:
        return []
    shares = mixture.weights / mixture.weights.sum()
    return [(mixture.models[k], mixture.labels[k], shares[k]) for k in np.flatnonzero(shares)]


def _pooled(models: list[Model], weights: Array) -> Model:
    """The Gaussian with the mean and covariance of these models' mixture."""
    if np.count_nonzero(weights) <= 1:
        return models[weights.argmax()].gaussian_equivalent()
    shares = weights / weights.sum()
    means = np.array([model.mean() for model in models])
    mean = shares @ means
    within = sum(share * model.cov() for share, model in zip(shares, models, strict=True))
    between = (means - mean).T * shares @ (means - mean)
    return Gaussian(mean=mean, cov=within + between)
