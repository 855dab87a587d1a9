"""What a task's order parameters are taken with."""

from typing import Any

import numpy as np

from hermfast.models.base import Task, is_built_in
from hermfast.models.moments.covariance import times
from hermfast.models.queries import directions_of, tokens_of, unwrapped
from hermfast.models.reductions.gaussian import cov_with_teacher, covariance_of
from hermfast.models.reductions.task import (
    NoReductionError,
    ReducedTask,
    models_of,
    plain_form,
    reduced_task,
)
from hermfast.models.tasks.denoising import Denoising
from hermfast.models.tasks.labelled import Labelled
from hermfast.models.tasks.mixture import as_mixture
from hermfast.models.tasks.padded import Padded
from hermfast_kernels.types import Array


def order_rows(task: Any) -> Array:
    """The teacher's rows, else the planted directions, else the classes' means; may be short.

    A teacher of latents has none among the inputs, so its fields' covariance with x stands in.
    """
    inner = unwrapped(task)
    if isinstance(inner, Denoising) and tokens_of(inner._clean) == 1:
        inner = unwrapped(inner._clean)
    if isinstance(inner, Labelled):
        return inner._teacher.basis if inner.on == "inputs" else cov_with_teacher(inner)
    if named := directions_of(inner):
        return np.array(list(named.values()))
    mixture = as_mixture(inner)
    if mixture and all(map(is_built_in, mixture.models)):
        means = np.array([model.mean() for model in mixture.models])
        return means.reshape(-1, mixture.dim // mixture.tokens)
    raise ValueError(
        f"task must have a teacher, planted directions or classes with known means, and this "
        f"{type(task).__name__} has none"
    )


class FieldCovariances:
    """Those of a network's fields W x: with a teacher's, and with themselves in each class."""

    def __init__(self, task: Task) -> None:
        while not isinstance(task, Padded) and unwrapped(task) is not task:
            task = task.task  # type: ignore[attr-defined]
        try:
            self._reduced = _by_model(task)
            plain = plain_form(self._reduced.task if self._reduced else task)
            if tokens_of(task) > 1:
                raise NoReductionError("its rows have several tokens")
        except NoReductionError as reason:
            raise ValueError(
                f"fields=True needs a teacher or classes on inputs of known covariance: {reason}"
            ) from None
        self._has_teacher = isinstance(plain, Labelled)
        self._covariances = list(map(covariance_of, models_of(plain)))
        if isinstance(plain, Labelled):
            rows = cov_with_teacher(plain)
            self._rows = rows @ self._reduced.basis if self._reduced else rows
        else:
            self._rows = order_rows(task)
        if reduced := self._reduced:
            labels = np.zeros(1) if isinstance(plain, Labelled) else plain.labels
            self._spreads = reduced.decoded(labels.astype(float))[0]

    def of(self, net: Any) -> tuple[Array, Array]:
        """R, and Q; for classes, one Q for each."""
        if self._reduced is None:
            grams = [net._gram(cov) for cov in self._covariances]
        else:
            inside, whole = net._overlaps(self._reduced.basis)
            outside = whole - inside @ inside.T
            pairs = zip(self._covariances, self._spreads, strict=True)
            grams = [times(inside, cov) @ inside.T + spread**2 * outside for cov, spread in pairs]
        return net._overlaps(self._rows)[0], grams[0] if self._has_teacher else np.array(grams)


def _by_model(task: Task) -> ReducedTask | None:
    """Its reduction, if it has one in which each model has one spread."""
    try:
        reduced = reduced_task(task)
    except NoReductionError:
        return None
    by_label = reduced.codes is not None and isinstance(reduced.task, Labelled)
    return None if reduced.elliptical or reduced.denoising or by_label else reduced
