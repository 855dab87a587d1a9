"""Teacher–student regression on Gaussian inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.backends import Backend, DeviceCache, backend_of
from hermfast._core.checks import integer, parameter
from hermfast._core.series import working_dtype
from hermfast.io.registry import constructor, declare
from hermfast.key import OWN_SUBSTREAMS, Key, Rng
from hermfast.models.base import Immutable, Task, check_tile
from hermfast.models.inputs.planted import basis_from, checked_origin
from hermfast.models.narrowing import Narrowing
from hermfast.models.tasks.noise import checked_noise
from hermfast_kernels.types import Array


@constructor
@declare("dim", "links", "noise", "basis", shown=["dim", "links", "noise"])
class Teacher(Immutable, Task):
    """x ~ N(0, I) and y = Σ_k σ_k(u_k·x) + noise, for orthonormal directions u_k.

    ``links`` gives each σ_k as Hermite coefficients: in a mapping, whose keys name the
    directions, or in a list, for the names "u1", "u2", …. ``basis`` has the rows u_k, as
    (links, dim), and is by default drawn from ``rng``. ``noise`` is a normal's standard deviation,
    or any other law, as in ``Labelled``.

    >>> task = Teacher(32, {"m": [0, 1], "u": [0, 0, 1], "v": [0, 0, 0, 0, 1]}, rng=0)
    >>> x, y = task.sample(100, rng=0)  # y = He₁(m·x) + He₂(u·x) + He₄(v·x)
    >>> list(task.directions), task.label_variance()
    (['m', 'u', 'v'], 27.0)
    """

    def __init__(
        self,
        dim: int,
        links: Mapping[str, ArrayLike] | Sequence[ArrayLike],
        *,
        noise: Any = 0,
        basis: ArrayLike | None = None,
        rng: Rng = None,
    ) -> None:
        if not isinstance(links, Mapping | Sequence | np.ndarray) or not len(links):
            raise ValueError(f"links must hold one or more lists of coefficients, got {links!r}")
        named = (
            links if isinstance(links, Mapping) else {f"u{k}": c for k, c in enumerate(links, 1)}
        )
        if any(isinstance(coef, str) or callable(coef) for coef in named.values()):
            raise TypeError(
                "links must be Hermite coefficients; for a formula or a function, use "
                'Labelled(Gaussian(dim=dim), MultiIndex.random(dim, "tanh(z1)"))'
            )
        self.links = {
            str(name): parameter(f"links[{name!r}]", coef, (1,), "(degree + 1,)")
            for name, coef in named.items()
        }
        self.dim = integer("dim", dim, len(named))
        self._noise = checked_noise(noise)
        self.noise = self._noise.given
        self._origin = checked_origin("basis", basis, rng, (len(named), self.dim))
        self.basis = basis_from(self._origin, len(named), self.dim)
        terms = max(map(len, self.links.values()))
        self._coef = np.array(
            [np.pad(coef, (0, terms - len(coef))) for coef in self.links.values()]
        )
        self._prepared = DeviceCache()

    @cached_property
    def directions(self) -> Mapping[str, Array]:
        return dict(zip(self.links, self.basis, strict=True))

    def label_variance(self) -> float:
        """The noise's variance + Σ_k Σ_{n≥1} n! c_kn²: the loss of the best constant."""
        _, deviation = self._noise.moments
        return self._signal_variance() + deviation**2

    def fill(self, x: Array, y: Array, key: Key, start: int) -> None:
        check_tile(self.dim, x, y)
        key.fill_normal(x, start)
        backend = backend_of(x)
        dtype = working_dtype(x.dtype, self._coef.shape[1] - 1)
        packed, table = self._prepared.get(backend, dtype, self._prepare)
        terms = backend.linear_map(x.astype(dtype, copy=False), packed, len(self.basis))
        backend.sampling.apply_units(terms, table)
        y[:] = 0
        if self.noise:
            self._noise.fill(y, key.substream(OWN_SUBSTREAMS), start)
        for k in range(len(self.basis)):  # in a fixed order, whatever the tile
            y += terms[:, k]

    @cached_property
    def _narrowings(self) -> tuple[Narrowing, ...]:
        centre, spread = self._noise.typical()
        total_spread = np.hypot(self._signal_variance() ** 0.5, spread)
        return (Narrowing.of_law("y", self._coef[:, 0].sum() + centre, total_spread),)

    def _signal_variance(self) -> float:
        factorials = np.cumprod(np.arange(1.0, self._coef.shape[1]))
        return float((self._coef[:, 1:] ** 2 * factorials).sum())

    def _prepare(self, backend: Backend, dtype: np.dtype) -> tuple[Array, Array]:
        ones = np.ones(len(self.basis))
        table = backend.sampling.unit_table(ones, 0 * ones, self._coef, dtype)
        return backend.matmul.pack(self.basis, dtype), table
