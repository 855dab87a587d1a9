"""The ODE of one replica, with time counted in steps, and its solution."""

import bisect
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hermfast.learners.network.reduced.averages import Overlaps, Rule
from hermfast.learners.network.reduced.layer import first_equal
from hermfast.learners.network.reduced.timetable import Timetable
from hermfast_kernels.scalar.training import Training
from hermfast_kernels.types import Array

_LARGEST_IMPLICIT = 200  # unknowns; each costs an implicit solver one average for its Jacobian
_HELD_VALUES = 1 << 21  # of a leg's states
_LEG_STEPS = 8, 512  # the least and the most of the solver's own steps
_BLOWN_UP = 1e12  # times the start's size, or 1
_SHIFT = 1e-8  # for the Jacobian, next to the largest entry
_FIRST_STEP = 1e-3  # over the largest rate


class Packing:
    """Overlaps as one vector, in which entries that symmetry keeps equal stand once.

    Equal units stay equal under SGD, and a solver's rounding would part them.
    """

    def __init__(self, start: Overlaps, W: Array) -> None:
        ends = np.cumsum([part.size for part in start])
        self._parts = [
            (slice(end - part.size, end), part.shape) for part, end in zip(start, ends, strict=True)
        ]
        R, P, b, a, c = self._split(np.arange(ends[-1]))
        same = first_equal(np.column_stack([W, start.b, start.a.T]))
        P = P[same][:, same]
        standing = _joined(Overlaps(R[same], np.minimum(P, P.T), b[same], a[:, same], c))
        self._kept, self._places = np.unique(standing, return_inverse=True)
        self.same_units = same

    def packed(self, overlaps: Overlaps) -> Array:
        return _joined(overlaps)[self._kept]

    def unpacked(self, vector: Array) -> Overlaps:
        return self._split(vector[self._places])

    def _split(self, values: Array) -> Overlaps:
        return Overlaps._make([values[span].reshape(shape) for span, shape in self._parts])


def _joined(overlaps: Overlaps) -> Array:
    return np.concatenate(overlaps, axis=None)


def velocity(overlaps: Overlaps, rule: Rule, training: Training, rates: Any, dim: int) -> Overlaps:
    """The mean change in a step, to first order in the rates and in rate² · dim."""
    R, P, b, a, c = overlaps
    of_w, of_b, of_a, of_c = rates
    mean = rule.averages(overlaps)
    decay = training.decay
    half = of_w * (mean.outside - decay * P)
    dR = of_w * (mean.inside - decay * R)
    dP = half + half.T + of_w**2 * dim / training.batch_size * mean.squares
    if training.spherical:
        growth = (R * dR).sum(axis=1) + np.diagonal(dP) / 2
        shrink = (growth / ((R * R).sum(axis=1) + np.diagonal(P)))[:, None]
        dR -= shrink * R
        dP -= (shrink + shrink.T) * P
    return Overlaps(
        dR,
        dP,
        of_b * (mean.b - decay * b),
        of_a * (mean.a - decay * a),
        of_c * (mean.c - decay * c),
    )


class Accuracy(NamedTuple):
    rtol: float
    atol: float
    is_smooth: bool  # so that an implicit solver can take long steps


class Flow:
    """Solves a *leg* at a time: a fixed number of the solver's steps, or up to a jump in a rate.

    So where it is asked for values has no effect on them, and a leg's start is all its state.
    """

    def __init__(
        self,
        packing: Packing,
        rule: Rule,
        accuracy: Accuracy,
        training: Training,
        timetable: Timetable,
        dim: int,
        start: Overlaps,
    ) -> None:
        self.packing = packing
        self.rule = rule
        self._accuracy = accuracy
        self._training = training
        self._timetable = timetable
        self._dim = dim
        vector = packing.packed(start)
        self._limit = _BLOWN_UP * max(1, np.abs(vector).max())
        self.restart(0.0, vector)

    def restart(self, time: float, vector: Array) -> None:
        """Begin a leg, ``time`` steps into the phase."""
        self.time = time
        self.vector = vector
        self.diverged_at = math.inf
        self._ends: list[float] = []
        self._interpolants: list[Callable[[float], Array]] = []
        self._last = vector

    @property
    def reach(self) -> float:
        """The time up to which it is solved."""
        return self._ends[-1] if self._ends else self.time

    def at(self, time: float) -> Overlaps:
        """For a time in the current leg."""
        if time == self.time:
            return self.packing.unpacked(self.vector)
        return self.packing.unpacked(self._interpolants[bisect.bisect_left(self._ends, time)](time))

    @np.errstate(all="ignore")  # a trial step may overflow
    def solve_leg(self, on_reach: Callable[[float], None]) -> None:
        if self._ends:
            self.restart(self._ends[-1], self._last)
        solver = self._solver()
        for _ in range(np.clip(_HELD_VALUES // len(self.vector), *_LEG_STEPS)):
            before = solver.t
            solver.step()
            if solver.t == before or not np.abs(solver.y).max() < self._limit:
                self.diverged_at = before
                return
            self._ends.append(solver.t)
            self._interpolants.append(solver.dense_output())
            self._last = solver.y.copy()
            on_reach(solver.t)
            if solver.status == "finished" or solver.t >= self._timetable.steps:
                return

    def _solver(self) -> Any:
        from scipy.integrate import LSODA, RK45

        stretch = self._timetable.stretch_at(self.time)

        def derivative(time: float, vector: Array) -> Array:
            overlaps = self.packing.unpacked(vector)
            rates = stretch.rates_at(time)
            return self.packing.packed(
                velocity(overlaps, self.rule, self._training, rates, self._dim)
            )

        rtol, atol, is_smooth = self._accuracy
        first_step = min(_FIRST_STEP / (max(self._training.rates) or 1), stretch.end - self.time)
        limits = {"first_step": first_step, "max_step": self._timetable.longest_step}
        problem = derivative, self.time, self.vector.copy(), stretch.end
        if is_smooth and len(self.vector) <= _LARGEST_IMPLICIT:
            return LSODA(
                *problem, rtol=rtol, atol=atol, jac=partial(_jacobian, derivative), **limits
            )
        return RK45(*problem, rtol=rtol, atol=atol, **limits)


def _jacobian(derivative: Callable[[float, Array], Array], time: float, vector: Array) -> Array:
    """LSODA's own would move each entry by a share of itself, and so see rounding near 0."""
    shift = _SHIFT * np.abs(vector).max() or _SHIFT
    moved = [derivative(time, vector + move) for move in shift * np.eye(len(vector))]
    return (np.array(moved) - derivative(time, vector)).T / shift
