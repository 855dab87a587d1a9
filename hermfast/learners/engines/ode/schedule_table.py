"""A schedule as a piecewise polynomial in time, with the same integrals.

A step changes the network very little, so only the sums of the rates, and of the square of W's,
matter over a run of steps. So a pulse counts in full, and fast switching enters by its mean.
The schedule is first summed over short *cells* of steps, and the pieces are fitted to those.

Arrays have five columns: the factors of W, b, a and c, and the square of W's.
"""

import bisect
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import leg2poly, leggauss, legvander

from hermfast._core.limits import MAX_STEPS
from hermfast.learners.engines.scheduling import Scheduling
from hermfast_kernels.scalar.training import OF_W
from hermfast_kernels.types import Array

_MAX_OWN_STEPS = 1 << 28  # of a user's function, which is called at every step
# Each row has the error allowed in a sum of factors, as a share of ``_scales`` plus a number of
# steps, and how many pieces may be used to reach it. The first row that can be met is used.
_TOLERANCES = (1e-5, 0, 128), (1e-3, 0, 128), (1e-2, 2, 4096)
_CELLS = 4096  # spaced evenly, and as many again spaced evenly in log
_PARTS = 64  # into which a cell is cut
_SAMPLES = 16  # in a cell of a built-in schedule, which is smooth between its corners
_SAMPLES_AT_ONCE = 1 << 14
_MOST_CORNERS = 32
_DEGREE = 5
_CELLS_PER_DEGREE = 4  # fewer could not show that the fit is poor
_TOO_MANY_SWITCHES = (
    f'engine="ode" cannot follow a schedule that switches more than {_TOLERANCES[-1][-1]:,} '
    'times, too slowly to be averaged; use engine="overlap"'
)


class Piece(NamedTuple):
    """The polynomial from step ``start`` up to ``end``."""

    start: int
    end: int
    coefficients: Array  # (degree + 1, 5), in a variable that goes from −1 to 1
    peaks: Array  # (5,): the largest factors of any step

    def factors_at(self, step: int, later: float) -> Array:
        """Step t lasts from time t to t + 1. The time is in two parts, to keep its precision."""
        if len(self.coefficients) == 1:
            return self.coefficients[0]
        x = 2 * (step - self.start + later) / (self.end - self.start) - 1
        return np.maximum(x ** np.arange(len(self.coefficients)) @ self.coefficients, 0)


class ScheduleTable:
    """Steps count from the phase's first. The schedule is called only within the phase."""

    def __init__(self, schedule: Scheduling, first_step: int, steps: int, speeds: Array) -> None:
        """``speeds``, (5,), is the network's change in a step, for each column at the factor 1."""
        self.steps = steps
        self._pieces = [Piece(0, MAX_STEPS, np.ones((1, 5)), np.ones(5))]
        if schedule and steps:
            corners = np.array(schedule.corners(), np.int64) - first_step
            cells = _cells(schedule, first_step, steps, corners, speeds)
            self._pieces = _pieces(cells, corners, speeds)
        self.peaks = np.max([piece.peaks for piece in self._pieces], axis=0)

    def piece_at(self, step: int) -> Piece:
        return self._pieces[bisect.bisect(self._pieces, step, key=lambda piece: piece.start) - 1]


class _Cells(NamedTuple):
    starts: Array  # (cells,)
    widths: Array  # (cells,)
    means: Array  # (cells, 5)
    peaks: Array  # (cells, 5)
    errors: Array  # (cells, 5): the largest error of a partial sum, if the mean is used

    def select(self, index: Array | slice) -> "_Cells":
        return _Cells._make(values[index] for values in self)


def _cells(
    schedule: Scheduling, first_step: int, steps: int, corners: Array, speeds: Array
) -> _Cells:
    """Cells so short that their means can stand for the schedule."""
    if steps > _MAX_OWN_STEPS and not schedule.is_built_in():
        raise ValueError(
            f'engine="ode" calls your own schedule at every step, so as to miss no pulse, and '
            f"takes at most {_MAX_OWN_STEPS:,} steps with it, got {steps:,}; use piecewise or "
            "another of hermfast.schedules, which work at any length"
        )
    spaced = np.append(np.linspace(0, steps, _CELLS), np.geomspace(1, steps, _CELLS))
    edges = np.unique(np.clip([*spaced.astype(np.int64), *corners, steps], 0, steps))
    cells = _joined(_summed(schedule, first_step, edges[:-1], np.diff(edges)))
    while (is_rough := _rough(cells, speeds)).any():
        starts, widths = _split(cells.starts[is_rough], cells.widths[is_rough], _PARTS)
        parts = _summed(schedule, first_step, starts[widths > 0], widths[widths > 0])
        cells = _joined([cells.select(~is_rough), *parts])
    return cells


def _scales(cells: _Cells, speeds: Array) -> Array:
    """For each column, the sum of factors that changes the network by order 1.

    It is at most the whole run's sum, and at least a thousandth of that.
    """
    totals = cells.widths @ cells.means
    with np.errstate(divide="ignore"):
        scales = np.clip(1 / speeds, 1e-3 * totals, totals)
    return np.where((speeds > 0) & (totals > 0), scales, np.inf)


