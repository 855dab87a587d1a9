"""Which averages a replica gets: the most exact that hold for its task, network and loss."""

from typing import NamedTuple

import numpy as np

from hermfast._core.losses import NamedLoss, UnfitError
from hermfast.learners.engines.ode.averages import Overlaps, Rule
from hermfast.learners.engines.ode.closed_forms import erf_rule
from hermfast.learners.engines.ode.components import components_of
from hermfast.learners.engines.ode.field_rule import FieldRule
from hermfast.learners.engines.ode.pair_rule import PairRule, parts_of
from hermfast.learners.engines.ode.quadrature import (
    Design,
    PointRule,
    Points,
    normal_points,
    points_of,
)
from hermfast.models.reductions.task import ReducedTask, plain_form
from hermfast.models.tasks.labelled import Labelled
from hermfast.nets.network import Network
from hermfast_kernels.types import Array

FINE = Design(bits=13)
COARSE = Design(bits=8)

_SQUARES_BITS = range(9, 14)
_SQUARES_ERROR = 3e-3  # the standard deviation over sets of points, next to the largest entry
_LOSS_GAP = 0.02  # between two sets of points, whose mean is taken
_SEEDS = 3
_MOST_CYCLIC = 64  # units, since each takes a copy of the points
_ALIKE = 0.03  # a gap between units, next to their size, that the points' error could rival
_NOISY_DIM = 1000  # up to which a random start parts units by more than that
_KEPT_POINTS = 16  # sets, of a few megabytes each


class Choice(NamedTuple):
    rule: Rule
    second: Rule | None  # with other points, if the first may be too coarse


class Rules:
    """Those of one task and loss, for networks of one width."""

    def __init__(self, reduced: ReducedTask, loss: NamedLoss, width: int, owner: str) -> None:
        self._reduced = reduced
        self._loss = loss
        self._width = width
        self._points: dict[Design, Points] = {}
        loss.check_labels(owner, self._points_of(COARSE).y)
        self._parts = parts_of(reduced, loss)

    def on_points(self, net: Network, design: Design) -> PointRule:
        return PointRule(self._points_of(design), net.activation, net.scale, self._loss)

    def mean_loss(self, net: Network, overlaps: Overlaps) -> float:
        if closed := erf_rule(self._reduced, net, self._loss, overlaps):
            return closed.mean_loss(overlaps)
        if self._parts:
            rule = PairRule(self._parts, self.on_points(net, COARSE))
            if rule.is_accurate(overlaps):
                return rule.mean_loss(overlaps)
        designs = FINE, FINE._replace(seed=1)
        first, second = (self.on_points(net, design).mean_loss(overlaps) for design in designs)
        if abs(first - second) > _LOSS_GAP * max(abs(first), 0.1):
            raise UnfitError(
                'engine="ode" cannot take the mean loss to within 1%: two sets of points give '
                f'{first:.4g} and {second:.4g}, as they do for heavy tails; use engine="overlap"'
            )
        return (first + second) / 2

    def for_training(self, net: Network, start: Overlaps) -> Choice:
        """``net`` gives only the form."""
        if closed := erf_rule(self._reduced, net, self._loss, start):
            return Choice(closed, None)
        # Alike units meet on a plateau, where only their start may part them, and not the points.
        traits = np.column_stack([start.b, start.a.T])
        is_cyclic = self._width <= _MOST_CYCLIC and bool(_alike(traits).all())
        has_twins = net.dim > _NOISY_DIM and _alike(np.abs(traits)).sum() > self._width
        fine = FINE._replace(is_cyclic=is_cyclic)
        pair = fine, fine._replace(seed=1)
        if self._parts is None:
            return Choice(*(self._general(net, design) for design in pair))
        rule = PairRule(self._parts, self.on_points(net, COARSE))
        if rule.has_exact_squares():
            return Choice(rule, None)
        if is_cyclic or not has_twins:
            for bits in _SQUARES_BITS:
                designs = (Design(bits, seed, is_cyclic) for seed in range(_SEEDS))
                rules = [self.on_points(net, design) for design in designs]
                squares = np.array([each.squares(start) for each in rules])
                if squares.std(axis=0, ddof=1).max() <= _SQUARES_ERROR * np.abs(squares).max():
                    return Choice(PairRule(self._parts, rules[0]), None)
        return Choice(*(PairRule(self._parts, self.on_points(net, design)) for design in pair))

    def _general(self, net: Network, design: Design) -> FieldRule | PointRule:
        if isinstance(plain_form(self._reduced.task), Labelled):
            return self.on_points(net, design)
        normals, weights = normal_points((self._width,), self._width, design)
        form = self.on_points(net, COARSE)
        return FieldRule(components_of(self._reduced), normals.T.copy(), weights, form)

    def _points_of(self, design: Design) -> Points:
        if design not in self._points:
            if len(self._points) == _KEPT_POINTS:
                self._points.clear()
            self._points[design] = points_of(self._reduced, self._width, design)
        return self._points[design]


def _alike(traits: Array) -> Array:
    """For each pair of rows."""
    return np.abs(traits[:, None] - traits).max(axis=-1) <= _ALIKE * np.abs(traits).max()
