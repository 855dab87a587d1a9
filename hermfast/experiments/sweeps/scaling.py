"""How a sweep's times grow with one of its keys."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hermfast._core.checks import one_of
from hermfast.experiments.sweeps.dataset import SweepData
from hermfast.experiments.sweeps.grid import describe
from hermfast.experiments.sweeps.selection import Selection, default_metric
from hermfast.experiments.sweeps.times import RECOVERY, is_time
from hermfast.io.files import PathLike
from hermfast.learners.sphere.recovery import PowerLaw, recovery_exponent
from hermfast_kernels.types import Array


def sweep_exponent(
    path: PathLike,
    metric: str | None = None,
    *,
    against: str | None = None,
    where: Mapping[str, Any] | None = None,
    level: float | None = None,
    reference: str | None = None,
) -> PowerLaw:
    """Fit median ``metric`` ≈ prefactor · key^exponent to a sweep, by ``recovery_exponent``.

    Args:
        metric: any variable of ``load_sweep``. By default the recovery time, or another time.
        against: the key. By default the first swept one that has several values.
        where: axis → a value, or a list of them. It must leave one curve.
        level, reference: as in ``load_sweep``.

    >>> import tempfile, hermfast as hf
    >>> with tempfile.TemporaryDirectory() as out:
    ...     report = hf.sweep(lambda rng, d: {"time": d**3}, {"d": [2, 4]}, out=out, workers=1)
    ...     round(sweep_exponent(out).exponent, 9)
    3.0
    """
    sweep = SweepData(path, level, reference)
    data = Selection(sweep, metric or default_time(sweep), where or {})
    key = key_across(data, against)
    others = [name for name in data.varying if name != key]
    curves = [point for point in data.points(others) if data.has_runs(point, [key])]
    if len(curves) != 1:
        raise ValueError(f"there is an exponent for each of {others}; choose one with where=")
    return fitted_law(data, key, curves[0])


def default_time(sweep: SweepData) -> str:
    if RECOVERY in sweep.variables:
        return RECOVERY
    times = [name for name in sweep.variables if is_time(name)]
    if times:
        return times[0].partition(".")[0]
    has_overlaps = any(name.startswith("overlap.") for name in sweep.variables)
    return RECOVERY if has_overlaps else default_metric(sweep)  # which then asks for a level


def key_across(data: Selection, against: str | None) -> str:
    """The axis that goes along x."""
    if against is not None:
        return one_of("axis to plot against", against, data.axes)
    numeric = [name for name in data.varying if are_numbers(data.axes[name])]
    if not data.swept and not numeric:
        raise ValueError(
            "the sweep has neither steps nor a key with several values to plot against"
        )
    return [*data.swept, *numeric][0]


def are_numbers(values: list[Any]) -> bool:
    return not any(isinstance(value, str | bool) or np.isinf(value) for value in values)


def fitted_law(data: Selection, key: str, curve: Mapping[str, Any]) -> PowerLaw:
    """A cell without a result is never left out, since the slowest are the likeliest to lack it."""
    problem = f"cannot fit {data.name}{f' at {describe(curve)}' if curve else ''}"
    if not are_numbers(data.axes[key]):
        raise ValueError(f"{problem}: the values of {key} are not numbers; choose another key")
    rows = {}
    for value in data.axes[key]:
        point = {**curve, key: value}
        times = data.finals(point)
        advice = f"or list the other values of {key} in --where"
        if data.lacking(point):
            raise ValueError(
                f"{problem}: cells at {key}={value} failed or are short; run them, {advice}"
            )
        if np.isnan(times).any():
            raise ValueError(
                f"{problem}: it is NaN at {key}={value}, where a run diverged or was stopped "
                f"below the level; change the settings, {advice}"
            )
        if len(times):
            rows[value] = times
    if len({len(times) for times in rows.values()}) > 1:
        raise ValueError(
            f"{problem}: the values of {key} have different numbers of replicas; run the rest, "
            "or list those that all have, as in --where replica=[0,1]"
        )
    try:
        law = recovery_exponent(list(rows), list(rows.values()))
    except ValueError as error:
        reason = str(error).replace("dims must", f"{key} must").replace("at dim ", f"at {key}=")
        raise ValueError(f"{problem}: {reason}") from None
    if not is_time(data.metric):
        return law
    widths = [_log_width(rows[value], data.measured_steps({**curve, key: value})) for value in rows]
    centred = np.log(list(rows)) - np.log(list(rows)).mean()
    # A time is uniform within its width, and moves the slope by centred / Σ centred².
    from_spacing = np.linalg.norm(centred * widths) / np.sqrt(12) / (centred @ centred)
    return replace(law, se=float(np.hypot(law.se, from_spacing)))


def _log_width(times: Array, steps: Array) -> float:
    """A time that was read off the curves lies somewhere after the measurement before it."""
    if not np.isin(times[np.isfinite(times)], steps).all():
        return 0  # exact, as that of ``stop_at`` is
    after = np.searchsorted(steps, np.median(times))
    before = steps[after - 1] if after else 0
    return float(np.log(steps[after] / max(before, 1)))
