"""What the training loop does when it has a checkpoint."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hermfast.io.descriptions import Description
from hermfast.io.files import PathLike
from hermfast.io.identity import alike
from hermfast.key import Key
from hermfast.learners.corrections import ERROR_RULE, REVISION, Correction, since
from hermfast.learners.loop.checkpoint import Checkpoint, Keeper, RunIdentity
from hermfast.learners.loop.engine import Engine
from hermfast.learners.loop.recording import Curves
from hermfast_kernels.types import Array

_SNAPSHOT_SECONDS = 1.0  # the state is copied this often, so an interruption loses no more
_TRAINING_PER_COPY = 50  # but training gets at least this many times the time of copying


class Resumable:
    """Stops a run about once a second, to hand the keeper a snapshot of its state.

    An interruption can come at any point, so what is saved is the last such state.
    """

    def __init__(
        self, checkpoint: Checkpoint | PathLike, engine: Engine, key: Key, settings: Description
    ) -> None:
        self._engine = engine
        self._keeper = Keeper(checkpoint, _identity(engine, key, settings))
        self._start = engine.weight_digest()
        self._stride = 1
        self._interval = min(_SNAPSHOT_SECONDS, self._keeper.every)
        self._remembered = time.monotonic()

    def resume(self, steps: int, times: Array) -> Curves:
        """Put the engine where the checkpoint is, with the measurements made so far."""
        if (state := self._keeper.state) is None:
            return Curves(self._engine, times)
        if not (alike(state["start"], self._start) or alike(state["latest"], self._start)):
            self._keeper.refuse("it had other initial weights")
        if steps < state["step"]:
            self._keeper.refuse(f"it is at step {state['step']} already, and steps is {steps}")
        if why := self._engine.conflict(state["learners"], state["step"]):
            self._keeper.refuse(why)
        times = np.union1d(state["curves"]["times"], times[times >= state["step"]])
        curves = Curves(self._engine, times)
        revision = self._keeper.revision
        corrections = since(revision, self._engine.corrections() if revision < REVISION else [])
        if repeated := [correction for correction in corrections if correction.repeats]:
            self._start_again(state, repeated[0])
            return curves
        self._start = state["start"]
        self._restore(state)
        curves.restore(state["curves"])
        self._note_corrections(curves, corrections)
        return curves

    def _start_again(self, state: dict[str, Any], correction: Correction) -> None:
        if not alike(state["start"], self._start):
            raise ValueError(
                f"{self._keeper.path} is from {correction}. So its run must start again: give it "
                "the networks as they were before it, or use another path"
            )
        self._keeper.state = None

    def _note_corrections(self, curves: Curves, corrections: list[Correction]) -> None:
        if ERROR_RULE in corrections:  # so that no curve mixes two rules
            curves.scores.error[:] = np.nan
        for correction in corrections:
            warnings.warn(
                f"{self._keeper.path} is from {correction}. The run goes on; "
                f"to correct its first {self._engine.step:,} steps, start it afresh",
                stacklevel=5,
            )

    def stops(self, goal: int, curves: Curves) -> Iterator[int]:
        """Steps up to ``goal``, one snapshot apart. The caller advances to each."""
        while True:
            if time.monotonic() - self._remembered >= self._interval / 2:
                self.remember(curves)
            first = self._engine.step
            began = time.monotonic()
            last = min(goal, first + self._stride)
            yield last
            pace = max(self._interval, 0.01) / max(time.monotonic() - began, 1e-6)
            if pace < 1 or last - first == self._stride:
                self._stride = max(1, int((last - first) * min(pace, 16)))
            if last == goal:
                return

    def remember(self, curves: Curves) -> None:
        engine = self._engine
        began = time.monotonic()
        state = {
            "step": engine.step,
            "learners": engine.state(),
            "diverged_at": engine.diverged_at.copy(),
            "stopped_at": engine.stopped_at.copy(),
            "curves": curves.state(),
            "start": self._start,
            "latest": engine.weight_digest(),
        }
        copying = _TRAINING_PER_COPY * (time.monotonic() - began)
        self._interval = min(max(_SNAPSHOT_SECONDS, copying), self._keeper.every)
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
        engine.diverged_at[:] = state["diverged_at"]
        engine.stopped_at[:] = state["stopped_at"]
        engine.step = state["step"]
        engine.restore(state["learners"])


def _identity(engine: Engine, key: Key, settings: Description) -> RunIdentity:
    checked = {
        "key": repr(key),
        **settings,
        "replica_ids": engine.replica_ids.tolist(),
        "tests": list(engine.tests),
        "directions": list(engine.directions),
    }
    del checked["steps"]
    if "replicas" in settings:  # the engine describes the networks
        checked["replicas"] = [
            {name: value for name, value in replica.items() if name != "network"}
            for replica in settings["replicas"]
        ]
    return RunIdentity(
        Description(checked, settings.defaults), engine.fingerprint(), engine.objects()
    )
