"""A target that depends on a few directions of its input."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.backends import Backend, DeviceCache, backend_of
from hermfast._core.checks import agreed_size, integer, number, parameter, real_array
from hermfast._core.gpu import waits_for_foreign
from hermfast._core.limits import MAX_DEGREE
from hermfast._core.samples import inputs, precision_of
from hermfast._core.tiles import tile_rows
from hermfast.formulas.links import checked_link, highest_index
from hermfast.io.registry import constructor, declare
from hermfast.io.reprs import described_repr
from hermfast.key import Key, Rng
from hermfast.models.base import Immutable
from hermfast.models.functions import (
    FunctionLike,
    LinkFormula,
    Named,
    Own,
    SeriesFunction,
    as_formula,
    checked_function,
    probe_of,
    same_function,
    with_outputs,
)
from hermfast.models.inputs.planted import basis_from
from hermfast_kernels.types import Array

LinkLike = FunctionLike | Mapping[Any, float]


class _AdditiveLink(NamedTuple):
    """Σ_k σ_k(z_k)."""

    given: str | Array
    functions: list[Named | SeriesFunction]  # one for each index, or one for all

    def __call__(self, z: Array) -> Array:
        total = backend_of(z).xp.zeros(len(z), z.dtype)
        for k, function in enumerate(self.functions * (z.shape[1] // len(self.functions))):
            total += function(z[:, k])  # in a fixed order, whatever the tile
        return total


class Products(NamedTuple):
    """Σ coefficient · Π_k He_{degree k}(z_k)."""

    terms: dict[tuple[int, ...], float]

    @property
    def given(self) -> dict[str, float]:
        return {",".join(map(str, degrees)): value for degrees, value in self.terms.items()}

    def __call__(self, z: Array) -> Array:
        xp = backend_of(z).xp
        needed = {(k, n) for degrees in self.terms for k, n in enumerate(degrees) if n}
        factors = {(k, n): SeriesFunction(np.append(np.zeros(n), 1))(z[:, k]) for k, n in needed}
        total = xp.zeros(len(z), z.dtype)
        for degrees, coefficient in sorted(self.terms.items()):
            product = xp.full(len(z), coefficient, z.dtype)
            for k in np.flatnonzero(degrees).tolist():
                product *= factors[k, degrees[k]]
            total += product
        return total


def _checked_link(link: Any) -> tuple[_AdditiveLink | Products | Own, int | None]:
    """The link, and the number of indices if it says so."""
    if (text := checked_link(link)) is not None:
        return LinkFormula.of(text), None
    if isinstance(link, Mapping):
        terms = {_degrees(key): number(f"link[{key!r}]", value) for key, value in link.items()}
        if not terms or len(terms) < len(link):
            raise ValueError(f"link must hold one or more terms, each once, got {link!r}")
        lengths = {f"link's term {degrees}": len(degrees) for degrees in terms}
        return Products(terms), agreed_size("the number of indices", lengths)
    if isinstance(link, list | tuple) and link and all(np.ndim(row) == 1 for row in link):
        longest = max(map(len, link))
        link = [np.pad(real_array("link", row), (0, longest - len(row))) for row in link]
    if not isinstance(link, str) and np.ndim(link) > 1:
        table = parameter("link", link, (2,), "(degree + 1,) or (rank, degree + 1)")
        return _AdditiveLink(table, list(map(SeriesFunction, table))), len(table)
    function = checked_function("link", link, reduces=True)
    if isinstance(function, Own):
        return function, None
    return _AdditiveLink(function.given, [function]), None


def _least_rank(link: _AdditiveLink | Products | Own) -> int:
    return max(highest_index(str(link.given)), 1) if isinstance(link, LinkFormula) else 1


def _degrees(key: Any) -> tuple[int, ...]:
    if isinstance(key, str) and re.fullmatch(r" *[0-9]+ *(, *[0-9]+ *)*", key):
        key = tuple(map(int, key.split(",")))
    if not isinstance(key, tuple) or not key:
        raise ValueError(f'a key of link must list degrees, as (1, 2) or "1,2" do, got {key!r}')
    return tuple(integer("a degree in link", degree, 0, MAX_DEGREE) for degree in key)


@constructor
@declare(
    "basis",
    "link",
    computed={"probe": attrgetter("_probe")},
    for_files=lambda target: as_formula(target._link, target.rank),
    build=lambda basis, link, probe: same_function(MultiIndex(basis, link), "link", probe),
    shown=["dim", "rank", "link"],
)
class MultiIndex(Immutable):
    """The target link(z), where z = x basisᵀ: a teacher for ``Labelled``.

    ``basis`` is (rank, dim), or (dim,) for a single index, and is used as it is. ``link`` is:

    - a formula in z1, z2, …, such as "tanh(z1) * z2" or ``lambda z1, z2: np.tanh(z1) * z2``;
    - a function from z, (rows, rank), to (rows,), which treats each row by itself; or to
      (rows, outputs), for labels that are vectors;
    - the name of such a function that is marked with ``@hermfast.register``;
    - an activation as in ``HiddenManifold``, by its name, as text in h, or as Hermite coefficients,
      (degree + 1,), for Σ_k σ(z_k);
    - a list of coefficients for each index, for Σ_k σ_k(z_k);
    - a mapping from degrees to coefficients: {(1, 2): 0.5} or {"1,2": 0.5} is He₁(z₁) He₂(z₂) / 2.

    All can be saved, except a function that is neither a formula nor registered.

    >>> target = MultiIndex(np.eye(2, 3), {(1, 0): 1, (1, 1): 1})  # z₁ + z₁ z₂
    >>> target.predict([[2.0, 3.0, 5.0]])
    array([8.])
    """

    _predicts_classes = False

    def __init__(self, basis: ArrayLike, link: LinkLike) -> None:
        rows = np.atleast_2d(parameter("basis", basis, (1, 2), "(rank, dim) or (dim,)"))
        self._set_up(rows, len(rows), rows.shape[1], link)

    @staticmethod
    @constructor
    def random(dim: int, link: LinkLike, *, rank: int | None = None, rng: Rng = None) -> MultiIndex:
        """With orthonormal directions drawn from ``rng``, as ``Teacher`` draws them.

        ``rank`` is by default the one that the link's formula or coefficients imply, or else 1.

        >>> MultiIndex.random(100, [[0, 1], [0, 0, 1]], rng=0).basis.shape
        (2, 100)
        """
        if rank is None:
            checked, indices = _checked_link(link)
            rank = indices or _least_rank(checked)
        rank = integer("rank", rank, 1)
        target = object.__new__(MultiIndex)
        target._set_up(Key.from_rng(rng), rank, integer("dim", dim, rank), link)
        return target

    def _set_up(self, origin: Array | Key, rank: int, dim: int, link: Any) -> None:
        self._origin = origin
        self._link, indices = _checked_link(link)
        agreed_size("the number of indices", {"the basis": rank, "link": indices})
        if (least := _least_rank(self._link)) > rank:
            raise ValueError(f"link uses z{least}, but the basis has only {rank} direction(s)")
        self.rank = rank
        self.dim = dim
        self.link = self._link.given
        self._probe = self._probed()
        self.outputs: int | None = getattr(self._link, "outputs", None)
        self._prepared = DeviceCache()

    def _probed(self) -> Array | None:
        try:
            if type(self._link) is Own:
                self._link = with_outputs(self._link, self.rank)
            return probe_of(self._link, self.rank)
        except IndexError as error:
            raise ValueError(
                f"link must take z of shape (rows, {self.rank}), with a column for each "
                f"direction, but it failed on that: {error}"
            ) from error

    def __repr__(self) -> str:
        return described_repr(self) or super().__repr__()

    @cached_property
    def basis(self) -> Array:
        """(rank, dim). A random one is made only when first needed."""
        return basis_from(self._origin, self.rank, self.dim)

    @waits_for_foreign
    def predict(self, x: ArrayLike, *, threads: int | None = None) -> Array:
        """The target at each row of x, (rows, dim), as (rows,) or (rows, outputs), on x's device.

        float32 stays float32, and all else becomes float64. ``threads`` is as in ``train``.
        """
        rows = inputs(x, self.dim)
        backend = backend_of(rows)
        shape = (len(rows),) if self.outputs is None else (len(rows), self.outputs)
        out = backend.empty(shape, precision_of(rows))

        def fill(span: slice) -> None:
            out[span] = self._of_tile(backend.finite_tile("x", rows[span], out.dtype, span.start))

        backend.for_each_tile(fill, len(rows), tile_rows(max(self.dim, self.rank)), threads)
        return out

    def _of_tile(self, x: Array) -> Array:
        backend = backend_of(x)
        packed = self._prepared.get(backend, x.dtype, self._packed)
        return self._link(backend.linear_map(x, packed, self.rank))

    def _packed(self, backend: Backend, dtype: np.dtype) -> Array:
        return backend.matmul.pack(self.basis, dtype)
