"""The key that names a random stream. docs/formats.md gives the stream's layout."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from hermfast._core.backends import Backend, DeviceCache, backend_of
from hermfast._core.checks import FLOATS, check_output, integer
from hermfast.io.registry import declare
from hermfast_kernels.scalar import streams
from hermfast_kernels.types import Array, Stream

OWN_SUBSTREAMS = streams.OWN_SUBSTREAMS
ALL_ROWS = np.zeros(0, bool)
_identity_tables = DeviceCache()


class Role(enum.IntEnum):
    """What the numbers are for: bits 20–23 of the purpose word."""

    DATA = 0
    TEST = 1
    WEIGHTS = 2
    SPIKES = 3
    FIXED = 4


class Part(enum.IntEnum):
    """Which piece of a labelled source they make: bits 16–19 of the purpose word, else 0."""

    LABELS = streams.LABELS
    NEGATIVE = streams.NEGATIVE
    POSITIVE = streams.POSITIVE
    SHUFFLE = 4
    CHAIN = 5
    CLASSES = 6
    PADDING = 7
    NOISE = 8


@declare(
    "replica",
    "purpose",
    computed={"hex": lambda key: f"{key.value:016x}"},
    build=lambda hex, replica, purpose: Key(int(hex, 16), replica, purpose),
)
@dataclass(frozen=True, repr=False)
class Key:
    """Names one Philox4x32-10 stream, any part of which can be read at any time.

    ``value`` is the 64-bit Philox key; ``replica`` and ``purpose`` are counter words 2 and 3.
    A seed is hashed into a key, so ``Key(0)`` is not ``Key.from_rng(0)``.

    >>> key = Key.from_rng(0)
    >>> z = np.empty((5, 3))
    >>> key.fill_normal(z)
    >>> tail = np.empty((2, 3))
    >>> key.fill_normal(tail, start=3)
    >>> bool((tail == z[3:]).all())
    True
    """

    value: int
    replica: int = 0
    purpose: int = 0

    def __post_init__(self) -> None:
        for name, bits in (("value", 64), ("replica", 32), ("purpose", 32)):
            object.__setattr__(self, name, integer(name, getattr(self, name), 0, 2**bits - 1))

    def __repr__(self) -> str:
        # Checkpoints record this text, so it cannot change.
        return f"Key(0x{self.value:016x}, replica={self.replica}, purpose={self.purpose})"

    @classmethod
    def from_rng(cls, rng: Rng = None) -> Key:
        """The key that ``rng=`` stands for. None and a Generator give a new one on each call."""
        if isinstance(rng, Key):
            return rng
        words: Array
        if isinstance(rng, np.random.Generator | np.random.BitGenerator):
            words = np.random.default_rng(rng).integers(2**32, size=2, dtype=np.uint32)
        else:
            words = _seed_sequence(rng).generate_state(2, np.uint32)
        return cls(int(words[0]) | int(words[1]) << 32)

    def for_replica(self, replica: int) -> Key:
        """The same key for another replica: an independent stream."""
        return replace(self, replica=replica)

    def substream(self, number: int) -> Key:
        """An independent stream for each number from 1 to 15, nested up to four deep.

        A source that draws several kinds of number takes one sub-stream for each. Use 1 to 7:
        a hermfast model that is given this key may draw from the others.
        """
        path = (self.purpose & streams.PATH_MASK) << 4 | integer("number", number, 1, 15)
        if path > streams.PATH_MASK:
            raise ValueError("sub-streams nest at most four deep, and this key is at the fourth")
        return replace(self, purpose=self.purpose & ~streams.PATH_MASK | path)

    def fill_normal(self, out: Array, start: int = 0) -> None:
        """Write standard normals: rows ``start``, ``start + 1``, … of the stream.

        ``out`` is a C-contiguous float32 or float64 array of shape (rows,) or (rows, columns),
        of NumPy or CuPy.
        """
        matrix = _as_rows(out, FLOATS)
        start = checked_start(start, *matrix.shape)
        backend = backend_of(out)
        table = identity_table(backend, out.dtype)
        backend.sampling.sample_units(matrix, stream(self), start, table, ALL_ROWS)

    def fill_uniform(self, out: Array, start: int = 0) -> None:
        """As ``fill_normal``, with uniform numbers that are strictly between 0 and 1.

        Each has 64 random bits, rounded to the dtype. They come from the same words as the
        normals, so a source that needs both takes a sub-stream for each.
        """
        matrix = _as_rows(out, FLOATS)
        backend = backend_of(out)
        words = backend.empty((len(matrix), 2 * matrix.shape[1]), np.uint32)
        self.fill_words(words, start)
        uniforms = words[:, ::2] * 2.0**-32 + (words[:, 1::2] + 0.5) * 2.0**-64
        matrix[...] = backend.xp.minimum(uniforms, 1 - float(np.finfo(out.dtype).epsneg))

    def fill_words(self, out: Array, start: int = 0) -> None:
        """As ``fill_normal``, with the raw uniform words, into a uint32 array."""
        matrix = _as_rows(out, ("uint32",))
        first = checked_start(start, *matrix.shape) * matrix.shape[1]
        backend_of(out).sampling.random_words(matrix.reshape(-1), stream(self), first)

    @lru_cache(maxsize=1024)  # noqa: B019 (each tile asks for the same few)
    def _with_field(self, shift: int, field: int) -> Key:
        return replace(self, purpose=self.purpose & ~(0xF << shift) | field << shift)


Rng: TypeAlias = (
    Key
    | int
    | np.integer
    | Sequence[int]
    | np.random.SeedSequence
    | np.random.BitGenerator
    | np.random.Generator
    | None
)


def with_role(key: Key, role: Role) -> Key:
    return key._with_field(streams.ROLE_SHIFT, role)


def with_part(key: Key, part: Part) -> Key:
    return key._with_field(streams.PART_SHIFT, part)


def numbered_key(key: Key, number: int) -> Key:
    """An independent key for each number, of which sub-streams have too few."""
    words = np.empty((1, 2), np.uint32)
    key.fill_words(words, number)
    low, high = words[0].tolist()
    return Key(low | high << 32, key.replica)


def stream(key: Key) -> Stream:
    """The key as kernels take it."""
    return key.value & 0xFFFFFFFF, key.value >> 32, key.replica, key.purpose


def seekable_key(rng: Rng, start: int) -> Key:
    """The key for reading from row ``start``, which needs an ``rng`` that can be replayed."""
    if start and (rng is None or isinstance(rng, np.random.Generator | np.random.BitGenerator)):
        raise ValueError(
            f"start={start} needs an rng that names one stream (an int, a SeedSequence or a Key), "
            f"got {type(rng).__name__}, which gives a new stream on each call"
        )
    return Key.from_rng(rng)


def checked_start(start: int, rows: int, values_per_row: int) -> int:
    """Refuse rows whose flat positions would not fit in 62 bits."""
    return integer("start", start, 0, 2**62 // values_per_row - rows)


def _seed_sequence(rng: Any) -> np.random.SeedSequence:
    if isinstance(rng, np.random.SeedSequence):
        return rng
    needed = "None, a non-negative integer, a SeedSequence, a Generator or a Key"
    message = f"rng must be {needed}, got {rng!r}"
    if isinstance(rng, bool | str):
        raise TypeError(message)
    try:
        return np.random.SeedSequence(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(message) from None


def _as_rows(out: Any, dtypes: tuple[str, ...]) -> Array:
    check_output("out", out, dtypes)
    if out.ndim not in (1, 2) or 0 in out.shape[1:]:
        raise ValueError(f"out must have shape (rows,) or (rows, columns), got shape {out.shape}")
    return out[:, None] if out.ndim == 1 else out


def identity_table(backend: Backend, dtype: np.dtype) -> Array:
    """The unit table that leaves normals as they are."""
    return _identity_tables.get(backend, dtype, _identity_table)


def _identity_table(backend: Backend, dtype: np.dtype) -> Array:
    parts = np.ones(1), np.zeros(1), np.array([[0.0, 1.0]])
    return backend.sampling.unit_table(*parts, dtype)
