"""``engine="ode"``: the limit of SGD for a large dimension and rates of order 1/dim."""

from functools import partial
from typing import Any

import numpy as np

from hermfast.learners.engines.base import in_rows
from hermfast.learners.engines.ode.averages import Overlaps
from hermfast.learners.engines.ode.components import laws_of
from hermfast.learners.engines.ode.flow import OdeState, Segment
from hermfast.learners.engines.ode.regime import check_dim, check_width
from hermfast.learners.engines.ode.rescaling import PointRescaling
from hermfast.learners.engines.ode.rules import FINE, Rules
from hermfast.learners.engines.ode.schedule_table import ScheduleTable
from hermfast.learners.engines.ode.solution import OdeSolution, speeds_of
from hermfast.learners.engines.reduced import ReducedEngine
from hermfast.learners.engines.request import Replica, Request
from hermfast.learners.loop.engine import OnWork
from hermfast.learners.loop.scores import Scores, judge_of, mistakes
from hermfast.models.base import Task
from hermfast.models.reductions.frames import dots
from hermfast.models.reductions.task import ReducedTask, reduced_task
from hermfast.nets.overlap_net import OverlapNet, seen_from
from hermfast.nets.reduced_layer import root_of
from hermfast.nets.weights import assign_weights

_KEPT_RULES = 16  # of a few megabytes each: every replica may have its own tasks


class OdeEngine(ReducedEngine):
    name = "ode"

    def __init__(self, request: Request) -> None:
        replicas = request.replicas
        for replica in replicas:  # before any work of the width's size
            check_width(replica.net.width)
        super().__init__(request)
        self.nets = [stand_in.net for stand_in in self.stand_ins]
        self.test_work = 0
        self._steps = request.last_step - self.clock.first_step
        self._reported = [0] * len(replicas)  # steps, to the progress bar
        self._kept_rules: dict[tuple[Any, ...], Rules] = {}
        self._tables: dict[tuple[Any, ...], ScheduleTable] = {}
        for net in self.nets:
            check_dim(net.width, len(net._basis), net.dim)
        self._solutions = [self._solution(r, self._start(r)) for r in range(len(replicas))]

    def _reduction(self, task: Task, tokens: int) -> ReducedTask:
        reduced = reduced_task(task, tokens)
        laws_of(reduced)  # which refuses inputs that it cannot average over
        return reduced

    def _start(self, r: int) -> OdeState:
        R, P, b, a, c, _ = _overlaps_of(self.nets[r])
        R, of_tests = np.hsplit(R, [len(self._reduced[id(self.replicas[r].task)].basis)])
        others = np.hstack([of_tests, self.stand_ins[r].along_start])
        return OdeState(R, P + dots(of_tests, of_tests), b, a, c, others)

    def _solution(self, r: int, start: OdeState) -> OdeSolution:
        replica = self.replicas[r]
        speeds = speeds_of(replica.training, self.nets[r])
        same = replica.schedule.identity(), tuple(speeds)
        if same not in self._tables:
            first_step = self.clock.first_step
            self._tables[same] = ScheduleTable(replica.schedule, first_step, self._steps, speeds)
        rules = self._rules(replica, replica.task, "task")
        net = self.nets[r]
        formula = replica.optimizer._factor()
        rescaling = PointRescaling(formula, replica.training.rates, net.dim) if formula else None
        return OdeSolution(rules, net, start, replica.training, self._tables[same], rescaling)

    def _rules(self, replica: Replica, task: Task, owner: str) -> Rules:
        same = id(task), replica.tests.loss, replica.net.width
        if same not in self._kept_rules:
            if len(self._kept_rules) == _KEPT_RULES:
                self._kept_rules.clear()
            self._kept_rules[same] = Rules(self._reduced[id(task)], *same[1:], owner)
        return self._kept_rules[same]

    def _saved(self) -> list[dict[str, Any]]:
        """With the start, which chose the averages and the solver's tolerance."""
        return [
            {
                "start": each.start._asdict(),
                "origin": each.segment.origin,
                "vector": each.segment.vector,
            }
            for each in self._solutions
        ]

    def _load(self, state: list[dict[str, Any]]) -> None:
        for r, entries in enumerate(state):
            self._solutions[r] = self._solution(r, OdeState(**entries["start"]))
            self._solutions[r].segment = Segment(
                entries["origin"], entries["vector"], entries["origin"]
            )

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
                self._publish(r, state)
            else:
                self.diverged_at[r] = self.clock.first_step + solution.segment.end + 1
            report(step)

    def _report(self, r: int, on_rows: OnWork, step: int) -> None:
        """Progress follows the solver, whose segment may run far past the next measurement."""
        before = max(self._reported[r], self.step - self.clock.first_step)
        self._reported[r] = max(before, min(step, self._steps))
        on_rows((self._reported[r] - before) * self.clock.batch_size)

    def _publish(self, r: int, state: OdeState) -> None:
        net = self.nets[r]
        R, P, b, a, c, others, _ = state
        of_tests, self.stand_ins[r].along_start = np.hsplit(others, [len(net._basis) - R.shape[1]])
        outside = root_of(P - of_tests @ of_tests.T)[self._solutions[r].same_units]
        W = np.hstack([R, of_tests, outside])
        assign_weights(net, {"W": W, "b": b, "a": a.reshape(net.a.shape), "c": c})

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
        net = seen_from(self.nets[r], self._reduced[id(piece)].basis)
        overlaps = _overlaps_of(net)
        rules = self._rules(self.replicas[r], piece, "a test")
        on_points = rules.on_points(net, FINE)
        points = on_points.points
        rows = on_points.predict(overlaps), points.y
        (wrong,) = mistakes([rows], classes, judge_of(on_points.loss))
        return rules.mean_loss(net, overlaps), float(points.weights @ wrong)


def _overlaps_of(net: OverlapNet) -> Overlaps:
    layer = net._layer
    b, a, c = (np.array(values, ndmin=1) for values in net.parameters.values())
    return Overlaps(layer.inside.copy(), dots(layer.outside, layer.outside), b, np.atleast_2d(a), c)
