"""The least mean that a formula's loss can have, over all outputs, for labels of known chances."""

import math
from collections.abc import Callable
from functools import partial
from typing import NoReturn, TypeAlias

import numpy as np

from hermfast._core.quadrature import trapezoid_rule
from hermfast._core.tiles import spans, tile_rows
from hermfast.formulas.breaks import beside, breaks_of, scan, switches
from hermfast.formulas.calculus import derivative, values_of
from hermfast.formulas.expression import Expression, apply, in_order, number
from hermfast.formulas.losses import NamedLoss
from hermfast.formulas.operations import REDUCTIONS
from hermfast_kernels.types import Array

LeastLoss: TypeAlias = Callable[[Array], Array]  # from chances, (rows, labels), to (rows,)

_REACH = 1e6  # of the search, on each side of the best output for a label
_FINE, _COARSE = 1e-3, 0.1  # steps of a scan: for one label, and for each row
_NARROWINGS = 24, 8  # by the golden ratio: to find a least value, and to check that it is one
_GOLDEN = (math.sqrt(5) - 1) / 2
_SETTLED = 1e-4  # the most by which a least value may still fall, relative to it or 1
_UNDEFINED = 1e200  # stands for a loss of NaN or infinity, so that a chance of 0 cancels it
_NOISE_NODES, _STRIDE = 100_001, 100  # so many, since a loss may have kinks and jumps
_TAIL = 7.5  # the normal quantile beyond which a noise's own are lost to rounding
_SIGNALS = 0, 0.1, 0.5, 0.9, 1  # the quantiles at which a regression's least loss must agree


