"""Schedules for the learning rate: functions from step numbers, counted from 0, to factors on it.

Any vectorised function will do as ``schedule=``. These can also be saved, and named in a file.

>>> import numpy as np
>>> cosine(100, warmup=4)(np.array([0, 3, 52, 100]))
array([0.25, 1.  , 0.5 , 0.  ])
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import integer, number, one_of, parameter, positive, step_list
from hermfast.io.registry import declare
from hermfast_kernels.types import Array

__all__ = ["cosine", "exponential", "linear", "piecewise", "power", "warmup"]


def _rebuilt(name: str, arguments: dict[str, Any]) -> Schedule:
    return globals()[one_of("schedule", name, __all__)](**arguments)


@declare("name", "arguments", build=_rebuilt)
class Schedule:
    """A function that knows the call which made it."""

    def __init__(self, name: str, function: Callable[[Array], Array], /, **arguments: Any) -> None:
        self.name = name
        self.arguments = arguments
        self._function = function

    def __call__(self, steps: ArrayLike) -> Array:
        given = np.asarray(steps)
        is_whole = given.dtype.kind in "iu"  # as floats, steps above 2**53 would be rounded
        return self._function(given.astype(np.int64 if is_whole else float, copy=False))

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value}" for name, value in self.arguments.items())
        return f"{self.name}({listed})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.name, self.arguments)


def warmup(steps: int) -> Schedule:
    """min(1, (t + 1) / steps).

    >>> warmup(2)([0, 1, 2])
    array([0.5, 1. , 1. ])
    """
    steps = integer("steps", steps, 1)
    return Schedule("warmup", lambda t: _warmup_factors(t, steps), steps=steps)


def linear(steps: int, *, final: float = 0, start: int = 0, warmup: int = 0) -> Schedule:
    """A linear decay from 1 to ``final``, which it reaches at step ``steps`` and then keeps.

    It first rises for ``warmup`` steps. The decay begins after those, or at ``start`` if later.

    >>> linear(6, start=2)([0, 2, 4, 6, 9])
    array([1. , 1. , 0.5, 0. , 0. ])
    """
    return _decay("linear", lambda share: 1 - share, steps, final, start, warmup)


def cosine(steps: int, *, final: float = 0, start: int = 0, warmup: int = 0) -> Schedule:
    """As ``linear``, along half a cosine: final + (1 − final) (1 + cos(π t / steps)) / 2.

    >>> cosine(2, final=0.2)([0, 1, 2])
    array([1. , 0.6, 0.2])
    """
    return _decay(
        "cosine", lambda share: (1 + np.cos(np.pi * share)) / 2, steps, final, start, warmup
    )


def power(exponent: float = 1, *, scale: float = 1) -> Schedule:
    """(1 + t / scale)^−exponent.

    >>> power(0.5, scale=10)([0, 30])
    array([1. , 0.5])
    """
    exponent = number("exponent", exponent, 0)
    scale = positive("scale", scale)
    return Schedule("power", lambda t: (1 + t / scale) ** -exponent, exponent=exponent, scale=scale)


def exponential(half_life: float) -> Schedule:
    """2^(−t / half_life).

    >>> exponential(10)([0, 20])
    array([1.  , 0.25])
    """
    half_life = positive("half_life", half_life)
    return Schedule("exponential", lambda t: np.exp2(-t / half_life), half_life=half_life)


def piecewise(at: ArrayLike, factors: ArrayLike) -> Schedule:
    """``factors[0]`` at first, and ``factors[i + 1]`` from step ``at[i]`` on.

    >>> piecewise([2], [1, 0.1])([1, 2])
    array([1. , 0.1])
    """
    changes = step_list("at", at, 1)
    if not changes:
        raise ValueError("at must hold at least one step; for a constant rate, give no schedule")
    levels = [number("each factor", f, 0) for f in parameter("factors", factors, (1,), "(levels,)")]
    if len(levels) != len(changes) + 1:
        raise ValueError(
            f"factors must have one entry more than at, for the steps before {changes[0]}; "
            f"got {len(levels)} and {len(changes)}"
        )
    if (np.diff(changes) <= 0).any():
        raise ValueError(f"at must be increasing, got {changes}")

    def level(t: Array) -> Array:
        return np.take(levels, np.searchsorted(changes, t, side="right"))

    return Schedule("piecewise", level, at=changes, factors=levels)


def _warmup_factors(t: Array, steps: int) -> Array:
    return np.minimum(1, (t + 1) / steps)


def _decay(
    name: str, shape: Callable[[Array], Array], steps: int, final: float, start: int, warmup: int
) -> Schedule:
    steps = integer("steps", steps, 1)
    final = number("final", final, 0)
    start = integer("start", start, 0, steps - 1)
    warmup = integer("warmup", warmup, 0, steps - 1)
    decay_start = max(start, warmup)

    def factors(t: Array) -> Array:
        share = np.clip((t - decay_start) / (steps - decay_start), 0, 1)
        return _warmup_factors(t, max(warmup, 1)) * (final + (1 - final) * shape(share))

    return Schedule(name, factors, steps=steps, final=final, start=start, warmup=warmup)
