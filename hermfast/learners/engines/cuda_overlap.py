"""``engine="overlap"`` on the GPU: replicas of one shape share each launch.

After each advance the CPU engine's learners get a copy, and serve measurements and checkpoints.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hermfast._core import gpu
from hermfast._core.activations import checked_activation
from hermfast._core.backends import CUDA
from hermfast.key import Key, Role, checked_start, with_role
from hermfast.learners.engines.base import Replica
from hermfast.learners.engines.clock import Clock
from hermfast.learners.engines.overlap import (
    OverlapEngine,
    own_streams,
    rows_per_tile,
)
from hermfast.learners.engines.scheduling import StackedSchedules
from hermfast.learners.loop.cuda_feed import Feed, launch_rows
from hermfast.learners.loop.engine import OnWork
from hermfast.models.base import Task
from hermfast.nets.reduced_layer import DOUBLE
from hermfast.nets.weights import PARAMETERS, is_finite
from hermfast_kernels.scalar.training import OF_W
from hermfast_kernels.types import Array

_PER_ROW = 24  # numbers beside a row's coordinates: its label, spread and step's constants
_NAMES = "columns", *PARAMETERS[1:]


class _Stack(NamedTuple):
    """Some replicas, on the GPU."""

    packed: Any
    state: Any
    frames: Array  # (replicas, layout.most, width or 0)


class CudaOverlapEngine(OverlapEngine):
    backend = CUDA

    def __init__(self, replicas: list[Replica], clock: Clock, tests: Sequence[str]) -> None:
        super().__init__(replicas, clock, tests, threads=1)
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for r, replica in enumerate(self.replicas):
            net = replica.net
            layer = self._learners[r].layer
            shape = net.width, net.outputs, layer.layout, layer.riders
            form = shape, checked_activation(net.activation)
            training = replica.training
            alike[form, CUDA.sgd.way_of(training), training.rates[OF_W] == 0].append(r)
        self._groups = list(alike.values())
        self._upload()

    def _repack(self, state: list[dict[str, Any]]) -> None:
        super()._repack(state)
        self._upload()

    def _upload(self) -> None:
        self._stacks = [self._stacked(rows) for rows in self._groups]

    def _stacked(self, rows: list[int]) -> _Stack:
        learners = [self._learners[r] for r in rows]
        views = [learner.views() for learner in learners]
        packed = CUDA.network.stack_networks([
            CUDA.network.pack_network(
                own["columns"].T, own["b"], own["a"], own["c"], net.scale, net.activation
            )
            for own, (net, _, _) in zip(views, learners, strict=True)
        ])  # fmt: skip
        state = CUDA.sgd.fresh_state(packed, self.replicas[rows[0]].training)
        state.step[0] = max(own["steps"][0] for own in views)  # a diverged replica's has stopped
        frames = np.array([own["frame"] for own in views])
        for place, own in enumerate(views):
            for name, view in _views(packed, state, place).items():
                CUDA.assign(view, own[name])
        return _Stack(packed, state, CUDA.xp.asarray(frames))

    def _advance(self, step: int, on_rows: OnWork) -> None:
        for rows, stack in zip(self._groups, self._stacks, strict=True):
            running = self.diverged_at[rows] < 0
            if not running.any():
                continue
            failed = self._train_stack(rows, stack, step, on_rows)
            packed, state, frames = stack
            frames = gpu.to_host(frames)
            on_host = (
                CUDA.network.map_network(gpu.to_host, packed),
                CUDA.sgd.map_state(gpu.to_host, state),
            )
            for place in np.flatnonzero(running).tolist():
                r = rows[place]
                if failed[place] >= 0:
                    self.diverged_at[r] = self.clock.step(failed[place])
                    continue
                own = self._learners[r].views()
                own["steps"][...] = state.step
                own["frame"][...] = frames[place]
                for name, view in _views(*on_host, place).items():
                    own[name][...] = view
                self._publish(r)
                if not is_finite(self.nets[r]):
                    self.diverged_at[r] = step

    def _train_stack(self, rows: list[int], stack: _Stack, step: int, on_rows: OnWork) -> Array:
        """Returns the row at which each replica diverged, or −1."""
        clock = self.clock
        replicas = [self.replicas[r] for r in rows]
        layout = self._learners[rows[0]].layer.layout
        reduced = [self.reduced(replica.task) for replica in replicas]
        keys = [with_role(replica.key, Role.DATA) for replica in replicas]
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
        for span, given, y in feed.tiles(clock.row(self.step), last, tile, alive):
            spreads = CUDA.empty(y.shape, DOUBLE)
            for place, one in enumerate(reduced):
                spreads[place], y[place] = one.decoded(y[place])
            replicas[0].tests.loss.check_labels("task", y)
            factors = schedules.between(clock.step(span.start), clock.step(span.stop))
            CUDA.overlap.sgd_replicas(
                *stack, given, spreads, y, span.start, *own_streams(keys[0]), feed.ids,
                factors, work, failed,
            )  # fmt: skip
            alive[:] = gpu.to_host(failed) < 0
            if not alive.any():
                break
            on_rows(y.size)
        return gpu.to_host(failed)

    def _test_tiles(
        self, task: Task, key: Key, rows: int, tile: int
    ) -> Iterator[tuple[slice, Array, Array]]:
        tiles = Feed("test", [task], [key], DOUBLE).tiles(0, rows, tile, np.ones(1, bool))
        return ((span, x[0], y[0]) for span, x, y in tiles)


def _views(packed: Any, state: Any, place: int) -> dict[str, Array]:
    """One replica of a stack, under the names of a learner's ``views``."""
    _, most, width = packed.W.shape
    weights = CUDA.network.unpack_network(CUDA.network.one_network(packed, place), width, most)
    views = {"lengths": state.lengths[place]} if state.lengths.size else {}
    parts = [weights, *CUDA.sgd.unpack_moments(state, packed, place)]
    for prefix, (W, *head) in zip(("", "velocity of "), parts, strict=False):
        views |= {prefix + name: view for name, view in zip(_NAMES, (W.T, *head), strict=True)}
    return views
