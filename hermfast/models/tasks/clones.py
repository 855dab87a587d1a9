"""Synthetic copies of a labelled data set, which keep chosen statistics of each class."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import flag, one_of, parameter
from hermfast._core.samples import host_samples, labels
from hermfast.io.registry import constructor
from hermfast.models.base import Model
from hermfast.models.inputs.fitting import sample_moments
from hermfast.models.inputs.gaussian import Gaussian
from hermfast.models.inputs.hermite_model import HermiteModel
from hermfast.models.inputs.marginals import Marginals
from hermfast.models.tasks.classes import numbered
from hermfast.models.tasks.mixture import Mixture
from hermfast_kernels.types import Array

CLONE_KINDS = ("isotropic", "gaussian", "marginal", "hermite")


@constructor
def clone(x: ArrayLike, y: ArrayLike, *, kind: str, clip: bool = False, degree: int = 3) -> Mixture:
    """A task fitted class by class to x, (rows, dim), and y, (rows,), with the same class shares.

    Each kind keeps a class's mean, and also:

    - "isotropic": its variance averaged over the columns, as white Gaussian noise.
    - "gaussian": its covariance.
    - "marginal": each column's distribution, with the columns independent.
    - "hermite": each column's variance, and approximately its distribution and the covariance;
      see ``HermiteModel.fit``, which takes ``degree``.

    Moments divide by the number of rows. ``clip`` keeps each column within its range in x, at the
    cost of moving those statistics. y may name its classes, as in ``Dataset``.

    >>> task = clone([[0, 0], [2, 4], [5, 5], [7, 5]], [-1, -1, 1, 1], kind="gaussian")
    >>> task.models[0].cov()
    array([[1., 2.],
           [2., 4.]])
    """
    kind = one_of("kind", kind, CLONE_KINDS)
    rows = host_samples(x)
    numbers, names = numbered("y", y)
    targets = parameter("y", labels(numbers, len(rows)), (1,), "(rows,)")
    classes, counts = np.unique(targets, return_counts=True)
    if counts.min() < 2:
        rare = f"{classes[counts.argmin()]:g}" if names is None else repr(names[counts.argmin()])
        raise ValueError(f"y must name classes of two or more rows, but {rare} has one")
    models = [_fitted(rows[targets == label], kind, degree) for label in classes]
    bounds = [rows.min(axis=0), rows.max(axis=0)] if flag("clip", clip) else None
    return Mixture(models, classes, weights=counts / len(rows), bounds=bounds, classes=names)


def _fitted(rows: Array, kind: str, degree: int) -> Model:
    if kind == "isotropic":
        return Gaussian(
            mean=rows.mean(axis=0, dtype=float), cov=rows.var(axis=0, dtype=float).mean()
        )
    if kind == "gaussian":
        mean, cov = sample_moments(rows)
        return Gaussian(mean=mean, cov=cov)
    return Marginals(rows) if kind == "marginal" else HermiteModel.fit(rows, degree=degree)
