"""The one-unit FastICA iteration, followed step by step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hermfast._core.backends import Backend, choose_backend
from hermfast._core.checks import flag, float_dtype, integer, unit_vector
from hermfast._core.limits import MAX_POINTS
from hermfast._core.samples import inputs
from hermfast._core.threads import Job, run_jobs, thread_count
from hermfast.contrast import ContrastLike, Objective
from hermfast.io.descriptions import Description, defaults_of
from hermfast.key import Key, Part, Rng, with_part
from hermfast.learners.ica.rows import ModelRows, checked_rows, tiles
from hermfast.learners.ica.whitening import PrincipalAxes, near_dependence, principal_axes
from hermfast.learners.loop.checkpoint import CheckpointLike
from hermfast.learners.loop.engine import OnWork
from hermfast.learners.loop.measuring import measuring_steps
from hermfast.learners.loop.recording import Callback, checked_callbacks
from hermfast.learners.loop.run import run_loop
from hermfast.learners.sphere.engine import SphereEngine
from hermfast.learners.sphere.space import Space, chi_square, replica_keys
from hermfast.models.base import Model, Task
from hermfast.models.narrowing import check_narrowing
from hermfast.models.reductions.source import coordinate_model
from hermfast.models.tasks.fixed_set import FixedSet
from hermfast.result import Result
from hermfast_kernels.scalar import contrasts
from hermfast_kernels.types import Array


class _OneUnitRequest(NamedTuple):
    data: Array | Model
    n: int
    fresh: bool
    whiten: bool
    objective: Objective
    dtype: np.dtype
    backend: Backend
    threads: int


class _OneUnitEngine(SphereEngine):
    advice = "the update vanished or overflowed, so try whiten=True or another contrast"

    def __init__(
        self, space: Space, keys: list[Key], states: Array, request: _OneUnitRequest
    ) -> None:
        super().__init__(space, keys, states, request.data, request.objective.users_functions)
        self._request = request
        self.samples_per_step = request.n
        self.step_work = request.n
        self._contrast = request.objective.for_kernels(request.backend, request.dtype)
        self._axes: dict[int, PrincipalAxes] = {}

    def advance(self, step: int, on_work: OnWork) -> None:
        threads = self._request.backend.useful_threads(self._request.threads)
        run_jobs([self._iterate(r, step) for r in self.running()], threads, on_work)

    def _iterate(self, r: int, last: int) -> Job:
        backend = self._request.backend
        dtype = self._request.dtype
        reduced = self.space.reduced
        for step in range(self.step, last):
            data = self._data(r, step)
            w = self.states[r]
            if reduced:  # a sample's ξ, the coordinate along the rest of w, is its last column
                w = np.append(w, np.sqrt(max(1 - w @ w, 0)))
            axes = self._whitening(r, data)
            moments = np.zeros(len(w))
            curvature = 0.0
            power = 0.0
            if axes is not None:
                w = w / np.linalg.norm(axes.colouring @ w)
            for x in tiles(data, backend, dtype):
                if axes is not None:
                    x = backend.kernel_input(x - backend.kernel_input(axes.mean, dtype), dtype)
                sums = backend.ica.one_unit_sums(x, w, self._contrast)
                tile_moments, tile_curvature, tile_power = sums
                moments = moments + tile_moments
                curvature += tile_curvature
                power += tile_power
                yield len(x)
            with np.errstate(all="ignore"):
                if axes is not None:
                    moments = (axes.whitening @ moments) @ axes.whitening
                moved = self._request.objective.sign * (moments - curvature * w)
                length = np.sqrt(moved @ moved + self._outside_square(r, step) * power)
            if not 0 < length < np.inf:
                self.diverged_at[r] = step
                return
            self.states[r] = moved[: self.space.size] / length

    def _data(self, r: int, step: int) -> Array | ModelRows:
        request = self._request
        if not isinstance(request.data, Model):
            return request.data
        first_row = step * request.n if request.fresh else 0
        return ModelRows(request.data, self.keys[r], first_row, request.n)

    def _whitening(self, r: int, data: Array | ModelRows) -> PrincipalAxes | None:
        request = self._request
        slot = r if isinstance(data, ModelRows) else 0
        if request.whiten and (request.fresh or slot not in self._axes):
            axes = principal_axes(tiles(data, request.backend, request.dtype), "eigh")
            if not len(axes.whitening):
                raise ValueError("whiten=True needs rows that vary, but all are equal")
            # A model's rows were never stored, and few of them can be nearly dependent by chance.
            if not isinstance(data, ModelRows) and (dependence := near_dependence(axes)):
                raise ValueError(f"{dependence.description}; drop one of those columns")
            self._axes[slot] = axes
        return self._axes.get(slot)

    def _outside_square(self, r: int, step: int) -> float:
        """The update's squared length in the coordinates that were not drawn, over Σ G′²."""
        freedom = self.space.dim - self.space.size - 1 if self.space.reduced else 0
        return chi_square(freedom, with_part(self.keys[r], Part.CHAIN), step)


