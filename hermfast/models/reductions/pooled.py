"""The exact mean and covariance of a task's rows, with all its classes pooled."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hermfast._core.checks import integer
from hermfast._core.gpu import to_host
from hermfast._core.limits import check_memory
from hermfast.io.registry import declare
from hermfast.models.base import Model, Task, draws_as
from hermfast.models.inputs.gaussian import Gaussian
from hermfast.models.inputs.planted import Law, PlantedModel
from hermfast.models.moments.covariance import check_square, compact, dense, symmetric_root
from hermfast.models.queries import directions_of
from hermfast.models.reductions.task import NoReductionError, ReducedTask, plain_form, reduced_task
from hermfast.models.tasks.dataset import Dataset
from hermfast.models.tasks.labelled import Labelled
from hermfast.models.tasks.mixture import Component, components_of
from hermfast.models.tasks.padded import Padded
from hermfast_kernels.types import Array


class Pool(NamedTuple):
    """In a reduction's coordinates. Its parts are a task's models, or a Dataset's rows."""

    mean: Array
    cov: Array
    outside: float  # the variance along any direction outside the basis
    shares: Array  # (part,)
    offsets: Array  # (part, rank): each part's mean, less ``mean``
    labels: Array  # (part,) or (part, label_dim); NaN if they differ within a part


def in_few_coordinates(task: Task) -> ReducedTask:
    """Its reduction, or else itself. A vector as ``basis`` stands for a diagonal matrix."""
    try:
        reduced = reduced_task(task)
        if reduced.elliptical is None and reduced.denoising is None:
            return reduced._replace(basis=compact(reduced.basis))
    except NoReductionError:
        pass
    check_square(task.dim)
    return ReducedTask(task, np.ones(task.dim), np.zeros(1))


def parts_of(reduced: ReducedTask) -> list[Component]:
    """The models that it draws rows from; none if they are unknown."""
    try:
        plain = plain_form(reduced.task)
    except NoReductionError:
        return []
    if not isinstance(plain, Labelled):
        return components_of(plain)
    return [(plain.inputs, np.nan, 1.0)] if reduced.codes is None else []


def pool_of(reduced: ReducedTask) -> Pool:
    task = reduced.task
    within: Any = 0
    if draws_as(task, Dataset):
        check_memory(f"the covariance of {len(task):,} rows", 24 * task.x.size)
        means = to_host(task.x).astype(float)
        drawn = to_host(task.y).astype(float)
        shares = np.full(len(task), 1 / len(task))
    elif parts := parts_of(reduced):
        means = np.array([model.mean() for model, _, _ in parts])
        drawn = np.array([label for _, label, _ in parts])
        shares = np.array([share for _, _, share in parts])
        within = sum(share * model.cov() for model, _, share in parts)
    else:
        raise TypeError(
            f"the exact covariance of this {type(task).__name__}'s rows is not known; it is for "
            "models, teachers, a Classification, a Mixture without bounds and a Dataset. "
            "Use a Dataset of its samples"
        )
    mean = shares @ means
    offsets = means - mean
    weighted = offsets * np.sqrt(shares)[:, None]
    spreads, labels = reduced.decoded(drawn)
    outside = np.average(spreads**2, weights=shares) if np.ptp(spreads) else spreads[0] ** 2
    return Pool(mean, within + weighted.T @ weighted, float(outside), shares, offsets, labels)


@declare("source")
class PooledGaussian(PlantedModel):
    """The Gaussian of the rows of a task that is standard normal outside a few directions."""

    def __init__(self, source: Task) -> None:
        reduced = reduced_task(source)
        pool = pool_of(reduced)
        rank, length = reduced.basis.shape
        basis = np.pad(reduced.basis, ((0, 0), (0, source.dim - length)))
        noise = dense(symmetric_root(pool.cov))
        law = replace(Law.white(rank), mean=pool.mean, noise=noise)
        named = {name: basis @ vector for name, vector in directions_of(source).items()}
        super().__init__(source.dim, law, basis, named)
        self.source = source


def pooled_equivalent(task: Task, order: int, degree: int | None) -> Model:
    """The one model whose cumulants 1..order are those of the task's rows. It is not ``Padded``."""
    whole = ReducedTask(task, np.ones(task.dim), np.zeros(1))
    if len(parts := parts_of(whole)) == 1:
        return parts[0][0].equivalent(order, degree=degree)
    if integer("order", order) > 2:
        raise ValueError(
            f"order must be at most 2 for the pooled rows of a {type(task).__name__}, got {order}"
        )
    reduced = in_few_coordinates(task)
    if (reduced.spreads == 1).all():
        return PooledGaussian(task).equivalent(order)
    check_square(task.dim)
    pool = pool_of(whole)
    return Gaussian(mean=pool.mean, cov=pool.cov).equivalent(order)


def pooled_padding(task: Padded) -> float:
    """The variance of its padding, over all its classes."""
    return pool_of(reduced_task(task)).outside if np.ndim(task.variance) else task.variance
