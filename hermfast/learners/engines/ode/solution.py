"""One replica's ODE, solved as far as it is asked, and refused where it cannot be trusted."""

from collections.abc import Callable

import numpy as np

from hermfast._core.losses import UnfitError
from hermfast.learners.engines.ode.averages import Rule
from hermfast.learners.engines.ode.closed_forms import ErfRule
from hermfast.learners.engines.ode.flow import Flow, Leg, State, five_rates
from hermfast.learners.engines.ode.pair_rule import PairRule
from hermfast.learners.engines.ode.quadrature import PointRule
from hermfast.learners.engines.ode.regime import check_steps
from hermfast.learners.engines.ode.rules import COARSE, Rules
from hermfast.learners.engines.ode.schedule_table import Timetable
from hermfast.learners.engines.ode.witness import Witness
from hermfast.nets.network import Network
from hermfast.nets.reduced_layer import first_equal
from hermfast_kernels.scalar.training import Training
from hermfast_kernels.types import Array

_SEED_ERROR = 1e-4  # of a solver's step, next to the small overlaps that will end a plateau
_TOLERANCES = 1e-12, 1e-5
_CLOSED_TOLERANCE = 1e-9  # at most, since closed forms cost little
_CHECKS = 8  # of each leg


def speeds_of(training: Training, net: Network) -> Array:
    """Roughly how much a step changes the network, by each of ``five_rates``."""
    scale = abs(net.scale)
    return five_rates(training, net.dim) * (scale, scale, scale, 1, scale**2)


class Solution:
    def __init__(
        self,
        rules: Rules,
        net: Network,
        start: State,
        training: Training,
        timetable: Timetable,
    ) -> None:
        """``net`` gives only the form."""
        self.start = start
        self._dim = net.dim
        self.same_units = first_equal(np.column_stack([*start[:3], start.a.T, start.others]))
        self._coarse = rules.on_points(net, COARSE)
        rule, second = rules.for_training(net, start.overlaps)
        tolerance = _tolerance(rule, start.R, net.dim)

        def flow(rule: Rule) -> Flow:
            rough = rule._replace(points=self._coarse) if isinstance(rule, PairRule) else rule
            return Flow(
                rule, rough, training, net.dim, timetable, start, self.same_units, tolerance
            )

        self._flow = flow(rule)
        self._witness = Witness(flow(second)) if second else None
        self.leg = self._flow.first_leg
        self._ahead: Leg | None = None
        if timetable.steps:
            self._check(start, timetable.peaks, "at the start")

    def look_ahead(self, step: int, on_reach: Callable[[int], None]) -> Leg:
        """Solve up to that step, and leave ``leg``, which a checkpoint saves, as it is."""
        leg = self._ahead or self.leg
        while leg.reach < step and not leg.diverges:
            leg = self._flow.next_leg(leg, on_reach)
            if not leg.diverges:
                self._check_leg(leg)
            self._ahead = leg
        return leg

    def at(self, step: int, on_reach: Callable[[int], None]) -> State | None:
        """None if it has diverged by then. Steps count from the phase's first, and only rise."""
        self.leg = self.look_ahead(step, on_reach)
        return self._flow.packing.unpacked(self.leg.at(step)) if step <= self.leg.reach else None

    def _check_leg(self, leg: Leg) -> None:
        timetable = self._flow.timetable
        peaks = timetable.stretch_at(leg.origin).peaks
        steps = leg.steps()
        for step in steps[:: -1 - len(steps) // _CHECKS][::-1]:
            step = min(step, timetable.steps)
            self._check(self._flow.packing.unpacked(leg.at(step)), peaks, f"after {step:,} steps")
        if self._witness:
            self._witness.confirm(leg)

    @np.errstate(all="ignore")  # a diverging network overflows
    def _check(self, state: State, factors: Array, when: str) -> None:
        flow = self._flow
        rates = flow.rates * factors
        check_steps(self._coarse, state.overlaps, rates, flow.training, self._dim, when)
        if not flow.rule.is_accurate(state.overlaps):
            raise UnfitError(
                f'engine="ode" cannot average over this network: {when} its fields spread so '
                'widely that the activation is nearly a kink; use engine="overlap"'
            )


def _tolerance(rule: Rule, R: Array, dim: int) -> float:
    """A plateau ends by differences of the size of the start's overlaps, which it must resolve."""
    least, most = _TOLERANCES
    if isinstance(rule, PointRule):
        return most
    if isinstance(rule, ErfRule):
        most = _CLOSED_TOLERANCE
    seed = min(dim**-0.5, np.abs(R).max() or 1)
    return float(np.clip(_SEED_ERROR * seed, least, most))
