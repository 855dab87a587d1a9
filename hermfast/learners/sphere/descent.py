"""Gradient descent on the sphere, for the spiked matrix-tensor model."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import integer, number
from hermfast._core.threads import Job, run_jobs, thread_count
from hermfast.io.descriptions import Description, defaults_of
from hermfast.key import Key, Rng
from hermfast.learners.loop.checkpoint import CheckpointLike
from hermfast.learners.loop.engine import OnWork
from hermfast.learners.loop.measuring import measuring_steps
from hermfast.learners.loop.recording import Callback, checked_callbacks
from hermfast.learners.loop.run import run_loop
from hermfast.learners.sphere.engine import SphereEngine
from hermfast.learners.sphere.space import Space, replica_keys
from hermfast.models.inputs.matrix_tensor import MatrixTensor
from hermfast.result import Result
from hermfast_kernels.types import Array


class _DescentEngine(SphereEngine):
    samples_per_step = 0  # every step reads the same observations

    def __init__(
        self,
        space: Space,
        keys: list[Key],
        states: Array,
        model: MatrixTensor,
        lr: float,
        threads: int,
    ) -> None:
        super().__init__(space, keys, states, model)
        self._lr = lr
        self._threads = threads

    def advance(self, step: int, on_work: OnWork) -> None:
        run_jobs([self._descend(r, step) for r in self.running()], self._threads, on_work)

    def _descend(self, r: int, last: int) -> Job:
        w = self.states[r]
        for step in range(self.step, last):
            force = self.source.force(w)
            with np.errstate(all="ignore"):
                moved = w + self._lr * (force - (force @ w) * w)
                length = np.linalg.norm(moved)
            if not np.isfinite(length):
                self.diverged_at[r] = step
                return
            w[:] = moved / length
            yield 1


def spherical_descent(
    model: MatrixTensor,
    *,
    steps: int,
    lr: float,
    replicas: int = 1,
    init_overlap: float | None = None,
    at: ArrayLike | None = None,
    rng: Rng = None,
    callback: Callback | Sequence[Callback] | None = None,
    checkpoint: CheckpointLike = None,
    progress: bool | None = None,
    threads: int | None = None,
) -> Result:
    """Ascend the likelihood: w ← normalise(w + lr (I − wwᵀ) model.force(w)), on the CPU.

    Replicas are different starts on the same instance. Arguments and the result are as in
    ``spherical_sgd``, with ``samples`` all 0. A callback is given a copy of w, (dim,).

    >>> import hermfast as hf
    >>> model = hf.MatrixTensor(64, matrix_noise=0.1, tensor_noise=0.5, rng=0)
    >>> bool(abs(spherical_descent(model, steps=200, lr=0.02, rng=0).overlap[0, -1, 0]) > 0.9)
    True
    """
    if not isinstance(model, MatrixTensor):
        raise TypeError(f"model must be a MatrixTensor, got {type(model).__name__}")
    steps = integer("steps", steps)
    lr = number("lr", lr, 0)
    key = Key.from_rng(rng)
    space = Space.of(model, "full", None)
    keys = replica_keys(key, replicas)
    states = space.starts(keys, init_overlap)
    settings = {"learner": "spherical_descent", "steps": steps, "lr": lr, "model": repr(model)}
    return run_loop(
        _DescentEngine(space, keys, states, model, lr, thread_count(threads)),
        steps=steps,
        times=measuring_steps(at, steps),
        key=key,
        settings=Description(settings, defaults_of(spherical_descent)),
        callbacks=checked_callbacks(callback),
        progress=progress,
        checkpoint=checkpoint,
    )
