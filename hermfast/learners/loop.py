"""The one training loop: advance, measure, report."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from tqdm import tqdm

from hermfast._checks import as_list, real_array
from hermfast.key import Key
from hermfast.learners.engine import Engine, OnWork
from hermfast.learners.scores import Scores
from hermfast.result import DivergenceWarning, Result
from hermfast_kernels.types import Array

Callback: TypeAlias = Callable[[Any, int, int], Mapping[str, Any] | None]

_BAR = "{percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"


class Curves:
    """Everything measured, with leading axes (replica, time)."""

    def __init__(self, engine: Engine, times: Array) -> None:
        self.times, self.shape = times, (len(engine.replica_ids), len(times))
        self.scores = Scores.unknown(self.shape, len(engine.tests))
        self.overlap = np.full((*self.shape, len(engine.directions)), np.nan)
        self.measured: dict[str, Array] = {}

    def measure(self, t: int, engine: Engine, callbacks: list[Callback], on_work: OnWork) -> None:
        self.scores.put((slice(None), t), engine.test(on_work))
        self.overlap[:, t] = engine.overlaps()
        for r in np.flatnonzero(engine.diverged_at < 0).tolist():
            for callback in callbacks:
                self._record(r, t, callback(engine.learner(r), engine.step, r))

    def _record(self, r: int, t: int, returned: object) -> None:
        if returned is None:
            return
        if not isinstance(returned, Mapping) or not all(isinstance(name, str) for name in returned):
            raise TypeError(f"callback must return None or a mapping with names, got {returned!r}")
        for name, raw in returned.items():
            value = real_array(f"the callback's {name!r}", raw)
            if name not in self.measured:
                self.measured[name] = np.full(self.shape + value.shape, np.nan)
            if self.measured[name].shape[2:] != value.shape:
                raise ValueError(
                    f"the callback's {name!r} must keep its shape {self.measured[name].shape[2:]}, "
                    f"got shape {value.shape}"
                )
            self.measured[name][r, t] = value


def checked_callbacks(callback: Any) -> list[Callback]:
    callbacks = [] if callback is None else as_list(callback)
    if not all(map(callable, callbacks)):
        raise TypeError(f"callback must be a function of (learner, step, row), got {callback!r}")
    return callbacks


def run_loop(
    engine: Engine,
    *,
    steps: int,
    times: Array,
    key: Key,
    settings: dict[str, Any],
    callbacks: list[Callback],
    progress: bool | None,
) -> Result:
    """Train to ``steps``, stopping to measure at each of ``times``."""
    curves, count = Curves(engine, times), len(engine.replica_ids)
    total = engine.step_work * steps * count + engine.test_work * len(times)
    reported = np.zeros(count, bool)
    hidden = None if progress is None else not progress
    with tqdm(total=total, disable=hidden, bar_format=_BAR, smoothing=0.02) as bar:
        for t, step in enumerate(np.union1d(times, [steps]).tolist()):
            engine.advance(step, bar.update)
            engine.step = step
            for r in np.flatnonzero((engine.diverged_at >= 0) & ~reported).tolist():
                reported[r] = True
                message = f"{_name(engine, r)} diverged at step {engine.diverged_at[r]}"
                warnings.warn(f"{message}; {engine.advice}", DivergenceWarning, stacklevel=3)
            if t < len(times):
                curves.measure(t, engine, callbacks, bar.update)
        bar.update(total - bar.n)
    lost = reported[:, None] & (curves.times >= engine.diverged_at[:, None])
    for values in (*curves.scores, curves.overlap, *curves.measured.values()):
        values[lost] = np.nan
    for r, t in np.argwhere(~np.isfinite(curves.scores.loss).all(axis=2) & ~lost):
        if not reported[r]:
            reported[r] = True
            message = f"a test loss of {_name(engine, r)} is not finite at step {curves.times[t]}"
            warnings.warn(message, DivergenceWarning, stacklevel=3)
    return _result(engine, curves, key, settings)


def _result(engine: Engine, curves: Curves, key: Key, settings: dict[str, Any]) -> Result:
    def by_name(values: Array) -> dict[str, Array]:
        return {name: values[:, :, i].copy() for i, name in enumerate(engine.tests)}

    return Result(
        steps=curves.times,
        samples=curves.times * engine.samples_per_step,
        loss=by_name(curves.scores.loss),
        loss_se=by_name(curves.scores.loss_se),
        error=by_name(curves.scores.error),
        gap_se=curves.scores.gap_se,
        overlap=curves.overlap,
        directions=list(engine.directions),
        measured=curves.measured,
        weights=np.where(engine.diverged_at[:, None] < 0, engine.weights(), np.nan),
        key=key,
        replica=engine.replica_ids,
        diverged_at=engine.diverged_at,
        stopped_at=engine.stopped_at,
        settings=settings,
    )


def _name(engine: Engine, row: int) -> str:
    number = engine.replica_ids[row]
    return f"replica {number}" + ("" if number == row else f" (row {row})")
