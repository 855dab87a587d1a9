"""One replica's ODE, solved as far as it is asked, and refused where it cannot be trusted."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hermfast._core.checks import CannotTrainError
from hermfast.formulas.pieces import pieces_of
from hermfast.learners.engines.ode.cross_check import CrossCheck
from hermfast.learners.engines.ode.flow import Flow
from hermfast.learners.engines.ode.kinks import check_activation, check_rescalable
from hermfast.learners.engines.ode.linear_unit import LinearFlow
from hermfast.learners.engines.ode.pair_rule import PairRule
from hermfast.learners.engines.ode.quadrature import PointRule
from hermfast.learners.engines.ode.regime import check_steps
from hermfast.learners.engines.ode.rescaling import point_rescaling
from hermfast.learners.engines.ode.rules import COARSE, Rules
from hermfast.learners.engines.ode.schedule_table import ScheduleTable
from hermfast.learners.engines.ode.segments import Packing, Segment
from hermfast.learners.engines.ode.shells import OdeState, Shells, rates_of
from hermfast.learners.engines.request import Replica
from hermfast_kernels.types import Array

_CHECKS = 8  # of each segment


def speeds_of(replica: Replica, shells: Shells) -> Array:
    """Roughly how much a step changes the network, by each of the five rates."""
    scale = abs(replica.net.scale)
    speeds = rates_of(replica.training) * shells.strengths() * (scale, scale, scale, 1, scale**2)
    if replica.training.rescaling is not None:  # whose factor may be of any size
        speeds[speeds > 0] = np.inf
    return speeds


def _first_log_total(rules: list[PointRule], shells: Shells, start: OdeState) -> Array:
    """The total includes the current step, so it starts at one step's mean."""
    overlaps = shells.overlaps(start._replace(log_total=np.zeros(1)))
    norms = [rule.averages(seen).squared_norm for rule, seen in zip(rules, overlaps, strict=True)]
    return np.log([np.dot([part.share for part in shells.parts], norms) or 1e-30])


class Solution:
    def __init__(self, flow: Flow | LinearFlow) -> None:
        self.packing = flow.packing
        self.segment = flow.first_segment
        self._next_segment = flow.next_segment
        self._ahead: Segment | None = None

    def look_ahead(self, step: int, on_progress: Callable[[int], None]) -> Segment:
        """Solve up to that step, and leave ``segment``, which a checkpoint saves, as it is."""
        segment = self._ahead or self.segment
        while segment.end < step and not segment.diverges:
            segment = self._next_segment(segment, on_progress)
            if not segment.diverges:
                self._check_segment(segment)
            self._ahead = segment
        return segment

    def at(self, step: int, on_progress: Callable[[int], None]) -> OdeState | None:
        """None if it has diverged by then. Steps count from the phase's first, and only rise."""
        self.segment = self.look_ahead(step, on_progress)
        if step > self.segment.end:
            return None
        return self.packing.unpack(self.segment.at(step))

    def _check_segment(self, segment: Segment) -> None:
        """An exact flow needs none."""


class CheckedSolution(Solution):
    """Of the limit of small steps."""

    def __init__(
        self, rules: list[Rules], replica: Replica, shells: Shells, start: OdeState,
        table: ScheduleTable,
    ) -> None:  # fmt: skip
        """The weights of the replica's network are not used."""
        net = replica.net
        pieces = pieces_of(net.activation)
        coarse = [
            each.on_points(net, COARSE, point_rescaling(replica, shells, part))
            for each, part in zip(rules, shells.parts, strict=True)
        ]
        if coarse[0].rescaling:
            labels = np.concatenate([rule.points.y for rule in coarse])
            check_rescalable(pieces, coarse[0].loss, labels)
            if not start.log_total.size:
                start = start._replace(log_total=_first_log_total(coarse, shells, start))
        check_activation(pieces, shells.sums(start).lengths == 0, start.b)
        chosen = [
            each.for_training(net, overlaps, rough.rescaling)
            for each, overlaps, rough in zip(rules, shells.overlaps(start), coarse, strict=True)
        ]
        firsts = [first for first, _ in chosen]
        self._flow = Flow(firsts, coarse, replica.training, net.dim, shells, table, Packing(start))
        super().__init__(self._flow)
        self._cross_check = None
        if any(second for _, second in chosen):
            seconds = [second or first for first, second in chosen]
            self._cross_check = CrossCheck(replace(self._flow, rules=seconds))
        if table.steps:
            self._check(start, table.peaks, "at the start")

    def _check_segment(self, segment: Segment) -> None:
        flow = self._flow
        peaks = flow.table.piece_at(segment.origin).peaks
        steps = segment.steps()
        stride = 1 + len(steps) // _CHECKS
        for step in reversed(steps[::-stride]):  # which includes the last
            step = min(step, flow.table.steps)
            self._check(flow.packing.unpack(segment.at(step)), peaks, f"after {step:,} steps")
        if self._cross_check:
            self._cross_check.check(segment)

    @np.errstate(all="ignore")  # a diverging network overflows
    def _check(self, state: OdeState, factors: Array, when: str) -> None:
        flow = self._flow
        for p, overlaps in enumerate(flow.shells.overlaps(state)):
            check_steps(flow, p, overlaps, factors, when)
            rule = flow.rules[p]
            if isinstance(rule, PairRule) and not rule.is_converged(overlaps):
                raise CannotTrainError(
                    f'engine="ode" cannot average over this network: {when} its fields spread so '
                    f"widely that the activation {rule.points.activation} is nearly a kink; use "
                    'engine="overlap" or "full"'
                )
