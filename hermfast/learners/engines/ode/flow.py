"""The ODE of one replica, with time counted in steps, and its solver."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hermfast.learners.engines.ode.averages import Averages
from hermfast.learners.engines.ode.closed_forms import ErfRule
from hermfast.learners.engines.ode.pair_rule import PairRule
from hermfast.learners.engines.ode.quadrature import PointRule
from hermfast.learners.engines.ode.rules import AveragingRule
from hermfast.learners.engines.ode.schedule_table import Piece, ScheduleTable
from hermfast.learners.engines.ode.segments import DIVERGED, Distinct, Packing, Segment, numbered
from hermfast.learners.engines.ode.shells import OdeState, Shells, Sums, rates_of
from hermfast_kernels.scalar.training import OF_W, Training
from hermfast_kernels.types import Array

# Beyond these an implicit solver costs more than it saves: unknowns of one shell, each of which
# takes an average for the Jacobian; and the Jacobian's entries that couple several.
_LARGEST_IMPLICIT = 500
_LARGEST_COUPLING = 1 << 25
_HELD_VALUES = 1 << 21  # of a segment's states
_SEGMENT_STEPS = 8, 512  # the least and the most of the solver's own steps
_DIVERGING = 1e3  # times the start's size, if it also grows too fast for the solver
_SHIFT = 1e-8  # for the Jacobian, relative to the largest entry
_FIRST_STEP = 1e-3  # over the largest rate
_LEAST_STEPS = 8  # of the solver, where the rates change


@dataclass
class Flow:
    """Solves a segment at a time: a fixed number of the solver's steps, or up to a piece's end.

    So the values do not depend on where they are read, and a run can resume at a segment's origin.
    """

    rules: list[AveragingRule]  # for each part
    coarse: list[PointRule]  # for checks and the Jacobian, which need less accuracy
    training: Training
    dim: int
    shells: Shells
    table: ScheduleTable
    packing: Packing

    def __post_init__(self) -> None:
        self.rates = rates_of(self.training)
        self.first_segment = Segment(0, self.packing.pack(self.packing.start), 0)
        self._size = np.abs(self.first_segment.vector).max(initial=1)
        R, Q, lengths = numbered(self.shells.sums(self.packing.start))
        self._sums = Distinct(R, np.minimum(Q, Q.mT), lengths)
        unknowns = len(self.first_segment.vector)
        self.is_implicit = unknowns * self._sums.size <= _LARGEST_COUPLING
        if self.packing.shells == 1:
            self.is_implicit = unknowns <= _LARGEST_IMPLICIT
        self._rough_rules = [
            rule._replace(points=coarse) if isinstance(rule, PairRule) else rule
            for rule, coarse in zip(self.rules, self.coarse, strict=True)
        ]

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
            return np.abs(solver.y).max() < DIVERGED * self._size
        if size > _DIVERGING:
            return False
        raise RuntimeError(
            f"the ODE's solver failed {origin + math.floor(before):,} steps into this run, though "
            f"the network has not diverged ({message or 'it found no finite step'}); use "
            'engine="overlap" or "full"'
        )

    def _solver(self, piece: Piece, origin: int, vector: Array) -> Any:
        from scipy.integrate import LSODA, RK45

        from hermfast.learners.engines.ode.coupled_bdf import CoupledBdf

        def derivative(time: float, vector: Array) -> Array:
            return self._derivative(vector, self.rates * piece.factors_at(origin, time), self.rules)

        def jacobian(time: float, vector: Array) -> Any:
            rates = self.rates * piece.factors_at(origin, time)
            if self.packing.shells == 1:
                return self._columns(vector, rates, 0)
            return self._coupled_jacobian(vector, rates)

        length = float(piece.end - origin)
        longest = length / _LEAST_STEPS if len(piece.coefficients) > 1 else length
        fastest = (self.rates * self.shells.strengths() * piece.peaks).max()
        tolerance = self._tolerance()
        # A weak direction of the inputs can carry a large mean.
        loadings = np.abs(self.shells.loadings).max(axis=1, keepdims=True, initial=1)
        options = {
            "rtol": tolerance,
            "atol": tolerance / 10 * self.packing.filled(1 / loadings, 1, 1, 1, 1, 1, 1),
            "first_step": min(_FIRST_STEP / fastest, longest) if fastest else longest,
            "max_step": longest,
        }
        if self.is_implicit:
            implicit = LSODA if self.packing.shells == 1 else CoupledBdf
            return implicit(derivative, 0.0, vector.copy(), length, jac=jacobian, **options)
        return RK45(derivative, 0.0, vector.copy(), length, **options)

    def _tolerance(self) -> float:
        """Far below the start's overlaps, since differences of their size end a plateau."""
        rule = self.rules[0]
        is_cheap = isinstance(rule, ErfRule) and self.packing.shells == 1
        most = 1e-9 if is_cheap else 1e-5
        if isinstance(rule, PointRule):  # whose own error is larger
            return most
        overlap = min(self.dim**-0.5, np.abs(self.shells.sums(self.packing.start).R).max() or 1)
        return float(np.clip(1e-4 * overlap, 1e-12, most))

    def _means(self, state: OdeState, sums: Sums, rules: list[AveragingRule]) -> list[Averages]:
        overlaps = self.shells.overlaps(state, sums)
        return [rule.averages(seen) for rule, seen in zip(rules, overlaps, strict=True)]

    def _velocity(self, state: OdeState, sums: Sums, means: list[Averages], rates: Array) -> Array:
        return self.packing.pack(self.shells.velocity(state, sums, means, rates, self.training))

    def _derivative(self, vector: Array, rates: Array, rules: list[AveragingRule]) -> Array:
        state = self.packing.unpack(vector)
        sums = self.shells.sums(state)
        return self._velocity(state, sums, self._means(state, sums, rules), rates)

    def _columns(self, vector: Array, rates: Array, first: int) -> Array:
        """Of the Jacobian, from the ``first`` on.

        SciPy's own would move each entry by a share of itself, and so see rounding near 0.
        """
        state = self.packing.unpack(vector)
        sums = self.shells.sums(state)
        means = self._means(state, sums, self._rough_rules)
        # The averages need not be taken again for a frozen parameter, nor for ``others``.
        of_w = self.rates[OF_W]
        is_trained = self.packing.filled(of_w, of_w, 0, *self.rates[1:-1], 1) > 0
        shift = _shift_for(vector)
        columns = []
        for entry in range(first, len(vector)):
            moved = vector.copy()
            moved[entry] += shift
            if is_trained[entry]:
                columns.append(self._derivative(moved, rates, self._rough_rules))
            else:
                columns.append(self._velocity(self.packing.unpack(moved), sums, means, rates))
        return (np.array(columns) - self._velocity(state, sums, means, rates)).T / shift

    def _coupled_jacobian(self, vector: Array, rates: Array) -> tuple[Any, Array, Any]:
        """As sparse + left · right, where right leads to the sums, and left leads back."""
        from scipy import sparse

        shells, block = self.packing.shells, self.packing.block
        end = shells * block
        state = self.packing.unpack(vector)
        sums = self.shells.sums(state)
        means = self._means(state, sums, self._rough_rules)
        velocity = self._velocity(state, sums, means, rates)
        terms = self._sums.pack(self.shells.terms(state), (shells,))
        shift = _shift_for(vector)
        blocks = np.empty((shells, block, block))
        right = np.zeros((terms.shape[1], len(vector)))
        for entry in range(block):  # in all shells at once, since the sums are held
            places = slice(entry, end, block)
            moved_vector = vector.copy()
            moved_vector[places] += shift
            moved = self.packing.unpack(moved_vector)
            change = self._velocity(moved, sums, means, rates) - velocity
            blocks[:, :, entry] = change[:end].reshape(shells, block) / shift
            right[:, places] = (
                self._sums.pack(self.shells.terms(moved), (shells,)) - terms
            ).T / shift
        left = np.empty(right.T.shape, order="F")
        values = self._sums.pack(sums)
        for entry, move in enumerate(shift * np.eye(len(values))):
            moved_sums = Sums._make(self._sums.unpack(values + move))
            moved_means = self._means(state, moved_sums, self._rough_rules)
            left[:, entry] = (
                self._velocity(state, moved_sums, moved_means, rates) - velocity
            ) / shift
        within = sparse.bsr_matrix((blocks, np.arange(shells), np.arange(shells + 1))).tocsc()
        within.resize(len(vector), end)
        within.eliminate_zeros()
        whole = sparse.hstack([within, self._columns(vector, rates, end)], "csc")
        return whole, left, sparse.csr_matrix(right)


def _shift_for(vector: Array) -> float:
    return _SHIFT * np.abs(vector).max() or _SHIFT
