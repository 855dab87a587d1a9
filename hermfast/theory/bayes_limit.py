"""The least loss and error that any predictor can have on a task."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hermfast._core.checks import integer, number
from hermfast._core.tiles import spans, tile_rows
from hermfast.cumulants.estimation import Accumulator
from hermfast.formulas import FormulaLike, name_or_formula
from hermfast.formulas.losses import LOSSES, NamedLoss, checked_loss
from hermfast.io.registry import declare
from hermfast.key import Key, Rng, Role, with_role
from hermfast.models.queries import checked_task, population_of
from hermfast.models.reductions.coordinates import rows_in_coordinates
from hermfast.models.reductions.pooled import pool_of
from hermfast.theory.denoisers import (
    BayesDenoiser,
    Frame,
    LinearDenoiser,
    check_bayes,
    denoising_in,
    is_linear_best,
    squares_along,
)
from hermfast.theory.least_losses import (
    LeastLoss,
    is_cross_entropy,
    least_class_loss,
    least_regression_loss,
)
from hermfast.theory.posteriors import ClassPosterior, Regression, posterior_of
from hermfast_kernels.scalar.bartlett import Layout
from hermfast_kernels.types import Array

_FIRST_ROWS = 20_000  # enough to judge how many more are needed
_SPARE = 1.05  # so that one more round is usually the last
_LEAST_SE = 1e-4
_SIGMAS = 6
_BOUNDED = "squared", "logistic", "cross-entropy", "hinge"  # the losses that have a least value


@declare(
    "loss", "loss_se", "error", "error_se", "loss_name",
    fields=lambda best: {"along": best.along} if best.along else {},
)  # fmt: skip
@dataclass(frozen=True, kw_only=True)
class Bayes:
    """The best ``loss``, of the kind ``loss_name``, and ``error``, with their standard errors.

    A denoiser's error is NaN, and ``along`` maps each direction to the squared error along it.
    """

    loss: float
    loss_se: float
    error: float
    error_se: float
    loss_name: str
    along: dict[str, float] = field(default_factory=dict, hash=False)


def bayes(
    task: Any,
    *,
    loss: FormulaLike = "squared",
    outputs: int | None = None,
    se: float = 0.001,
    rng: Rng = None,
) -> Bayes:
    """The loss and the error of the best possible predictor, as ``train`` measures them.

    With p(y | x) known, each is the mean over random x of the least that it can be there:

        error                            1 − max_y p
        "squared"                        Var(y | x); with outputs, 1 − Σ_y p²
        "logistic", "cross-entropy"      −Σ_y p log p
        "hinge"                          2 (1 − max_y p)
        a formula in f and y             min_f Σ_y p loss(f, y), by a search over all f

    Args:
        task: a ``Classification`` or ``Mixture`` of models that have ``logpdf``, or a teacher.
            A regression's squared loss is the variance of its noise, and its error is by sign.
            Or a ``Denoising``, without a mask, of Gaussian or planted models or their mixture.
        outputs: that of the network, if it has an output for each class.
        se: rows are drawn until the standard errors are this small. For the squared loss of
            labels more than 2 apart, it is in units of the square of half their range. For a
            formula it is in units of what not knowing the label costs, if that is above 1.
            For a denoiser it is in units of the gap to ``best_linear``, if that is above 1.

    >>> import hermfast as hf
    >>> task = hf.Classification(hf.Gaussian(mean=[-1]), hf.Gaussian(mean=[1]))
    >>> best = bayes(task, rng=0)
    >>> round(best.loss, 2), round(best.error, 2)  # the error is Φ(−1)
    (0.45, 0.16)
    """
    task = population_of(checked_task("task", task))
    loss = name_or_formula("loss", loss, LOSSES, ["f", "y"], has_sums=True)
    if loss in LOSSES and loss not in _BOUNDED:
        raise ValueError(f"loss={loss!r} has no least value; use one of {', '.join(_BOUNDED)}")
    outputs = None if outputs is None else integer("outputs", outputs, 1)
    se = number("se", se, _LEAST_SE)
    key = with_role(Key.from_rng(rng), Role.TEST)
    if denoising := denoising_in(task):
        check_bayes(frame := Frame.of(denoising))
        if loss != "squared":
            raise ValueError(f'the best denoiser is known only for loss="squared", got {loss!r}')
        checked_loss(loss, outputs or task.dim, task.dim, "the task")
        return _best_denoiser(frame.in_basis(), se, key)
    posterior = posterior_of(task)
    if isinstance(posterior, Regression):
        if (loss in LOSSES and loss != "squared") or outputs is not None:
            raise ValueError(
                'the task is a regression, so it takes "squared" or a formula, and no outputs'
            )
        least = _least_on_real_labels(NamedLoss(loss), posterior, key)
        risks = partial(_regression_risks, posterior, least, key)
        wanted = _Risks(loss=np.inf, error=se, overconfidence=np.inf)
    else:
        if loss != "cross-entropy" or outputs is not None:  # an entropy needs no numbering
            checked_loss(loss, outputs).check_labels("the task", posterior.labels)
        least_loss, scale = _least_loss(NamedLoss(loss, outputs), posterior.labels)
        risks = partial(_class_risks, posterior, least_loss, key)
        wanted = _Risks(loss=se * max(scale, 1), error=se, overconfidence=np.inf)
    mean, error = map(_Risks._make, _mean_within(risks, wanted, tile_rows(posterior.row_size)))
    if abs(mean.overconfidence) > _SIGMAS * error.overconfidence + se:
        raise ValueError(
            "the models' logpdf does not fit the rows that they draw; check that each is the log "
            "of a density that integrates to 1"
        )
    return Bayes(
        loss=mean.loss, loss_se=error.loss, error=mean.error, error_se=error.error, loss_name=loss
    )


class _Risks(NamedTuple):
    """For each row, or their means, or the standard errors of those."""

    loss: Any
    error: Any
    overconfidence: Any  # Σ p² less the p of the class that was drawn: 0 on average, if p is right


def _variance(labels: Array, p: Array) -> Array:
    return (p * (labels - (p @ labels)[:, None]) ** 2).sum(axis=1)


def _gini(p: Array) -> Array:
    return 1 - (p * p).sum(axis=1)


def _entropy(p: Array) -> Array:
    from scipy.special import entr

    return entr(p).sum(axis=1)


def _hinge(p: Array) -> Array:
    return 2 * (1 - p.max(axis=1))


def _least_loss(loss: NamedLoss, labels: Array) -> tuple[LeastLoss, float]:
    """With the size of its range."""
    if loss.name == "squared" and loss.outputs is not None:
        return _gini, 1
    if loss.name == "squared":
        return partial(_variance, labels), np.ptp(labels) ** 2 / 4
    if loss.name == "hinge":
        return _hinge, 1
    if loss.name in ("logistic", "cross-entropy") or is_cross_entropy(loss):
        return _entropy, 1
    least = least_class_loss(loss, labels)
    even = np.full(len(labels), 1 / len(labels))
    nearly_known = 0.99 * np.eye(len(labels)) + 0.01 * even
    return least, np.ptp(least(np.vstack([nearly_known, even])))


def _class_risks(posterior: ClassPosterior, least_loss: LeastLoss, key: Key, rows: range) -> _Risks:
    p, drawn = posterior.probabilities(key, rows)
    overconfidence = (p * p).sum(axis=1) - p[np.arange(len(p)), drawn]
    return _Risks(least_loss(p), 1 - p.max(axis=1), overconfidence)


def _least_on_real_labels(loss: NamedLoss, posterior: Regression, key: Key) -> float:
    if not loss.is_formula:
        _, deviation = posterior.noise.moments
        return deviation**2
    signals = posterior.signal(key, range(min(tile_rows(posterior.row_size), _FIRST_ROWS)))
    checked = checked_loss(loss.name, None)
    return least_regression_loss(checked, signals, posterior.noise.from_normals)


def _regression_risks(posterior: Regression, least: float, key: Key, rows: range) -> _Risks:
    flipped = posterior.sign_flips(key, rows)
    return _Risks(np.full(len(rows), least), flipped, np.zeros(len(rows)))


def _best_denoiser(frame: Frame, se: float, key: Key) -> Bayes:
    """The linear floor, which is exact, less the mean squared distance between the two maps."""
    linear = LinearDenoiser(frame, pool_of(frame.reduced))
    gaps = errors = [0.0] * (1 + len(frame.directions))
    if not is_linear_best(frame.task):
        distances = partial(_distances, frame, linear, BayesDenoiser(frame), key)
        tile = min(tile_rows(frame.rank), _FIRST_ROWS)
        scale = max(distances(range(tile))[0].mean(), 1)
        gaps, errors = _mean_within(distances, [se * scale] * len(gaps), tile)
    pairs = zip(linear.along.items(), gaps[1:], strict=True)
    return Bayes(
        loss=max(linear.loss - gaps[0], 0.0),
        loss_se=errors[0],
        error=math.nan,
        error_se=math.nan,
        loss_name="squared",
        along={name: max(floor - gap, 0.0) for (name, floor), gap in pairs},
    )


def _distances(
    frame: Frame, linear: LinearDenoiser, best: BayesDenoiser, key: Key, rows: range
) -> list[Array]:
    """Each row's squared distance between the two outputs: in all, then along each direction."""
    reduced = frame.reduced
    rank = frame.rank
    dim = frame.task.dim
    layout = Layout(rank, rank, rank, min(rank + reduced.vectors, dim), dim, reduced.vectors, 1)
    given, drawn = reduced.task.sample(len(rows), rng=key, start=rows.start, dtype=float)
    x, _ = rows_in_coordinates(reduced, layout, given, drawn, key, rows.start)
    difference = best(x) - linear(x)
    return [(difference**2).sum(axis=1), *squares_along(frame.directions, difference).T]


def _mean_within(
    risks: Callable[[range], Sequence[Array]], wanted: Sequence[float], tile: int
) -> tuple[list[float], list[float]]:
    """The means and their standard errors, from as many rows as make those small enough."""
    stream = Accumulator(order=2)
    count = 0
    needed = _FIRST_ROWS
    while count < needed:
        for span in spans(count, needed, tile):
            stream.update(np.column_stack(risks(range(span.start, span.stop))))
        count = needed
        means, variances = stream.cumulants()
        if (least := (variances / np.square(wanted)).max()) > count:
            needed = math.ceil(_SPARE * least)
    return means.tolist(), np.sqrt(variances / count).tolist()
