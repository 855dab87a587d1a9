"""The ODE of one replica, with time counted in steps, and its solver."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hermfast.learners.engines.ode.averages import NO_TOTAL, Averages, Overlaps
from hermfast.learners.engines.ode.closed_forms import ErfRule
from hermfast.learners.engines.ode.pair_rule import PairRule
from hermfast.learners.engines.ode.quadrature import PointRule
from hermfast.learners.engines.ode.rules import AveragingRule
from hermfast.learners.engines.ode.schedule_table import Piece, ScheduleTable
from hermfast_kernels.scalar.training import OF_W, Training
from hermfast_kernels.types import Array

_LARGEST_IMPLICIT = 500  # unknowns; each costs an implicit solver one average for its Jacobian
_HELD_VALUES = 1 << 21  # of a segment's states
_SEGMENT_STEPS = 8, 512  # the least and the most of the solver's own steps
_DIVERGED = 1e12  # times the start's size, or 1
_DIVERGING = 1e3  # the same, if it also grows too fast for the solver
_SHIFT = 1e-8  # for the Jacobian, relative to the largest entry
_FIRST_STEP = 1e-3  # over the largest rate
_LEAST_STEPS = 8  # of the solver, where the rates change


class OdeState(NamedTuple):
    """The fields of ``Overlaps`` for the task's directions alone, and then what follows them."""

    R: Array
    P: Array
    b: Array
    a: Array
    c: Array
    others: Array  # (width, any): W's coordinates along further directions, which P includes
    log_total: Array = NO_TOTAL  # as in ``Overlaps``; the total itself would dwarf the rest

    @property
    def overlaps(self) -> Overlaps:
        return Overlaps(self.R, self.P, self.b, self.a, self.c, self.log_total)


class Packing:
    """An OdeState as one vector, in which entries that symmetry keeps equal stand once.

    Equal units stay equal under SGD, but a solver's rounding would separate them. ``same`` has, for
    each unit, the first that equals it.
    """

    def __init__(self, start: OdeState, same: Array) -> None:
        self.start = start
        ends = np.cumsum([part.size for part in start])
        self._parts = [
            (slice(end - part.size, end), part.shape) for part, end in zip(start, ends, strict=True)
        ]
        R, P, b, a, c, others, log_total = self._split(np.arange(ends[-1]))
        P = P[same][:, same]
        sources = R[same], np.minimum(P, P.T), b[same], a[:, same], c, others[same], log_total
        self._kept, self._places = np.unique(np.concatenate(sources, None), return_inverse=True)

    def pack(self, state: OdeState) -> Array:
        return np.concatenate(state, axis=None)[self._kept]

    def unpack(self, vector: Array) -> OdeState:
        return self._split(vector[self._places])

    def _split(self, values: Array) -> OdeState:
        return OdeState._make([values[span].reshape(shape) for span, shape in self._parts])


def rates_of(training: Training, dim: int) -> Array:
    """Five rates: of W, b, a and c, and the factor on E[δ δᵀ], which is lr² dim / batch_size."""
    return np.array([*training.rates, training.rates[OF_W] ** 2 * dim / training.batch_size])


class Segment(NamedTuple):
    """The solution from step ``origin`` of a phase, where it is ``vector``, to step ``end``."""

    origin: int
    vector: Array
    end: int
    times: tuple[float, ...] = ()  # at which the solver's steps end, counted from the origin
    interpolants: tuple[Callable[[float], Array], ...] = ()
    diverges: bool = False  # in the step after its end

    def at(self, step: float) -> Array:
        if step == self.origin:
            return self.vector
        time = min(float(step - self.origin), self.times[-1])
        return self.interpolants[bisect.bisect_left(self.times, time)](time)

    def steps(self) -> list[int]:
        """Those at which the solver's steps end."""
        return sorted({min(self.origin + math.floor(time), self.end) for time in self.times})


