"""``engine="ode"``: the limit of SGD for a large dimension and small steps."""

from functools import partial
from typing import Any

import numpy as np

from hermfast.learners.engines.base import in_rows
from hermfast.learners.engines.ode.averages import Overlaps
from hermfast.learners.engines.ode.components import laws_of
from hermfast.learners.engines.ode.linear_unit import LinearFlow, LinearUnit, linear_unit
from hermfast.learners.engines.ode.regime import check_dim, check_width
from hermfast.learners.engines.ode.rules import FINE, Rules
from hermfast.learners.engines.ode.schedule_table import ScheduleTable
from hermfast.learners.engines.ode.segments import Packing, Segment
from hermfast.learners.engines.ode.shells import OdeState
from hermfast.learners.engines.ode.solution import CheckedSolution, Solution, speeds_of
from hermfast.learners.engines.ode.spectrum import Eigenbasis, Spectrum
from hermfast.learners.engines.ode.stand_ins import SpectralStandIn, WhiteStandIn, head_of
from hermfast.learners.engines.reduced import ReducedEngine
from hermfast.learners.engines.request import Replica, Request
from hermfast.learners.loop.engine import OnWork
from hermfast.learners.loop.scores import Scores, judge_of, mistakes
from hermfast.models.base import Task
from hermfast.models.reductions.gaussian import GaussianPart, gaussian_parts
from hermfast.models.reductions.task import NoReductionError, ReducedTask, reduced_task

_KEPT_RULES = 16  # of a few megabytes each: every replica may have its own tasks
_LINEAR_SHELLS = 2048
_SHELLS_TIMES_WIDTH = 512  # for other networks


