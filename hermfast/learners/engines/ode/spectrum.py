"""The eigenbasis that a task's covariances share, with its directions sorted into shells."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from hermfast._core.limits import check_memory
from hermfast.models.moments.covariance import dense, times
from hermfast.models.reductions.frames import stacked
from hermfast.models.reductions.gaussian import GaussianPart
from hermfast.models.reductions.task import NoReductionError
from hermfast_kernels.types import Array

MAX_SHELLS = 4096

_WIDTHS = 0.16, 0.08, 0.04, 0.02, 0.01, 0.005, 1e-9  # of a shell, in the eigenvalue's logarithm
_BLOCK_RATIO = 10  # of eigenvalues between which noise may be moved
_COMMUTING = 1e-5  # the share of a covariance that may lie off the diagonal; float32 leaves less
_LEAST_VARIANCE = 1e-24  # next to the largest; no run is long enough to learn along less


class Eigenbasis:
    """``variances`` is (part, dim). The columns of ``vectors`` are the directions, if any."""

    def __init__(self, parts: list[GaussianPart], dim: int) -> None:
        covariances = [np.broadcast_to(p.cov, dim) if p.cov.ndim < 2 else p.cov for p in parts]
        self.vectors: Any = None
        least = _LEAST_VARIANCE
        if any(cov.ndim == 2 for cov in covariances):
            check_memory(f"the eigenvectors at dim {dim:,}", 32 * dim**2)
            covariances = self._diagonalised(covariances)
            least = dim * np.finfo(float).eps
        variances = np.array(covariances)
        self.variances = variances * (variances > least * variances.max(axis=1, keepdims=True))

    def _diagonalised(self, covariances: list[Array]) -> list[Array]:
        """The eigenvectors of a sum with unrelated weights are those of each term."""
        weights = np.sqrt(np.arange(len(covariances)) + np.pi)
        sizes = [np.linalg.norm(cov) or 1 for cov in covariances]
        terms = zip(weights / sizes, covariances, strict=True)
        eigenvalues, self.vectors = np.linalg.eigh(sum(w * dense(cov) for w, cov in terms))
        if len(covariances) == 1:
            return [eigenvalues * sizes[0] / weights[0]]
        diagonals = []
        for cov, size in zip(covariances, sizes, strict=True):
            mapped = times(cov, self.vectors)
            diagonals.append(np.vecdot(self.vectors.T, mapped.T))
            if np.linalg.norm(mapped - self.vectors * diagonals[-1]) > _COMMUTING * size:
                raise NoReductionError(
                    "the covariances of its classes do not commute, so they share no eigenvectors"
                )
        return diagonals


class Spectrum:
    """Its coordinates are the eigendirections, shell by shell, scaled to whiten the pooled inputs.

    The shells are the narrowest of which there are at most ``wanted``, or else the widest allowed.
    """

    def __init__(self, basis: Eigenbasis, shares: Array, wanted: int) -> None:
        self._vectors = basis.vectors
        shells = _shell_numbers(basis.variances, wanted)
        self._order = np.argsort(shells, kind="stable")
        self._places = np.argsort(self._order)
        self.counts = np.bincount(shells)
        edges = np.append(0, self.counts.cumsum())
        self._starts = edges[:-1]
        self.spans = [slice(*pair) for pair in pairwise(edges.tolist())]
        variances = basis.variances.take(self._order, axis=1)
        pooled = shares @ variances
        self.is_constant = pooled == 0
        pooled[self.is_constant] = pooled.mean() or 1  # where only a mean can move W
        self._scales = np.sqrt(pooled)
        self.eigenvalues = self.summed(pooled**2) / self.summed(pooled)
        self.variances = self.summed(variances) / self.summed(pooled)
        self.noise = self.summed(variances * pooled)

    def summed(self, values: Array) -> Array:
        """Over each shell, along the last axis."""
        return np.add.reduceat(values, self._starts, axis=-1)

    def blocks(self, least: int) -> Iterator[tuple[slice, slice]]:
        """Runs of shells with similar eigenvalues and at least so many coordinates, and those.

        Shells that are constant, or far from their neighbours, are in none.
        """
        first = int(self.is_constant[0])  # those are the first shell
        for last, span in enumerate(self.spans[first:], first):
            while not self._are_similar(slice(first, last + 1)):
                first += 1
            start = self.spans[first].start
            rest = len(self._order) - span.stop
            takes_rest = 0 < rest < least and self._are_similar(slice(first, None))
            if span.stop - start >= least and not takes_rest:
                yield slice(first, last + 1), slice(start, span.stop)
                first = last + 1

    def _are_similar(self, shells: slice) -> bool:
        eigenvalues = self.eigenvalues[shells]
        return bool(eigenvalues.max() <= _BLOCK_RATIO * eigenvalues.min())

    def of_weights(self, W: Array) -> Array:
        return self._rotated(W) * self._scales

    def of_rows(self, rows: Array) -> Array:
        """Rows that lie in the inputs' space, as a mean does. They may be short."""
        return self._rotated(stacked(rows, np.zeros((0, len(self._order))))) / self._scales

    def weights(self, coordinates: Array) -> Array:
        """The reverse of ``of_weights``."""
        rotated = (coordinates / self._scales).take(self._places, axis=1)
        return rotated if self._vectors is None else rotated @ self._vectors.T

    def mean_variances(self, cov: Array) -> Array:
        """For each shell, the mean variance of its coordinates, for inputs of this covariance."""
        if self._vectors is not None and cov.ndim:
            cov = np.vecdot(self._vectors.T, times(cov, self._vectors).T)
        diagonal = cov.diagonal() if cov.ndim == 2 else np.broadcast_to(cov, len(self._order))
        return self.summed(diagonal[self._order] / self._scales**2) / self.counts

    def _rotated(self, rows: Array) -> Array:
        return (rows if self._vectors is None else rows @ self._vectors).take(self._order, axis=1)


def _shell_numbers(variances: Array, wanted: int) -> Array:
    """For each direction. Within a shell, no part's variance changes by more than the width."""
    with np.errstate(divide="ignore", invalid="ignore"):
        depths = np.log(variances.max(axis=1, keepdims=True) / variances)
    depths[variances == 0] = -1
    best = _binned(depths, _WIDTHS[0])
    if best.max() >= MAX_SHELLS:
        raise NoReductionError(
            f"the variances of its classes are so unrelated that they make {best.max() + 1:,} "
            f"shells, and the limit is {MAX_SHELLS:,}"
        )
    for width in _WIDTHS[1:]:
        finer = _binned(depths, width)
        if finer.max() >= wanted:
            break
        best = finer
    return best


def _binned(depths: Array, width: float) -> Array:
    numbers = np.zeros(depths.shape[1], np.int64)
    for bins in np.rint(depths / width).astype(np.int64):
        bins -= bins.min()
        numbers = np.unique(numbers * (bins.max() + 1) + bins, return_inverse=True)[1]
    return numbers
