"""The ODE of one replica, with time counted in steps, and its solution."""

import bisect
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hermfast.learners.engines.ode.averages import Averages, Overlaps, Rule
from hermfast.learners.engines.ode.schedule_table import Stretch, Timetable
from hermfast_kernels.scalar.training import OF_W, Training
from hermfast_kernels.types import Array

_LARGEST_IMPLICIT = 500  # unknowns; each costs an implicit solver one average for its Jacobian
_HELD_VALUES = 1 << 21  # of a leg's states
_LEG_STEPS = 8, 512  # the least and the most of the solver's own steps
_BLOWN_UP = 1e12  # times the start's size, or 1
_BLOWING_UP = 1e3  # the same, if it also grows too fast for the solver
_SHIFT = 1e-8  # for the Jacobian, next to the largest entry
_FIRST_STEP = 1e-3  # over the largest rate
_LEAST_STEPS = 8  # of the solver, where the rates change


class State(NamedTuple):
    """The fields of ``Overlaps`` for the task's directions alone, and then what follows them."""

    R: Array
    P: Array
    b: Array
    a: Array
    c: Array
    others: Array  # (width, any): W's coordinates along further directions, which P includes

    @property
    def overlaps(self) -> Overlaps:
        return Overlaps._make(self[:-1])


class Packing:
    """A State as one vector, in which entries that symmetry keeps equal stand once.

    Equal units stay equal under SGD, and a solver's rounding would part them. ``same`` has, for
    each unit, the first that equals it.
    """

    def __init__(self, start: State, same: Array) -> None:
        ends = np.cumsum([part.size for part in start])
        self._parts = [
            (slice(end - part.size, end), part.shape) for part, end in zip(start, ends, strict=True)
        ]
        R, P, b, a, c, others = self._split(np.arange(ends[-1]))
        P = P[same][:, same]
        standing = State(R[same], np.minimum(P, P.T), b[same], a[:, same], c, others[same])
        self._kept, self._places = np.unique(_joined(standing), return_inverse=True)

    def packed(self, state: State) -> Array:
        return _joined(state)[self._kept]

    def unpacked(self, vector: Array) -> State:
        return self._split(vector[self._places])

    def filled(self, values: Sequence[float]) -> Array:
        """The vector with one value for each part of the State."""
        return np.repeat(values, [math.prod(shape) for _, shape in self._parts])[self._kept]

    def _split(self, values: Array) -> State:
        return State._make([values[span].reshape(shape) for span, shape in self._parts])


def _joined(state: State) -> Array:
    return np.concatenate(state, axis=None)


def five_rates(training: Training, dim: int) -> Array:
    """Those of W, b, a and c, and then the gain of E[δ δᵀ], which is lr² dim / batch_size."""
    return np.array([*training.rates, training.rates[OF_W] ** 2 * dim / training.batch_size])


def velocity(state: State, mean: Averages, rates: Array, training: Training) -> State:
    """The mean change in a step, to first order in each of the five rates."""
    R, P, b, a, c, others = state
    of_w, of_b, of_a, of_c, of_squares = rates.tolist()
    decay, decay_b, decay_a, decay_c = training.decays
    dR = of_w * (mean.inside - decay * R)
    growth = of_w * mean.feedback  # of W along any direction but the task's
    growth.flat[:: len(P) + 1] -= of_w * decay
    noise = of_squares * mean.squares
    if training.spherical:
        lengthening = np.vecdot(R, dR) + np.vecdot(growth, P) + noise.diagonal() / 2
        shrink = lengthening / (np.vecdot(R, R) + P.diagonal())
        dR -= shrink[:, None] * R
        growth -= np.diag(shrink)
    half = growth @ P
    return State(
        dR,
        half + half.T + noise,
        of_b * (mean.b - decay_b * b),
        of_a * (mean.a - decay_a * a),
        of_c * (mean.c - decay_c * c),
        growth @ others,
    )


class Leg(NamedTuple):
    """The solution from step ``origin`` of a phase to step ``reach``."""

    origin: int
    vector: Array
    reach: int
    ends: tuple[float, ...] = ()  # of the solver's steps, from the origin
    interpolants: tuple[Callable[[float], Array], ...] = ()
    diverges: bool = False  # in the step after its reach

    def at(self, step: float) -> Array:
        if step == self.origin:
            return self.vector
        time = min(float(step - self.origin), self.ends[-1])
        return self.interpolants[bisect.bisect_left(self.ends, time)](time)

    def steps(self) -> list[int]:
        """Those at which the solver's steps end."""
        return sorted({min(self.origin + math.floor(end), self.reach) for end in self.ends})