class OdeEngine(ReducedEngine):
    name = "ode"
    takes = "teachers and classes on Gaussian inputs of any covariance, and on planted models"

    def __init__(self, request: Request) -> None:
        replicas = request.replicas
        for replica in replicas:  # before any work of the width's size
            check_width(replica.net.width)
        self._parts: dict[int, list[GaussianPart]] = {}
        self._bases: dict[int, Eigenbasis] = {}
        self._spectra: dict[tuple[int, int], Spectrum] = {}
        self._units: list[LinearUnit | None] = []
        super().__init__(request)
        self.test_work = 0
        self._steps = request.last_step - self.clock.first_step
        self._reported = [0] * len(replicas)  # steps, to the progress bar
        self._kept_rules: dict[tuple[Any, ...], list[Rules]] = {}
        self._tables: dict[tuple[Any, ...], ScheduleTable] = {}
        starts = enumerate(stand_in.start() for stand_in in self.stand_ins)
        self._solutions = [self._solution(r, start) for r, start in starts]

    def _reduction(self, task: Task, tokens: int) -> ReducedTask:
        try:
            parts = [GaussianPart.of_white(reduced_task(task, tokens))]
        except NoReductionError:
            parts = gaussian_parts(task)
        laws_of(parts[0].reduced)  # which refuses inputs and noise that it cannot average over
        self._parts[id(task)] = parts
        return parts[0].reduced

    def _stand_in(self, replica: Replica, tests: list[str]) -> Any:
        tasks = self._reduce(replica, tests)
        net = replica.net
        task = id(replica.task)
        parts = self._parts[task]
        unit = linear_unit(replica, parts)
        self._units.append(unit)
        if not any(self._parts[id(each)][0].cov.ndim for each in tasks):
            white = WhiteStandIn(replica, self._basis(replica, tasks), self._reduced)
            check_dim(net.width, len(white.net._basis), net.dim)
            return white
        check_dim(net.width, sum(len(part.rows) for part in parts), net.dim)
        wanted = _LINEAR_SHELLS if unit else _SHELLS_TIMES_WIDTH // net.width
        with self._refusing("the task"):
            if task not in self._bases:
                self._bases[task] = Eigenbasis(parts, net.dim)
            if (task, wanted) not in self._spectra:
                shares = np.array([part.share for part in parts])
                self._spectra[task, wanted] = Spectrum(self._bases[task], shares, wanted)
        return SpectralStandIn(replica, parts, self._spectra[task, wanted], unit)

    def _solution(self, r: int, start: OdeState) -> Solution:
        replica = self.replicas[r]
        shells = self.stand_ins[r].shells
        speeds = speeds_of(replica, shells)
        same = replica.schedule.identity(), tuple(speeds)
        if same not in self._tables:
            first_step = self.clock.first_step
            self._tables[same] = ScheduleTable(replica.schedule, first_step, self._steps, speeds)
        table = self._tables[same]
        rules = self._rules(replica, replica.task, "task")
        if unit := self._units[r]:
            return Solution(LinearFlow(unit, replica.training, shells, table, Packing(start)))
        return CheckedSolution(rules, replica, shells, start, table)

    def _rules(self, replica: Replica, task: Task, owner: str) -> list[Rules]:
        """For each of its parts."""
        same = id(task), replica.tests.loss, replica.net.width
        if same not in self._kept_rules:
            if len(self._kept_rules) == _KEPT_RULES:
                self._kept_rules.clear()
            parts = self._parts[id(task)]
            self._kept_rules[same] = [
                Rules(part.reduced, *same[1:], owner, is_whole=len(parts) == 1) for part in parts
            ]
        return self._kept_rules[same]

    def _saved(self) -> list[dict[str, Any]]:
        """With the start, which chose the averages and the solver's tolerance."""
        return [
            {
                "start": each.packing.start._asdict(),
                "origin": each.segment.origin,
                "vector": each.segment.vector,
            }
            for each in self._solutions
        ]

    def _load(self, state: list[dict[str, Any]]) -> None:
        for r, entries in enumerate(state):
            solution = self._solution(r, OdeState(**entries["start"]))
            solution.segment = Segment(entries["origin"], entries["vector"], entries["origin"])
            self._solutions[r] = solution

    def prepare(self, step: int, on_work: OnWork) -> None:
        for r in self.running():
            report = partial(self._report, r, in_rows(on_work))
            self._solutions[r].look_ahead(step - self.clock.first_step, report)

    def _advance(self, step: int, on_rows: OnWork) -> None:
        step -= self.clock.first_step
        for r in self.running():
            solution = self._solutions[r]
            report = partial(self._report, r, on_rows)
            if state := solution.at(step, report):
                self.stand_ins[r].publish(state, solution.packing.same)
            else:
                self.diverged_at[r] = self.clock.first_step + solution.segment.end + 1
            report(step)

    def _report(self, r: int, on_rows: OnWork, step: int) -> None:
        """Progress follows the solver, whose segment may run far past the next measurement."""
        before = max(self._reported[r], self.step - self.clock.first_step)
        self._reported[r] = max(before, min(step, self._steps))
        on_rows((self._reported[r] - before) * self.clock.batch_size)

    def test(self, on_work: OnWork) -> Scores:
        scores = Scores.unknown((len(self.replicas),), len(self.tests))
        for r in self.running():
            plan = self.replicas[r].tests
            for t, (pieces, classes) in enumerate(zip(plan.tests, plan.classes, strict=True)):
                expected = [self._expected(r, plan.pieces[p][0], classes) for p in pieces]
                scores.loss[r, t], scores.error[r, t] = np.mean(expected, axis=0)
            scores.loss_se[r] = 0
            scores.gap_se[r] = 0
        return scores

    @np.errstate(all="ignore")  # a diverging network overflows
    def _expected(self, r: int, piece: Task, classes: Any) -> tuple[float, float]:
        """The loss and the error on one piece of a test."""
        stand_in = self.stand_ins[r]
        net = stand_in.net
        parts = self._parts[id(piece)]
        loss = 0.0
        rows = []
        weights = []
        for part, rules in zip(parts, self._rules(self.replicas[r], piece, "a test"), strict=True):
            R, P = stand_in.seen_by(part)
            overlaps = Overlaps(R, P, *head_of(net))
            loss += part.share * rules.mean_loss(net, overlaps)
            on_points = rules.on_points(net, FINE)
            rows.append((on_points.predict(overlaps), on_points.points.y))
            weights.append(part.share * on_points.points.weights)
        wrong = mistakes(rows, classes, judge_of(on_points.loss))
        return loss, float(np.concatenate(weights) @ np.concatenate(wrong))
