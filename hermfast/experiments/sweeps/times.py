"""The steps at which a run learned. Infinity stands for never, and NaN for a divergence."""

from itertools import pairwise

import numpy as np

from hermfast import ladder
from hermfast._core.checks import one_of
from hermfast.result import Result
from hermfast_kernels.types import Array

ONSET = "onset_time"
FLOOR = "floor_time"
PARTING = "parting_time"
RECOVERY = "recovery_time"
_ERRORS = 3  # standard errors, beyond which an excess is not chance
_USUAL_REFERENCES = (ladder.NON_GAUSSIAN, "real")


def is_time(name: str) -> bool:
    return name == "time" or name.partition(".")[0] in (FLOOR, ONSET, PARTING, RECOVERY)


def times_of(result: Result, level: float | None, reference: str | None) -> dict[str, Array]:
    """name → (replica,), for each time that the result can give."""
    if not len(result.steps):  # then only a stop was recorded
        return _recovery_times(result, level)
    onsets = {
        f"{ONSET}.{rung}": result.parting_step(rung, below, never=np.inf)
        for below, rung in pairwise(ladder.rungs(result))
    }
    partings = _parting_times(result, reference)
    return onsets | partings | _floor_times(result) | _recovery_times(result, level)


def first_step(result: Result, is_reached: Array) -> Array:
    """(replica,): infinity for never, and NaN for a run that diverged first."""
    steps = np.where(is_reached, result.steps, np.inf).min(axis=1)
    return np.where(result.diverged & np.isinf(steps), np.nan, steps)


def _floor_times(result: Result) -> dict[str, Array]:
    """When a denoiser first beats every affine map, by more than its measurement's error."""
    if "excess_loss.linear" not in result.measured:
        return {}
    excess = result.measured["excess_loss.linear"]
    is_below = excess < -_ERRORS * result.measured["excess_loss_se.linear"]
    return {FLOOR: first_step(result, is_below)}


def _parting_times(result: Result, reference: str | None) -> dict[str, Array]:
    """From when each test's loss stays above the reference's."""
    tests = list(result.loss)
    if len(tests) < 2:
        return {}
    if reference is None:
        rungs = ladder.rungs(result)
        usual = [name for name in _USUAL_REFERENCES if name in tests]
        reference = [*usual, *(name for name in tests if name not in rungs), tests[-1]][0]
    one_of("reference", reference, tests)
    return {
        f"{PARTING}.{other}": result.parting_step(reference, other, never=np.inf)
        for other in tests
        if other != reference
    }


def _recovery_times(result: Result, level: float | None) -> dict[str, Array]:
    if level is None or not result.directions:
        has_stop = result.settings.get("stop_at") is not None
        return {RECOVERY: result.recovery_time()} if has_stop else {}
    times = {RECOVERY: result.recovery_time(level)}
    if len(result.directions) > 1:
        times |= {f"{RECOVERY}.{v}": result.recovery_time(level, v) for v in result.directions}
    return times


def recovery_in_table(columns: dict[str, Array], level: float) -> dict[str, float]:
    """The same for one run's lines of a kind that saves a table of overlaps, and no Result."""
    never = np.nan if columns["diverged_at"][0] >= 0 else np.inf
    times = {
        RECOVERY + name.removeprefix("overlap"): columns["step"][np.abs(overlaps) >= level]
        for name, overlaps in columns.items()
        if name.startswith("overlap.")
    }
    first_steps = {name: float(steps[0]) if len(steps) else never for name, steps in times.items()}
    return {RECOVERY: list(first_steps.values())[-1]} | first_steps if first_steps else {}
