"""The ODE's averages for a quadratic loss, as sums over pairs of units.

The loss's negative gradient is then linear in the units of the student and of the teacher. Given
the node of a ``Component`` their fields u are Gaussian, so Stein's lemma gives
E[δ xᵀ] = E[δ] E[x]ᵀ + E[∂δ/∂u] Cov(u, x), in which only pairs of units meet.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from hermfast.formulas.losses import NamedLoss
from hermfast.formulas.pieces import pieces_of
from hermfast.learners.engines.ode.averages import Averages, Overlaps, total
from hermfast.learners.engines.ode.components import Component, components_of
from hermfast.learners.engines.ode.pairs import (
    UnitSeries,
    expanded_activation,
    expanded_function,
    products,
    quartic_products,
)
from hermfast.learners.engines.ode.quadratic import Quadratic, quadratic_of
from hermfast.learners.engines.ode.quadrature import PointRule
from hermfast.learners.engines.ode.teacher_units import Units, units_of
from hermfast.models.base import Model
from hermfast.models.reductions.task import ReducedTask, plain_form
from hermfast.models.tasks.labelled import Labelled
from hermfast_kernels.types import Array

_MOST_WORK = 4e9  # of the exact squares, which is some tens of milliseconds
_PLATEAU_ERROR = 1e-4
_ORDERS = (0, 0), (1, 0), (1, 1), (2, 0)  # of the derivatives in a pair, the student's first

Gains = tuple[float, float]  # of y and of −f, in the loss's negative gradient


class Term(NamedTuple):
    """Some units of the teacher or of the student, on one component."""

    expansion: UnitSeries
    factor: Array  # (units, normals): how their fields depend on the component's normals
    weights: Array  # (outputs, units)
    size: float = 1  # of a piece of the student's activation; the weights include it


class LabelledComponent(NamedTuple):
    """A component, on which the label is ``target`` plus the sum of the ``teacher``, and noise."""

    component: Component
    target: Array  # (outputs,)
    teacher: list[Term]
    noise: float  # its standard deviation; its mean is part of the target


class PairRule(NamedTuple):
    parts: list[LabelledComponent]
    points: PointRule  # for E[δ δᵀ], in which four units meet, and which does not move R

    @property
    def _loss(self) -> Quadratic:
        quadratic = quadratic_of(self.points.loss)
        assert quadratic
        return quadratic

    def averages(self, overlaps: Overlaps) -> Averages:
        gains = self._loss.y_gain, self._loss.f_gain
        is_exact = self.has_exact_squares()
        mean = total(self._share(part, overlaps, gains, is_exact) for part in self.parts)
        return mean if is_exact else mean._replace(squares=self.points.squares(overlaps))

    def has_exact_squares(self) -> bool:
        """Whether all units are polynomials, whose tails points miss, and few enough for sums."""
        teacher = [term.expansion for term in self.parts[0].teacher]
        student = pieces_of(self.points.activation)
        degrees: list[Any] = [student.degree, *(t.degree for t in teacher)]
        if None in degrees or student.kinks:
            return False
        width = len(self.points.points.x) - self.parts[0].component.means.shape[1]
        units = width + sum(len(expansion.spreads) for expansion in teacher)
        nodes = sum(len(part.component.weights) for part in self.parts)
        return nodes * (width * units) ** 2 * (max(degrees) + 2) ** 6 < _MOST_WORK

    def mean_loss(self, overlaps: Overlaps) -> float:
        """Its terms in f are −E[e·f], for an e with half the f_gain. f is linear in a and c."""
        constant, y_square, y_gain, f_gain = self._loss
        gains = y_gain, f_gain / 2
        mean = total(self._share(part, overlaps, gains, False) for part in self.parts)
        e_dot_f = float(np.vdot(mean.a, overlaps.a) + mean.c @ overlaps.c)
        rest = (y_square and y_square * sum(map(_label_square, self.parts))) - e_dot_f
        is_square = y_square > 0 and y_gain**2 <= 2 * y_square * f_gain
        return constant + (max(rest, 0) if is_square else rest)  # rounding can go below 0

    def is_converged(self, overlaps: Overlaps) -> bool:
        students = (self._student(part.component, overlaps)[0] for part in self.parts)
        return all(term.expansion.is_converged for student in students for term in student)

    def keeps_plateaus(self, overlaps: Overlaps, dim: int, is_whole: bool) -> bool:
        """Among classes or nodes the drift's first order may cancel, but a series' tail does not.

        It must then be small beside the square of a random overlap.
        """
        pieces = pieces_of(self.points.activation)
        if is_whole and sum(len(part.component.weights) for part in self.parts) == 1:
            return True
        students = (self._student(part.component, overlaps)[0] for part in self.parts)
        tail = max(term.expansion.tail for student in students for term in student)
        return not pieces.is_rough and tail * dim < _PLATEAU_ERROR

    def _student(self, component: Component, overlaps: Overlaps) -> tuple[list[Term], Array]:
        """A term for each piece of its activation, and the covariances of its fields."""
        factor = overlaps.R @ component.factor
        covariances = factor @ factor.T + component.spread**2 * overlaps.P
        means = overlaps.R @ component.means.T + overlaps.b[:, None]
        pieces = expanded_activation(self.points.activation, means, covariances.diagonal())
        weights = self.points.scale * overlaps.a
        return [Term(units, factor, size * weights, size) for size, units in pieces], covariances

    def _share(
        self, part: LabelledComponent, overlaps: Overlaps, gains: Gains, with_squares: bool
    ) -> Averages:
        """With e for the loss's negative gradient, δ = σ′ · (the student's weights)ᵀ e."""
        component = part.component
        weights = component.weights
        pieces, covariances = self._student(component, overlaps)
        factor = pieces[0].factor
        y_gain, f_gain = gains
        constant = y_gain * part.target - f_gain * overlaps.c
        terms = [(term, y_gain, factor @ term.factor.T) for term in part.teacher]
        terms += [(piece, -f_gain, covariances) for piece in pieces]
        delta = np.zeros((len(factor), len(weights)))
        curvature = np.zeros(len(factor))  # E[∂δ/∂u] through σ′ alone
        through_own = np.zeros(covariances.shape)  # and through the student's units
        along_normals = np.zeros(factor.shape)
        a = np.zeros(overlaps.a.shape)
        for piece in pieces:
            units = piece.expansion
            backward = constant @ piece.weights
            delta += backward[:, None] * units.mean(1)
            curvature += backward * (units.mean(2) @ weights)
            a += piece.size * np.outer(constant, units.mean(0) @ weights)
            for term, gain, cross in terms:
                values, slope_values, slopes, seconds = products(
                    units, term.expansion, cross, _ORDERS
                )
                coupling = gain * piece.weights.T @ term.weights
                delta += (coupling[:, None] @ slope_values)[:, 0]
                curvature += np.vecdot(coupling, seconds @ weights)
                gradient = coupling * (slopes @ weights)  # E[∂δ/∂u] through the term's units
                along_normals += gradient @ term.factor
                if term.factor is factor:
                    through_own += gradient
                a += piece.size * gain * term.weights @ (values @ weights).T
        c = constant * weights.sum()
        for term, gain, _ in terms:
            c += gain * term.weights @ term.expansion.mean(0) @ weights
        along_normals += curvature[:, None] * factor
        delta *= weights
        inside = delta @ component.means + along_normals @ component.factor.T
        feedback = component.spread**2 * (through_own + np.diag(curvature))
        squares: Any = 0
        if with_squares:
            squares = _squares(part, pieces[0], covariances, constant, gains)
        return Averages(inside, feedback, squares, delta.sum(axis=1), self.points.scale * a, c)


def _squares(
    part: LabelledComponent,
    student: Term,
    covariances: Array,
    constant: Array,
    gains: Gains,
) -> Array:
    """The constant in e and the label's noise count as two more units, of independent fields."""
    y_gain, f_gain = gains
    terms = [student, *part.teacher]
    factor = np.vstack([term.factor for term in terms])
    spreads = np.concatenate([term.expansion.spreads for term in terms])
    joint = factor @ factor.T
    joint[: len(covariances), : len(covariances)] = covariances
    correlations = np.pad(joint / np.outer(spreads, spreads), (0, 2))
    correlations[-1, -1] = 1
    weights = [-f_gain * student.weights, *(y_gain * t.weights for t in part.teacher)]
    noise = np.full_like(constant, y_gain * part.noise)
    coupling = student.weights.T @ np.column_stack([*weights, constant, noise])
    nodes = len(part.component.weights)
    series = [term.expansion.series[0] for term in terms]
    series.append(np.eye(2)[:, None].repeat(nodes, axis=1))
    squares = quartic_products(student.expansion.series[1], series, correlations, coupling)
    return part.component.spread**2 * squares @ part.component.weights


