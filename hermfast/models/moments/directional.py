"""The first four cumulants of w·x, for all the rows w of a matrix at once."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from hermfast.cumulants.estimation import estimate
from hermfast.cumulants.series import exact
from hermfast.models.base import Model, Task, is_built_in
from hermfast.models.inputs.gaussian import Gaussian
from hermfast.models.inputs.hermite_model import HermiteModel
from hermfast.models.inputs.independent import Independent
from hermfast.models.inputs.marginals import Marginals
from hermfast.models.inputs.planted import is_planted
from hermfast.models.inputs.student_t import StudentT
from hermfast.models.moments import units
from hermfast.models.moments.covariance import are_uncorrelated, times
from hermfast.models.queries import class_labels
from hermfast.models.tasks.classes import classes_among
from hermfast.models.tasks.mixture import components_of
from hermfast_kernels.types import Array

Along: TypeAlias = Callable[[Array], Array]  # from W, (width, dim), to cumulants, (4, width)

_ORDER = 4
# Up to here the diagram formula takes a few milliseconds for each direction.
_MAX_DEPENDENT_UNITS = 32
_MAX_DEPENDENT_DEGREE = 3


class ClassCumulants(NamedTuple):
    label: float
    share: float
    along: Along


def class_cumulants(
    task: Task, x: Array, y: Array, draw_rows: Callable[[Model], Array]
) -> list[ClassCumulants]:
    """For each of the task's models; or, if it shows none, for each label among its rows (x, y)."""
    if components := components_of(task):
        return [
            ClassCumulants(label, share, _cumulants_along(model, draw_rows))
            for model, label, share in components
        ]
    labels, counts = np.unique(y, return_counts=True)
    if class_labels(task) is None and classes_among(y) is None:
        raise ValueError(f"task must have classes, and this {type(task).__name__} is a regression")
    if counts.min() < _ORDER:
        raise ValueError(
            f"the class {labels[counts.argmin()]:g} has only {counts.min()} of {len(y):,} rows, "
            f"and its cumulants need {_ORDER}; raise n"
        )
    return [
        ClassCumulants(label, count / len(y), partial(_estimated, x[y == label]))
        for label, count in zip(labels, counts, strict=True)
    ]


def _cumulants_along(model: Model, draw_rows: Callable[[Model], Array]) -> Along:
    """Exact where that is quick. Otherwise rows are drawn once, to estimate what is lacking."""
    if exact_along := _exact_along(model):
        return exact_along
    estimated = partial(_estimated, draw_rows(model))
    if is_built_in(model):
        return partial(_with_moments, model.mean(), model.cov(), estimated)
    return estimated


def _estimated(rows: Array, W: Array) -> Array:
    """Along rows scaled to at most 1, which cannot overflow the samples' precision."""
    sizes = np.abs(W).max(axis=1)
    scaled = W / np.where(sizes > 0, sizes, 1)[:, None]
    cumulants = estimate(rows @ scaled.T.astype(rows.dtype), _ORDER)
    return cumulants * sizes ** np.arange(1, _ORDER + 1)[:, None]


def _exact_along(model: Model) -> Along | None:
    if not is_built_in(model):
        return None
    if is_planted(model) or isinstance(model, StudentT):
        return partial(_one_by_one, model)
    if isinstance(model, Independent):
        return partial(_of_independent, model._by_column(_ORDER), np.ones(model.dim))
    if isinstance(model, Marginals):
        ones = np.ones(model.dim)
        return partial(_of_independent, model._by_column(_ORDER, ones), ones)
    if not isinstance(model, Gaussian | HermiteModel):
        return None
    pipeline = model._pipeline
    if are_uncorrelated(pipeline.mix):
        of_units = exact(units.standard_series(pipeline), _ORDER)
        return partial(_of_independent, of_units, pipeline.readout)
    if pipeline.degree <= 1:
        return partial(_with_moments, model.mean(), model.cov(), _none_higher)
    if len(pipeline.coef) <= _MAX_DEPENDENT_UNITS and pipeline.degree <= _MAX_DEPENDENT_DEGREE:
        return partial(_one_by_one, model)
    return None


def _of_independent(of_units: Array, readout: Array, W: Array) -> Array:
    """Cumulants add, and that of order n scales with the n-th power of its weight."""
    weights = times(W, readout)
    powers = np.cumprod(np.broadcast_to(weights, (_ORDER, *weights.shape)), axis=0)
    return np.einsum("nju,nu->nj", powers, of_units)


def _one_by_one(model: Model, W: Array) -> Array:
    return np.column_stack([model._exact_cumulants(_ORDER, w) for w in W])


def _with_moments(mean: Array, cov: Array, higher: Along, W: Array) -> Array:
    return np.vstack([W @ mean, ((W @ cov) * W).sum(axis=1), higher(W)[2:]])


def _none_higher(W: Array) -> Array:
    return np.zeros((_ORDER, len(W)))