class _Search:
    """For one output. It scans all outputs, since the loss need not be convex."""

    def __init__(self, name: str, loss: Expression, labels: Array, guides: Array) -> None:
        """The scan is finest around the outputs that matter for the labels in ``guides``."""
        self._name = name
        self._loss = loss
        self._labels = labels
        marks = [self._marks(label) for label in guides]
        centres = np.unique([0, *(own[0] for own in marks)])
        self._grid = np.union1d(centres[:, None] + scan(_COARSE, _REACH), np.concatenate(marks))
        self._table = self._values(self._grid, labels)

    def _values(self, f: Array, labels: Array) -> Array:
        """(len(f), labels)."""
        values = values_of(self._loss, {"f": f[:, None], "y": labels})
        return np.maximum(np.fmin(values, _UNDEFINED), -_UNDEFINED)

    def _marks(self, label: float) -> Array:
        """The best output for this label alone, and both sides of each break."""
        grid = np.union1d(scan(_FINE, _REACH), label + scan(_FINE, _REACH))
        values = self._values(grid, np.array([label]))[:, 0]
        best = grid[values <= values.min() + _SETTLED**2]
        slope = derivative(self._loss, "f")
        found = breaks_of(self._loss, slope, "f", lambda f: {"f": f, "y": np.array(label)}, grid)
        sides = (found.places + side * beside(found.places) for side in (-1, 0, 1))
        return np.concatenate([[best[np.abs(best).argmin()]], *sides])

    def least(self, chances: Array) -> Array:
        tiles = spans(0, len(chances), tile_rows(len(self._grid) // 8))
        return np.concatenate([self.best(chances[span])[1] for span in tiles])

    def best(self, chances: Array) -> tuple[Array, Array]:
        """For each row, the output and its mean loss."""
        means = chances @ self._table.T
        places = means.argmin(axis=1)
        least = means[np.arange(len(means)), places]
        far = np.minimum(self._grid - self._grid[0], self._grid[-1] - self._grid) < 0.8 * _REACH
        (rows,) = np.nonzero(far[places])
        self._check_settled(means[rows][:, ~far].min(axis=1), least[rows])
        f = self._grid[places]
        low, high = (self._grid[np.clip(places + i, 0, len(self._grid) - 1)] for i in (-1, 1))
        for step in range(sum(_NARROWINGS)):
            if step == _NARROWINGS[0]:
                earlier = least
            trial = f + (1 - _GOLDEN) * np.where(high - f > f - low, high - f, low - f)
            value = np.vecdot(chances, self._values(trial, self._labels))
            is_better = value < least
            f, worse = np.where(is_better, trial, f), np.where(is_better, f, trial)
            low, high = np.where(worse < f, worse, low), np.where(worse > f, worse, high)
            least = np.minimum(value, least)
        self._check_settled(earlier, least)
        return f, least

    def _check_settled(self, earlier: Array, least: Array) -> None:
        is_settled = earlier - least <= _SETTLED * np.maximum(np.abs(least), 1)
        if not (is_settled & (np.abs(least) < math.sqrt(_UNDEFINED))).all():
            raise ValueError(
                f"loss={self._name!r} has no least value on this task that could be found: its "
                "mean keeps falling, or is not finite"
            )


def least_class_loss(loss: NamedLoss, labels: Array) -> LeastLoss:
    """With several outputs, each has its own best value, for a label that is 0 or 1."""
    if loss.outputs is None:
        return _Search(loss.name, loss.for_arrays, labels, labels).least
    share = _share_of_output(apply("sum", loss.for_arrays), loss.outputs)
    if share is None:
        _refuse(loss, "with several outputs it must be a sum of terms that each hold one output")
    indicators = np.array([0.0, 1.0])
    search = _Search(loss.name, share, indicators, indicators)
    return partial(_sum_over_outputs, search, loss.outputs)


def _share_of_output(node: Expression, outputs: int) -> Expression | None:
    """The term whose sum over the outputs is this number, if there is one."""
    if node.is_number:
        return number(node.value / outputs)
    if node.operation == "sum":
        (term,) = node.operands
        return None if any(each.operation in REDUCTIONS for each in in_order(term)) else term
    shares = [_share_of_output(each, outputs) for each in node.operands]
    if node.operation == "multiply" and node.operands[0].is_number:
        shares[0] = node.operands[0]
    elif node.operation in ("multiply", "divide") and node.operands[1].is_number:
        shares[1] = node.operands[1]
    elif node.operation not in ("add", "subtract", "negative"):
        return None
    return apply(node.operation, *filter(None, shares)) if all(shares) else None


def _sum_over_outputs(search: _Search, outputs: int, chances: Array) -> Array:
    p = np.pad(chances, ((0, 0), (0, outputs - chances.shape[1]))).reshape(-1)
    return search.least(np.column_stack([1 - p, p])).reshape(-1, outputs).sum(axis=1)


def is_cross_entropy(loss: NamedLoss) -> bool:
    """A formula with no branches is known by its values at a few outputs."""
    if loss.outputs is None or any(switches(loss.expression, "f")):
        return False
    labels = np.arange(16.0) % loss.outputs
    f = np.random.default_rng(0).normal(size=(16, loss.outputs)) * np.geomspace(0.1, 5, 16)[:, None]
    return np.allclose(
        loss.values(f, labels), loss._replace(name="cross-entropy").values(f, labels)
    )


def least_regression_loss(
    loss: NamedLoss, signals: Array, noise: Callable[[Array], Array]
) -> float:
    """For y = signal + noise(z), where it is the same for every signal, as for a loss of f − y."""
    z, weights = trapezoid_rule(_TAIL, _NOISE_NODES)
    noises = noise(z)
    found = [_least_at(loss, signal, noises, weights) for signal in np.quantile(signals, _SIGNALS)]
    if np.ptp(found) > _SETTLED * max(np.abs(found).max(), 1):
        _refuse(loss, "on real labels it must depend on f − y alone")
    return float(np.median(found))


def _least_at(loss: NamedLoss, signal: float, noises: Array, weights: Array) -> float:
    """Some of the nodes find the output, and all of them then take its mean loss."""
    labels = signal + noises
    search = _Search(loss.name, loss.for_arrays, labels[::_STRIDE], np.array([signal]))
    f, _ = search.best(_STRIDE * weights[None, ::_STRIDE])
    losses = loss.values(f.repeat(len(labels)), labels)
    mean = float(weights @ losses)
    in_tails = np.abs(losses[[0, -1]]).sum() * math.erfc(_TAIL / math.sqrt(2))
    if not (math.isfinite(mean) and in_tails < _SETTLED * max(abs(mean), 1)):
        _refuse(loss, "its mean over the noise is not finite, or lies too far out in the tails")
    return mean


def _refuse(loss: NamedLoss, reason: str) -> NoReturn:
    raise ValueError(f"the least value of loss={loss.name!r} is not known: {reason}")
