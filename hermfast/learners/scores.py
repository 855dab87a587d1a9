"""From a network's outputs on test rows to losses, errors and standard errors."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from hermfast._gpu import to_host
from hermfast.models.base import Task, strata
from hermfast.models.classification import OneClass
from hermfast_kernels.types import Array


class TestPlan(NamedTuple):
    """Test sets cut into pieces, with a piece that several of them share listed once."""

    pieces: list[tuple[Task, int]]  # a source and its number of rows
    tests: list[list[int]]  # for each test, the positions of its pieces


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


def plan_tests(tests: Sequence[Task], size: int) -> TestPlan:
    plan = TestPlan([], [])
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


@np.errstate(all="ignore")  # a diverging network overflows, and one row has no variance
def score(plan: TestPlan, outputs: list[tuple[Array, Array]]) -> Scores:
    """Score each test from (f, y) on every piece. Pieces weigh equally within a test.

    Rows run along the last axis, and are reduced on the device that holds them.
    """
    losses = [(f.astype(np.float64) - y) ** 2 for f, y in outputs]
    means = [to_host(rows.mean(axis=-1)) for rows in losses]
    scores = Scores.unknown(means[0].shape if means else (), len(plan.tests))
    for i, test in enumerate(plan.tests):
        scores.loss[..., i] = np.mean([means[p] for p in test], axis=0)
        scores.error[..., i] = _error([outputs[p] for p in test])
        scores.loss_se[..., i] = _standard_error(losses[p] for p in test)
        scores.gap_se[..., i, i] = 0
    for (i, first), (j, second) in combinations(enumerate(plan.tests), 2):
        if [losses[p].shape for p in first] == [losses[q].shape for q in second]:
            se = _standard_error(losses[p] - losses[q] for p, q in zip(first, second, strict=True))
        else:  # nothing to pair
            se = np.hypot(scores.loss_se[..., i], scores.loss_se[..., j])
        scores.gap_se[..., i, j] = scores.gap_se[..., j, i] = se
    return scores


def _error(pieces: list[tuple[Array, Array]]) -> Array:
    labels = np.concatenate([y for _, y in pieces], axis=-1)
    low, high = labels.min(axis=-1, keepdims=True), labels.max(axis=-1, keepdims=True)
    two_classes = ((labels == low) | (labels == high)).all(axis=-1, keepdims=True) & (low < high)
    middle = (low / 2 + high / 2) * two_classes
    return np.mean(
        [to_host(((f > middle) != (y > middle)).mean(axis=-1)) for f, y in pieces], axis=0
    )


def _standard_error(pieces: Iterable[Array]) -> Array:
    """Of the mean of the means of independent pieces."""
    variances = [to_host(rows.var(axis=-1)) / (rows.shape[-1] - 1) for rows in pieces]
    return np.sqrt(np.sum(variances, axis=0)) / len(variances)