def one_unit_ica(
    source: ArrayLike | Model,
    *,
    steps: int,
    contrast: ContrastLike = "logcosh",
    n: int | None = None,
    fresh: bool = False,
    whiten: bool = False,
    replicas: int = 1,
    engine: str = "full",
    init_overlap: float | Mapping[str, float] | None = None,
    w_init: ArrayLike | None = None,
    directions: Mapping[str, ArrayLike] | ArrayLike | None = None,
    at: ArrayLike | None = None,
    rng: Rng = None,
    callback: Callback | Sequence[Callback] | None = None,
    dtype: DTypeLike = np.float32,
    checkpoint: CheckpointLike = None,
    progress: bool | None = None,
    threads: int | None = None,
    device: str | None = None,
) -> Result:
    """Iterate w ← normalise(mean[x G′(w·x)] − mean[G″(w·x)] w), with the overlaps at each step.

    Args:
        source: an array (rows, dim), or a model, of which each replica takes its own ``n`` rows.
            Those are made again at each step, so memory does not grow with ``n``.
        fresh: take n new rows at each step, instead of the same ones.
        whiten: centre the rows and whiten them by their own covariance. w stays a direction in
            the original space. It matters even if the model is white.
        engine: "overlap" costs the same in any dimension. It needs a planted model, no
            whitening, and fresh rows or a single step.
        w_init: a start, (dim,), for every replica.
        at: the steps at which to measure; by default, all.
        dtype: that of a model's rows in the full engine.
        contrast, replicas, init_overlap, directions, rng, callback, checkpoint, progress, threads,
            device: as in ``spherical_sgd``. A step can flip the sign of w.

    >>> import hermfast as hf
    >>> model = hf.SpikedCumulant(8, snr=15, rng=0)
    >>> result = one_unit_ica(model, n=20_000, steps=8, contrast="he4", init_overlap=0.5, rng=0)
    >>> np.abs(result.overlap[0, [0, -1], 0]).round(2)
    array([0.5, 1. ])
    """
    steps = integer("steps", steps)
    objective = Objective(contrast)
    key = Key.from_rng(rng)
    fresh = flag("fresh", fresh)
    whiten = flag("whiten", whiten)
    dtype = float_dtype(dtype)
    if objective.kind == contrasts.RELU:
        raise ValueError("contrast must have a second derivative, which relu lacks")
    if isinstance(source, FixedSet):
        raise TypeError("source cannot be a FixedSet; give its model and n, which fixes the rows")
    if isinstance(source, Task):
        raise TypeError(
            f"source must be an array or a model, but {type(source).__name__} has labels"
        )
    if engine == "overlap" and (
        whiten or not isinstance(source, Model) or (steps > 1 and not fresh)
    ):
        raise TypeError(
            "the overlap engine is exact only for rows that are independent of w and each other, "
            'so it needs a model, whiten=False, and fresh=True or one step; or use engine="full"'
        )
    data: Any
    if isinstance(source, Model):
        if n is None:
            raise TypeError("a model needs n, the number of rows that each step uses")
        data = source
        backend = choose_backend(device)
        n = integer("n", n, 1, 2**62 // max(steps, 1))
        space = Space.of(source, engine, directions)
    else:
        if n is not None or fresh:
            raise ValueError("n and fresh are for a model; an array is used whole at each step")
        rows = inputs(source)
        backend = choose_backend(device, rows)
        n = integer("the number of rows", len(rows), 1)
        data = checked_rows("source", rows, backend)
        space = Space.of(SimpleNamespace(dim=rows.shape[1]), engine, directions)
        dtype = data.dtype
    if space.reduced:
        data = coordinate_model(space.reduced.laws[0], extra=1)
        dtype = np.dtype(float)
    check_narrowing("source", data, dtype, 'use dtype="float64"', each_column=whiten)
    keys = replica_keys(key, replicas)
    states = space.starts(keys, init_overlap)
    if w_init is not None:
        if init_overlap is not None or space.reduced:
            raise ValueError('w_init needs engine="full", and no init_overlap')
        states[:] = unit_vector("w_init", w_init, space.dim)
    request = _OneUnitRequest(
        data, n, fresh, whiten, objective, dtype, backend, thread_count(threads)
    )
    settings = {"learner": "one_unit_ica", "steps": steps, "dim": space.dim, "n": n}
    settings |= {"contrast": objective.described, "fresh": fresh, "whiten": whiten}
    settings |= {"engine": engine, "dtype": dtype.name, "device": backend.name}
    return run_loop(
        _OneUnitEngine(space, keys, states, request),
        steps=steps,
        times=_every_step(steps) if at is None else measuring_steps(at, steps),
        key=key,
        settings=Description(settings, defaults_of(one_unit_ica)),
        callbacks=checked_callbacks(callback, has_weights=space.reduced is None),
        progress=progress,
        checkpoint=checkpoint,
    )


def _every_step(steps: int) -> Array:
    integer("steps, if at is not given,", steps, 0, MAX_POINTS - 1)
    return measuring_steps(range(steps + 1), steps)
