"""The ODE's averages for the squared and the correlation loss, as sums over pairs of units.

The loss's negative gradient is then linear in the units of the student and of the teacher. Given
the node of a ``Component`` their fields u are Gaussian, so Stein's lemma gives
E[δ xᵀ] = E[δ] E[x]ᵀ + E[∂δ/∂u] Cov(u, x), in which only pairs of units meet.
"""

from typing import Any, NamedTuple

import numpy as np

from hermfast._core.losses import NamedLoss
from hermfast.learners.engines.ode.averages import Averages, Overlaps
from hermfast.learners.engines.ode.components import Component, components_of
from hermfast.learners.engines.ode.pairs import (
    Expansion,
    degree_of,
    expanded_activation,
    expanded_function,
    kinked,
    products,
    quartic_products,
)
from hermfast.learners.engines.ode.quadrature import PointRule
from hermfast.learners.engines.ode.teacher_units import Units, units_of
from hermfast.models.reductions.task import ReducedTask, plain_form
from hermfast.models.tasks.labelled import Labelled
from hermfast_kernels.types import Array

# The negative gradient of each of these losses is of_label · y − of_output · f.
_GAINS = {"squared": (2, 2), "correlation": (1, 0)}
_MOST_WORK = 4e9  # of the exact squares, which is some tens of milliseconds
_ORDERS = (0, 0), (1, 0), (1, 1), (2, 0)


class Term(NamedTuple):
    """Some units of the teacher or of the student, on one component."""

    expansion: Expansion
    factor: Array  # (units, normals): how their fields depend on the component's normals
    weights: Array  # (outputs, units)

    def mean(self) -> Array:
        """Of their weighted sum, (outputs, nodes)."""
        return self.weights @ self.expansion.mean(0)


class Part(NamedTuple):
    """A component, on which the label is ``target`` plus the sum of the ``teacher``, and noise."""

    component: Component
    target: Array  # (outputs,)
    teacher: list[Term]
    degrees: list[Any]  # of the teacher's terms; None for one that is no polynomial
    noise: float


class PairRule(NamedTuple):
    parts: list[Part]
    points: PointRule  # for E[δ δᵀ], in which four units meet, and which does not move R

    def averages(self, overlaps: Overlaps) -> Averages:
        shares = [self._share(part, overlaps) for part in self.parts]
        sums: list[Any] = list(map(sum, zip(*shares, strict=True)))
        inside, feedback, b, a, c = sums
        if self.has_exact_squares():
            squares: Any = sum(self._squares(part, overlaps) for part in self.parts)
        else:
            squares = self.points.squares(overlaps)
        return Averages(inside, feedback, squares, b, a, c)

    def has_exact_squares(self) -> bool:
        """Whether all units are polynomials, whose tails points miss, and few enough for sums."""
        degrees: list[Any] = [degree_of(self.points.activation), *self.parts[0].degrees]
        if None in degrees:
            return False
        width = len(self.points.points.x) - self.parts[0].component.means.shape[1]
        units = width + sum(len(term.factor) for term in self.parts[0].teacher)
        nodes = sum(len(part.component.weights) for part in self.parts)
        return nodes * (width * units) ** 2 * (max(degrees) + 2) ** 6 < _MOST_WORK

    def mean_loss(self, overlaps: Overlaps) -> float:
        label_square = cross = output_square = 0.0
        for part in self.parts:
            student, covariances = self._student(part.component, overlaps)
            weights = part.component.weights
            label = _Sum(part.target, part.teacher)
            output = _Sum(overlaps.c, [student])
            label_square += _mean_product(label, label, weights) + part.noise**2
            cross += _mean_product(output, label, weights)
            output_square += _mean_product(output, output, weights, covariances)
        if self.points.loss.name == "correlation":
            return 1 - cross
        return max(label_square - 2 * cross + output_square, 0)  # rounding can take it below 0

    def is_accurate(self, overlaps: Overlaps) -> bool:
        students = (self._student(part.component, overlaps)[0] for part in self.parts)
        return all(student.expansion.is_converged for student in students)

    def _student(self, component: Component, overlaps: Overlaps) -> tuple[Term, Array]:
        """With the covariances of its fields."""
        factor = overlaps.R @ component.factor
        covariances = factor @ factor.T + component.spread**2 * overlaps.P
        means = overlaps.R @ component.means.T + overlaps.b[:, None]
        expansion = expanded_activation(self.points.activation, means, covariances.diagonal())
        return Term(expansion, factor, self.points.scale * overlaps.a), covariances

    def _share(self, part: Part, overlaps: Overlaps) -> tuple[Array, ...]:
        """With e for the loss's negative gradient, δ = σ′ · (the student's weights)ᵀ e."""
        component = part.component
        weights = component.weights
        student, covariances = self._student(component, overlaps)
        units = student.expansion
        of_label, of_output = _GAINS[self.points.loss.name]
        constant = of_label * part.target - of_output * overlaps.c
        backward = constant @ student.weights
        delta = backward[:, None] * units.mean(1)  # (width, nodes)
        curvature = backward * (units.mean(2) @ weights)  # E[∂δ/∂u] through σ′ alone
        a = np.outer(constant, units.mean(0) @ weights)
        c = constant * weights.sum()
        along_normals = np.zeros(student.factor.shape)
        terms = [(term, of_label, student.factor @ term.factor.T) for term in part.teacher]
        for term, gain, cross in [*terms, (student, -of_output, covariances)]:
            values, slope_values, slopes, bends = products(units, term.expansion, cross, _ORDERS)
            coupling = gain * student.weights.T @ term.weights
            delta += (coupling[:, None] @ slope_values)[:, 0]
            curvature += np.vecdot(coupling, bends @ weights)
            gradient = coupling * (slopes @ weights)  # E[∂δ/∂u] through the term's units
            along_normals += gradient @ term.factor
            a += gain * term.weights @ (values @ weights).T
            c += gain * term.mean() @ weights
        along_normals += curvature[:, None] * student.factor
        delta *= weights
        inside = delta @ component.means + along_normals @ component.factor.T
        feedback = component.spread**2 * (gradient + np.diag(curvature))  # the student came last
        return inside, feedback, delta.sum(axis=1), self.points.scale * a, c

    def _squares(self, part: Part, overlaps: Overlaps) -> Array:
        """The constant and the label's noise count as two more units, of independent fields."""
        student, covariances = self._student(part.component, overlaps)
        of_label, of_output = _GAINS[self.points.loss.name]
        terms = [student, *part.teacher]
        factor = np.vstack([term.factor for term in terms])
        spreads = np.concatenate([term.expansion.spreads for term in terms])
        joint = factor @ factor.T
        joint[: len(covariances), : len(covariances)] = covariances
        correlations = np.pad(joint / np.outer(spreads, spreads), (0, 2))
        correlations[-1, -1] = 1
        weights = [-of_output * student.weights, *(of_label * t.weights for t in part.teacher)]
        constant = of_label * part.target - of_output * overlaps.c
        noise = np.full_like(constant, of_label * part.noise)
        coupling = student.weights.T @ np.column_stack([*weights, constant, noise])
        nodes = len(part.component.weights)
        series = [term.expansion.series[0] for term in terms]
        series.append(np.eye(2)[:, None].repeat(nodes, axis=1))
        squares = quartic_products(student.expansion.series[1], series, correlations, coupling)
        return part.component.spread**2 * squares @ part.component.weights


