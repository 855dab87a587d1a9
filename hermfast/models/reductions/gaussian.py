"""A task on Gaussian inputs of any covariance, as a few coordinates and a Gaussian rest."""

from typing import NamedTuple

import numpy as np

from hermfast.models.base import Model, Task, draws_as
from hermfast.models.inputs.gaussian import Gaussian
from hermfast.models.inputs.hermite_model import HermiteModel
from hermfast.models.inputs.hidden_manifold import HiddenManifold
from hermfast.models.inputs.pipeline import Pipeline
from hermfast.models.inputs.planted import is_planted
from hermfast.models.moments.covariance import check_square, compact, times
from hermfast.models.moments.with_latents import cov_with_latents
from hermfast.models.reductions.task import (
    NoReductionError,
    ReducedTask,
    check_teacher,
    plain_form,
    with_rows,
)
from hermfast.models.tasks.labelled import Labelled
from hermfast.models.tasks.mixture import Mixture, components_of
from hermfast_kernels.types import Array

_ROUNDING = 1e-14  # a share of a variance


class GaussianPart(NamedTuple):
    """The rows of one class, or all of a teacher's: x = rowsᵀ y + rest, where ``reduced`` draws y.

    The first ``varying`` of y are the teacher's fields, whitened, so their rows are Cov(y, x). A
    further one is constant, and carries the means. The rest is Gaussian and independent of y, with
    the covariance ``cov`` less the squares of the varying rows.
    """

    share: float
    reduced: ReducedTask  # only its task and its spreads count
    rows: Array  # (rank, at most dim)
    varying: int
    cov: Array  # (dim, dim), (dim,) or ()

    @classmethod
    def of_white(cls, reduced: ReducedTask) -> "GaussianPart":
        """Its y may have any law, and the rest is times its own spreads."""
        return cls(1, reduced, reduced.basis, len(reduced.basis), np.ones(()))


def gaussian_parts(task: Task) -> list[GaussianPart]:
    """Raises NoReductionError unless all its inputs are known to be Gaussian."""
    plain = plain_form(task)
    if isinstance(plain, Labelled):
        check_teacher(plain, 1)
        return [_teachers_part(plain)]
    return [_class_part(*component) for component in components_of(plain)]


def covariance_of(model: Model) -> Array:
    """Of any model that knows it; a vector if it is diagonal."""
    pipeline = _linear_pipeline(model)
    if pipeline is None:
        return compact(model.cov())
    factor = pipeline.linear_part(np.pad(pipeline.coef, ((0, 0), (0, 1)))[:, 1])
    if factor.ndim == 1:
        return factor**2
    check_square(len(factor))
    return compact(factor @ factor.T)


def cov_with_teacher(task: Labelled) -> Array:
    """Cov(ν, x), (rank, dim), for the teacher's fields ν; for any inputs that know it."""
    if task._latents is None:
        return times(task._teacher.basis, covariance_of(task.inputs))
    return times(task._teacher.basis, cov_with_latents(task.inputs, task._latents).T)


def _linear_pipeline(model: Model) -> Pipeline | None:
    if draws_as(model, HiddenManifold):
        return model._layers if str(model.activation) == "linear" else None
    if draws_as(model, Gaussian) or draws_as(model, HermiteModel):
        return model._pipeline if model._pipeline.degree <= 1 else None
    return None


def _gaussian_moments(model: Model) -> tuple[Array, Array]:
    """A mean that is only the rounding of a quadrature counts as zero."""
    is_planted_gaussian = is_planted(model) and model.gaussian_equivalent() is model
    if not is_planted_gaussian and _linear_pipeline(model) is None:
        raise NoReductionError(
            f"a {type(model).__name__} is not known to be Gaussian. For the Gaussian theory, which "
            "the true inputs need not follow, give it task.gaussian_equivalent()"
        )
    mean = model.mean()
    cov = covariance_of(model)
    return mean * (mean @ mean > _ROUNDING**2 * len(mean) * _trace(cov)), cov


def _teachers_part(task: Labelled) -> GaussianPart:
    mean, cov = _gaussian_moments(task.inputs)
    basis = task._teacher.basis
    latents = task._latents
    seen_mean, seen_cov = (mean, cov) if latents is None else _gaussian_moments(latents)
    factor, whitening = _factor_and_whitening(times(basis, seen_cov) @ basis.T)
    rows = whitening @ cov_with_teacher(task)
    varying = len(rows)
    offsets = basis @ seen_mean
    inputs = Gaussian(dim=varying)
    if mean.any() or offsets.any():
        size = _size_of(mean, cov)
        rows = np.vstack([rows, mean / size])
        factor = np.column_stack([factor, offsets / size])
        is_varying = np.arange(len(rows)) < varying
        inputs = Gaussian(mean=size * ~is_varying, cov=1.0 * is_varying)
    teacher = with_rows(task.teacher, factor)
    small = Labelled(inputs, teacher, noise=task.noise, sign=task.sign, vectors=task.vectors)
    return GaussianPart(1, _as_reduced(small), rows, varying, cov)


def _class_part(model: Model, label: float, share: float) -> GaussianPart:
    mean, cov = _gaussian_moments(model)
    size = _size_of(mean, cov)
    small = Mixture([Gaussian(mean=[size], cov=0)], [label])
    return GaussianPart(share, _as_reduced(small), mean[None] / size, 0, cov)


def _factor_and_whitening(cov: Array) -> tuple[Array, Array]:
    """F and F⁺, of at least one column, with F Fᵀ = cov. Each row counts on its own scale."""
    scales = np.sqrt(np.maximum(cov.diagonal(), 0))
    if not scales.any():
        return np.zeros((len(cov), 1)), np.zeros((1, len(cov)))
    scales[scales == 0] = 1
    eigenvalues, vectors = np.linalg.eigh(cov / np.outer(scales, scales))
    kept = eigenvalues > _ROUNDING * len(cov) * eigenvalues[-1]
    if kept.all():  # the symmetric root, which no choice of eigenvectors changes
        root = vectors * np.sqrt(eigenvalues) @ vectors.T
    else:
        root = vectors[:, kept] * np.sqrt(eigenvalues[kept])
    return scales[:, None] * root, np.linalg.pinv(root) / scales


def _size_of(mean: Array, cov: Array) -> float:
    """The constant coordinate, such that the mean's row is as long as an input's typical spread."""
    return float(np.sqrt(mean @ mean * len(mean) / (_trace(cov) or len(mean)))) or 1.0


def _trace(cov: Array) -> float:
    return float(cov.sum() if cov.ndim == 1 else np.trace(cov))


def _as_reduced(small: Task) -> ReducedTask:
    return ReducedTask(small, np.eye(small.dim), np.ones(1))
