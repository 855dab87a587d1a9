"""Refusing float32 for data that it would round away, such as 1.7e9 ± 10.

Each source says what rounding would do from its own parameters, so no row is drawn for it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.gpu import to_host
from hermfast_kernels.types import Array

_TOLERATED = 0.01  # the root mean square of the rounding, as a share of the spread
_NOISE = 4 * float(np.finfo(float).eps)  # a relative spread that float64's rounding leaves
_EXAMINED_ROWS = 1024


class Narrowing(NamedTuple):
    """What float32 does to each column of x, or to y."""

    name: str  # "x" or "y"
    size: Array
    spread: Array  # the differences that matter
    error: Array

    @classmethod
    @np.errstate(all="ignore")
    def of_law(cls, name: str, mean: ArrayLike, spread: ArrayLike) -> "Narrowing":
        """For values that fall anywhere between two floats."""
        size, spread = np.atleast_1d(np.abs(mean), spread)
        spacing = np.spacing((size + spread).astype(np.float32)).astype(float)
        return cls(name, size, spread, spacing / np.sqrt(12))

    @classmethod
    @np.errstate(all="ignore")
    def of_values(cls, name: str, values: Array) -> "Narrowing":
        """For given values, (rows,) or (rows, dim), which float32 may hold exactly."""
        rows = to_host(values[:: -(-len(values) // _EXAMINED_ROWS)]).astype(float)
        rows = rows.reshape(len(rows), -1)
        error = np.sqrt(np.mean((rows.astype(np.float32) - rows) ** 2, axis=0))
        return cls(name, np.abs(rows).max(axis=0), np.std(rows - rows[0], axis=0), error)

    @classmethod
    @np.errstate(all="ignore")
    def of_classes(cls, labels: Array) -> "Narrowing":
        """Their labels must stay apart, and whole numbers must stay themselves."""
        distinct = np.unique(labels).astype(float)
        are_whole = (distinct == np.rint(distinct)).all()
        gap = 1 if are_whole else np.diff(distinct).min(initial=np.inf)
        error = np.abs(distinct.astype(np.float32) - distinct)
        return cls("y", np.abs(distinct), np.full(len(distinct), gap), error)


def narrowings(*sources: object) -> tuple[Narrowing, ...]:
    """Those of all the sources. Nothing is known of a user's own."""
    return tuple(part for source in sources for part in getattr(source, "_narrowings", ()))


def check_narrowing(
    owner: str, source: object, dtype: np.dtype, advice: str, *, each_column: bool = False
) -> None:
    """Refuse a dtype whose rounding would hide how the source's values vary.

    A learner weighs all columns in one unit, so it misses nothing that is small beside the widest.
    Whoever looks at ``each_column`` does.
    """
    if dtype != np.float32:
        return
    parts = narrowings(source)
    widest = 0 if each_column else _widest_input(parts)
    for name, size, spread, error in parts:
        if (error <= _TOLERATED * spread).all():  # as is usual, and quick to see
            continue
        matters = np.maximum(spread, widest) if name == "x" else spread
        varies = spread > _NOISE * size
        # An overflow is refused where it happens.
        is_lost = varies & np.isfinite(error) & (error > _TOLERATED * matters)
        if is_lost.any():
            j = int(is_lost.argmax())
            place = f"column {j} of {owner}" if name == "x" else f"the labels of {owner}"
            raise ValueError(
                f"float32 cannot hold {place}: it would round away differences of {spread[j]:.2g} "
                f"in values of size {size[j] + spread[j]:.3g}; {advice}, or shift and scale the "
                "values to order 1"
            )


def _widest_input(parts: Sequence[Narrowing]) -> float:
    return max((part.spread.max() for part in parts if part.name == "x"), default=0)
