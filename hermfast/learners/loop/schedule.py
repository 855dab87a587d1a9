"""When to measure."""

from typing import Any

import numpy as np

from hermfast._core.checks import integer, real_array
from hermfast._core.limits import MAX_POINTS, check_memory
from hermfast_kernels.types import Array


def log_steps(steps: int, points: int = 40, *, first: int = 1) -> Array:
    """Step 0, and at most ``points`` steps spaced evenly in log from ``first`` to ``steps``.

    >>> log_steps(1000, 4)
    array([   0,    1,   10,  100, 1000])
    """
    steps = integer("steps", steps)
    points = integer("points", points, 1, MAX_POINTS)
    points = min(points, 64 * steps + 1)  # which already meet every step
    check_memory(f"points {points:,}", 32 * points)
    spaced = np.geomspace(integer("first", first, 1), max(steps, 1), points)
    earlier = np.rint(spaced[:-1]).astype(np.int64)
    return np.unique(np.append(earlier[earlier < steps], [0, steps]))


def measuring_steps(at: Any, steps: int) -> Array:
    """The distinct steps in ``at``, in order; log-spaced ones if it is None."""
    if at is None:
        return log_steps(steps)
    if isinstance(at, range):  # before it is spelt out
        integer("the number of steps in at", (at.stop - at.start) // at.step, -(2**63), MAX_POINTS)
    listed = real_array("at", at)
    if listed.ndim != 1:
        raise ValueError(f"at must be a list of steps, got shape {listed.shape}")
    checked = [integer("each step in at", step, 0, steps) for step in listed.tolist()]
    return np.unique(np.array(checked, np.int64))
