"""The loop's engine for ``minimise``. Its step is n, and it fits anew at each measurement."""

import copy
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from hermfast._core.backends import CPU
from hermfast._core.checks import DOUBLE
from hermfast._core.threads import Job, run_jobs
from hermfast._core.tiles import spans, tile_rows
from hermfast.formulas.losses import NamedLoss
from hermfast.io.code_changes import users_code_in
from hermfast.key import Key, Role, with_role
from hermfast.learners.loop.cpu_feed import tiles
from hermfast.learners.loop.engine import Engine, OnWork
from hermfast.learners.loop.fingerprints import described_tasks, digest
from hermfast.learners.loop.scores import ScoredRows, Scores, TestPlan, plan_tests, score
from hermfast.learners.minimiser.margins import classify
from hermfast.models.base import Task
from hermfast.models.tasks.fixed_set import hold_rows
from hermfast.nets.full_network import FullNetwork
from hermfast.nets.network import describe_network
from hermfast.nets.readout import Regression, hidden_units
from hermfast_kernels.types import Array


class Problem(NamedTuple):
    """One replica's."""

    task: Task
    net: FullNetwork | None  # whose hidden units are the features
    width: int
    key: Key
    plan: TestPlan
    ridge: float
    intercept: bool

    @property
    def loss(self) -> NamedLoss:
        return self.plan.loss

    def rows_at(self, task: Task, role: Role, span: slice) -> tuple[Array, Array]:
        """The features and the labels."""
        owner = "task" if role is Role.DATA else "test"
        key = with_role(self.key, role)
        ((_, x, y),) = tiles(owner, task, key, DOUBLE, span.start, span.stop, span.stop)
        self.loss.check_labels(owner, y)
        return x if self.net is None else hidden_units(self.net, x), y

    def solve(self, n: int) -> tuple[Array, Any]:
        """w and the intercept."""
        rows_at = partial(self.rows_at, self.task, Role.DATA)
        outputs = self.loss.outputs
        if self.loss.name != "squared":
            return classify(*rows_at(slice(0, n)), self.loss.name, self.ridge, self.intercept)
        w, c = Regression(rows_at, n, self.width, outputs).solve(self.ridge, self.intercept)
        return (w, c) if outputs else (w[:, 0], c[0])

    def predictions(
        self, fit: tuple[Array, Any], task: Task, role: Role, rows: int, first: int = 0
    ) -> tuple[Array, Array]:
        w, c = fit
        kept = ScoredRows(self.loss, rows, DOUBLE)
        for span in spans(0, rows, tile_rows(max(task.dim, self.width))):
            features, y = self.rows_at(task, role, slice(first + span.start, first + span.stop))
            kept.put(span, features @ w + c, y)
        return kept.pair


class HeldOut(NamedTuple):
    """As a piece of a test: the training stream from this row on."""

    first: int


class MinimiserEngine(Engine):
    step_work = 0
    brief_steps = 2**62
    advice = "rescale x and y"

    def __init__(self, problems: list[Problem], tests: list[str], threads: int) -> None:
        super().__init__([problem.key.replica for problem in problems])
        self.tests = tests
        self.test_work = len(problems)
        self._problems = problems
        self._threads = threads
        self._fits: dict[int, tuple[Array, Any]] = {}
        self._own_scores: dict[int, Scores] = {}

    def test(self, on_work: OnWork) -> Scores:
        import scipy.linalg  # noqa: F401  (only a BLAS that is loaded can be limited)

        scores = Scores.unknown((len(self._problems),), len(self.tests))
        # The threads share the replicas, so that no bit depends on their number.
        with threadpool_limits(1, "blas"):
            jobs = (self._fit(row, scores) for row in range(len(self._problems)))
            run_jobs(jobs, self._threads, on_work)
        return scores

    def _fit(self, row: int, scores: Scores) -> Job:
        problem = self._problems[row]
        sources = problem.task, *problem.plan.sources
        _held = hold_rows(CPU, [(source, problem.key, DOUBLE) for source in sources])
        self._fits[row] = fit = problem.solve(self.step)
        predictions = partial(problem.predictions, fit)
        own = predictions(problem.task, Role.DATA, self.step)
        own_plan = plan_tests([problem.task], 1, problem.task, problem.loss)._replace(tests=[[0]])
        self._own_scores[row] = score(own_plan, [own])
        outputs = [
            predictions(problem.task, Role.DATA, rows, piece.first)
            if isinstance(piece, HeldOut)
            else predictions(piece, Role.TEST, rows)
            for piece, rows in problem.plan.pieces
        ]
        scores.put(row, score(problem.plan, outputs))
        yield 1

    def training_scores(self, fit: Any, n: int, row: int) -> dict[str, float]:
        """A callback."""
        scores = self._own_scores[row]
        return {"train_loss": scores.loss[0], "train_error": scores.error[0]}

    def lend(self, row: int) -> AbstractContextManager[tuple[Array, Any]]:
        return nullcontext(copy.deepcopy(self._fits[row]))

    def advance(self, step: int, on_work: OnWork) -> None:
        """No fit depends on the one before, so there is no state either."""

    def state(self) -> None:
        return None

    def restore(self, state: None) -> None:
        pass

    def overlaps(self) -> Array:
        return np.zeros((len(self._problems), 0))

    def objects(self) -> dict[str, Any]:
        objects = {"features": list(map(describe_network, self._nets()))}
        objects |= described_tasks("task", [problem.task for problem in self._problems])
        return objects | described_tasks("tests", self._test_sources())

    def code(self) -> dict[str, Any]:
        tasks = [problem.task for problem in self._problems]
        return {"the task": users_code_in(tasks), "a test": users_code_in(self._test_sources())}

    def _test_sources(self) -> list[Task]:
        return [source for problem in self._problems for source in problem.plan.sources]

    def weight_digest(self) -> Array:
        weights = [values for net in self._nets() for values in net.parameters.values()]
        return np.array(list(map(digest, weights or [np.zeros(1)])))

    def _nets(self) -> list[FullNetwork]:
        return [problem.net for problem in self._problems if problem.net is not None]
