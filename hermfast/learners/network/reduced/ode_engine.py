"""``engine="ode"``: the limit of SGD for a large dimension and rates of order 1/dim."""

import math
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from hermfast.learners.loop.engine import OnWork
from hermfast.learners.loop.scores import Scores, mistakes
from hermfast.learners.network.clock import Clock
from hermfast.learners.network.engine import Replica
from hermfast.learners.network.reduced.averages import Overlaps, Rule
from hermfast.learners.network.reduced.closed_forms import erf_rule
from hermfast.learners.network.reduced.engine import ReducedEngine
from hermfast.learners.network.reduced.flow import Accuracy, Flow, Packing
from hermfast.learners.network.reduced.layer import root_of
from hermfast.learners.network.reduced.overlap_net import OverlapNet, seen_from
from hermfast.learners.network.reduced.quadrature import PointRule, Points, laws_of, points_of
from hermfast.learners.network.reduced.timetable import Timetable
from hermfast.learners.network.weights import assign_weights, unit_cosines
from hermfast.models.base import Task
from hermfast.models.frames import dots
from hermfast.models.reduced_task import ReducedTask, reduced_task
from hermfast_kernels.scalar.training import OF_C, OF_W

_CLOSED = Accuracy(rtol=1e-9, atol=1e-11, is_smooth=True)
_SMOOTH = Accuracy(rtol=1e-6, atol=1e-10, is_smooth=True)
_ROUGH = Accuracy(rtol=1e-4, atol=1e-6, is_smooth=False)  # each point adds a small jump
_KEPT_POINTS = 64  # sets, of a few megabytes each: every replica may have its own tasks
_LEAST_COSINE = 3e-3  # of a start that the points resolve
_LARGEST_RATE = 0.1  # times the scale
_LARGEST_KICK = 10  # the same, times dim / batch_size


