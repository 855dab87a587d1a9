"""From a network's outputs on test rows to losses, errors and standard errors."""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hermfast._core.gpu import to_host
from hermfast.formulas.losses import NamedLoss
from hermfast.models.base import Task
from hermfast.models.queries import class_labels, strata
from hermfast.models.tasks.classes import classes_among
from hermfast.models.tasks.classification import OneClass
from hermfast.models.tasks.dataset import Dataset
from hermfast.models.tasks.repeated import unrepeated
from hermfast_kernels.types import Array

RowLosses: TypeAlias = Callable[[Array, Array], Array]  # from f and y


class TestPlan(NamedTuple):
    """Test sets cut into pieces, with a piece that several of them share listed once."""

    sources: list[Task]  # one for each test
    pieces: list[tuple[Task, int]]  # a source and its number of rows
    tests: list[list[int]]  # for each test, the positions of its pieces
    classes: list[tuple[float, ...] | None]  # for each test, their labels if they are known
    loss: NamedLoss

    @property
    def rows(self) -> int:
        """Those of all its pieces."""
        return sum(rows for _, rows in self.pieces)


class Scores(NamedTuple):
    """One measurement. The last axis, or last two, run over the tests."""

    loss: Array
    loss_se: Array
    error: Array
    gap_se: Array

    @classmethod
    def unknown(cls, leading: tuple[int, ...], tests: int) -> "Scores":
        vectors = (np.full((*leading, tests), np.nan) for _ in range(3))
        return cls._make([*vectors, np.full((*leading, tests, tests), np.nan)])

    def put(self, index: object, scores: "Scores") -> None:
        for target, values in zip(self, scores, strict=True):
            target[index] = values  # type: ignore[call-overload]


class ScoredRows:
    """What the scores need of one piece's rows, which come a tile at a time.

    That is f and y. Where the labels are vectors it is each row's loss and its mistake, since a
    denoiser's outputs would take as much memory as the whole test set.
    """

    def __init__(self, loss: NamedLoss, rows: int, dtype: np.dtype, xp: Any = np) -> None:
        self._loss = loss
        if loss.label_dim is None:
            shape = rows if loss.outputs is None else (rows, loss.outputs)
            self.pair = xp.empty(shape, dtype), xp.empty(rows, dtype)
        else:
            self.pair = xp.empty(rows), xp.empty(rows)

    def __len__(self) -> int:
        return len(self.pair[0])

    @np.errstate(all="ignore")
    def put(self, span: slice, f: Array, y: Array, losses: RowLosses | None = None) -> None:
        """``losses`` stands in for the loss's own ``values``."""
        first, second = self.pair
        if self._loss.label_dim is None:
            first[span] = f
            second[span] = y
            return
        first[span] = (losses or self._loss.values)(f, y)
        are_chances = self._loss.name == "cross-entropy"  # or else no output is right or wrong
        second[span] = f.argmax(axis=1) != y.argmax(axis=1) if are_chances else np.nan


def plan_tests(tests: Sequence[Task], size: int, training: Task, loss: NamedLoss) -> TestPlan:
    plan = TestPlan(list(tests), [], [], [_classes(test, training) for test in tests], loss)
    positions: dict[object, int] = {}
    for task in tests:
        plan.tests.append([])
        for piece, rows in strata(task, size):
            same = (id(piece.model), piece.label) if isinstance(piece, OneClass) else id(piece)
            if same not in positions:
                positions[same] = len(plan.pieces)
                plan.pieces.append((piece, rows))
            plan.tests[-1].append(positions[same])
    return plan


def _classes(test: Task, training: Task) -> tuple[float, ...] | None:
    """A test that holds some of the classes that were trained on is judged among all of them."""
    tested = class_labels(test)
    trained = class_labels(training)
    rows = unrepeated(test)
    present = to_host(rows.y) if tested is None and isinstance(rows, Dataset) else tested
    if trained is not None and present is not None and np.isin(present, trained).all():
        return tuple(map(float, trained))
    return None if tested is None else tuple(map(float, tested))


@np.errstate(all="ignore")  # a diverging network overflows, and one row has no variance
def score(plan: TestPlan, outputs: list[tuple[Array, Array]]) -> Scores:
    """Score each test from each piece's ``ScoredRows.pair``. Pieces weigh equally within a test.

    Rows run along y's last axis, and are reduced on the device that holds them. After it, f has
    an axis of outputs if there are several.
    """
    if plan.loss.label_dim is not None:
        errors = [np.mean([outputs[p][1].mean() for p in test]) for test in plan.tests]
        return summarised(plan.tests, [losses for losses, _ in outputs], errors)
    for _, y in outputs:
        plan.loss.check_labels("a test", y)
    losses = [plan.loss.values(f, y) for f, y in outputs]
    return summarised(plan.tests, losses, errors_of(plan, outputs))


