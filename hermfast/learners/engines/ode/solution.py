"""One replica's ODE, solved as far as it is asked, and refused where it cannot be trusted."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hermfast._core.checks import CannotTrainError
from hermfast.formulas.pieces import pieces_of
from hermfast.learners.engines.ode.cross_check import CrossCheck
from hermfast.learners.engines.ode.flow import Flow, OdeState, Packing, Segment, rates_of
from hermfast.learners.engines.ode.kinks import check_activation, check_rescalable
from hermfast.learners.engines.ode.pair_rule import PairRule
from hermfast.learners.engines.ode.quadrature import PointRule
from hermfast.learners.engines.ode.regime import check_steps
from hermfast.learners.engines.ode.rescaling import PointRescaling
from hermfast.learners.engines.ode.rules import COARSE, Rules
from hermfast.learners.engines.ode.schedule_table import ScheduleTable
from hermfast.nets.network import Network
from hermfast.nets.reduced_layer import first_equal
from hermfast_kernels.scalar.training import Training
from hermfast_kernels.types import Array

_CHECKS = 8  # of each segment


def speeds_of(training: Training, net: Network) -> Array:
    """Roughly how much a step changes the network, by each of the five rates."""
    scale = abs(net.scale)
    speeds = rates_of(training, net.dim) * (scale, scale, scale, 1, scale**2)
    if training.rescaling is not None:  # whose factor may be of any size
        speeds[speeds > 0] = np.inf
    return speeds


def _first_log_total(rule: PointRule, start: OdeState) -> Array:
    """The total includes the current step, so it starts at one step's mean."""
    any_total = start._replace(log_total=np.zeros(1))
    return np.log([rule.averages(any_total.overlaps).squared_norm or 1e-30])


class OdeSolution:
    def __init__(
        self, rules: Rules, net: Network, start: OdeState, training: Training,
        table: ScheduleTable, rescaling: PointRescaling | None,
    ) -> None:  # fmt: skip
        """The weights of ``net`` are not used."""
        coarse = rules.on_points(net, COARSE)._replace(rescaling=rescaling)
        if rescaling:
            check_rescalable(pieces_of(net.activation), coarse.loss, coarse.points.y)
        if rescaling and not start.log_total.size:
            start = start._replace(log_total=_first_log_total(coarse, start))
        self.start = start
        self.same_units = first_equal(np.column_stack([*start[:3], start.a.T, start.others]))
        is_constant = np.abs(np.hstack([start.R, start.P])).max(axis=1) == 0
        check_activation(pieces_of(net.activation), is_constant, start.b)
        rule, second = rules.for_training(net, start.overlaps, rescaling)
        packing = Packing(start, self.same_units)
        self._flow = Flow(rule, coarse, training, net.dim, table, packing)
        self._cross_check = CrossCheck(replace(self._flow, rule=second)) if second else None
        self.segment = self._flow.first_segment
        self._ahead: Segment | None = None
        if table.steps:
            self._check(start, table.peaks, "at the start")

    def look_ahead(self, step: int, on_progress: Callable[[int], None]) -> Segment:
        """Solve up to that step, and leave ``segment``, which a checkpoint saves, as it is."""
        segment = self._ahead or self.segment
        while segment.end < step and not segment.diverges:
            segment = self._flow.next_segment(segment, on_progress)
            if not segment.diverges:
                self._check_segment(segment)
            self._ahead = segment
        return segment

    def at(self, step: int, on_progress: Callable[[int], None]) -> OdeState | None:
        """None if it has diverged by then. Steps count from the phase's first, and only rise."""
        self.segment = self.look_ahead(step, on_progress)
        if step > self.segment.end:
            return None
        return self._flow.packing.unpack(self.segment.at(step))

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
        check_steps(flow, state.overlaps, factors, when)
        if isinstance(flow.rule, PairRule) and not flow.rule.is_converged(state.overlaps):
            raise CannotTrainError(
                f'engine="ode" cannot average over this network: {when} its fields spread so '
                f"widely that the activation {flow.coarse.activation} is nearly a kink; use "
                'engine="overlap"'
            )
