"""The engines of ``spherical_sgd``."""

from typing import Any, NamedTuple

import numpy as np

from hermfast._core.backends import CPU, CUDA, Backend
from hermfast._core.checks import DOUBLE
from hermfast._core.gpu import to_host
from hermfast._core.threads import Job, run_jobs
from hermfast._core.tiles import spans, tile_rows
from hermfast.contrast import Objective
from hermfast.key import Key, Part, stream, with_part
from hermfast.learners.loop.cpu_feed import tiles
from hermfast.learners.loop.cuda_feed import Feed, launch_rows
from hermfast.learners.loop.engine import OnWork
from hermfast.learners.sphere.engine import SphereEngine
from hermfast.learners.sphere.space import Space
from hermfast.models.base import Task
from hermfast.models.tasks.classification import Unlabelled
from hermfast_kernels.scalar.planted import Chain
from hermfast_kernels.scalar.sphere import RUNNING, SphereRule
from hermfast_kernels.types import Array

_CALL_STEPS = 1 << 14  # of the chain in one kernel call, for each group of replicas
_ROUND_STEPS = 1 << 21  # after which the replicas still running are grouped again


class SgdRequest(NamedTuple):
    """A checked request."""

    task: Task
    objective: Objective
    rule: SphereRule
    rates: Array  # (replica,)
    dtype: np.dtype
    backend: Backend
    threads: int


class _DeviceState:
    """Copies of some replicas' state on a device, as kernels take them."""

    def __init__(self, engine: "SgdEngine", rows: Any) -> None:
        self._engine = engine
        self.rows = rows
        xp = engine.request.backend.xp
        self.states = xp.asarray(engine.states[rows])
        self.rates = xp.asarray(engine.request.rates[rows])
        self.status, self.ended = (xp.full(len(rows), RUNNING, np.int64) for _ in range(2))

    def running(self) -> Array:
        return to_host(self.status) == RUNNING

    def write_back(self) -> None:
        self._engine.states[self.rows] = to_host(self.states)
        self._engine.record(self.rows, to_host(self.status), to_host(self.ended))


class SgdEngine(SphereEngine):
    def __init__(self, space: Space, keys: list[Key], states: Array, request: SgdRequest) -> None:
        task = request.task
        source = task.model if isinstance(task, Unlabelled) else task
        super().__init__(space, keys, states, source, request.objective.users_functions)
        self.request = request
        if np.isfinite(request.rule.level):
            along = np.abs((states * to_host(request.rule.target)).sum(axis=1))
            self.stopped_at[along >= request.rule.level * (1 - 1e-12)] = 0


class FullSgdEngine(SgdEngine):
    """All ``dim`` weights, on samples from any source."""

    def advance(self, step: int, on_work: OnWork) -> None:
        if not self.request.backend.stacks_replicas:
            jobs = [self._one_replica(r, step) for r in self.running()]
            run_jobs(jobs, self.request.threads, on_work)
        elif self.running():
            self._all_replicas(step, on_work)

    def _one_replica(self, r: int, last: int) -> Job:
        request = self.request
        task = request.task
        tile = tile_rows(task.dim, 1 << 14)
        for span, x, y in tiles("source", task, self.keys[r], request.dtype, self.step, last, tile):
            done, status = CPU.sphere.descend(self.states[r], x, y, request.rates[r], request.rule)
            if status != RUNNING:
                self.record(np.array(r), np.array(status), np.array(span.start + done))
                yield last - span.start
                return
            yield done

    def _all_replicas(self, last: int, on_work: OnWork) -> None:
        task = self.request.task
        rule = self.request.rule
        group = _DeviceState(self, self.running())
        descend = CUDA.sphere.descend_replicas
        keys = [self.keys[r] for r in group.rows]
        feed = Feed("source", [task] * len(keys), keys, self.request.dtype)

        def last_rows() -> Array:
            return np.where(group.running(), np.inf, to_host(group.ended))

        for span, x, y in feed.tiles(self.step, last, launch_rows(len(keys), task.dim), last_rows):
            descend(group.states, group.status, group.ended, group.rates, x, y, rule, span.start)
            on_work(y.size)
        group.write_back()


class OverlapSgdEngine(SgdEngine):
    """The planted coordinates alone; ``cpu/overlap/chain.py`` explains why they suffice."""

    def __init__(self, space: Space, keys: list[Key], states: Array, request: SgdRequest) -> None:
        super().__init__(space, keys, states, request)
        assert space.reduced is not None
        laws = [law.for_kernels(request.backend, DOUBLE) for law in space.reduced.laws]
        self._chain = Chain(laws[0], laws[-1], len(laws) == 2, space.dim - space.size - 1)
        self._stream = stream(with_part(self.keys[0], Part.CHAIN))

    def advance(self, step: int, on_work: OnWork) -> None:
        for span in spans(self.step, step, _ROUND_STEPS):
            if not (running := self.running()):
                break
            jobs = [self._group(rows, span) for rows in self._groups(running)]
            run_jobs(jobs, self.request.threads, on_work)
            on_work((len(self.states) - len(running)) * (span.stop - span.start))

    def _groups(self, running: list[int]) -> list[Array]:
        """The replicas of each kernel call. On the CPU they fill the lanes of one vector."""
        if self.request.backend.stacks_replicas:
            return [np.array(running)]
        from hermfast_kernels.cpu.overlap.chain import LANES

        count = max(-(-len(running) // LANES), min(self.request.threads, len(running)))
        return np.array_split(running, count)

    def _group(self, rows: Array, steps: slice) -> Job:
        group = _DeviceState(self, rows)
        backend = self.request.backend
        state = group.states, group.status, group.ended, group.rates
        source = backend.xp.asarray(self.replica_ids[rows]), self._stream, self._chain
        for span in spans(steps.start, steps.stop, _CALL_STEPS):
            backend.chain.advance(*state, *source, self.request.rule, span.start, span.stop)
            yield len(rows) * (span.stop - span.start)
            if not group.running().any():
                break
        group.write_back()
