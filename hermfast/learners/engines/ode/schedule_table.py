"""A schedule as a few polynomials in time, which have its integrals.

A step changes the network very little, so only the sums of the rates, and of the square of W's,
matter over a run of steps. So a pulse counts in full, and fast switching enters by its mean.
"""

import bisect
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import leg2poly, leggauss, legvander

from hermfast._core.limits import MAX_STEPS
from hermfast.learners.engines.ode.schedule_cells import (
    TOLERANCES,
    Cells,
    cells_of,
    refuse_switching,
)
from hermfast.learners.engines.scheduling import Scheduling
from hermfast_kernels.types import Array

_DEGREE = 5
_CELLS_A_DEGREE = 4  # fewer could not show that the fit is poor


class Stretch(NamedTuple):
    """Steps ``start`` up to ``end`` of a phase. The five columns are those of ``Cells``."""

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


class Timetable:
    """Time is counted from the phase's first step. The schedule is asked only about the phase."""

    def __init__(self, schedule: Scheduling, first_step: int, steps: int, speeds: Array) -> None:
        self.steps = steps
        self._stretches = [Stretch(0, MAX_STEPS, np.ones((1, 5)), np.ones(5))]
        if schedule and steps:
            self._stretches = _stretches(cells_of(schedule, first_step, steps, speeds), speeds)
        self.peaks = np.max([stretch.peaks for stretch in self._stretches], axis=0)

    def stretch_at(self, step: int) -> Stretch:
        place = bisect.bisect_right(self._stretches, step, key=lambda stretch: stretch.start)
        return self._stretches[place - 1]


def _stretches(cells: Cells, speeds: Array) -> list[Stretch]:
    """Cut wherever a polynomial's integral strays furthest from the schedule's."""
    units = cells.units(speeds)
    for tolerance, spare_steps, most in TOLERANCES:
        stretches: list[Stretch] = []
        waiting = [cells]
        while waiting and len(stretches) + len(waiting) <= most:
            part = waiting.pop()
            stretch, strays = _fitted(part)
            excess = (strays / (tolerance * units + spare_steps * stretch.peaks)).max(axis=1)
            if len(excess) == 1 or excess.max() <= 1:
                stretches.append(stretch)
                continue
            margin = len(excess) // 64  # so that each cut gets somewhere
            cut = margin + 1 + int(excess[margin : -1 - margin].argmax())
            waiting += [part.where(slice(cut, None)), part.where(slice(cut))]
        if not waiting:
            return stretches
    refuse_switching()


def _fitted(cells: Cells) -> tuple[Stretch, Array]:
    """By least squares, which keeps the whole integral. Also how far it strays at each cell."""
    start, end = int(cells.starts[0]), int(cells.starts[-1] + cells.widths[-1])
    peaks = cells.peaks.max(axis=0)
    degree = min(_DEGREE, len(cells.starts) // _CELLS_A_DEGREE)
    if (cells.means == cells.means[0]).all():
        return Stretch(start, end, cells.means[:1], peaks), 0 * cells.means
    nodes, weights = leggauss(degree // 2 + 1)
    shares = cells.widths / (end - start)
    x = (2 * (cells.starts - start) / (end - start) - 1)[:, None] + shares[:, None] * (nodes + 1)
    basis = weights / 2 @ legvander(x, degree)  # each polynomial's mean on each cell
    series = (2 * np.arange(degree + 1) + 1)[:, None] * (basis.T * shares @ cells.means)
    strays = np.abs(np.cumsum(cells.widths[:, None] * (cells.means - basis @ series), axis=0))
    powers = [np.pad(leg2poly(np.eye(n + 1)[n]), (0, degree - n)) for n in range(degree + 1)]
    return Stretch(start, end, np.transpose(powers) @ series, peaks), strays
