"""One linear unit that learns from a linear teacher, exactly at any rate.

Its error e in each shell, the mean square of w − target, obeys a linear recursion. For a step of
size g along the shell, and without decay, that is

    e ← ((1 − g)² + g² / batch_size) e + (the sum of g² over the shell) (Σ e + floor) / batch_size
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from hermfast.formulas.activations import values_and_slopes
from hermfast.formulas.pieces import pieces_of
from hermfast.learners.engines.ode.quadratic import quadratic_of
from hermfast.learners.engines.ode.schedule_table import Piece, ScheduleTable
from hermfast.learners.engines.ode.segments import DIVERGED, Packing, Segment
from hermfast.learners.engines.ode.shells import Shells
from hermfast.learners.engines.request import Replica
from hermfast.models.reductions.gaussian import GaussianPart
from hermfast.models.reductions.task import is_gaussian, plain_form
from hermfast.models.tasks.labelled import Labelled
from hermfast_kernels.scalar.training import OF_W, Training
from hermfast_kernels.types import Array

_PROBES = 256  # inputs at which the teacher must be linear, with spreads from 0.1 to 10
_ROUNDING = 1e-10
_STRETCHES = 64  # the fewest of constant rate, in a piece of a smooth schedule
_CHANGE = 0.004  # the most of the rate within one, relative to itself
_SPENT = 1e-3  # of the piece's peak, below which a falling rate no longer matters
_MOST_SINGLE_STEPS = 16
_GROWTH = 0.5  # the most in a segment, in the logarithm, which keeps it within the contour

# Talbot's contour with Weideman's constants (SIAM J. Numer. Anal. 44, 2006); its upper half.
_NODES = 26
_ANGLES = np.pi * (2 * np.arange(_NODES // 2) + 1) / _NODES
_COTANGENTS = 1 / np.tan(0.6407 * _ANGLES)
_CONTOUR = _NODES * (-0.6122 + 0.5017 * _ANGLES * _COTANGENTS + 0.2645j * _ANGLES)
_TANGENTS = 0.5017 * (_COTANGENTS - 0.6407 * _ANGLES * (1 + _COTANGENTS**2)) + 0.2645j
_WEIGHTS = 2 * np.exp(_CONTOUR) * _TANGENTS / 1j


class LinearUnit(NamedTuple):
    """The mean step of w is gain · lr · eigenvalue · (target − w)."""

    target: Array  # (rank,), along the task's rows
    gain: float
    floor: float  # the labels' noise, as an error in w


def linear_unit(replica: Replica, parts: list[GaussianPart]) -> LinearUnit | None:
    """None unless W alone is trained, by plain SGD on a squared loss and centred inputs."""
    net, training = replica.net, replica.training
    loss = quadratic_of(replica.tests.loss)
    pieces = pieces_of(net.activation)
    is_plain = not (training.spherical or training.rescaling or any(training.rates[1:]))
    is_linear = net.width == 1 and net.outputs is None and pieces.degree == 1 and not pieces.kinks
    reduced = parts[0].reduced
    task = plain_form(reduced.task)
    if not (is_plain and is_linear and loss and loss.f_gain > 0 and isinstance(task, Labelled)):
        return None
    spread = float(reduced.spreads[0])
    inputs = task.inputs
    if task._class_labels is not None or not is_gaussian(inputs) or inputs.mean().any():
        return None
    is_isotropic = np.allclose(inputs.cov(), spread**2 * np.eye(task.dim), _ROUNDING, 0)
    value, slope = values_and_slopes(net.activation, np.array(net.b, float))
    readout = net.scale * float(net.a[0])
    size = readout * slope.item() * spread  # of the output, for a unit of w
    if not is_isotropic or not size or (teacher := _affine_teacher(task, spread)) is None:
        return None
    ratio = loss.y_gain / loss.f_gain
    noise_mean, noise = task._noise.moments
    offset = ratio * (teacher[-1] + noise_mean) - readout * value.item() - net.c
    floor = ((ratio * noise) ** 2 + offset**2) / size**2
    return LinearUnit(ratio * teacher[:-1] / size, loss.f_gain * size**2, floor)


def _affine_teacher(task: Labelled, spread: float) -> Array | None:
    """Its slopes in standard normals, and then its constant."""
    count = _PROBES + task.dim
    normals = np.random.default_rng(0).normal(size=(count, task.dim))
    normals *= np.geomspace(0.1, 10, count)[:, None]
    with np.errstate(all="ignore"):
        values = task._teacher._of_tile(normals if task.on == "latents" else spread * normals)
    if not np.isfinite(values).all():
        return None
    design = np.column_stack([normals, np.ones(count)])
    fit = np.linalg.lstsq(design, values)[0]
    return fit if np.abs(design @ fit - values).max() <= _ROUNDING * np.abs(values).max() else None


class _Step(NamedTuple):
    """One step's rates, by shell. With p = (E w − target) · target, the recursion is

    Δe = own · e + spill · Σ seen · e + constant + cross · p,    Δp = −shrink · p − pull.
    """

    shrink: Array
    fixed_point: Array  # of E w, as a share of the target
    pull: Array
    own: Array
    spill: Array
    seen: Array  # 1, or 0 where the inputs do not vary
    constant: Array
    cross: Array

    def growth(self) -> float:
        """The largest eigenvalue of Δe, or 0 if none is positive."""
        from scipy.optimize import brentq

        def excess(eigenvalue: float) -> float:
            return float((self.spill / (eigenvalue - self.own)).sum()) - 1

        low = max(self.own.max(), 0) * (1 + 1e-9) + 1e-300
        if excess(low) <= 0:
            return max(self.own.max(), 0)
        return brentq(excess, low, low + 2 * self.spill.sum(), xtol=1e-300, rtol=1e-6)

    def errors_after(self, e: Array, p: Array, steps: int) -> Array:
        """Many steps at once, by inverting the z-transform. Each z needs one rank-one solve."""
        if steps <= _MOST_SINGLE_STEPS:
            for _ in range(steps):
                e = e + self.own * e + self.spill * (self.seen @ e) + self.constant + self.cross * p
                p = p - self.shrink * p - self.pull
            return e
        shifts = np.expm1(_CONTOUR / steps)[:, None]  # z − 1
        of_p = (p - self.pull / shifts) / (shifts + self.shrink)
        solved = self._solved(shifts, e + self.constant / shifts + self.cross * of_p)
        after = (_WEIGHTS[:, None] * (1 + shifts) * solved).real.sum(axis=0) / steps
        # A mean that overshoots its fixed point has a pole at a negative z, outside the contour.
        (poles,) = np.nonzero((self.shrink > 1) & (self.cross != 0))
        shrinks = self.shrink[poles, None]
        residues = self.cross * (p + self.pull / shrinks) * (poles[:, None] == np.arange(len(e)))
        return after + ((1 - shrinks) ** steps * self._solved(-shrinks, residues)).sum(axis=0)

    def _solved(self, shifts: Array, right: Array) -> Array:
        """For each row, the e with shift · e − own · e − spill · Σ seen · e = right."""
        alone = right / (shifts - self.own)
        spilled = self.spill / (shifts - self.own)
        sums = (alone * self.seen).sum(axis=1) / (1 - spilled.sum(axis=1))
        return alone + spilled * sums[:, None]


def _steady_length(piece: Piece, origin: int) -> int:
    """The steps from there over which the rate can be held."""
    length = piece.end - origin
    if len(piece.coefficients) == 1:
        return length
    length = min(length, 1 + (piece.end - piece.start) // _STRETCHES)
    first = piece.factors_at(origin, 0)[OF_W]
    while length > 1:
        last = piece.factors_at(origin, length)[OF_W]
        is_spent = last <= first < _SPENT * piece.peaks[OF_W]
        if is_spent or abs(last - first) <= _CHANGE * first:
            break
        length //= 2
    return length


@dataclass
class LinearFlow:
    """As ``Flow``. A segment is a stretch of constant rates."""

    unit: LinearUnit
    training: Training
    shells: Shells
    table: ScheduleTable
    packing: Packing

    def __post_init__(self) -> None:
        self.first_segment = Segment(0, self.packing.pack(self.packing.start), 0)
        self._size = np.abs(self.first_segment.vector).max(initial=1)
        self._targets = self.unit.target @ self.shells.loadings  # (shell, rank)
        self._squares = np.vecdot(self._targets, self._targets)
        beyond_inputs = self.unit.target @ self.unit.target - self._squares.sum()
        self._floor = self.unit.floor + max(beyond_inputs, 0)

    @np.errstate(all="ignore")  # a diverging network overflows
    def next_segment(self, last: Segment, on_progress: Callable[[int], None]) -> Segment:
        origin = last.end
        vector = last.at(origin)
        piece = self.table.piece_at(origin)
        length = _steady_length(piece, origin)
        step = self._step(piece.factors_at(origin, length / 2))
        if growth := step.growth() if np.isfinite(step.constant).all() else math.inf:
            length = int(np.clip(_GROWTH / math.log1p(growth), 1, length))
            if not np.abs(self._after(step, vector, length)).max() < DIVERGED * self._size:
                return Segment(origin, vector, origin, diverges=True)
        on_progress(min(origin + length, self.table.steps))
        after = partial(self._after, step, vector)
        return Segment(origin, vector, origin + length, (float(length),), (after,))

    def _step(self, factors: Array) -> _Step:
        """The factors are the schedule's, of which the last is the mean square of W's."""
        (part,) = self.shells.parts
        lr = np.float64(self.training.rates[OF_W])
        first, second = factors[OF_W], factors[-1]
        decay = lr * self.training.decays[OF_W]
        sizes = lr * self.unit.gain * self.shells.eigenvalues * part.variances
        shrink = sizes + decay
        spill = second * (lr * self.unit.gain) ** 2 * part.noise / self.training.batch_size
        return _Step(
            shrink=first * shrink,
            fixed_point=sizes / np.where(shrink > 0, shrink, 1),
            pull=first * decay * self._squares,
            own=second * (shrink**2 + sizes**2 / self.training.batch_size) - 2 * first * shrink,
            spill=spill,
            seen=part.variances,
            constant=second * decay**2 * self._squares + spill * self._floor,
            cross=2 * decay * (second * shrink - first),
        )

    @np.errstate(all="ignore")
    def _after(self, step: _Step, vector: Array, time: float) -> Array:
        steps = int(time)
        state = self.packing.unpack(vector)
        mean = state.R[:, 0]
        gaps = mean - self._targets
        errors = np.vecdot(gaps, gaps) + state.P[:, 0, 0]
        errors = step.errors_after(errors, np.vecdot(gaps, self._targets), steps)
        is_small = step.shrink < 0.5  # where 1 − shrink would lose it
        lost = np.where(
            is_small, -np.expm1(steps * np.log1p(-step.shrink)), 1 - (1 - step.shrink) ** steps
        )
        mean = mean + lost[:, None] * (step.fixed_point[:, None] * self._targets - mean)
        gaps = mean - self._targets
        rest = np.maximum(errors - np.vecdot(gaps, gaps), 0)
        others = (1 - lost)[:, None, None] * state.others
        return self.packing.pack(
            state._replace(R=mean[:, None], P=rest[:, None, None], others=others)
        )
