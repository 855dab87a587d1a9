"""What the training loop does when it has a checkpoint."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hermfast._files import PathLike
from hermfast.key import Key
from hermfast.learners.checkpoint import Checkpoint, Keeper
from hermfast.learners.curves import Curves
from hermfast.learners.engine import Engine
from hermfast.learners.fingerprints import alike
from hermfast_kernels.types import Array

_LEG_SECONDS = 1.0  # the state is copied this often, and so an interruption loses no more
_LEG_PER_COPY = 50  # but copying gets no more than this share of the time


class Resumable:
    """Cuts a run into legs, and hands the keeper the state between them.

    An interruption can come at any point, so what is saved is the last such state.
    """

    def __init__(
        self, checkpoint: Checkpoint | PathLike, engine: Engine, key: Key, settings: dict[str, Any]
    ) -> None:
        identity = {name: value for name, value in settings.items() if name != "steps"}
        identity = {"key": repr(key), **identity, "replica_ids": engine.replica_ids.tolist()}
        identity |= {"tests": list(engine.tests), "directions": list(engine.directions)}
        self._engine, self._keeper = engine, Keeper(checkpoint, identity, engine.fingerprint())
        self._start, self._stride = engine.weight_digest(), 1
        self._leg, self._remembered = min(_LEG_SECONDS, self._keeper.every), time.monotonic()

    def resume(self, steps: int, times: Array) -> Curves:
        """Put the engine where the checkpoint is, with the measurements made so far."""
        if (state := self._keeper.state) is None:
            return Curves(self._engine, times)
        if not (alike(state["start"], self._start) or alike(state["latest"], self._start)):
            self._keeper.refuse("it had other initial weights")
        if steps < state["step"]:
            self._keeper.refuse(f"it is at step {state['step']} already, and steps is {steps}")
        self._start, earlier = state["start"], state["curves"]["times"]
        self._restore(state)
        curves = Curves(self._engine, np.union1d(earlier, times[times >= state["step"]]))
        curves.restore(state["curves"])
        return curves

    def stops(self, goal: int, curves: Curves) -> Iterator[int]:
        """Steps up to ``goal``, about a leg apart. The caller advances to each."""
        while True:
            if time.monotonic() - self._remembered >= self._leg / 2:
                self.remember(curves)
            first, began = self._engine.step, time.monotonic()
            yield (last := min(goal, first + self._stride))
            pace = max(self._leg, 0.01) / max(time.monotonic() - began, 1e-6)
            if pace < 1 or last - first == self._stride:
                self._stride = max(1, int((last - first) * min(pace, 16)))
            if last == goal:
                return

    def remember(self, curves: Curves) -> None:
        engine, began = self._engine, time.monotonic()
        state = {
            "step": engine.step,
            "learners": engine.state(),
            "diverged_at": engine.diverged_at.copy(),
            "stopped_at": engine.stopped_at.copy(),
            "curves": curves.state(),
            "start": self._start,
            "latest": engine.weight_digest(),
        }
        copying = _LEG_PER_COPY * (time.monotonic() - began)
        self._leg = min(max(_LEG_SECONDS, copying), self._keeper.every)
        self._keeper.update(state)
        self._remembered = time.monotonic()

    @contextmanager
    def guarding(self) -> Iterator[None]:
        first = {"step": self._engine.step, "learners": self._engine.state()}
        first |= {
            name: getattr(self._engine, name).copy() for name in ("diverged_at", "stopped_at")
        }
        try:
            with self._keeper.guarding():
                yield
        except KeyboardInterrupt:  # so that the same call, with the same networks, can go on
            self._restore(self._keeper.state or first)
            raise

    def _restore(self, state: dict[str, Any]) -> None:
        engine = self._engine
        engine.diverged_at[:], engine.stopped_at[:] = state["diverged_at"], state["stopped_at"]
        engine.step = state["step"]
        engine.restore(state["learners"])
