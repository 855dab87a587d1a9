"""``engine="overlap"`` on the GPU: replicas of one shape share each launch.

After each advance the CPU's trainers get a copy, and serve measurements and checkpoints.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from hermfast._core import gpu
from hermfast._core.backends import CUDA
from hermfast._core.checks import DOUBLE
from hermfast.key import Key, checked_start
from hermfast.learners.engines.cuda import on_host, stack_views
from hermfast.learners.engines.overlap import OverlapEngine, OverlapTrainer, own_streams
from hermfast.learners.engines.reduced_trainer import rows_per_tile
from hermfast.learners.engines.request import Request
from hermfast.learners.engines.scheduling import StackedSchedules
from hermfast.learners.engines.views import fill
from hermfast.learners.loop.cuda_feed import Feed, launch_rows, rows_until
from hermfast.learners.loop.engine import OnWork
from hermfast.models.base import Task
from hermfast.nets.weights import kernel_head, shapes_of
from hermfast_kernels.types import Array

_PER_ROW = 24  # numbers beside a row's coordinates: its label, spread and step's constants


class _Trainer(OverlapTrainer):
    backend = CUDA

    def _test_tiles(
        self, task: Task, key: Key, rows: int, tile: int
    ) -> Iterator[tuple[slice, Array, Array]]:
        tiles = Feed("test", [task], [key], DOUBLE).tiles(0, rows, tile, lambda: np.full(1, np.inf))
        return ((span, x[0], y[0]) for span, x, y in tiles)


class _Stack(NamedTuple):
    """Some replicas, on the GPU."""

    packed: Any
    state: Any
    frames: Array  # (replicas, layout.most, width or 0)


class CudaOverlapEngine(OverlapEngine):
    trainer_class = _Trainer

    def __init__(self, request: Request) -> None:
        super().__init__(request._replace(threads=1))
        self._own = cast(list[_Trainer], self.trainers)
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for r, trainer in enumerate(self._own):
            net = trainer.replica.net
            training = trainer.replica.training
            shape = net.width, net.outputs, trainer.layer.layout, trainer.layer.riders
            form = shape, repr(kernel_head(net, CUDA).activation)
            alike[form, CUDA.sgd.strategy_of(training), trainer.replica.rates["W"] == 0].append(r)
        self._groups = list(alike.values())
        self._stacks = list(map(self._uploaded, self._groups))

    def _load(self, state: list[dict[str, Any]]) -> None:
        super()._load(state)
        self._stacks = list(map(self._uploaded, self._groups))

    def _uploaded(self, rows: list[int]) -> _Stack:
        trainers = [self._own[r] for r in rows]
        views = [trainer.views() for trainer in trainers]
        names = trainers[0].replica.rates
        packed = CUDA.network.stack_networks([
            CUDA.network.pack_network([own[name] for name in names], trainer.packed.head)
            for own, trainer in zip(views, trainers, strict=True)
        ])  # fmt: skip
        state = CUDA.sgd.fresh_state(packed, trainers[0].replica.training)
        state.step[0] = self.step - self.clock.first_step
        fill(stack_views(packed, state, shapes_of(trainers[0].replica.net)), views)
        return _Stack(packed, state, CUDA.xp.asarray(np.array([own["frame"] for own in views])))

    def _train_all(self, step: int, on_rows: OnWork) -> None:
        for rows, stack in zip(self._groups, self._stacks, strict=True):
            running = self.diverged_at[rows] < 0
            if not running.any():
                continue
            failed = self._train_stack(rows, stack, step, on_rows)
            frames = gpu.to_host(stack.frames)
            shapes = shapes_of(self.replicas[rows[0]].net)
            trained = stack_views(*on_host(stack.packed, stack.state), shapes)
            for place in np.flatnonzero(running).tolist():
                if failed[place] >= 0:
                    self.diverged_at[rows[place]] = self.clock.step(failed[place])
                else:
                    own = self._own[rows[place]].views()
                    fill(own, own | trained[place] | {"frame": frames[place]})

    def _train_stack(self, rows: list[int], stack: _Stack, step: int, on_rows: OnWork) -> Array:
        """Returns the row at which each replica diverged, or −1."""
        clock = self.clock
        replicas = [self.replicas[r] for r in rows]
        layout = self._own[rows[0]].layer.layout
        reduced = [self._own[r].reduced for r in rows]
        keys = [self._own[r].key for r in rows]
        feed = Feed("task", [one.task for one in reduced], keys, DOUBLE)
        schedules = StackedSchedules([replica.schedule for replica in replicas])
        trainings = [replica.training for replica in replicas]
        work = CUDA.overlap.workspace(stack.packed, trainings, schedules.number_of, layout)
        alive = self.diverged_at[rows] < 0
        failed = CUDA.xp.asarray(np.where(alive, -1, 0).astype(np.int64))
        by_memory = launch_rows(len(rows), 2 * (layout.most + layout.given + _PER_ROW))
        by_work = rows_per_tile(replicas[0].net, layout.most, clock.batch_size)
        tile = min(by_work, max(1, by_memory // clock.batch_size) * clock.batch_size)
        last = checked_start(clock.row(step), 0, layout.most)
        for span, given, y in feed.tiles(
            clock.row(self.step), last, tile, lambda: rows_until(failed)
        ):
            spreads = CUDA.empty(y.shape, DOUBLE)
            for place, one in enumerate(reduced):
                spreads[place], y[place] = one.decoded_rows(y[place], keys[place], span.start)
            replicas[0].tests.loss.check_labels("task", y)
            factors = schedules.between(clock.step(span.start), clock.step(span.stop))
            CUDA.overlap.sgd_replicas(
                *stack, given, spreads, y, span.start, *own_streams(keys[0]), feed.ids,
                factors, work, failed,
            )  # fmt: skip
            on_rows(y.size)
        return gpu.to_host(failed)
