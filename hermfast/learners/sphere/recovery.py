"""How recovery times scale with the dimension."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import parameter, real_array

_RESAMPLES = 2000


@dataclass(frozen=True, kw_only=True)
class PowerLaw:
    """median time ≈ prefactor · dim^exponent. ``se`` is the exponent's standard error."""

    exponent: float
    se: float
    prefactor: float


def recovery_exponent(dims: ArrayLike, times: ArrayLike) -> PowerLaw:
    """Fit a line to log median time against log dim, for dims (n,) and times (n, replica).

    Times are as from ``Result.recovery_time``, or ``parting_step`` with ``never=np.inf``:
    infinity is an unfinished run, which the median counts. The error is half the central 68% of a
    bootstrap over replicas; it is infinite if resampled medians are often unfinished, and says
    nothing of a bend at small dims.

    >>> law = recovery_exponent([2, 4], [[7, 8, np.inf], [60, 64, 70]])
    >>> round(law.exponent, 9), round(law.prefactor, 9)
    (3.0, 1.0)
    """
    sizes = parameter("dims", dims, (1,), "(n,)")
    table = real_array("times", times).astype(float)
    if len(set(sizes.tolist())) < 2 or sizes.min() <= 0:
        raise ValueError(f"dims must hold two or more different positive sizes, got {sizes}")
    if table.ndim != 2 or len(table) != len(sizes) or not table.size:
        raise ValueError(f"times must have shape ({len(sizes)}, replicas), got shape {table.shape}")
    if np.isnan(table).any():
        raise ValueError(
            "times must be steps or infinity, but hold NaN: a run diverged, or they come from "
            "parting_step, which needs never=np.inf to tell curves that never part from that"
        )
    if (table < 0).any():
        raise ValueError(f"times must be steps or infinity, got {table.min():g}")
    medians = np.median(table, axis=1)
    for dim, median in zip(sizes, medians, strict=True):
        if not 0 < median < np.inf:
            state = "unfinished; allow more steps" if median else "recovered at step 0"
            raise ValueError(f"at dim {dim:g}, half of the runs are {state}")
    exponent, intercept = np.polyfit(np.log(sizes), np.log(medians), 1)
    centred = np.log(sizes) - np.log(sizes).mean()
    generator = np.random.default_rng(0)
    resampled = [np.median(generator.choice(row, (_RESAMPLES, len(row))), axis=1) for row in table]
    with np.errstate(all="ignore"):
        slopes = (centred[:, None] * np.log(resampled)).sum(axis=0) / (centred @ centred)
    slopes[np.isnan(slopes)] = np.inf
    low, high = np.quantile(slopes, [0.1587, 0.8413], method="nearest")
    return PowerLaw(
        exponent=float(exponent),
        se=float(high - low) / 2 if table.shape[1] > 1 else np.nan,
        prefactor=float(np.exp(intercept)),
    )
