"""Online SGD on the CPU: a replica per job, a tile per kernel call."""

from collections.abc import Iterator

import numpy as np

from hermfast._backends import CPU
from hermfast._threads import Job, run_jobs
from hermfast._tiles import spans
from hermfast.key import Key, Role, with_role
from hermfast.learners.engine import OnWork, Replica, anchor
from hermfast.learners.network import TwoLayerNet, is_finite, pack, rows_per_tile, unpack
from hermfast.learners.scores import Scores, score
from hermfast.models.base import Task
from hermfast_kernels.cpu import matmul, network, sgd
from hermfast_kernels.types import Array


class CpuEngine:
    """See ``Engine``."""

    def __init__(self, replicas: list[Replica], batch_size: int, threads: int) -> None:
        self.diverged_at = np.full(len(replicas), -1)
        self._replicas, self._batch_size, self._threads = replicas, batch_size, threads
        self._packed = [pack(replica.net, CPU) for replica in replicas]
        self._rows_done = 0

    def advance(self, step: int, on_work: OnWork) -> None:
        last = anchor(step, self._batch_size)
        jobs = [self._train(r, self._packed[r], self._rows_done, last) for r in self._alive()]
        run_jobs(jobs, self._threads, on_work)
        self._rows_done = last
        run_jobs([self._publish(r, step) for r in self._alive()], self._threads)

    def test(self, on_work: OnWork) -> Scores:
        scores = Scores.unknown((len(self._replicas),), len(self._replicas[0].tests.tests))
        run_jobs([self._test(r, scores) for r in self._alive()], self._threads, on_work)
        return scores

    def _alive(self) -> list[int]:
        return np.flatnonzero(self.diverged_at < 0).tolist()

    def _train(self, r: int, packed: network.Network, first: int, last: int) -> Job:
        net, task, rates, key, _ = self._replicas[r]
        work = sgd.workspace(packed, self._batch_size)
        tile = rows_per_tile(net, self._batch_size)
        for span, x, y in _tiles("task", task, with_role(key, Role.DATA), net, first, last, tile):
            done = sgd.sgd(packed, x, y, self._batch_size, rates, work)
            if done < len(x):
                self.diverged_at[r] = (span.start + done) // self._batch_size
                return
            yield done

    def _publish(self, r: int, step: int) -> Job:
        net = self._replicas[r].net
        copy = network.copy_network(self._packed[r])
        yield from self._train(r, copy, self._rows_done, step * self._batch_size)
        unpack(net, CPU, copy)
        if self.diverged_at[r] < 0 and not is_finite(net):
            self.diverged_at[r] = step

    def _test(self, r: int, scores: Scores) -> Job:
        net, _, _, key, plan = self._replicas[r]
        packed, key = pack(net, CPU), with_role(key, Role.TEST)
        work = network.activity(packed)
        outputs = [(np.empty(n, net.dtype), np.empty(n, net.dtype)) for _, n in plan.pieces]
        for (task, rows), (f, targets) in zip(plan.pieces, outputs, strict=True):
            for span, x, y in _tiles("test", task, key, net, 0, rows, rows_per_tile(net)):
                network.predict(f[span], x, packed, work)
                targets[span] = y
                yield len(x)
        scores.put(r, score(plan, outputs))


def _tiles(
    name: str, task: Task, key: Key, net: TwoLayerNet, first: int, last: int, tile: int
) -> Iterator[tuple[slice, Array, Array]]:
    """Rows ``first`` to ``last`` of a task, checked, in one reused buffer."""
    x = matmul.aligned_zeros((min(tile, last - first), net.dim), net.dtype)
    y = np.zeros(len(x), net.dtype)
    for span in spans(first, last, tile):
        rows = span.stop - span.start
        task.fill(x[:rows], y[:rows], key, span.start)
        yield (
            span,
            CPU.finite_tile(f"the {name}'s x", x[:rows], net.dtype, span.start),
            CPU.finite_tile(f"the {name}'s y", y[:rows], net.dtype, span.start),
        )