class _Sum(NamedTuple):
    constant: Array  # (outputs,)
    terms: list[Term]


def _mean_product(
    left: _Sum, right: _Sum, weights: Array, covariances: Array | None = None
) -> float:
    """E[left · right]. Unless their covariances are given, the fields share only the normals."""
    total = left.constant @ right.constant * weights.sum()
    for one, other in ((left, right), (right, left)):
        total += sum(one.constant @ term.mean() @ weights for term in other.terms)
    for first in left.terms:
        for second in right.terms:
            cross = first.factor @ second.factor.T if covariances is None else covariances
            (values,) = products(first.expansion, second.expansion, cross, [(0, 0)])
            total += (first.weights.T @ second.weights * (values @ weights)).sum()
    return float(total)


def parts_of(reduced: ReducedTask, loss: NamedLoss) -> list[Part] | None:
    """None where the rule does not hold."""
    task = plain_form(reduced.task)
    is_labelled = isinstance(task, Labelled)
    if loss.name not in _GAINS or (is_labelled and (len(reduced.spreads) > 1 or loss.outputs)):
        return None
    teacher = units_of(task) if isinstance(task, Labelled) else []
    if teacher is None:
        return None
    on_latents = isinstance(task, Labelled) and task.on == "latents"
    noise = task.noise if isinstance(task, Labelled) else 0
    parts = []
    for component in components_of(reduced):
        terms = [_term(units, component, on_latents) for units in teacher]
        if not all(term.expansion.is_converged for term in terms):
            return None
        target = np.array([component.label], float)
        if loss.outputs is not None:
            target = (np.arange(loss.outputs) == component.label).astype(float)
        parts.append(Part(component, target, terms, [units.degree for units in teacher], noise))
    return parts


def _term(units: Units, component: Component, on_latents: bool) -> Term:
    """A Gaussian's latents are its first normals."""
    means, factor = component.means, component.factor
    if on_latents:
        means, factor = 0 * means, np.eye(*factor.shape)
    factor = units.rows @ factor
    fields = units.rows @ means.T + units.biases[:, None], np.vecdot(factor, factor)
    if isinstance(units.function, int):
        expansion = kinked(units.function, *fields)
    else:
        expansion = expanded_function(units.function, units.degree, *fields)
    return Term(expansion, factor, units.weights[None])