def _rough(cells: _Cells, speeds: Array) -> Array:
    """Which cells must be cut."""
    scales = _scales(cells, speeds)
    for share, steps, most in _TOLERANCES:
        is_rough = (cells.errors > share * scales + steps * cells.peaks).any(axis=1)
        if is_rough.sum() <= most:
            return is_rough
    raise ValueError(_TOO_MANY_SWITCHES)


def _split(starts: Array, widths: Array, count: int) -> tuple[Array, Array]:
    """The starts and widths of ``count`` parts of each cell, of which some may be empty."""
    whole, rest = np.divmod(widths[:, None], count)
    places = np.arange(count + 1)
    edges = starts[:, None] + whole * places + rest * places // count
    return edges[:, :-1].ravel(), np.diff(edges).ravel()


def _summed(schedule: Scheduling, first_step: int, starts: Array, widths: Array) -> list[_Cells]:
    """In groups that fit in the cache. A user's function is sampled at every step."""
    counts = np.full_like(widths, _SAMPLES) if schedule.is_built_in() else widths
    (breaks,) = np.nonzero(np.diff(counts.cumsum() // _SAMPLES_AT_ONCE))
    groups = []
    for group in np.split(np.stack([starts, widths, counts]), breaks + 1, axis=1):
        starts, widths, counts = group
        firsts = counts.cumsum() - counts
        if schedule.is_built_in():
            steps, lengths = _split(starts, widths, _SAMPLES)
            steps += first_step + lengths // 2
        else:
            steps = (first_step + starts - firsts).repeat(counts) + np.arange(counts.sum())
            lengths = np.ones(1)
        factors, columns = schedule.distinct_factors(steps)
        factors.append(factors[columns[OF_W]] ** 2)
        sums = np.stack([_statistics(row, lengths, widths, counts) for row in factors], axis=-1)
        groups.append(_Cells(starts, widths, *sums[..., [*columns, -1]]))
    return groups


def _statistics(values: Array, lengths: Array, widths: Array, counts: Array) -> Array:
    """The cells' means, peaks and errors, from ``counts`` values that last ``lengths`` steps."""
    firsts = counts.cumsum() - counts
    peaks = np.maximum.reduceat(values, firsts)
    if (np.minimum.reduceat(values, firsts) == peaks).all():
        return np.array([peaks, peaks, 0 * peaks])
    means = np.add.reduceat(values * lengths, firsts) / widths
    errors = np.cumsum((values - means.repeat(counts)) * lengths)  # back to 0 after each cell
    return np.array([means, peaks, np.maximum.reduceat(np.abs(errors), firsts)])


def _joined(groups: list[_Cells]) -> _Cells:
    cells = _Cells._make(map(np.concatenate, zip(*groups, strict=True)))
    return cells.select(np.argsort(cells.starts))


def _pieces(cells: _Cells, corners: Array, speeds: Array) -> list[Piece]:
    """Cut wherever a polynomial's integral is furthest from the schedule's.

    A few corners are always cuts: in a long run, strong eigenvalues feel what the integral hides.
    """
    (cuts,) = np.nonzero(np.isin(cells.starts, corners) & (cells.starts > 0))
    edges = [0, *(cuts if len(cuts) <= _MOST_CORNERS else []), len(cells.starts)]
    scales = _scales(cells, speeds)
    for share, steps, most in _TOLERANCES:
        pieces: list[Piece] = []
        waiting = [cells.select(slice(*ends)) for ends in pairwise(edges)][::-1]
        while waiting and len(pieces) + len(waiting) <= most:
            part = waiting.pop()
            piece, errors = _fitted(part)
            excess = (errors / (share * scales + steps * piece.peaks)).max(axis=1)
            if len(excess) == 1 or excess.max() <= 1:
                pieces.append(piece)
                continue
            margin = len(excess) // 64  # so that no cut takes off only a few cells
            cut = margin + 1 + int(excess[margin : -1 - margin].argmax())
            waiting += [part.select(slice(cut, None)), part.select(slice(cut))]
        if not waiting:
            return pieces
    raise ValueError(_TOO_MANY_SWITCHES)


def _fitted(cells: _Cells) -> tuple[Piece, Array]:
    """By least squares, which keeps the whole integral. Also the integral's error at each cell."""
    start, end = int(cells.starts[0]), int(cells.starts[-1] + cells.widths[-1])
    peaks = cells.peaks.max(axis=0)
    degree = min(_DEGREE, len(cells.starts) // _CELLS_PER_DEGREE)
    if (cells.means == cells.means[0]).all():
        return Piece(start, end, cells.means[:1], peaks), 0 * cells.means
    nodes, weights = leggauss(degree // 2 + 1)
    shares = cells.widths / (end - start)
    x = (2 * (cells.starts - start) / (end - start) - 1)[:, None] + shares[:, None] * (nodes + 1)
    basis = weights / 2 @ legvander(x, degree)  # each polynomial's mean on each cell
    projection = (2 * np.arange(degree + 1) + 1)[:, None] * basis.T * shares
    series = projection @ cells.means
    for _ in range(2):  # since a cell's mean hides its slope, which matters where a ramp starts
        series += projection @ (cells.means - basis @ series)
    errors = np.abs(np.cumsum(cells.widths[:, None] * (cells.means - basis @ series), axis=0))
    powers = [np.pad(leg2poly(np.eye(n + 1)[n]), (0, degree - n)) for n in range(degree + 1)]
    return Piece(start, end, np.transpose(powers) @ series, peaks), errors
