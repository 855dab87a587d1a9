"""A teacher as a weighted sum of functions of one field each, where it can be written so."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from hermfast.formulas import FormulaError
from hermfast.formulas.activations import checked_activation
from hermfast.formulas.pieces import pieces_of
from hermfast.learners.engines.ode.pairs import Function
from hermfast.models.functions import LinkFormula, Own
from hermfast.models.tasks.labelled import Labelled
from hermfast.models.tasks.multi_index import MultiIndex, Products
from hermfast_kernels.types import Array

_MOST_RIDGES = 4096  # for one product of polynomials
_SCAN = np.linspace(-12, 12, 24_000)  # for the sign's changes, in units of the inputs' size


class Units(NamedTuple):
    """Σ_n weights[n] · function(rows[n] · x + biases[n])."""

    function: Function
    rows: Array
    biases: Array
    weights: Array


def units_of(task: Labelled) -> list[Units] | None:
    """Their sum is the label without its noise. None if there is no such sum."""
    teacher = task.teacher
    rows = task._teacher.basis
    if task._outputs is not None:
        return None
    if task.sign:
        has_one_field = min(rows.shape) == 1
        return _sign_units(task) if has_one_field and not task.noise else None
    if not isinstance(teacher, MultiIndex):
        if not teacher._head.is_two_layer():
            return None
        weights = teacher.scale * teacher.a.astype(float)
        hidden = _of_activation(teacher.activation, rows, teacher.b.astype(float), weights)
        return [*hidden, _constant(float(teacher.c), rows)]
    link = teacher._link
    if isinstance(link, Own):
        if len(rows) > 1:
            return None
        if isinstance(link, LinkFormula):
            with suppress(FormulaError):  # not every link would do as an activation
                activation = checked_activation(re.sub(r"\bz1\b", "h", str(link.given)))
                return _of_activation(activation, rows, np.zeros(1), np.ones(1))
        return [_unweighted(lambda h: link(h.reshape(-1, 1)).reshape(h.shape), rows)]
    if isinstance(link, Products):
        counts = (math.prod(n + 1 for n in degrees) for degrees in link.terms)
        return list(_ridges(link.terms, rows)) if max(counts) <= _MOST_RIDGES else None
    groups = zip(link.functions, np.split(rows, len(link.functions)), strict=True)
    return [
        units
        for function, own in groups
        for units in _of_activation(function.given, own, np.zeros(len(own)), np.ones(len(own)))
    ]


def _of_activation(given: Any, rows: Array, biases: Array, weights: Array) -> list[Units]:
    activation = given if isinstance(given, str) else tuple(given)
    if activation == "abs":
        return [Units("relu", side * rows, side * biases, weights) for side in (1, -1)]
    if activation == "sign":
        return [Units("step", rows, biases, 2 * weights), _constant(-weights.sum(), rows)]
    pieces = pieces_of(activation)
    kinks = [Units("relu", rows, biases - t, size * weights) for t, size in pieces.kinks]
    jumps = [Units("step", rows, biases - t, size * weights) for t, size in pieces.jumps]
    smooth = [Units(activation, rows, biases, weights)] if pieces.has_smooth_part else []
    return [*smooth, *kinks, *jumps]


def _unweighted(function: Function, rows: Array) -> Units:
    return Units(function, rows, np.zeros(len(rows)), np.ones(len(rows)))


def _constant(value: float, rows: Array) -> Units:
    return _unweighted((value,), 0 * rows[:1])


def _ridges(terms: dict[tuple[int, ...], float], rows: Array) -> Iterator[Units]:
    """By polarisation: a product of degree k is a finite difference of |t|^k He_k(t·z / |t|)."""
    for degrees, coefficient in terms.items():
        degree = sum(degrees)
        if degree == 0:
            yield _constant(coefficient, rows)
            continue
        corners = np.array(list(product(*(range(n + 1) for n in degrees))))
        counts = [math.prod(map(math.comb, degrees, corner)) for corner in corners.tolist()]
        t = np.divide(degrees, 2) - corners
        lengths = np.linalg.norm(t, axis=1)
        weights = (-1) ** corners.sum(axis=1) * lengths**degree * counts / math.factorial(degree)
        kept = lengths > 0
        directions = t[kept] / lengths[kept, None]
        ridges = _unweighted(tuple(np.eye(degree + 1)[-1]), directions @ rows)
        yield ridges._replace(weights=coefficient * weights[kept])


def _sign_units(task: Labelled) -> list[Units]:
    """The sign of a function of one field is a sum of steps, at the places where it changes."""
    rows = task._teacher.basis
    direction = np.linalg.svd(rows, full_matrices=False)[2][:1]

    def signs(places: Array) -> Array:
        return task._read_off(task._teacher._of_tile(places[:, None] * direction)).astype(float)

    size = np.linalg.norm(task.inputs.mean()) + np.sqrt(np.trace(task.inputs.cov()))
    places = max(size, 1) * _SCAN
    scanned = signs(places)
    (changes,) = np.nonzero(np.diff(scanned))
    if not len(changes):
        return [_constant(scanned[0], rows)]
    low, high = places[changes], places[changes + 1]
    for _ in range(50):
        middle = (low + high) / 2
        is_before = signs(middle) == scanned[changes]
        low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
    steps = Units("step", direction.repeat(len(low), axis=0), -low, np.diff(scanned)[changes])
    return [steps, _constant(scanned[0], rows)]
