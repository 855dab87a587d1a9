"""FastICA on white data: w ← E[x G′(w·x)] − E[G″(w·x)] w, kept orthonormal (Hyvärinen, 1999)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hermfast._core.backends import backend_of
from hermfast._core.threads import Job, run_jobs
from hermfast._core.tiles import spans
from hermfast.contrast import Objective
from hermfast.learners.loop.engine import OnWork
from hermfast_kernels.types import Array

Update = Callable[[Array], Array]  # the update above, for each row of (units, dim)

_PARTS = 16  # the sums are split into this many parts at most, whatever the number of threads
_PRODUCTS_PER_THREAD = 1 << 22  # less work than this does not repay starting a thread


class Unmixing(NamedTuple):
    matrix: Array  # (units, dim)
    iterations: int
    converged: bool


def fused_step(x: Array, objective: Objective, threads: int) -> Update:
    """For contiguous x, (rows, dim), on either device. The result does not depend on threads."""
    backend = backend_of(x)
    contrast = objective.for_kernels(backend, x.dtype)
    kernels = backend.ica
    tile = backend.tile_rows(x.shape[1])
    parts = list(spans(0, len(x), max(tile, -(-len(x) // _PARTS))))

    def step(W: Array) -> Array:
        totals = np.zeros((len(parts), *W.shape))

        def add(total: Array, part: slice) -> Job:
            curvature: Array | float
            for span in spans(part.start, part.stop, 4 * tile):
                if len(W) == 1:
                    moments, curvature, _ = kernels.one_unit_sums(x[span], W[0], contrast)
                else:
                    moments, curvature = kernels.unit_sums(x[span], W, contrast)
                with np.errstate(all="ignore"):
                    total += moments - np.reshape(curvature, (-1, 1)) * W
                yield 1

        useful = max(1, x.size * len(W) // _PRODUCTS_PER_THREAD)
        run_jobs(map(add, totals, parts), backend.useful_threads(min(threads, useful)))
        return totals.sum(axis=0) / len(x)

    return step


def symmetric(step: Update, W: Array, tol: float, max_iter: int, on_work: OnWork) -> Unmixing:
    """All units at once. ``on_work`` is told of ``max_iter`` iterations, even if fewer are run."""
    W = _orthonormal(W)
    for iteration in range(1, max_iter + 1):
        before = W
        W = _orthonormal(step(before))
        on_work(1)
        if np.abs(np.abs((W * before).sum(axis=1)) - 1).max() < tol:
            on_work(max_iter - iteration)
            return Unmixing(W, iteration, True)
    return Unmixing(W, max_iter, False)


def deflation(step: Update, starts: Array, tol: float, max_iter: int, on_work: OnWork) -> Unmixing:
    """One unit after another, each orthogonal to those before it."""
    W = np.zeros(starts.shape)
    units = []
    for j, start in enumerate(starts):

        def projected(w: Array, earlier: Array = W[:j]) -> Array:
            moved = step(w)
            return moved - moved @ earlier.T @ earlier

        units.append(symmetric(projected, start[None], tol, max_iter, on_work))
        W[j] = units[j].matrix[0]
    iterations = max(unit.iterations for unit in units)
    return Unmixing(W, iterations, all(unit.converged for unit in units))


def _orthonormal(W: Array) -> Array:
    """(W Wᵀ)^(−1/2) W."""
    if not np.isfinite(W).all() or not W.any():
        raise ValueError(
            "FastICA's update vanished or overflowed; whiten the data, or try another fun or w_init"
        )
    left, _, right = np.linalg.svd(W, full_matrices=False)
    return left @ right
