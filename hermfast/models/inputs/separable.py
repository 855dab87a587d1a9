"""Normals on a grid whose correlation is the product of one for each axis.

That is a Kronecker product. With the axes' eigenvectors U and V, its symmetric root turns a grid
Z of normals into U (G ∘ Uᵀ Z V) Vᵀ, where G holds the roots of the eigenvalues' products. If none
of those is dropped, G is an outer product too, and two matrix products do the work of four.
"""

import numpy as np

from hermfast._core.backends import Backend, DeviceCache
from hermfast._core.backends.kernels import GridFactors
from hermfast.models.inputs.pipeline import significant_weights
from hermfast.models.moments.covariance import above_rounding, compact
from hermfast_kernels.types import Array

_FEWEST_SITES = 256  # below this, a dense product on many rows at once is quicker
_ROUNDINGS = 16  # of a typical value: how far the shorter form may be from the longer


class SeparableRoot:
    """``gain`` times what ``symmetric_root`` would give for ``np.kron(down, across)``."""

    def __init__(self, down: Array, across: Array, gain: float) -> None:
        self._gain = gain
        self._down = np.linalg.eigh(down)
        self._across = np.linalg.eigh(across)
        self.eigenvalues = np.outer(self._down.eigenvalues, self._across.eigenvalues)
        self._roots = np.sqrt(np.where(above_rounding(self.eigenvalues), self.eigenvalues, 0))
        self._factors = DeviceCache()

    def dense(self) -> Array:
        """(sites, sites), or its diagonal if it has no more."""
        U = self._down.eigenvectors
        V = self._across.eigenvectors
        roots = self._gain * self._roots
        if len(U) <= len(V):
            root = _expanded(U, V, roots)
        else:
            root = _expanded(V, U, roots.T).transpose(1, 0, 3, 2)
        return compact(root.reshape(roots.size, -1))

    def factors(self, backend: Backend, dtype: np.dtype) -> GridFactors | None:
        """For ``sample_grid``. None where the device lacks it, or the dense root is quicker."""
        return self._factors.get(backend, dtype, self._lay_out)

    def _lay_out(self, backend: Backend, dtype: np.dtype) -> GridFactors | None:
        kernels = backend.dense
        if kernels is None or self._roots.size < _FEWEST_SITES:
            return None
        height, width = self._roots.shape
        U = self._down.eigenvectors
        V = self._across.eigenvectors
        down = np.sqrt(self._down.eigenvalues.clip(0))
        across = np.sqrt(self._across.eigenvalues.clip(0))
        left = significant_weights((U * down) @ U.T, dtype)
        band = np.count_nonzero(left, axis=1).max() * width  # the dense kernel skips the rest
        if band < kernels.grid_products(height, width, dtype):
            return None
        error = np.sqrt(np.mean((np.outer(down, across) - self._roots) ** 2))
        if error < _ROUNDINGS * np.finfo(dtype).eps:
            right = significant_weights((V * across) @ V.T, dtype)
            return kernels.grid_factors([self._gain * left], [right], self._roots, dtype)
        return kernels.grid_factors([U.T, U], [V, V.T], self._gain * self._roots, dtype)


def _expanded(short: Array, long: Array, roots: Array) -> Array:
    """[i, j, k, l] = Σ_pq short[i, p] short[k, p] roots[p, q] long[j, q] long[l, q]."""
    root = np.empty(roots.shape * 2)
    for i, k in np.ndindex(short.shape):
        root[i, :, k, :] = (long * (short[i] * short[k] @ roots)) @ long.T
    return root