def _label_square(part: LabelledComponent) -> float:
    """Its share of E[y²]. Where there is a teacher, there is one output."""
    weights = part.component.weights
    square = part.target @ part.target * weights.sum() + part.noise**2
    for term in part.teacher:
        square += 2 * part.target[0] * term.weights[0] @ term.expansion.mean(0) @ weights
    for left, right in product(part.teacher, repeat=2):
        cross = left.factor @ right.factor.T
        (values,) = products(left.expansion, right.expansion, cross, [(0, 0)])
        square += left.weights[0] @ (values @ weights) @ right.weights[0]
    return float(square)


def sees_two_moments(reduced: ReducedTask, loss: NamedLoss) -> bool:
    """Whether the task's noise has a law of its own, of which only mean and variance matter."""
    task = plain_form(reduced.task)
    if not isinstance(task, Labelled) or task._class_labels is not None:
        return False
    return quadratic_of(loss) is not None and isinstance(task.noise, Model)


def parts_of(reduced: ReducedTask, loss: NamedLoss) -> list[LabelledComponent] | None:
    """None where the rule does not hold."""
    task = plain_form(reduced.task)
    is_labelled = isinstance(task, Labelled)
    if not quadratic_of(loss) or (is_labelled and (len(reduced.spreads) > 1 or loss.outputs)):
        return None
    teacher = units_of(task) if isinstance(task, Labelled) else []
    if teacher is None:
        return None
    on_latents = isinstance(task, Labelled) and task.on == "latents"
    mean, noise = task._noise.moments if isinstance(task, Labelled) else (0, 0)
    parts = []
    for component in components_of(reduced):
        terms = [_term(units, component, on_latents) for units in teacher]
        if not all(term.expansion.is_converged for term in terms):
            return None
        target = np.array([component.label + mean], float)
        if loss.outputs is not None:
            target = (np.arange(loss.outputs) == component.label).astype(float)
        parts.append(LabelledComponent(component, target, terms, noise))
    return parts


def _term(units: Units, component: Component, on_latents: bool) -> Term:
    """A Gaussian's latents are its first normals."""
    means, factor = component.means, component.factor
    if on_latents:
        means, factor = 0 * means, np.eye(*factor.shape)
    factor = units.rows @ factor
    means = units.rows @ means.T + units.biases[:, None]
    expansion = expanded_function(units.function, means, np.vecdot(factor, factor))
    return Term(expansion, factor, units.weights[None])
