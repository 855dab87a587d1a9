"""Which averages a replica gets: the most exact that hold for its task, network and loss."""

from functools import lru_cache, partial

import numpy as np

from hermfast._core.checks import CannotTrainError
from hermfast.formulas.losses import NamedLoss
from hermfast.learners.engines.ode.averages import Overlaps
from hermfast.learners.engines.ode.closed_forms import ErfRule, erf_rule
from hermfast.learners.engines.ode.components import components_of
from hermfast.learners.engines.ode.field_rule import FieldRule
from hermfast.learners.engines.ode.pair_rule import PairRule, parts_of, sees_two_moments
from hermfast.learners.engines.ode.quadrature import Design, PointRule, normal_points, points_of
from hermfast.learners.engines.ode.rescaling import PointRescaling
from hermfast.models.base import Model
from hermfast.models.reductions.task import ReducedTask, plain_form
from hermfast.models.tasks.labelled import Labelled
from hermfast.nets.network import Network
from hermfast_kernels.types import Array

AveragingRule = ErfRule | PairRule | FieldRule | PointRule

FINE = Design(bits=13)
COARSE = Design(bits=8)

_SQUARES_BITS = range(9, 14)
_SQUARES_ERROR = 3e-3  # the standard deviation over sets of points, relative to the largest entry
_LOSS_GAP = 0.02  # between two sets of points, whose mean is taken
_SEEDS = 3
_MOST_CYCLIC = 64  # units, since each takes a copy of the points
_SIMILAR = 0.03  # a gap between units, relative to their size, that the points' error could match
_NOISY_DIM = 1000  # up to which a random start separates units by more than that
_KEPT_POINTS = 16  # sets, of a few megabytes each


class Rules:
    """Those of one task and loss, for networks of one width."""

    def __init__(
        self, reduced: ReducedTask, loss: NamedLoss, width: int, owner: str, is_whole: bool = True
    ) -> None:
        """Unless it ``is_whole``, the task is one class, whose averages are added to others'."""
        self._is_whole = is_whole
        self._reduced = reduced
        self._loss = loss
        self._width = width
        self._points_of = lru_cache(_KEPT_POINTS)(partial(points_of, reduced, width))
        loss.check_labels(owner, self._points_of(COARSE, False).y)
        self._parts = parts_of(reduced, loss)
        self._sees_two_moments = sees_two_moments(reduced, loss)

    def on_points(
        self, net: Network, design: Design, rescaling: PointRescaling | None = None
    ) -> PointRule:
        """With the label noise's own law."""
        points = self._points_of(design, False)
        return PointRule(points, net.activation, net.scale, self._loss, rescaling)

    def _on_moments(self, net: Network, design: Design) -> PointRule:
        """For the mean loss and for plain SGD's steps, with normal noise if they cannot tell.

        Points would miss the part of the variance that lies far out in a heavy tail.
        """
        points = self._points_of(design, self._sees_two_moments)
        return PointRule(points, net.activation, net.scale, self._loss)

    def mean_loss(self, net: Network, overlaps: Overlaps) -> float:
        if closed := erf_rule(self._reduced, net, self._loss, overlaps):
            return closed.mean_loss(overlaps)
        if self._parts:
            rule = PairRule(self._parts, self.on_points(net, COARSE))
            if rule.is_converged(overlaps):
                return rule.mean_loss(overlaps)
        designs = FINE, FINE._replace(seed=1)
        first, second = (self._on_moments(net, design).mean_loss(overlaps) for design in designs)
        if abs(first - second) > _LOSS_GAP * max(abs(first), 0.1):
            raise CannotTrainError(
                'engine="ode" cannot take the mean loss to within 1%: two sets of points give '
                f'{first:.4g} and {second:.4g}, as they do for heavy tails; use engine="overlap"'
            )
        return (first + second) / 2

    def for_training(
        self, net: Network, start: Overlaps, rescaling: PointRescaling | None = None
    ) -> tuple[AveragingRule, AveragingRule | None]:
        """A rule, and the same on other points if it must be cross-checked."""
        if not rescaling and (closed := erf_rule(self._reduced, net, self._loss, start)):
            return closed, None
        # Similar units meet on a plateau. Only their start may separate them, not the points.
        heads = np.column_stack([start.b, start.a.T])
        is_cyclic = self._width <= _MOST_CYCLIC and bool(_similar(heads).all())
        has_similar = net.dim > _NOISY_DIM and _similar(np.abs(heads)).sum() > self._width
        fine = FINE._replace(is_cyclic=is_cyclic)
        other = fine._replace(seed=1)
        if rescaling:  # its factor depends on all units at once, and on the noise's whole law
            rescaled = self.on_points(net, fine, rescaling)
            self._check_tails(rescaled, start)
            return rescaled, self.on_points(net, other, rescaling)
        if self._parts is None:
            return self._general(net, fine), self._general(net, other)
        rule = PairRule(self._parts, self.on_points(net, COARSE))
        if not rule.keeps_plateaus(start, net.dim, self._is_whole):
            return self._general(net, fine), self._general(net, other)
        if rule.has_exact_squares():
            return rule, None
        if is_cyclic or not has_similar:
            for bits in _SQUARES_BITS:
                designs = (Design(bits, seed, is_cyclic) for seed in range(_SEEDS))
                rules = [self._on_moments(net, design) for design in designs]
                squares = np.array([each.squares(start) for each in rules])
                if squares.std(axis=0, ddof=1).max() <= _SQUARES_ERROR * np.abs(squares).max():
                    return PairRule(self._parts, rules[0]), None
        first = PairRule(self._parts, self._on_moments(net, fine))
        return first, first._replace(points=self._on_moments(net, other))

    def _check_tails(self, rule: PointRule, start: Overlaps) -> None:
        """Points miss a heavy tail's share of the variance, unless the steps are bounded."""
        from scipy.special import ndtri

        task = plain_form(self._reduced.task)
        if not (isinstance(task, Labelled) and isinstance(task.noise, Model) and rule.rescaling):
            return
        typical = rule.averages(start._replace(log_total=np.zeros(1))).squared_norm
        if task._class_labels is not None or rule.rescaling.bounds_steps(typical):
            return
        count = len(rule.points.y)
        on_points = task._noise.from_normals(ndtri((np.arange(count) + 0.5) / count))
        if on_points.var() < (1 - _LOSS_GAP) * task._noise.moments[1] ** 2:
            raise CannotTrainError(
                'engine="ode" cannot average over noise with such heavy tails, since this clip or '
                'rescale does not bound the steps; use engine="overlap"'
            )

    def _general(self, net: Network, design: Design) -> FieldRule | PointRule:
        if isinstance(plain_form(self._reduced.task), Labelled):
            return self._on_moments(net, design)
        normals, weights = normal_points((self._width,), self._width, design)
        template = self.on_points(net, COARSE)
        return FieldRule(components_of(self._reduced), normals.T.copy(), weights, template)


def _similar(heads: Array) -> Array:
    """Whether they are nearly equal, for each pair of rows."""
    return np.abs(heads[:, None] - heads).max(axis=-1) <= _SIMILAR * np.abs(heads).max()