@dataclass
class Flow:
    """Solves a segment at a time: a fixed number of the solver's steps, or up to a piece's end.

    So the values do not depend on where they are read, and a run can resume at a segment's origin.
    """

    rule: AveragingRule
    coarse: PointRule  # for checks and the Jacobian, which need less accuracy
    training: Training
    dim: int
    table: ScheduleTable
    packing: Packing

    def __post_init__(self) -> None:
        self.rates = rates_of(self.training, self.dim)
        self.first_segment = Segment(0, self.packing.pack(self.packing.start), 0)
        self._size = np.abs(self.first_segment.vector).max(initial=1)

    @np.errstate(all="ignore")  # a trial step may overflow
    def next_segment(
        self, last: Segment, on_progress: Callable[[int], None] = lambda _: None
    ) -> Segment:
        origin = end = last.end
        vector = last.at(origin)
        piece = self.table.piece_at(origin)
        solver = self._solver(piece, origin, vector)
        count = np.clip(_HELD_VALUES // len(vector), *_SEGMENT_STEPS)
        times: list[float] = []
        interpolants = []
        diverges = False
        while end < min(piece.end, self.table.steps) and (len(times) < count or end == origin):
            if diverges := not self._step(solver, origin):
                break
            times.append(solver.t)
            interpolants.append(solver.dense_output())
            end = piece.end if solver.status == "finished" else origin + math.floor(solver.t)
            on_progress(end)
        return Segment(origin, vector, end, tuple(times), tuple(interpolants), diverges)

    def _step(self, solver: Any, origin: int) -> bool:
        """False if the solution diverges."""
        before = solver.t
        size = np.abs(solver.y).max() / self._size
        message = solver.step()
        if solver.status != "failed" and solver.t > before and np.isfinite(solver.y).all():
            return np.abs(solver.y).max() < _DIVERGED * self._size
        if size > _DIVERGING:
            return False
        raise RuntimeError(
            f"the ODE's solver failed {origin + math.floor(before):,} steps into this run, though "
            f"the network has not diverged ({message or 'it found no finite step'}); use "
            'engine="overlap"'
        )

    def _solver(self, piece: Piece, origin: int, vector: Array) -> Any:
        from scipy.integrate import LSODA, RK45

        def derivative(time: float, vector: Array) -> Array:
            state = self.packing.unpack(vector)
            rates = self.rates * piece.factors_at(origin, time)
            return self._velocity(state, self.rule.averages(state.overlaps), rates)

        def jacobian(time: float, vector: Array) -> Array:
            return self._jacobian(vector, self.rates * piece.factors_at(origin, time))

        length = float(piece.end - origin)
        longest = length / _LEAST_STEPS if len(piece.coefficients) > 1 else length
        fastest = (self.rates * piece.peaks).max()
        options = {
            "rtol": self._tolerance(),
            "atol": self._tolerance() / 10,
            "first_step": min(_FIRST_STEP / fastest, longest) if fastest else longest,
            "max_step": longest,
        }
        if len(vector) <= _LARGEST_IMPLICIT:
            return LSODA(derivative, 0.0, vector.copy(), length, jac=jacobian, **options)
        return RK45(derivative, 0.0, vector.copy(), length, **options)

    def _tolerance(self) -> float:
        """Far below the start's overlaps, since differences of their size end a plateau."""
        most = 1e-9 if isinstance(self.rule, ErfRule) else 1e-5  # closed forms cost little
        if isinstance(self.rule, PointRule):  # whose own error is larger
            return most
        overlap = min(self.dim**-0.5, np.abs(self.packing.start.R).max() or 1)
        return float(np.clip(1e-4 * overlap, 1e-12, most))

    def _velocity(self, state: OdeState, mean: Averages, rates: Array) -> Array:
        """The mean change in a step, to first order in each of the five rates; packed."""
        R, P, b, a, c, others, log_total = state
        lr_w, lr_b, lr_a, lr_c, noise_rate = rates.tolist()
        decay_w, decay_b, decay_a, decay_c = self.training.decays
        dR = lr_w * (mean.inside - decay_w * R)
        growth = lr_w * mean.feedback  # of W along any direction but the task's
        growth.flat[:: len(P) + 1] -= lr_w * decay_w
        noise = noise_rate * mean.squares
        if self.training.spherical:
            lengthening = np.vecdot(R, dR) + np.vecdot(growth, P) + noise.diagonal() / 2
            shrink = lengthening / (np.vecdot(R, R) + P.diagonal())
            dR -= shrink[:, None] * R
            growth -= np.diag(shrink)
        half = growth @ P
        db = lr_b * (mean.b - decay_b * b)
        da = lr_a * (mean.a - decay_a * a)
        dc = lr_c * (mean.c - decay_c * c)
        dP = half + half.T + noise
        dlog_total = mean.squared_norm * np.exp(-log_total)
        return self.packing.pack(OdeState(dR, dP, db, da, dc, growth @ others, dlog_total))

    def _jacobian(self, vector: Array, rates: Array) -> Array:
        """LSODA's own would move each entry by a share of itself, and so see rounding near 0."""
        rule = self.rule
        if isinstance(rule, PairRule):
            rule = rule._replace(points=self.coarse)
        state = self.packing.unpack(vector)
        mean = rule.averages(state.overlaps)
        # The averages need not be taken again for a frozen parameter, nor for ``others``.
        part_rates = self.rates[OF_W], *self.rates[:-1], 0, 1
        is_trained = self.packing.pack(OdeState._make(map(np.full_like, state, part_rates))) > 0
        shift = _SHIFT * np.abs(vector).max() or _SHIFT
        columns = []
        for move, trained in zip(shift * np.eye(len(vector)), is_trained, strict=True):
            moved = self.packing.unpack(vector + move)
            moved_mean = rule.averages(moved.overlaps) if trained else mean
            columns.append(self._velocity(moved, moved_mean, rates))
        return (np.array(columns) - self._velocity(state, mean, rates)).T / shift
