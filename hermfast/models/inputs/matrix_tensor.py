"""The spiked matrix-tensor model of Sarao Mannelli and others. It is one instance, not a stream."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from itertools import count
from math import comb, factorial, sqrt

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import agreed_size, integer, number, parameter
from hermfast.io.registry import constructor, declare
from hermfast.key import OWN_SUBSTREAMS, Key, Rng
from hermfast.models.base import Immutable
from hermfast.models.inputs.planted import basis_from
from hermfast_kernels.cpu.statistics.tensors import tensor_gradient
from hermfast_kernels.types import Array

_MAX_ENTRIES = 1 << 28  # a gibibyte of float32


def checked_noises(
    order: int, matrix_noise: float | None, tensor_noise: float | None
) -> dict[int, float]:
    """order → noise variance, for what is observed."""
    given = (
        ("matrix_noise", 2, matrix_noise),
        ("tensor_noise", integer("order", order, 3, 4), tensor_noise),
    )
    noises = {p: number(name, noise, 1e-12) for name, p, noise in given if noise is not None}
    if not noises:
        raise ValueError("matrix_noise and tensor_noise cannot both be None: nothing is observed")
    return noises


@constructor
@declare(
    "dim",
    "order",
    "matrix_noise",
    "tensor_noise",
    "key",
    build=lambda key, **rest: MatrixTensor(**rest, rng=key),
)
class MatrixTensor(Immutable):
    """One spike x, with |x|² = N = dim, seen through a noisy matrix and a noisy tensor:

        Y_ij = x_i x_j / √N + N(0, matrix_noise)
        T_i…k = √((p − 1)!) N^(−(p−1)/2) x_i … x_k + N(0, tensor_noise)

    for increasing indices, and ``order`` p = 3 or 4. The noises are variances, and None leaves
    that observation out. The tensor is held in memory, in float32, which limits ``dim`` to 1,173
    at order 3 and 284 at order 4. ``spike`` is the unit vector x / √N.

    >>> model = MatrixTensor(100, order=3, matrix_noise=0.01, tensor_noise=None, rng=0)
    >>> round(float(model.force(model.spike) @ model.spike), -1)  # about 1 / matrix_noise
    100.0
    """

    def __init__(
        self,
        dim: int,
        *,
        order: int = 3,
        matrix_noise: float | None,
        tensor_noise: float | None,
        rng: Rng = None,
    ) -> None:
        self._noises = checked_noises(order, matrix_noise, tensor_noise)
        self.order = int(order)
        self.dim = integer("dim", dim, int(order))
        self.key = Key.from_rng(rng)
        self.matrix_noise = self._noises.get(2)
        self.tensor_noise = self._noises.get(self.order)
        highest = max(self._noises)
        if comb(self.dim, highest) > _MAX_ENTRIES:
            limit = next(n for n in count() if comb(n + 1, highest) > _MAX_ENTRIES)
            raise ValueError(f"dim must be at most {limit} at order {highest}, got {self.dim}")
        self.spike = basis_from(self.key, 1, self.dim)[0]
        self._packed = {p: self._observed(p, noise) for p, noise in self._noises.items()}

    def __repr__(self) -> str:
        # Checkpoints record this text, so it cannot change.
        noises = f"matrix_noise={self.matrix_noise}, tensor_noise={self.tensor_noise}"
        return f"MatrixTensor({self.dim}, order={self.order}, {noises})"

    @cached_property
    def directions(self) -> Mapping[str, Array]:
        return {"spike": self.spike}

    def entries(self, order: int) -> Array:
        """The matrix, for order 2, or the tensor: (C(dim, order),), with the last index slowest."""
        if order not in self._packed:
            raise ValueError(
                f"order must be one that is observed, {list(self._packed)}, got {order}"
            )
        return self._packed[order]

    def force(self, w: ArrayLike) -> Array:
        """The gradient of log likelihood / N at the unit vector w, less its radial terms: (dim,).

        Its mean is h · spike, with h = m / matrix_noise + m^(p−1) / tensor_noise at overlap m.
        """
        point = parameter("w", w, (1,), "(dim,)").astype(np.float32)
        total = np.zeros(self.dim)
        agreed_size("the dimension", {"the model": self.dim, "w": len(point)})
        for p, noise in self._noises.items():
            gradient = np.empty_like(point)
            tensor_gradient(gradient, self._packed[p], p, point)
            total += sqrt(factorial(p - 1) / self.dim) / noise * gradient.astype(float)
        return total

    def _observed(self, p: int, noise: float) -> Array:
        packed = np.empty(comb(self.dim, p), np.float32)
        self.key.substream(OWN_SUBSTREAMS + p).fill_normal(packed)
        packed *= sqrt(noise)
        lower = sqrt(factorial(p - 1) * self.dim) * self.spike
        for order in range(1, p - 1):
            lower = np.concatenate([u * lower[: comb(i, order)] for i, u in enumerate(self.spike)])
        for i, u in enumerate(self.spike):
            packed[comb(i, p) : comb(i + 1, p)] += u * lower[: comb(i, p - 1)]
        packed.flags.writeable = False
        return packed
