"""When to measure."""

from __future__ import annotations

from typing import Any

import numpy as np

from hermfast._core.checks import integer, step_list
from hermfast._core.limits import MAX_POINTS, MAX_STEPS, check_memory
from hermfast_kernels.types import Array

_BYTES_PER_POINT = 128  # in the lists of steps and in the curves of a run with one replica


def log_steps(steps: int, points: int = 40, *, first: int = 1) -> Array:
    """Step 0, and at most ``points`` steps spaced evenly in log from ``first`` to ``steps``.

    >>> log_steps(1000, 4)
    array([   0,    1,   10,  100, 1000])
    """
    steps = integer("steps", steps)
    points = integer("points", points, 1, MAX_POINTS)
    points = min(points, 64 * steps + 1)  # which already meet every step
    check_memory(f"points {points:,}", 32 * points)
    spaced = np.geomspace(integer("first", first, 1, MAX_STEPS), max(steps, 1), points)
    earlier = np.rint(spaced[:-1]).astype(np.int64)
    return np.unique(np.append(earlier[earlier < steps], [0, steps]))


def measuring_steps(at: Any, steps: int) -> Array:
    """The distinct steps in ``at``, in order; log-spaced ones if it is None."""
    if at is None:
        return log_steps(steps)
    if isinstance(at, range):
        return _range_steps(at, steps)
    if isinstance(at, np.ndarray):
        _check_count(at.size)
    return np.unique(np.array(step_list("at", at, 0, steps), np.int64))


def _range_steps(at: range, steps: int) -> Array:
    """A range is checked from its ends, before any memory is allocated for it."""
    rising = at if at.step > 0 else at[::-1]
    if not rising:
        return np.zeros(0, np.int64)
    _check_count((rising[-1] - rising[0]) // rising.step + 1)  # len overflows on a huge range
    step_list("at", [rising[0], rising[-1]], 0, steps)
    return np.fromiter(rising, np.int64, len(rising))


def _check_count(count: int) -> None:
    integer("the number of steps in at", count, 0, MAX_POINTS)
    advice = "; measure at fewer steps, such as log_steps(steps)"
    check_memory(f"{count:,} steps in at", _BYTES_PER_POINT * count, advice)
