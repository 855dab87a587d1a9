"""A first layer that is known only up to a rotation outside a few directions."""

from typing import NamedTuple

import numpy as np

from hermfast._core.checks import DOUBLE
from hermfast._core.tiles import spans
from hermfast.key import OWN_SUBSTREAMS, Key
from hermfast.models.reductions.frames import combined, dots, orthonormal, stacked
from hermfast_kernels.cpu.matmul import aligned_zeros, padded_stride
from hermfast_kernels.cpu.overlap.householder import triangularise
from hermfast_kernels.types import Array

_COLUMNS_AT_ONCE = 1024
_OUTSIDE = 1e-9  # the share of a row's square that may lie outside a basis by rounding


class Layer(NamedTuple):
    """W = inside · basis + outside · O, for some orthonormal rows O that are orthogonal to it."""

    dim: int
    basis: Array  # (rank, at most dim)
    inside: Array  # (width, rank)
    outside: Array  # (width, at most min(width, dim − rank))

    @classmethod
    def of_weights(cls, W: Array, basis: Array) -> "Layer":
        rank = len(basis)
        rows = triangular_factor(stacked(basis, W))[rank:]
        return cls(W.shape[1], basis, rows[:, :rank], rows[:, rank:])

    def coordinates(self) -> Array:
        """(width, rank + count): W in the frame of ``basis`` and O."""
        return np.hstack([self.inside, self.outside])

    def gram(self) -> Array:
        """W Wᵀ."""
        return dots(self.coordinates(), self.coordinates())

    def knows(self, rows: Array) -> bool:
        """Whether they lie in the span of ``basis``."""
        known = (dots(rows, self.basis) ** 2).sum(axis=1)
        return bool((known >= (1 - _OUTSIDE) * (rows * rows).sum(axis=1)).all())

    def along(self, rows: Array) -> Array:
        """W rowsᵀ, for rows that it knows."""
        return dots(self.inside, dots(rows, self.basis))

    def seen_from(self, basis: Array) -> "Layer":
        """The same W, with another basis that it knows."""
        turned = Layer.of_weights(self.coordinates(), dots(basis, self.basis))
        return turned._replace(dim=self.dim, basis=basis)

    def extended(self, rows: Array, key: Key) -> "Layer":
        """With these rows known too. Its overlaps with them are those of a uniformly random O."""
        if self.knows(rows):
            return self
        basis = orthonormal(stacked(self.basis, rows))
        new = len(basis) - len(self.basis)
        count = self.outside.shape[1]
        along = normals(count, new, key.substream(OWN_SUBSTREAMS))
        rest = bartlett(count, self.dim - len(basis), key.substream(OWN_SUBSTREAMS + 1))
        revealed = combined(self.outside, orthonormal(np.hstack([along, rest])))
        inside = np.hstack([self.inside, revealed[:, :new]])
        return Layer(self.dim, basis, inside, revealed[:, new:])


def triangular_factor(rows: Array) -> Array:
    """L, lower triangular to rounding and with no negative diagonal, for which L Lᵀ = rows rowsᵀ.

    It has at most as many columns as rows. Equal rows stay equal, and any rank will do.
    """
    count, length = rows.shape
    at_once = max(count, _COLUMNS_AT_ONCE)
    shape = min(length, count + at_once), padded_stride(count, DOUBLE)
    columns = aligned_zeros(shape, DOUBLE)
    scratch = np.empty(len(columns))
    held = 0
    for span in spans(0, length, at_once):
        filled = held + span.stop - span.start
        columns[held:filled, :count] = rows[:, span].T
        triangularise(columns[:filled], np.arange(count), scratch)
        held = min(filled, count)
    factor = columns[:held, :count].T
    return factor * np.where(np.diagonal(factor) < 0, -1, 1)


def root_of(gram: Array) -> Array:
    """The symmetric root, with any eigenvalue that rounding made negative taken as 0."""
    eigenvalues, vectors = np.linalg.eigh(gram)
    return vectors * np.sqrt(np.maximum(eigenvalues, 0)) @ vectors.T


def bartlett(count: int, freedom: int, key: Key) -> Array:
    """In law, the ``triangular_factor`` of ``count`` rows of ``freedom`` standard normals."""
    from scipy.special import chdtri

    size = min(count, freedom)
    factor = np.tril(normals(count, size, key.substream(OWN_SUBSTREAMS)))
    words = np.empty(size, np.uint32)
    key.substream(OWN_SUBSTREAMS + 1).fill_words(words)
    squares = chdtri(float(freedom) - np.arange(size), (words + 0.5) / 2**32)
    factor[range(size), range(size)] = np.sqrt(squares)
    return factor


def first_equal(rows: Array) -> Array:
    """For each row, the position of the first that equals it."""
    _, firsts, places = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return firsts[places.reshape(-1)]


def normals(rows: int, columns: int, key: Key) -> Array:
    values = np.empty(rows * columns)
    key.fill_normal(values)
    return values.reshape(rows, columns)
