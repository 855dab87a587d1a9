"""``engine="full"`` on the GPU: replicas of one shape share each launch."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hermfast._core import gpu
from hermfast._core.backends import CUDA
from hermfast._core.backends.kernels import OptimiserState, PackedNetwork
from hermfast.key import Role, with_role
from hermfast.learners.engines.base import NetworkEngine
from hermfast.learners.engines.clock import Clock
from hermfast.learners.engines.request import Replica, Request
from hermfast.learners.engines.scheduling import StackedSchedules
from hermfast.learners.engines.views import fill, state_views
from hermfast.learners.loop.cuda_feed import Feed, launch_rows, rows_until
from hermfast.learners.loop.engine import OnWork
from hermfast.learners.loop.scores import Scores, score
from hermfast.nets.weights import output_shape, pack, rows_per_tile, shapes_of, unpack
from hermfast_kernels.scalar.blocks import block_rows
from hermfast_kernels.types import Array, Shape

_STEP_CONSTANTS = 28  # the most numbers that an optimiser needs for one step


class CudaEngine(NetworkEngine):
    """The host waits for the device only where the loop pauses, about twice a second."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for r, replica in enumerate(self.replicas):
            alike[_launch_of(replica)].append(r)
        self._stacks = [
            (rows, _Stack([self.replicas[r] for r in rows], self.clock)) for rows in alike.values()
        ]

    def _load(self, state: list[dict[str, Any]]) -> None:
        for rows, stack in self._stacks:
            stack.load([state[r] for r in rows], self.step)

    def _saved(self) -> list[dict[str, Any]]:
        by_row = {
            r: entries
            for rows, stack in self._stacks
            for r, entries in zip(rows, stack.state(), strict=True)
        }
        return [by_row[r] for r in sorted(by_row)]

    def _advance(self, step: int, on_rows: OnWork) -> None:
        reached = [
            stack.advance(self.step, step, self.diverged_at[rows], on_rows)
            for rows, stack in self._stacks
        ]
        # Only now, so that an error leaves every network at the last pause.
        for (rows, stack), (weights, diverged_at) in zip(self._stacks, reached, strict=True):
            stack.pause_at(weights)
            self.diverged_at[rows] = diverged_at

    def settle(self) -> None:
        for rows, stack in self._stacks:
            stack.fill_networks(self.diverged_at[rows] < 0)

    @contextmanager
    def write_back_weights(self) -> Iterator[None]:
        with super().write_back_weights():
            try:
                yield
            finally:
                self.settle()

    def test(self, on_work: OnWork) -> Scores:
        scores = Scores.unknown((len(self.replicas),), len(self.tests))
        for rows, stack in self._stacks:
            running = self.diverged_at[rows] < 0
            if self.tests and running.any():
                scores.put(rows, stack.test(running, on_work))
        return scores


def on_host(packed: PackedNetwork, state: OptimiserState) -> tuple[PackedNetwork, OptimiserState]:
    return CUDA.network.map_network(gpu.to_host, packed), CUDA.sgd.map_state(gpu.to_host, state)


def stack_views(
    packed: PackedNetwork, state: OptimiserState, shapes: dict[str, Shape]
) -> list[dict[str, Any]]:
    """``state_views`` for each replica of a stack."""
    return [
        state_views(CUDA, CUDA.network.one_network(packed, r), CUDA.sgd.one_state(state, r), shapes)
        for r in range(len(packed.W))
    ]


def _launch_of(replica: Replica) -> Hashable:
    """Equal for replicas that can share launches."""
    net = replica.net
    plan = replica.tests
    form = net.dim, net.width, net.outputs, net.dtype, net.activation
    tests = tuple(rows for _, rows in plan.pieces), tuple(map(tuple, plan.tests)), *plan.classes
    return form, tests, CUDA.sgd.strategy_of(replica.training)