@np.errstate(all="ignore")
def summarised(tests: list[list[int]], losses: list[Array], errors: list[Any]) -> Scores:
    """Scores, from each test's pieces, each piece's losses row by row, and each test's error."""
    means = [to_host(rows.mean(axis=-1)) for rows in losses]
    scores = Scores.unknown(means[0].shape if means else (), len(tests))
    for i, test in enumerate(tests):
        scores.loss[..., i] = np.mean([means[p] for p in test], axis=0)
        scores.error[..., i] = errors[i]
        scores.loss_se[..., i] = _standard_error(losses[p] for p in test)
        scores.gap_se[..., i, i] = 0
    for (i, first), (j, second) in combinations(enumerate(tests), 2):
        if [losses[p].shape for p in first] == [losses[q].shape for q in second]:
            se = _standard_error(losses[p] - losses[q] for p, q in zip(first, second, strict=True))
        else:  # nothing to pair
            se = np.hypot(scores.loss_se[..., i], scores.loss_se[..., j])
        scores.gap_se[..., i, j] = scores.gap_se[..., j, i] = se
    return scores


def errors_of(plan: TestPlan, outputs: list[tuple[Array, Array]]) -> list[Array]:
    """The error of each test, from (f, y) on every piece."""
    tests = zip(plan.tests, plan.classes, strict=True)
    return [_errors([outputs[p] for p in test], classes, plan.loss) for test, classes in tests]


def _errors(
    pieces: list[tuple[Array, Array]], classes: tuple[float, ...] | None, loss: NamedLoss
) -> Array:
    """One test's error; for each replica, if the pieces have a replica axis."""
    on_host = [(to_host(f), to_host(y)) for f, y in pieces]
    errors = np.empty(on_host[0][1].shape[:-1])
    for r in np.ndindex(errors.shape):
        rows = [(f[r], y[r]) for f, y in on_host]
        errors[r] = np.mean([wrong.mean() for wrong in mistakes(rows, classes, judge_of(loss))])
    return errors


def judge_of(loss: NamedLoss) -> RowLosses | None:
    """Under a formula f may be a logit, so only the loss can say which class it stands for."""
    return loss.values if loss.is_formula else None


def mistakes(
    pieces: list[tuple[Array, Array]], classes: tuple[float, ...] | None, judge: RowLosses | None
) -> list[Array]:
    """For (f, y) of one replica on each piece of a test, whether each row counts as an error.

    f stands for the nearest class; or with a ``judge``, for the one that has the lower loss.
    """
    if pieces[0][0].ndim > 1:
        return [f.argmax(axis=1) != y for f, y in pieces]
    labels = np.concatenate([y for _, y in pieces])
    known = classes_among(labels) if classes is None else np.array(classes, labels.dtype)
    if known is None or len(known) < 2:  # a regression is judged by sign
        return [(f > 0) != (y > 0) for f, y in pieces]
    borders = known[:-1] / 2 + known[1:] / 2
    by_distance = [_sides(f, borders) != _sides(y, borders) for f, y in pieces]
    if judge is None:
        return by_distance
    pairs = zip(pieces, by_distance, strict=True)
    return [_by_loss(judge, f, y, known, at_ties) for (f, y), at_ties in pairs]


def _by_loss(judge: RowLosses, f: Array, y: Array, classes: Array, at_ties: Array) -> Array:
    """Whether a neighbouring class would have a lower loss."""
    neighbours = np.pad(classes, 1, mode="reflect")
    place = np.searchsorted(classes, y)
    own = judge(f, y)
    other = np.minimum(judge(f, neighbours[place]), judge(f, neighbours[place + 2]))
    return np.where(other == own, at_ties, other < own)


def _sides(values: Array, borders: Array) -> Array:
    return values > borders[0] if len(borders) == 1 else np.searchsorted(borders, values)


def _standard_error(pieces: Iterable[Array]) -> Array:
    """The standard error of the mean of the means of independent pieces."""
    variances = [to_host(rows.var(axis=-1)) / (rows.shape[-1] - 1) for rows in pieces]
    return np.sqrt(np.sum(variances, axis=0)) / len(variances)