class OdeEngine(ReducedEngine):
    name = "ode"

    def __init__(
        self, replicas: list[Replica], clock: Clock, tests: Sequence[str], last_step: int
    ) -> None:
        super().__init__(replicas, clock, tests)
        self.test_work = 0
        self._points: dict[tuple[int, int, int], Points] = {}
        steps = last_step - clock.first_step
        self._steps = steps
        self._reported = [0] * len(replicas)  # steps, to the progress bar
        timetables = [Timetable(r.rates, r.schedule, clock.first_step, steps) for r in replicas]
        self._flows = list(map(self._flow, self.replicas, self.nets, timetables))
        if steps:
            doubts = [*map(self._regime_doubt, self.nets, timetables)]
            doubts += map(self._saddle_doubt, self.replicas, self.nets, self._flows)
            if any(doubts):
                warnings.warn(next(filter(None, doubts)), RuntimeWarning, stacklevel=4)

    def _reduction(self, task: Task) -> ReducedTask:
        reduced = reduced_task(task)
        laws_of(reduced)  # which refuses inputs that it cannot average over
        return reduced

    def _flow(self, replica: Replica, net: OverlapNet, timetable: Timetable) -> Flow:
        rank = len(net._basis)
        if net.dim < rank + net.width:
            raise ValueError(
                f'engine="ode" needs a dim far above the width plus the number of directions, '
                f'{net.width} + {rank}, got {net.dim}; use engine="overlap" or "full"'
            )
        reduced = self.reduced(replica.task)
        loss = replica.tests.loss
        rule: Rule | None = erf_rule(reduced, net, loss, rank)
        accuracy = _CLOSED
        if rule is None:
            rule = self._point_rule(replica, reduced, rank, "task")
            accuracy = _ROUGH if net.activation == "relu" or loss.name == "hinge" else _SMOOTH
        start = _overlaps_of(net)
        packing = Packing(start, net._weights["W"])
        return Flow(packing, rule, accuracy, replica.training, timetable, net.dim, start)

    def _point_rule(
        self, replica: Replica, reduced: ReducedTask, rank: int, owner: str
    ) -> PointRule:
        net = replica.net
        same = id(reduced), rank, net.width
        if same not in self._points:
            if len(self._points) == _KEPT_POINTS:
                self._points.clear()
            self._points[same] = points_of(reduced, rank, net.width)
        replica.tests.loss.check_labels(owner, self._points[same].y)
        return PointRule(self._points[same], net.activation, net.scale, replica.tests.loss)

    def _regime_doubt(self, net: OverlapNet, timetable: Timetable) -> str:
        """Empty if the rates suit the ODE."""
        rates = timetable.largest_rates
        kick = rates[OF_W] * abs(net.scale) * net.dim / self.clock.batch_size
        largest = max(rates[:OF_C].max() * abs(net.scale), rates[OF_C])
        if kick > _LARGEST_KICK:
            found = f"lr · scale · dim / batch_size is {kick:.3g}"
        elif largest > _LARGEST_RATE:
            found = f"lr · scale is {largest:.3g}"
        else:
            return ""
        return (
            f"the ODE holds for rates of order 1/dim, and here {found}, so SGD may not follow it; "
            'use a smaller lr, or engine="overlap", which is exact at any rate'
        )

    def _saddle_doubt(self, replica: Replica, net: OverlapNet, flow: Flow) -> str:
        """Empty unless the points' error could outweigh the overlaps that lead off a saddle."""
        rank = len(self.reduced(replica.task).basis)
        if rank < 2 or not isinstance(flow.rule, PointRule) or not replica.rates[OF_W]:
            return ""
        W = net._weights["W"]
        cosines = unit_cosines(W, {str(k): axis for k, axis in enumerate(np.eye(rank, W.shape[1]))})
        largest = np.abs(cosines).max()
        if not 0 < largest < _LEAST_COSINE:
            return ""
        return (
            f"the start's cosines with the task's directions are at most {largest:.1g}, within the "
            "error of the ODE's general rule, so a plateau may end too early; start further from "
            "0, or use erf units without biases, which have closed forms"
        )

    def _anchored_state(self) -> list[dict[str, Any]]:
        return [{"time": flow.time, "vector": flow.vector.copy()} for flow in self._flows]

    def _repack(self, state: list[dict[str, Any]]) -> None:
        for flow, entries in zip(self._flows, state, strict=True):
            flow.restart(entries["time"], entries["vector"])

    def _advance(self, step: int, on_rows: OnWork) -> None:
        time = float(step - self.clock.first_step)
        for r in self.running():
            flow = self._flows[r]
            report = partial(self._report, r, on_rows)
            while flow.reach < time and flow.diverged_at == math.inf:
                flow.solve_leg(report)
            if flow.reach >= time:
                self._publish(r, flow.at(time))
            else:
                self.diverged_at[r] = self.clock.first_step + math.floor(flow.diverged_at) + 1
            report(time)

    def _report(self, r: int, on_rows: OnWork, time: float) -> None:
        """Progress follows the solver, whose leg may run far past the next measurement."""
        before = max(self._reported[r], self.step - self.clock.first_step)
        self._reported[r] = max(before, math.floor(min(time, self._steps)))
        on_rows((self._reported[r] - before) * self.clock.batch_size)

    def _publish(self, r: int, overlaps: Overlaps) -> None:
        net = self.nets[r]
        outside = root_of(overlaps.P)[self._flows[r].packing.same_units]
        W = np.hstack([overlaps.R, outside])
        a = overlaps.a.reshape(net.a.shape)
        assign_weights(net, {"W": W, "b": overlaps.b, "a": a, "c": overlaps.c})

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
        reduced = self.reduced(piece)
        rank = len(reduced.basis)
        net = seen_from(self.nets[r], reduced.basis)
        overlaps = _overlaps_of(net)
        rule = self._point_rule(self.replicas[r], reduced, rank, "a test")
        _, y, weights, _ = rule.points
        f = rule.predict(overlaps)
        closed = erf_rule(reduced, net, rule.loss, rank)
        loss = closed.loss(overlaps) if closed else float(weights @ rule.loss.values(f, y))
        return loss, float(weights @ mistakes([(f, y)], classes)[0])


def _overlaps_of(net: OverlapNet) -> Overlaps:
    layer = net._layer
    b, a, c = (net._weights[name] for name in "bac")
    return Overlaps(layer.inside, dots(layer.outside, layer.outside), b, np.atleast_2d(a), c)