class Flow:
    """Solves a *leg* at a time: a fixed number of the solver's steps, or up to a stretch's end.

    So where it is asked for values has no effect on them, and a leg's start is all its state.
    """

    def __init__(
        self,
        rule: Rule,
        rough: Rule,
        training: Training,
        dim: int,
        timetable: Timetable,
        start: State,
        same_units: Array,
        tolerance: float,
    ) -> None:
        """``rough`` gives the Jacobian, which needs less accuracy."""
        self.rule = rule
        self._rough = rough
        self.training = training
        self.rates = five_rates(training, dim)
        self.timetable = timetable
        self.packing = Packing(start, same_units)
        self.first_leg = Leg(0, self.packing.packed(start), 0)
        self._tolerance = tolerance
        self._size = max(1, np.abs(self.first_leg.vector).max())

    @np.errstate(all="ignore")  # a trial step may overflow
    def next_leg(self, last: Leg, on_reach: Callable[[int], None] = lambda _: None) -> Leg:
        origin = last.reach
        vector = last.at(origin)
        stretch = self.timetable.stretch_at(origin)
        solver = self._solver(stretch, origin, vector)
        count = np.clip(_HELD_VALUES // len(vector), *_LEG_STEPS)
        ends: list[float] = []
        interpolants = []
        reach = origin
        diverges = False
        while reach < min(stretch.end, self.timetable.steps):
            if len(ends) >= count and reach > origin:
                break
            if diverges := not self._step(solver, origin):
                break
            ends.append(solver.t)
            interpolants.append(solver.dense_output())
            reach = stretch.end if solver.status == "finished" else origin + math.floor(solver.t)
            on_reach(reach)
        return Leg(origin, vector, reach, tuple(ends), tuple(interpolants), diverges)

    def _step(self, solver: Any, origin: int) -> bool:
        """False if the solution blows up."""
        before = solver.t
        size = np.abs(solver.y).max() / self._size
        message = solver.step()
        if solver.status != "failed" and solver.t > before and np.isfinite(solver.y).all():
            return np.abs(solver.y).max() < _BLOWN_UP * self._size
        if size > _BLOWING_UP:
            return False
        raise RuntimeError(
            f"the ODE's solver failed {origin + math.floor(before):,} steps into this run, though "
            f"the network has not diverged ({message or 'it found no finite step'}); use "
            'engine="overlap"'
        )

    def _solver(self, stretch: Stretch, origin: int, vector: Array) -> Any:
        from scipy.integrate import LSODA, RK45

        length = float(stretch.end - origin)
        longest = length / _LEAST_STEPS if len(stretch.coefficients) > 1 else length
        fastest = (self.rates * stretch.peaks).max()
        options = {
            "rtol": self._tolerance,
            "atol": self._tolerance / 10,
            "first_step": min(_FIRST_STEP / fastest, longest) if fastest else longest,
            "max_step": longest,
        }
        problem = partial(self._derivative, stretch, origin), 0.0, vector.copy(), length
        if len(vector) <= _LARGEST_IMPLICIT:
            return LSODA(*problem, jac=partial(self._jacobian, stretch, origin), **options)
        return RK45(*problem, **options)

    def _derivative(
        self,
        stretch: Stretch,
        origin: int,
        time: float,
        vector: Array,
        mean: Averages | None = None,
    ) -> Array:
        state = self.packing.unpacked(vector)
        rates = self.rates * stretch.factors_at(origin, time)
        mean = mean or self.rule.averages(state.overlaps)
        return self.packing.packed(velocity(state, mean, rates, self.training))

    def _jacobian(self, stretch: Stretch, origin: int, time: float, vector: Array) -> Array:
        """LSODA's own would move each entry by a share of itself, and so see rounding near 0."""

        def derivative(vector: Array, mean: Averages | None) -> Array:
            mean = mean or self._rough.averages(self.packing.unpacked(vector).overlaps)
            return self._derivative(stretch, origin, time, vector, mean)

        mean = self._rough.averages(self.packing.unpacked(vector).overlaps)
        of_w, of_b, of_a, of_c, _ = self.rates
        # The other entries stay fixed, or have no effect on the averages.
        matters = self.packing.filled([of_w, of_w, of_b, of_a, of_c, 0]) > 0
        shift = _SHIFT * np.abs(vector).max() or _SHIFT
        moves = zip(shift * np.eye(len(vector)), matters, strict=True)
        moved = [derivative(vector + move, None if anew else mean) for move, anew in moves]
        return (np.array(moved) - derivative(vector, mean)).T / shift
