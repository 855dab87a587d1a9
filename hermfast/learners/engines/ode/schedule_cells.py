"""A schedule's mean factors on short runs of steps, found without visiting every step."""

import math
from itertools import pairwise
from typing import NamedTuple, NoReturn

import numpy as np

from hermfast._core.tiles import spans
from hermfast.learners.engines.scheduling import Scheduling
from hermfast_kernels.scalar.training import OF_W
from hermfast_kernels.types import Array

# How far a rate's integral may stray, in ``Cells.units``, and how many pieces that may take.
# The first that suffices holds. The last also allows two steps, which the ODE cannot tell apart.
TOLERANCES = (1e-5, 0, 128), (1e-3, 0, 128), (1e-2, 2, 4096)

_CELLS = 4096  # spaced evenly, and as many again spaced evenly in log
_PARTS = 64  # into which a cell is cut
_LEAST_PROBES = 16  # in a cell
_USERS_PROBES = 1 << 22, 1 << 28  # the least and the most, for a function that we cannot see into
_LONGEST_GAP = 1e-3  # between its probes, times the rate
_PROBES_AT_ONCE = 1 << 15


class Cells(NamedTuple):
    """The five columns are the factors of W, b, a and c, and the square of W's."""

    starts: Array  # (cells,): steps from the phase's first
    widths: Array  # (cells,)
    means: Array  # (cells, 5)
    peaks: Array  # (cells, 5)
    strays: Array  # (cells, 5): how far the sum within it strays from that of its mean

    def where(self, index: Array | slice) -> "Cells":
        return Cells._make(values[index] for values in self)

    def units(self, speeds: Array) -> Array:
        """For each column, a sum of factors that matters: what changes the network by order 1.

        In a short run it is the whole run's, and in a very long one a thousandth of that.
        """
        totals = self.widths @ self.means
        with np.errstate(divide="ignore"):
            units = np.clip(1 / speeds, 1e-3 * totals, totals)
        return np.where((speeds > 0) & (totals > 0), units, np.inf)


def cells_of(schedule: Scheduling, first_step: int, steps: int, speeds: Array) -> Cells:
    """``speeds``, (5,), is the network's change in a step, for each column at the factor 1."""
    spaced = np.append(np.linspace(0, steps, _CELLS), np.geomspace(1, steps, _CELLS))
    corners = np.array(schedule.corners(), np.int64) - first_step
    edges = np.unique(np.clip([*spaced.astype(np.int64), *corners, steps], 0, steps))
    gaps = _gaps(schedule, first_step + edges, speeds)

    def probed(starts: Array, widths: Array) -> Cells:
        within = np.searchsorted(edges, starts, side="right") - 1
        return _probed(schedule, first_step, starts, widths, gaps[within])

    cells = probed(edges[:-1], np.diff(edges))
    while (is_rough := _rough(cells, speeds)).any():
        rough = cells.where(is_rough)
        cuts = _cuts(rough.widths, _PARTS)
        starts, widths = rough.starts[:, None] + cuts[:, :-1], np.diff(cuts)
        parts = probed(starts[widths > 0], widths[widths > 0])
        cells = _joined([cells.where(~is_rough), parts])
    return cells


def refuse_switching() -> NoReturn:
    raise ValueError(
        f'engine="ode" cannot follow a schedule that switches more than {TOLERANCES[-1][-1]:,} '
        'times, too slowly to be averaged; use engine="overlap"'
    )


def _gaps(schedule: Scheduling, edges: Array, speeds: Array) -> Array:
    """Between each cell's probes, so short that a pulse within it would change nothing."""
    if schedule.is_built_in():
        return np.full(len(edges) - 1, math.inf)
    steps = int(edges[-1] - edges[0])
    least, most = _USERS_PROBES
    gap = max(min(steps / least, _LONGEST_GAP / (speeds.max() or 1e-300)), 1)
    if steps / gap > most:
        raise ValueError(
            f'engine="ode" cannot find every pulse of your own schedule in {steps:,} steps at this '
            'rate; use one of hermfast.schedules, such as piecewise, or engine="overlap"'
        )
    if gap == 1 or steps > most:  # in so long a run, no factor is taken to be above 1
        return np.full(len(edges) - 1, gap)
    # To find the largest factors at every step costs far less than to sum them.
    peaks = np.array([schedule.peak(*cell) for cell in pairwise(edges.tolist())])
    fastest = np.maximum(speeds[:-1].max() * peaks, speeds[-1] * peaks**2)
    return np.clip(_LONGEST_GAP / np.maximum(fastest, 1e-300), 1, gap)


def _rough(cells: Cells, speeds: Array) -> Array:
    """Which cells must be cut."""
    units = cells.units(speeds)
    for tolerance, spare_steps, most in TOLERANCES:
        is_rough = (cells.strays > tolerance * units + spare_steps * cells.peaks).any(axis=1)
        if is_rough.sum() <= most:
            return is_rough
    refuse_switching()


def _cuts(widths: Array, count: int) -> Array:
    """(cells, count + 1), from 0 to each width, in whole steps."""
    whole, rest = np.divmod(widths[:, None], count)
    places = np.arange(count + 1)
    return whole * places + rest * places // count


def _probed(schedule: Scheduling, first: int, starts: Array, widths: Array, gaps: Array) -> Cells:
    """Each probe stands for the steps around it, at a random place that no period can follow."""
    random = np.random.default_rng(0)
    needed = np.maximum(np.ceil(widths / gaps), np.minimum(widths, _LEAST_PROBES))
    counts = 2 ** (np.ceil(4 * np.log2(needed)) / 4)  # few different ones
    counts = np.ceil(counts).astype(np.int64)
    groups = []
    for count in np.unique(counts).tolist():
        (alike,) = np.nonzero(counts == count)
        for span in spans(0, len(alike), max(_PROBES_AT_ONCE // count, 1)):
            chosen = alike[span]
            cuts = _cuts(widths[chosen], count)
            lengths = np.diff(cuts)
            shares = 0.5 if schedule.is_built_in() else random.random(lengths.shape)
            probes = starts[chosen, None] + cuts[:, :-1] + (shares * lengths).astype(np.int64)
            factors = schedule.factors(first + probes.reshape(-1)).T
            table = np.vstack([factors, factors[OF_W] ** 2]).reshape(-1, *probes.shape)
            groups.append(Cells(starts[chosen], widths[chosen], *_summed(table, lengths)))
    return _joined(groups)


def _summed(table: Array, lengths: Array) -> tuple[Array, Array, Array]:
    """The means, peaks and strays, from factors that are (5, cells, probes)."""
    peaks = table.max(axis=-1)
    if (table.min(axis=-1) == peaks).all():
        return peaks.T, peaks.T, 0 * peaks.T
    lengths = lengths.astype(float)
    means = np.vecdot(table, lengths) / lengths.sum(axis=1)
    strays = np.abs(np.cumsum((table - means[..., None]) * lengths, axis=-1)).max(axis=-1)
    return means.T, peaks.T, strays.T


def _joined(groups: list[Cells]) -> Cells:
    cells = Cells._make(map(np.concatenate, zip(*groups, strict=True)))
    return cells.where(np.argsort(cells.starts))
