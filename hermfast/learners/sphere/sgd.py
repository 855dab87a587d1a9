"""``spherical_sgd``: checks a request for online SGD on the sphere, and hands it to the loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hermfast._core.backends import choose_backend
from hermfast._core.checks import DOUBLE, float_dtype, integer, number, per_replica
from hermfast._core.samples import inputs, is_source
from hermfast._core.threads import thread_count
from hermfast.contrast import ContrastLike, Objective
from hermfast.io.descriptions import Description, defaults_of
from hermfast.key import Key, Rng
from hermfast.learners.loop.checkpoint import CheckpointLike
from hermfast.learners.loop.measuring import measuring_steps
from hermfast.learners.loop.recording import Callback, checked_callbacks
from hermfast.learners.loop.run import run_loop
from hermfast.learners.sphere.sgd_engines import FullSgdEngine, OverlapSgdEngine, SgdRequest
from hermfast.learners.sphere.space import Space, replica_keys
from hermfast.models.base import Model, Task
from hermfast.models.narrowing import check_narrowing
from hermfast.models.queries import in_batches, refuse_vectors
from hermfast.models.tasks.classification import Unlabelled
from hermfast.models.tasks.dataset import Dataset
from hermfast.models.tasks.fixed_set import hold_rows
from hermfast.result import Result
from hermfast.smoothing import smoothing_nodes
from hermfast_kernels.scalar.planted import MAX_STEPS
from hermfast_kernels.scalar.sphere import SphereRule
from hermfast_kernels.types import Array

MAX_SPHERE_STEPS = MAX_STEPS // 2


def spherical_sgd(
    source: Model | Task | ArrayLike,
    *,
    contrast: ContrastLike,
    steps: int,
    lr: float | Sequence[float],
    smoothing: float = 0,
    replicas: int = 1,
    engine: str = "full",
    init_overlap: float | Mapping[str, float] | None = None,
    stop_at: float | Mapping[str, float] | None = None,
    at: ArrayLike | None = None,
    rng: Rng = None,
    directions: Mapping[str, ArrayLike] | ArrayLike | None = None,
    callback: Callback | Sequence[Callback] | None = None,
    dtype: DTypeLike = np.float32,
    checkpoint: CheckpointLike = None,
    progress: bool | None = None,
    threads: int | None = None,
    device: str | None = None,
) -> Result:
    """Online SGD for one unit vector: w ← normalise(w − lr (I − wwᵀ) ∇ loss), a sample a step.

    On a model, or an array (rows, dim) in shuffled epochs, the loss is the contrast G(w·x), which
    is ICA. On a task it is the correlation loss 1 − y G(w·x), which is the spherical perceptron.

    Args:
        contrast: "he4" or any "heK", "s4", "logcosh", "gauss" (−exp(−s²/2)), "relu", "erf" or
            "tanh", with "-" in front to ascend it; Hermite coefficients; or a ``Contrast`` or
            function of your own.
        lr: one number, or one for each replica.
        smoothing: λ. The loss is averaged over (w + λz) / |w + λz|, for unit z orthogonal to w.
        engine: "full" simulates every weight. "overlap" follows only the overlaps, by a Markov
            chain with the same law, at a cost that does not depend on the dimension. It takes
            planted models, and raises TypeError for others.
        init_overlap: the start's overlap with the last direction, which is the non-Gaussian one,
            or a mapping from directions to overlaps. The start is otherwise uniform.
        stop_at: stop a replica once |overlap| reaches this; a mapping picks another direction.
            See ``Result.recovery_time``.
        directions: what to measure overlaps with, if not ``source.directions``: a mapping from
            names to vectors (dim,), or a matrix (count, dim). They are normalised.
        callback: ``callback(w, step, row)``, as in ``train``. w is a copy of the unit vector,
            (dim,); from the overlap engine it is the overlaps, (direction,).
        dtype: that of the samples. w, and the overlap engine, are always float64.
        at, rng, checkpoint, progress, threads, device: as in ``train``.

    Returns a Result with ``overlap`` (replica, time, direction), and from the full engine the
    final ``weights`` (replica, dim).

    >>> import hermfast as hf
    >>> model = hf.SpikedCumulant(16, snr=15, rng=0)
    >>> result = spherical_sgd(
    ...     model, contrast="he4", steps=100_000, lr=0.2 / 16**2, replicas=5, stop_at=0.7, rng=0
    ... )
    >>> bool(np.median(result.recovery_time()) < 5 * 16**3)
    True
    """
    if not is_source(source):  # rows, which are given no label
        rows = inputs(source)
        source = Dataset(rows, np.full(len(rows), -1, np.float32))
    task: Any = Unlabelled(source) if isinstance(source, Model) else source
    refuse_vectors("source", task, "spherical_sgd")
    task = in_batches(task, 1)
    space = Space.of(source, engine, directions)
    objective = Objective(contrast)
    steps = integer("steps", steps, 0, MAX_SPHERE_STEPS)
    smoothing = number("smoothing", smoothing, 0)
    key = Key.from_rng(rng)
    keys = replica_keys(key, replicas)
    lrs = [number("lr", rate, 0) for rate in per_replica("lr", lr, len(keys))]
    backend = choose_backend(device, source.x if isinstance(source, Dataset) else None)
    target, level = _stopping_rule(space, stop_at)
    nodes = backend.kernel_input(smoothing_nodes(objective, space.dim, smoothing), DOUBLE)
    rule = SphereRule(
        objective.for_kernels(backend, DOUBLE), nodes, backend.kernel_input(target, DOUBLE), level
    )
    rates = objective.sign * np.array(lrs)
    request = SgdRequest(
        task, objective, rule, rates, float_dtype(dtype), backend, thread_count(threads)
    )
    if space.reduced is None:
        check_narrowing("source", source, request.dtype, 'use dtype="float64"')
    _held = hold_rows(backend, [(task, own_key, request.dtype) for own_key in keys])
    kind = FullSgdEngine if space.reduced is None else OverlapSgdEngine
    settings: dict[str, Any] = {
        "learner": "spherical_sgd",
        "steps": steps,
        "dim": space.dim,
        "contrast": objective.described,
        "smoothing": smoothing,
        "engine": engine,
        "init_overlap": None if init_overlap is None else space.named("init_overlap", init_overlap),
        "stop_at": None if stop_at is None else space.named("stop_at", stop_at),
        "dtype": request.dtype.name,
        "replicas": [{"lr": rate} for rate in lrs],
        "device": backend.name,
    }
    labels = {"lr": np.array(lrs)} if len(set(lrs)) > 1 else {}
    return run_loop(
        kind(space, keys, space.starts(keys, init_overlap), request),
        steps=steps,
        times=measuring_steps(at, steps),
        key=key,
        settings=Description(settings, defaults_of(spherical_sgd)),
        callbacks=checked_callbacks(callback, has_weights=space.reduced is None),
        progress=progress,
        checkpoint=checkpoint,
        finish=lambda result: replace(result, labels=labels),
    )


def _stopping_rule(space: Space, stop_at: Any) -> tuple[Array, float]:
    if stop_at is None:
        return np.zeros(space.size), np.inf
    levels = space.named("stop_at", stop_at)
    if len(levels) != 1 or min(levels.values()) <= 0:
        raise ValueError(f"stop_at must give one positive overlap, got {stop_at!r}")
    ((name, level),) = levels.items()
    return space.directions[name], level
