"""Training two-layer networks on the GPU: replicas of one shape share each launch."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from hermfast._core import gpu
from hermfast._core.activations import checked_activation
from hermfast._core.backends import CUDA
from hermfast._core.backends.kernels import OptimiserState, PackedNetwork
from hermfast.key import Role, with_role
from hermfast.learners.engines.base import NetworkEngine, Replica
from hermfast.learners.engines.clock import Clock
from hermfast.learners.engines.scheduling import StackedSchedules
from hermfast.learners.loop.cuda_feed import Feed, launch_rows
from hermfast.learners.loop.engine import OnWork
from hermfast.learners.loop.scores import Scores, score
from hermfast.nets.weights import (
    PARAMETERS,
    output_shape,
    pack,
    rows_per_tile,
    unpack,
    unpacked,
)
from hermfast_kernels.scalar.blocks import block_rows
from hermfast_kernels.scalar.training import Training
from hermfast_kernels.types import Array

_STEP_CONSTANTS = 28  # the most numbers that an optimiser needs for one step


class CudaEngine(NetworkEngine):
    """The host waits for the device between tiles, never between steps."""

    def __init__(self, replicas: list[Replica], clock: Clock, tests: Sequence[str]) -> None:
        super().__init__(replicas, clock, tests)
        self.backend = CUDA
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for r, replica in enumerate(replicas):
            alike[_launch_of(replica)].append(r)
        self._stacks = [
            (rows, _Stack([replicas[r] for r in rows], clock)) for rows in alike.values()
        ]

    def _repack(self, state: list[dict[str, Any]]) -> None:
        for rows, stack in self._stacks:
            trainings = [self.replicas[r].training for r in rows]
            stack.restore(trainings, [state[r] for r in rows], self.step)

    def _anchored_state(self) -> list[dict[str, Any]]:
        by_row = {
            r: entries
            for rows, stack in self._stacks
            for r, entries in zip(rows, stack.state(), strict=True)
        }
        return [by_row[r] for r in sorted(by_row)]

    def _advance(self, step: int, on_rows: OnWork) -> None:
        for rows, stack in self._stacks:
            self.diverged_at[rows] = stack.advance(self.step, step, self.diverged_at[rows], on_rows)

    def test(self, on_work: OnWork) -> Scores:
        scores = Scores.unknown((len(self.replicas),), len(self.tests))
        for rows, stack in self._stacks:
            if self.tests and (self.diverged_at[rows] < 0).any():
                scores.put(rows, stack.test(on_work))
        return scores


def _launch_of(replica: Replica) -> Hashable:
    """Equal for replicas that can share launches."""
    net = replica.net
    plan = replica.tests
    form = net.dim, net.width, net.outputs, net.dtype, checked_activation(net.activation)
    tests = tuple(rows for _, rows in plan.pieces), tuple(map(tuple, plan.tests)), *plan.classes
    return form, tests, CUDA.sgd.way_of(replica.training)


class _Stack:
    """Replicas that differ only in their weights, data, schedules and optimisers' numbers."""

    def __init__(self, replicas: list[Replica], clock: Clock) -> None:
        self._clock = clock
        self._nets = [replica.net for replica in replicas]
        self._trainings = [replica.training for replica in replicas]
        self._plan = replicas[0].tests
        self._alive = np.ones(len(replicas), bool)
        self._schedules = StackedSchedules([replica.schedule for replica in replicas])
        net = self._nets[0]
        self._is_resident = CUDA.sgd.is_resident(net.dim, net.width, net.dtype)
        # A CPU core's tile suits one thread block, and the whole GPU takes many of them.
        self._tile = self._rows_per_launch(clock.batch_size, self._is_resident)
        self._test_tile = self._rows_per_launch(1, in_one_block=False)
        self._check_room()

        def feed(name: str, tasks: list[Any], role: Role) -> Feed:
            return Feed(name, tasks, [with_role(r.key, role) for r in replicas], net.dtype)

        self._training = feed("task", [replica.task for replica in replicas], Role.DATA)
        self._testing = [
            feed("test", [replica.tests.pieces[p][0] for replica in replicas], Role.TEST)
            for p in range(len(self._plan.pieces))
        ]
        self._start()

    def _rows_per_launch(self, batch_size: int, in_one_block: bool) -> int:
        net = self._nets[0]
        block = block_rows(batch_size)
        by_work = rows_per_tile(net, batch_size) * (1 if in_one_block else CUDA.tile_scale)
        by_memory = launch_rows(len(self._nets), net.dim + _STEP_CONSTANTS + (net.outputs or 0))
        return min(by_work, max(1, by_memory // block) * block)

    def _start(self) -> None:
        self._packed = CUDA.network.stack_networks([pack(net, CUDA) for net in self._nets])
        self._state = CUDA.sgd.fresh_state(self._packed, self._trainings[0])
        self._current = self._packed

    def restore(self, trainings: list[Training], state: list[dict[str, Any]], step: int) -> None:
        """Take the networks' weights, and the optimisers' state at the anchor of ``step``."""
        self._trainings = trainings
        self._start()
        clock = self._clock
        self._state.step[0] = clock.step(clock.anchor(step)) - clock.first_step
        for r, entries in enumerate(state):
            if self._state.lengths.size:
                CUDA.assign(self._state.lengths[r], entries["lengths"])
            moments = CUDA.sgd.unpack_moments(self._state, self._packed, r)
            for views, saved in zip(moments, entries.get("moments", []), strict=True):
                for name, view in zip(PARAMETERS, views, strict=True):
                    CUDA.assign(view, saved[name])

    def state(self) -> list[dict[str, Any]]:
        packed = CUDA.network.map_network(gpu.to_host, self._packed)
        kept = CUDA.sgd.map_state(gpu.to_host, self._state)
        state = []
        for r, net in enumerate(self._nets):
            entries: dict[str, Any] = unpacked(net, CUDA, CUDA.network.one_network(packed, r))
            if moments := CUDA.sgd.unpack_moments(kept, packed, r):
                entries["moments"] = [dict(zip(PARAMETERS, one, strict=True)) for one in moments]
            if kept.lengths.size:
                entries["lengths"] = kept.lengths[r]
            state.append(entries)
        return state

    def advance(self, start: int, step: int, diverged_at: Array, on_work: OnWork) -> Array:
        """Returns the new ``diverged_at``."""
        clock = self._clock
        running = diverged_at < 0
        self._alive = running.copy()
        failed = CUDA.xp.asarray(np.where(running, -1, 0).astype(np.int64))
        anchor = clock.anchor(step)
        self._current = self._packed  # frees the old copy
        self._train(self._packed, self._state, clock.anchor(start), anchor, failed, on_work)
        if anchor < clock.row(step):
            self._current = CUDA.network.map_network(CUDA.xp.copy, self._packed)
            state = CUDA.sgd.map_state(CUDA.xp.copy, self._state)
            self._train(self._current, state, anchor, clock.row(step), failed, lambda _: None)
        for r in np.flatnonzero(running).tolist():
            unpack(self._nets[r], CUDA, CUDA.network.one_network(self._current, r))
        rows = gpu.to_host(failed)
        finite = gpu.to_host(CUDA.network.are_finite(self._current))
        now = np.where(rows >= 0, clock.step(rows), np.where(finite, -1, step))
        return np.where(running, now, diverged_at)

    def test(self, on_work: OnWork) -> Scores:
        count = len(self._nets)
        net = self._nets[0]
        work = CUDA.network.activity(self._current)
        outputs = []
        for feed, (_, rows) in zip(self._testing, self._plan.pieces, strict=True):
            f = CUDA.empty((count, *output_shape(net, rows)), net.dtype)
            targets = CUDA.empty((count, rows), net.dtype)
            for span, x, y in feed.tiles(0, rows, self._test_tile, self._alive):
                tile = CUDA.empty((count, *output_shape(net, y.shape[1])), net.dtype)
                CUDA.network.predict_replicas(tile, x, self._current, work)
                f[:, span] = tile
                targets[:, span] = y
                on_work(y.size)
            outputs.append((f, targets))
        return score(self._plan, outputs)

    def _train(
        self, packed: PackedNetwork, state: OptimiserState, first: int, last: int, failed: Array,
        on_work: OnWork,
    ) -> None:  # fmt: skip
        if first == last or not self._alive.any():
            return
        work = CUDA.sgd.stacked_workspace(packed, self._trainings, self._schedules.number_of)
        for span, x, y in self._training.tiles(first, last, self._tile, self._alive):
            self._plan.loss.check_labels("task", y)
            steps = self._clock.step(span.start), self._clock.step(span.stop)
            factors = self._schedules.between(*steps)
            CUDA.sgd.sgd_replicas(packed, state, x, y, factors, work, failed, span.start)
            self._alive[:] = gpu.to_host(failed) < 0
            if not self._alive.any():
                return
            on_work(y.size)

    def _check_room(self) -> None:
        count = len(self._nets)
        net = self._nets[0]
        batch_size = self._clock.batch_size
        outputs = net.outputs or 1
        test_rows = sum(rows for _, rows in self._plan.pieces)
        # The start and a batch's descent; and the run and the copy measured, with their moments.
        copies = 2 + 2 * (1 + self._trainings[0].rule.moment_count())
        weights = copies * net.width * (net.dim + 1 + outputs)
        scratch = max(self._tile, self._test_tile) * (net.dim + _STEP_CONSTANTS + outputs)
        if not self._is_resident:
            scratch += block_rows(batch_size) * (net.dim + 2 * net.width)
        what = (
            f"training {count} replicas of width {net.width} and dim {net.dim} in {net.dtype}, "
            f"with batch_size {batch_size} and {test_rows} test rows each,"
        )
        # A test row holds f and y, then its loss and two temporaries in float64.
        CUDA.check_room(what, count * (weights + scratch + 8 * outputs * test_rows), net.dtype)
