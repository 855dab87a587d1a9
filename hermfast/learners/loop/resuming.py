"""What the training loop does when it has a checkpoint."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hermfast.io.code_changes import Code, code_change
from hermfast.io.descriptions import Description
from hermfast.io.files import PathLike
from hermfast.io.identity import alike
from hermfast.key import Key
from hermfast.learners.corrections import REVISION, Correction, since
from hermfast.learners.loop.checkpoint import Checkpoint, Keeper, RunIdentity, as_checkpoint
from hermfast.learners.loop.engine import Engine
from hermfast.learners.loop.recording import Callback, Curves
from hermfast.result import Result
from hermfast_kernels.types import Array

_SNAPSHOT_SECONDS = 1.0  # the state is copied this often, so an interruption loses no more
_TRAINING_PER_COPY = 50  # but training gets at least this many times the time of copying


class Resumable:
    """Hands the keeper a snapshot of a run's state about once a second.

    A signal can come at any point, so what is saved is the last such state.
    """

    def __init__(
        self,
        checkpoint: Checkpoint | PathLike,
        engine: Engine,
        key: Key,
        settings: Description,
        callbacks: list[Callback],
        result_so_far: Callable[[], Callable[[], Result]],
    ) -> None:
        self._engine = engine
        self._result_so_far = result_so_far
        checkpoint = as_checkpoint(checkpoint)
        self._allow_changed_code = checkpoint.allow_changed_code or checkpoint._in_folder
        self._callbacks = {f"callback {n}": each for n, each in enumerate(callbacks, 1)}
        self._code = Code({} if checkpoint._in_folder else engine.code() | self._callbacks)
        self._keeper = Keeper(checkpoint, _identity(engine, key, settings))
        self.every = self._keeper.every
        self._start = engine.weight_digest()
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
        edit = self._engine.edit(state["learners"], not alike(state["start"], self._start))
        changed = code_change(state.get("code"), self._code.digests) or edit
        if changed and not self._allow_changed_code:
            raise ValueError(
                f"{self._keeper.path} was made with other code: {changed}. Use another path or, if "
                "that changes no result, Checkpoint(path, allow_changed_code=True)"
            )
        times = np.union1d(state["curves"]["times"], times[times >= state["step"]])
        curves = Curves(self._engine, times)
        revision = self._keeper.revision
        corrections = since(revision, self._engine.corrections() if revision < REVISION else [])
        if of_steps := [each for each in corrections if not each.only_errors]:
            self._start_again(state, of_steps[0])
            return curves
        self._start = state["start"]
        self._restore(state)
        curves.restore(state["curves"])
        if corrections:  # so that no curve mixes two rules
            curves.scores.error[:] = np.nan
            warnings.warn(
                f"{self._keeper.path} is from {corrections[0]}. The run goes on, "
                f"with NaN for the errors of its first {self._engine.step:,} steps",
                stacklevel=4,
            )
        return curves

    def _start_again(self, state: dict[str, Any], correction: Correction) -> None:
        problem = f"{self._keeper.path} is from {correction}"
        if not alike(state["start"], self._start):
            raise ValueError(
                f"{problem}. So its run must start again: give it the networks as they were "
                "before it, or use another path"
            )
        logging.getLogger("hermfast").warning("%s; the run starts again", problem)
        self._keeper.state = None

    def remember_if_due(self, curves: Curves) -> None:
        if time.monotonic() - self._remembered >= self._interval / 2:
            self.remember(curves)

    def remember(self, curves: Curves) -> None:
        began = time.monotonic()
        self._latest = self._state(curves)
        copying = _TRAINING_PER_COPY * (time.monotonic() - began)
        self._interval = min(max(_SNAPSHOT_SECONDS, copying), self._keeper.every)
        self._keeper.update(self._latest, self._result_so_far())
        self._remembered = time.monotonic()

    def go_back(self, curves: Curves) -> None:
        """To the last snapshot, so that the same call, with the same networks, can go on."""
        self._restore(self._latest)
        curves.restore(self._latest["curves"])

    @contextmanager
    def guarding(self, curves: Curves) -> Iterator[None]:
        self._latest = self._state(curves)
        with self._code.running(), self._keeper.guarding():
            yield

    def _state(self, curves: Curves) -> dict[str, Any]:
        engine = self._engine
        unrecorded = () if curves.measured else self._callbacks  # they left nothing to mix with
        return {
            "step": engine.step,
            "learners": engine.state(),
            "diverged_at": engine.diverged_at.copy(),
            "stopped_at": engine.stopped_at.copy(),
            "curves": curves.state(),
            "start": self._start,
            "latest": engine.weight_digest(),
            "code": {name: d for name, d in self._code.digests.items() if name not in unrecorded},
        }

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
