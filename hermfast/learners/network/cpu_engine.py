"""Online SGD for two-layer networks on the CPU: a replica per job, a tile per kernel call."""

from collections.abc import Sequence

import numpy as np

from hermfast._core.backends import CPU
from hermfast._core.threads import Job, run_jobs
from hermfast.key import Role, with_role
from hermfast.learners.loop.cpu_feed import tiles
from hermfast.learners.loop.engine import OnWork
from hermfast.learners.loop.scores import Scores, score
from hermfast.learners.network.engine import NetworkEngine, Replica, anchor
from hermfast.learners.network.weights import is_finite, pack, rows_per_tile, unpack, unpacked
from hermfast_kernels.cpu import network, sgd
from hermfast_kernels.types import Array


class CpuEngine(NetworkEngine):
    backend = CPU

    def __init__(
        self, replicas: list[Replica], batch_size: int, tests: Sequence[str], threads: int
    ) -> None:
        super().__init__(replicas, batch_size, tests)
        self._batch_size = batch_size
        self._threads = threads
        self._repack()

    def _repack(self) -> None:
        self._packed = [pack(replica.net, CPU) for replica in self.replicas]

    def state(self) -> list[dict[str, Array]]:
        pairs = zip(self.replicas, self._packed, strict=True)
        views = (unpacked(replica.net, CPU, packed) for replica, packed in pairs)
        return [{name: values.copy() for name, values in weights.items()} for weights in views]

    def _advance(self, step: int, on_rows: OnWork) -> None:
        first = anchor(self.step, self._batch_size)
        last = anchor(step, self._batch_size)
        jobs = [self._train(r, self._packed[r], first, last) for r in self.running()]
        run_jobs(jobs, self._threads, on_rows)
        run_jobs([self._publish(r, last, step) for r in self.running()], self._threads)

    def test(self, on_work: OnWork) -> Scores:
        scores = Scores.unknown((len(self.replicas),), len(self.tests))
        if self.tests:
            run_jobs([self._test(r, scores) for r in self.running()], self._threads, on_work)
        return scores

    def _train(self, r: int, packed: network.Network, first: int, last: int) -> Job:
        net, task, rates, key, _ = self.replicas[r]
        work = sgd.workspace(packed, self._batch_size)
        tile = rows_per_tile(net, self._batch_size)
        key = with_role(key, Role.DATA)
        for span, x, y in tiles("task", task, key, net.dtype, first, last, tile):
            done = sgd.sgd(packed, x, y, self._batch_size, rates, work)
            if done < len(x):
                self.diverged_at[r] = (span.start + done) // self._batch_size
                return
            yield done

    def _publish(self, r: int, first: int, step: int) -> Job:
        net = self.replicas[r].net
        packed = self._packed[r]
        last = step * self._batch_size
        if first < last:
            packed = network.copy_network(packed)
            yield from self._train(r, packed, first, last)
        unpack(net, CPU, packed)
        if self.diverged_at[r] < 0 and not is_finite(net):
            self.diverged_at[r] = step

    def _test(self, r: int, scores: Scores) -> Job:
        net, _, _, key, plan = self.replicas[r]
        packed = pack(net, CPU)
        key = with_role(key, Role.TEST)
        work = network.activity(packed)
        outputs = [(np.empty(n, net.dtype), np.empty(n, net.dtype)) for _, n in plan.pieces]
        for (task, rows), (f, targets) in zip(plan.pieces, outputs, strict=True):
            for span, x, y in tiles("test", task, key, net.dtype, 0, rows, rows_per_tile(net)):
                network.predict(f[span], x, packed, work)
                targets[span] = y
                yield len(x)
        scores.put(r, score(plan, outputs))