class _Stack:
    """Replicas that differ only in their weights, data, schedules and optimisers' numbers."""

    def __init__(self, replicas: list[Replica], clock: Clock) -> None:
        self._clock = clock
        self._nets = [replica.net for replica in replicas]
        self._replicas = replicas
        self._plan = replicas[0].tests
        self._schedules = StackedSchedules([replica.schedule for replica in replicas])
        net = self._nets[0]
        self._is_resident = CUDA.sgd.is_resident(
            net.dim, net.width, net.outputs or 1, net.dtype, replicas[0].training
        )
        # A CPU core's tile suits one thread block, and the whole GPU takes many of them.
        self._tile = self._rows_per_launch(clock.batch_size, self._is_resident)
        self._test_tile = self._rows_per_launch(1, in_one_block=False)
        self._check_memory()

        def feed(name: str, tasks: list[Any], role: Role) -> Feed:
            keys = [with_role(replica.key, role) for replica in replicas]
            return Feed(name, tasks, keys, net.dtype, self._plan.loss)

        self._training = feed("task", [replica.task for replica in replicas], Role.DATA)
        self._testing = [
            feed("test", [replica.tests.pieces[p][0] for replica in replicas], Role.TEST)
            for p in range(len(self._plan.pieces))
        ]
        self._packed = CUDA.network.stack_networks([pack(net, CUDA) for net in self._nets])
        self._state = CUDA.sgd.fresh_state(self._packed, replicas[0].training)
        self._current = self._packed  # the weights at the last pause
        self._are_networks_behind = False
        self._work = self._workspace()

    def _workspace(self) -> Any:
        trainings = [replica.training for replica in self._replicas]
        return CUDA.sgd.stacked_workspace(self._packed, trainings, self._schedules.number_of)

    def _rows_per_launch(self, batch_size: int, in_one_block: bool) -> int:
        net = self._nets[0]
        block = block_rows(batch_size)
        by_work = rows_per_tile(net, batch_size) * (1 if in_one_block else CUDA.tile_scale)
        by_memory = launch_rows(len(self._nets), net.dim + _STEP_CONSTANTS + (net.outputs or 0))
        return min(by_work, max(1, by_memory // block) * block)

    def load(self, state: list[dict[str, Any]], step: int) -> None:
        """Take what ``state`` gave at this step."""
        self._state.step[0] = self._clock.step(self._clock.anchor(step)) - self._clock.first_step
        fill(stack_views(self._packed, self._state, shapes_of(self._nets[0])), state)
        self._work = self._workspace()  # for the replicas' steps before this run

    def state(self) -> list[dict[str, Any]]:
        return stack_views(*on_host(self._packed, self._state), shapes_of(self._nets[0]))

    def advance(
        self, start: int, step: int, diverged_at: Array, on_work: OnWork
    ) -> tuple[PackedNetwork, Array]:
        """Returns a copy of the weights at ``step``, and the new ``diverged_at``."""
        clock = self._clock
        running = diverged_at < 0
        if not running.any():
            return self._current, diverged_at
        failed = CUDA.xp.asarray(np.where(running, -1, 0).astype(np.int64))
        anchor = clock.anchor(step)
        self._train(self._packed, self._state, clock.anchor(start), anchor, failed, on_work)
        current = CUDA.network.map_network(CUDA.xp.copy, self._packed)
        if anchor < clock.row(step):
            state = CUDA.sgd.map_state(CUDA.xp.copy, self._state)
            self._train(current, state, anchor, clock.row(step), failed, lambda _: None)
        rows = gpu.to_host(failed)
        finite = gpu.to_host(CUDA.network.are_finite(current))
        now = np.where(rows >= 0, clock.step(rows), np.where(finite, -1, step))
        return current, np.where(running, now, diverged_at)

    def pause_at(self, weights: PackedNetwork) -> None:
        self._current = weights
        self._are_networks_behind = True

    def fill_networks(self, running: Array) -> None:
        """Not at every pause, since it takes the host several calls for each replica."""
        if self._are_networks_behind:
            for r in np.flatnonzero(running).tolist():
                unpack(self._nets[r], CUDA, CUDA.network.one_network(self._current, r))
            self._are_networks_behind = False

    def test(self, running: Array, on_work: OnWork) -> Scores:
        count = len(self._nets)
        net = self._nets[0]
        work = CUDA.network.workspace(self._current, net.outputs or 1)
        last_rows = np.where(running, np.inf, -1)
        outputs = []
        for feed, (_, rows) in zip(self._testing, self._plan.pieces, strict=True):
            f = CUDA.empty((count, *output_shape(net, rows)), net.dtype)
            targets = CUDA.empty((count, rows), net.dtype)
            for span, x, y in feed.tiles(0, rows, self._test_tile, lambda: last_rows):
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
        if first == last:
            return
        for span, x, y in self._training.tiles(first, last, self._tile, lambda: rows_until(failed)):
            steps = self._clock.step(span.start), self._clock.step(span.stop)
            factors = self._schedules.between(*steps)
            CUDA.sgd.sgd_replicas(packed, state, x, y, factors, self._work, failed, span.start)
            on_work(y.size)

    def _check_memory(self) -> None:
        count = len(self._nets)
        net = self._nets[0]
        batch_size = self._clock.batch_size
        outputs = net.outputs or 1
        test_rows = self._plan.rows
        # The start, the last pause and a gradient; the run and the copy measured, with moments.
        copies = 3 + 2 * (1 + self._replicas[0].training.rule.moment_count())
        weights = copies * net.width * (net.dim + 1 + outputs)
        scratch = max(self._tile, self._test_tile) * (net.dim + _STEP_CONSTANTS + outputs)
        if not self._is_resident:
            scratch += self._tile * net.dim + 2 * block_rows(batch_size) * net.width
        what = (
            f"training {count} replicas of width {net.width} and dim {net.dim} in {net.dtype}, "
            f"with batch_size {batch_size} and {test_rows} test rows each,"
        )
        # A test row holds f and y, then its loss and two temporaries in float64.
        CUDA.check_memory(what, count * (weights + scratch + 8 * outputs * test_rows), net.dtype)
