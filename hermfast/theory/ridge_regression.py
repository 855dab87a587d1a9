"""The test loss of ridge regression on n Gaussian rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import flag, integer, number
from hermfast._core.tiles import spans
from hermfast.io.registry import declare
from hermfast.models.base import draws_as
from hermfast.models.queries import checked_task, population_of
from hermfast.models.reductions.gaussian import GaussianPart, gaussian_parts
from hermfast.models.reductions.task import plain_form
from hermfast.models.tasks.labelled import Labelled
from hermfast.models.tasks.teacher import Teacher
from hermfast.nets.readout import check_interpolation, checked_sizes
from hermfast_kernels.types import Array

_NODES, _TILE = 2**19, 2**13  # of the average over the teacher's fields
_RESOLVED = 100  # times the rounding of an eigenvalue
_EPSILON = float(np.finfo(float).eps)


@declare("n", "loss", "train_loss")
@dataclass(frozen=True, eq=False, kw_only=True)
class Ridge:
    """The test ``loss`` and the ``train_loss``, without the penalty, in the shape of ``n``."""

    n: Array
    loss: Array
    train_loss: Array


def ridge(task: Any, n: ArrayLike, *, ridge: float, intercept: bool = False) -> Ridge:
    """The squared loss of the minimiser of mean (w·x − y)² + ridge |w|², for Gaussian rows.

    It is the curve of ``task.gaussian_equivalent()``, which other inputs need not follow, in the
    limit of many rows and dimensions. With the covariance's eigenvalues s, and p = E[x y]² / s
    along each eigenvector:

        k = ridge + (k / n) Σ s / (s + k)
        loss = (E y² − Σ p + Σ p k² / (s + k)²) / (1 − Σ s² / (s + k)² / n)

    Args:
        task: a ``Teacher``, or a ``Labelled`` with one output, on inputs of known covariance.
        n, ridge, intercept: as in ``hermfast.minimise``. Inputs with a mean need the intercept.

    >>> import hermfast as hf
    >>> task = hf.Teacher(100, [[0, 1]], noise=0.5, rng=0)
    >>> ridge(task, [50, 90, 200], ridge=0).loss.round(3)
    array([1. , 2.6, 0.5])
    """
    sizes = checked_sizes(n)
    ridge = number("ridge", ridge, 0)
    spent = int(flag("intercept", intercept))  # an intercept costs one row
    integer("each n", sizes.min(), 1 + spent)
    part = _gaussian_part(population_of(checked_task("task", task)))
    if part.rows[part.varying :].any() and not intercept:
        raise ValueError(
            "the inputs have a mean, which this theory does not hold for; fit an intercept, "
            "with intercept=True here and in minimise"
        )
    mean, slopes, unexplained = _label_moments(part.reduced.task, part.varying)
    spectrum, powers, rounding = _along_eigenvectors(part.cov, slopes @ part.rows[: part.varying])
    unexplained += max(slopes @ slopes - powers.sum(), 0) + (0 if intercept else mean**2)
    if not ridge:
        check_interpolation(sizes, len(spectrum) + spent)
    loss = np.empty(sizes.shape)
    train_loss = np.empty(sizes.shape)
    for i, size in np.ndenumerate(sizes):
        rows = float(size - spent)
        k, slack = _fixed_point(spectrum, rows, size * ridge)
        if max(k, spectrum.min(initial=np.inf)) < _RESOLVED * rounding:
            raise ValueError(
                f"at n = {size:,} the fit reaches eigenvalues that are lost in the rounding of "
                f"this covariance matrix; use a ridge above {_RESOLVED * rounding:.1g}"
            )
        missed = k / (spectrum + k)
        # The slack is rows − Σ s / (s + k), so nothing cancels at the peak.
        centred = (unexplained + powers @ missed**2) * rows
        centred /= slack + missed @ (spectrum / (spectrum + k))
        loss[i] = centred * (1 + spent / size)
        train_loss[i] = centred * slack**2 / (rows * size)
    return Ridge(n=sizes, loss=loss, train_loss=train_loss)


def _gaussian_part(task: Any) -> GaussianPart:
    if not (draws_as(task, Teacher) or draws_as(task, Labelled)):
        raise TypeError(f"task must be a Teacher or a Labelled, got {type(task).__name__}")
    plain: Any = plain_form(task)
    if plain._outputs is not None:
        raise ValueError(f"the teacher must have one output, and has {plain._outputs}")
    return gaussian_parts(plain.gaussian_equivalent())[0]


def _label_moments(task: Any, rank: int) -> tuple[float, Array, float]:
    """E y, E[z y], and the variance that those leave, where z is the first ``rank`` inputs.

    They come from a regression on quasi-random z, which is exact for a linear teacher.
    """
    from scipy.special import ndtri
    from scipy.stats import qmc

    sobol = qmc.Sobol(rank, seed=0)
    spread = np.sqrt(1 + 4 / rank)  # the nodes reach further out, where a polynomial's weight is
    products = np.zeros((rank + 2, rank + 2))
    origin = None
    for _ in spans(0, _NODES, _TILE):
        z = spread * ndtri(sobol.random(_TILE) + 0.5 ** (sobol.bits + 1))
        x = np.tile(task.inputs.mean(), (_TILE, 1))
        x[:, :rank] = z
        y = task._teacher._of_tile(x)
        if task.sign:
            y = task._noise.sign_chances(y) @ [-1, 1] if task.noise else task._read_off(y)
        origin = np.median(y) if origin is None else origin  # so that a large mean cancels first
        weights = np.exp((1 / spread**2 - 1) * (z**2).sum(axis=1) / 4)
        block = weights[:, None] * np.column_stack([np.ones(_TILE), z, y - origin])
        products += block.T @ block
    if not np.isfinite(products).all():
        raise ValueError("the teacher's outputs are not finite on Gaussian inputs")
    products /= products[0, 0]
    fit = np.linalg.solve(products[:-1, :-1], products[:-1, -1])
    mean, slopes = origin + fit[0], fit[1:]
    if task.sign:
        return mean, slopes, max(1 - mean**2 - slopes @ slopes, 0)
    noise_mean, deviation = task._noise.moments
    rest = max(products[-1, -1] - fit @ products[:-1, -1], 0)
    return mean + noise_mean, slopes, rest + deviation**2


def _along_eigenvectors(cov: Array, cov_with_y: Array) -> tuple[Array, Array, float]:
    """The eigenvalues above rounding, the variance of y that each explains, and that rounding."""
    least = 0.0
    if cov.ndim == 2:
        cov, vectors = np.linalg.eigh(cov)
        cov_with_y = cov_with_y @ vectors
        least = len(cov) * _EPSILON * cov[-1]
    kept = cov > least
    return cov[kept], cov_with_y[kept] ** 2 / cov[kept], 0 if kept.all() else least


def _fixed_point(spectrum: Array, rows: float, penalty: float) -> tuple[float, float]:
    """The k at which penalty / k = rows − Σ s / (s + k), and that slack."""
    from scipy.optimize import brentq

    if not penalty and rows > len(spectrum):
        return 0.0, rows - len(spectrum)

    def excess(log_k: float) -> float:
        k = np.exp(log_k)
        # A term that is nearly 1 is taken as 1 less a small one, which rounding would lose.
        is_large = spectrum > k
        terms = np.where(is_large, -k, spectrum) / (spectrum + k)
        return penalty / k + terms.sum() + (np.count_nonzero(is_large) - rows)

    low = penalty / rows if penalty else spectrum.min() / rows
    high = (penalty + spectrum.sum()) / rows
    k = np.exp(brentq(excess, np.log(low) - 1, np.log(high) + 1, xtol=1e-13))
    return k, penalty / k
