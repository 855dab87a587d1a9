"""What the training loop does when it has a checkpoint."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hermfast.io.code_changes import Code, CodeDigests, code_change
from hermfast.io.descriptions import Description
from hermfast.io.files import PathLike
from hermfast.io.migrations import same_weights
from hermfast.key import Key
from hermfast.learners.loop.checkpoint import (
    Checkpoint,
    CheckpointWriter,
    FolderCheckpoint,
    as_checkpoint,
)
from hermfast.learners.loop.engine import Engine
from hermfast.learners.loop.recording import Callback, Measurements
from hermfast.result import Result
from hermfast_kernels.types import Array

_CALLBACK = "callback"  # the prefix of a callback's name among the digests
_SNAPSHOT_SECONDS = 1.0  # the state is copied this often, so an interruption loses no more
_TRAINING_PER_COPY = 50  # but training must take at least this many times as long as copying


class Checkpointer:
    """Hands the writer a snapshot of a run's state about once a second.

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
        self._callbacks = {f"{_CALLBACK} {n}": each for n, each in enumerate(callbacks, 1)}
        in_folder = isinstance(checkpoint, FolderCheckpoint)
        self._code = Code({} if in_folder else engine.code() | self._callbacks)
        self._writer = CheckpointWriter(
            checkpoint, _identity(engine, key, settings), engine.objects()
        )
        self.every = self._writer.every
        self._start = engine.weight_digest()
        self._interval = min(_SNAPSHOT_SECONDS, self._writer.every)
        self._snapshot_time = time.monotonic()

    def resume(self, steps: int, times: Array) -> Measurements:
        """Put the engine where the checkpoint is, with the measurements made so far."""
        if (state := self._writer.state) is None:
            return Measurements(self._engine, times)
        is_trained = not same_weights(state["start"], self._start)
        if is_trained and not same_weights(state["latest"], self._start):
            self._writer.refuse("it had other initial weights")
        self._writer.check_length("step", state["step"], steps)
        if why := self._engine.conflict(state["learners"], state["step"]):
            self._writer.refuse(why)
        edit = self._engine.edit(state["learners"], is_trained)
        self._writer.check_code(self._code_change(state["code"]) or edit)
        times = np.union1d(state["curves"]["times"], times[times >= state["step"]])
        curves = Measurements(self._engine, times)
        if self._writer.fault:
            self._start_again(is_trained)
        else:
            self._start = state["start"]
            self._restore(state, curves)
        return curves

    def _code_change(self, recorded: CodeDigests) -> str:
        """Callbacks may be added or removed, since they have no effect on training."""
        for name in sorted(recorded.keys() ^ self._code.digests.keys()):
            if name.startswith(_CALLBACK):
                continue
            if name in recorded:
                return f"{name} was your own code, and no longer is"
            return f"it holds no digest of {name}"
        return code_change(recorded, self._code.digests)

    def _start_again(self, is_trained: bool) -> None:
        problem = f"{self._writer.path} is from {self._writer.fault}"
        if is_trained:
            raise ValueError(
                f"{problem}. So its run must start again: give it the networks as they were "
                "before it, or use another path"
            )
        logging.getLogger("hermfast").warning("%s; the run starts again", problem)

    def snapshot_if_due(self, curves: Measurements) -> None:
        if time.monotonic() - self._snapshot_time >= self._interval / 2:
            self.snapshot(curves)

    def snapshot(self, curves: Measurements) -> None:
        began = time.monotonic()
        self._latest = self._state(curves)
        copying = _TRAINING_PER_COPY * (time.monotonic() - began)
        self._interval = min(max(_SNAPSHOT_SECONDS, copying), self._writer.every)
        self._writer.update(self._latest, self._result_so_far())
        self._snapshot_time = time.monotonic()

    def roll_back(self, curves: Measurements) -> None:
        """Restore the last snapshot, so that the same call, with the same networks, can resume."""
        self._restore(self._latest, curves)

    @contextmanager
    def saving_on_exit(self, curves: Measurements) -> Iterator[None]:
        self._latest = self._state(curves)
        with self._code.running(), self._writer.saving_on_exit():
            yield

    def _state(self, curves: Measurements) -> dict[str, Any]:
        engine = self._engine
        engine.settle()
        # Callbacks that have measured nothing may change freely.
        unrecorded = () if curves.measured else self._callbacks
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

    def _restore(self, state: dict[str, Any], curves: Measurements) -> None:
        engine = self._engine
        engine.diverged_at[:] = state["diverged_at"]
        engine.stopped_at[:] = state["stopped_at"]
        engine.step = state["step"]
        engine.restore(state["learners"])
        curves.restore(state["curves"])


def _identity(engine: Engine, key: Key, settings: Description) -> Description:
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
    return Description(checked, settings.defaults)
