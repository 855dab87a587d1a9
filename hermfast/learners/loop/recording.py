"""Gathering a run's measurements."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from typing import Any, TypeAlias, TypeVar

import numpy as np

from hermfast._core.checks import as_list, real_array
from hermfast._core.limits import check_memory
from hermfast._core.signals import deferred_interrupt
from hermfast.learners.loop.engine import Engine, OnWork
from hermfast.learners.loop.scores import Scores
from hermfast_kernels.types import Array

Callback: TypeAlias = Callable[[Any, int, int], Mapping[str, Any] | None]
_Callback = TypeVar("_Callback", bound=Callback)


class Measurements:
    """Everything measured, with leading axes (replica, time)."""

    def __init__(self, engine: Engine, times: Array) -> None:
        self.times = times
        self.shape = (len(engine.replica_ids), len(times))
        tests = len(engine.tests)
        self._check_memory("the curves", tests * (tests + 6) + len(engine.directions))
        self.scores = Scores.unknown(self.shape, len(engine.tests))
        self.overlap = np.full((*self.shape, len(engine.directions)), np.nan)
        self.measured: dict[str, Array] = {}
        self.count = 0  # how many of the times have been measured

    def state(self) -> dict[str, Any]:
        """Views, which later measurements do not change."""
        done = slice(None), slice(self.count)
        return {
            "times": self.times[: self.count],
            "scores": {name: values[done] for name, values in self.scores._asdict().items()},
            "overlap": self.overlap[done],
            "measured": {name: values[done] for name, values in self.measured.items()},
        }

    def restore(self, state: dict[str, Any]) -> None:
        """``times`` must begin with the state's."""
        self.count = len(state["times"])
        done = slice(None), slice(self.count)
        self.scores.put(done, Scores(**state["scores"]))
        self.overlap[done] = state["overlap"]
        for name, values in state["measured"].items():
            self.measured[name] = np.full(self.shape + values.shape[2:], np.nan)
            self.measured[name][done] = values

    def measure(self, engine: Engine, callbacks: list[Callback], on_work: OnWork) -> None:
        t = self.count
        self.scores.put((slice(None), t), engine.test(on_work))
        self.overlap[:, t] = engine.overlaps()
        # A callback may change its learner, so it must not be left half done, or be run again.
        with deferred_interrupt() if callbacks else nullcontext():
            for r in np.flatnonzero(engine.diverged_at < 0).tolist():
                for callback in callbacks:
                    with engine.lend(r) as learner:
                        self._record(r, t, callback(learner, engine.step, r))
            self.count += 1

    def _check_memory(self, what: str, values_each: int) -> None:
        replicas, times = self.shape
        sizes = f"replicas {replicas:,} and {times:,} points in at"
        check_memory(f"{what}, for {sizes},", 8 * replicas * times * values_each)

    def _record(self, r: int, t: int, returned: object) -> None:
        if returned is None:
            return
        if not isinstance(returned, Mapping) or not all(isinstance(name, str) for name in returned):
            raise TypeError(f"callback must return None or a mapping with names, got {returned!r}")
        for name, raw in returned.items():
            value = real_array(f"the callback's {name!r}", raw)
            if name not in self.measured:
                self._check_memory(f"the callback's {name!r}", value.size)
                self.measured[name] = np.full(self.shape + value.shape, np.nan)
            if self.measured[name].shape[2:] != value.shape:
                raise ValueError(
                    f"the callback's {name!r} must keep its shape {self.measured[name].shape[2:]}, "
                    f"got shape {value.shape}"
                )
            self.measured[name][r, t] = value


def reads_weights(callback: _Callback) -> _Callback:
    """Declare that a callback needs every weight, so that an engine without them refuses it."""
    vars(callback)["reads_weights"] = True
    return callback


def reading_as(parts: Iterable[Callback], whole: _Callback) -> _Callback:
    """A callback that is made of others needs the weights if one of them does."""
    return reads_weights(whole) if any(map(_reads_weights, parts)) else whole


def _reads_weights(callback: Callback) -> bool:
    return getattr(callback, "reads_weights", False)


def checked_callbacks(callback: Any, *, has_weights: bool = True) -> list[Callback]:
    callbacks = [] if callback is None else as_list(callback)
    if not all(map(callable, callbacks)):
        raise TypeError(f"callback must be a function of (learner, step, row), got {callback!r}")
    if not has_weights and any(map(_reads_weights, callbacks)):
        raise ValueError(
            'these measurements need the weights, which only engine="full" keeps; use that, or '
            "read Result.overlap, or for a network measure.order_parameters"
        )
    return callbacks
