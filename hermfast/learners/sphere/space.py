"""Where a unit vector lives: all of the input space, or only the planted coordinates."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from hermfast._core.checks import integer, number, one_of
from hermfast._core.limits import MAX_REPLICAS, check_memory
from hermfast.key import OWN_SUBSTREAMS, Key, Role, with_role
from hermfast.models.queries import directions_of, tokens_of
from hermfast.models.reductions.source import Reduction, reduction
from hermfast_kernels.types import Array

ENGINES = ("full", "overlap")


class Space(NamedTuple):
    dim: int
    size: int  # the coordinates that are kept: ``dim``, or the reduction's rank
    directions: dict[str, Array]  # each (size,)
    reduced: Reduction | None

    @classmethod
    def of(cls, source: Any, engine: str, directions: Any) -> "Space":
        if one_of("engine", engine, ENGINES) == "full":
            dim = integer("the source's dim", source.dim, 2)
            check_memory(f'dim {dim:,} with engine="full"', 48 * dim)
            if tokens_of(source) > 1:  # its directions are a token's, and w is as long as a row
                source = SimpleNamespace(dim=dim)
            return cls(dim, dim, directions_of(source, directions), None)
        if directions is not None:
            raise ValueError(
                'directions needs engine="full"; the overlap engine has only planted ones'
            )
        reduced = reduction(source)
        return cls(reduced.dim, reduced.rank, reduced.directions, reduced)

    def overlaps(self, states: Array) -> Array:
        """(replica, size) → (replica, direction), with bits that do not depend on other rows."""
        columns = [(states * vector).sum(axis=1) for vector in self.directions.values()]
        return np.array(columns).reshape(-1, len(states)).T

    def named(self, name: str, value: Any) -> dict[str, float]:
        """Overlaps by direction, from a mapping, or from a number for the last direction."""
        if not self.directions:
            raise ValueError(f"{name} needs a direction, and the source has none; pass directions")
        given = value if isinstance(value, Mapping) else {list(self.directions)[-1]: value}
        return {
            one_of(f"direction in {name}", key, self.directions): number(name, overlap, -1, 1)
            for key, overlap in given.items()
        }

    def starts(self, keys: Sequence[Key], init_overlap: Any) -> Array:
        """(replica, size): uniform on the sphere, given the overlaps asked for."""
        check_memory(f"replicas {len(keys):,} at dim {self.dim:,}", 16 * len(keys) * self.size)
        fixed = {} if init_overlap is None else self.named("init_overlap", init_overlap)
        rows = np.array([self.directions[name] for name in fixed]).reshape(-1, self.size)
        inverse = np.linalg.pinv(rows, 1e-10)
        wanted = np.array(list(fixed.values()))
        centre = inverse @ wanted
        rest = 1 - centre @ centre
        free = self.dim > np.linalg.matrix_rank(rows) if fixed else True
        if rest < -1e-12 or (not free and rest > 1e-12) or not np.allclose(rows @ centre, wanted):
            raise ValueError(
                f"no unit vector has the overlaps of init_overlap, {fixed}; make them smaller"
            )
        states = np.empty((len(keys), self.size))
        for state, key in zip(states, keys, strict=True):
            start_key = with_role(key, Role.WEIGHTS)
            start_key.fill_normal(state)
            state -= inverse @ (rows @ state)
            outside = chi_square(self.dim - self.size, start_key.substream(OWN_SUBSTREAMS), 0)
            state *= np.sqrt(max(rest, 0) / ((state * state).sum() + outside)) if free else 0
        return states + centre


def chi_square(freedom: int, key: Key, index: int) -> float:
    """One χ² value, from the inverse of its distribution at one word of the stream."""
    if freedom == 0:
        return 0.0
    from scipy.special import chdtri

    word = np.empty(1, np.uint32)
    key.fill_words(word, index)
    return float(chdtri(freedom, (word[0] + 0.5) / 2**32))


def replica_keys(key: Key, replicas: Any) -> list[Key]:
    """A key for each replica, counting up from the key's own replica number."""
    count = integer("replicas", replicas, 1, MAX_REPLICAS)
    return [key.for_replica(key.replica + r) for r in range(count)]


def unit_rows(rows: Array) -> Array:
    with np.errstate(all="ignore"):  # a diverged replica is blanked later
        return rows / np.sqrt((rows * rows).sum(axis=1, keepdims=True))
