"""Training two-layer networks on the CPU: a replica per job, a tile per kernel call."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from hermfast._core.backends import CPU
from hermfast._core.threads import Job, run_jobs, shared
from hermfast.key import Role, with_role
from hermfast.learners.engines.base import NetworkEngine, Replica
from hermfast.learners.engines.clock import Clock
from hermfast.learners.engines.lockstep import Lockstep
from hermfast.learners.loop.cpu_feed import tiles
from hermfast.learners.loop.engine import OnWork
from hermfast.learners.loop.scores import Scores, score
from hermfast.models.base import Task
from hermfast.nets.weights import (
    PARAMETERS,
    is_finite,
    output_shape,
    pack,
    rows_per_tile,
    unpack,
)
from hermfast_kernels.cpu import sgd
from hermfast_kernels.cpu.heads import predict as network
from hermfast_kernels.cpu.state import State, copy_state, fresh_state, unpack_moments
from hermfast_kernels.types import Array


class CpuEngine(NetworkEngine):
    backend = CPU

    def __init__(
        self, replicas: list[Replica], clock: Clock, tests: Sequence[str], threads: int
    ) -> None:
        super().__init__(replicas, clock, tests)
        self._threads = threads
        self._threads_each = max(1, threads // len(replicas))  # within one network
        self._learners = [_started(replica) for replica in replicas]

    def _repack(self, state: list[dict[str, Any]]) -> None:
        self._learners = [_started(replica) for replica in self.replicas]
        steps_taken = self.clock.step(self.clock.anchor(self.step)) - self.clock.first_step
        for replica, (packed, kept), entries in zip(
            self.replicas, self._learners, state, strict=True
        ):
            kept.step[0] = steps_taken
            kept.lengths[:] = entries.get("lengths", [])
            moments = unpack_moments(kept, packed, replica.net.dim)
            for views, saved in zip(moments, entries.get("moments", []), strict=True):
                for name, view in zip(PARAMETERS, views, strict=True):
                    view[...] = saved[name]

    def _anchored_state(self) -> list[dict[str, Any]]:
        state = []
        for replica, (packed, kept) in zip(self.replicas, self._learners, strict=True):
            net = replica.net
            entries: dict[str, Any] = _copied(network.unpack_network(packed, net.width, net.dim))
            if moments := unpack_moments(kept, packed, net.dim):
                entries["moments"] = list(map(_copied, moments))
            if replica.training.spherical:
                entries["lengths"] = kept.lengths.copy()
            state.append(entries)
        return state

    def _advance(self, step: int, on_rows: OnWork) -> None:
        first = self.clock.anchor(self.step)
        last = self.clock.anchor(step)
        lockstep = Lockstep(self.replicas, self._learners, self.clock, self.diverged_at)
        jobs, alone = lockstep.jobs(self.running(), range(first, last), self._threads)
        jobs += [self._train(r, *self._learners[r], first, last) for r in alone]
        run_jobs(jobs, self._threads, on_rows)
        run_jobs([self._publish(r, last, step) for r in self.running()], self._threads)

    def test(self, on_work: OnWork) -> Scores:
        scores = Scores.unknown((len(self.replicas),), len(self.tests))
        if self.tests:
            run_jobs([self._test(r, scores) for r in self.running()], self._threads, on_work)
        return scores

    def _train(self, r: int, packed: network.Network, state: State, first: int, last: int) -> Job:
        replica = self.replicas[r]
        clock = self.clock
        members = sgd.useful_members(packed, replica.training, self._threads_each)
        work = sgd.workspace(packed, replica.training, members)
        tile = members * rows_per_tile(replica.net, clock.batch_size)
        key = with_role(replica.key, Role.DATA)
        for span, x, y in tiles("task", replica.task, key, replica.net.dtype, first, last, tile):
            replica.tests.loss.check_labels("task", y)
            factors = replica.schedule.between(clock.step(span.start), clock.step(span.stop))
            done = sgd.sgd_together(packed, state, x, y, replica.training, factors, work)
            if done < len(x):
                self.diverged_at[r] = clock.step(span.start + done)
                return
            yield done

    def _publish(self, r: int, first: int, step: int) -> Job:
        net = self.replicas[r].net
        packed, state = self._learners[r]
        last = self.clock.row(step)
        if first < last:
            packed = network.copy_network(packed)
            yield from self._train(r, packed, copy_state(state), first, last)
        unpack(net, CPU, packed)
        if self.diverged_at[r] < 0 and not is_finite(net):
            self.diverged_at[r] = step

    def _test(self, r: int, scores: Scores) -> Job:
        net = self.replicas[r].net
        plan = self.replicas[r].tests
        packed = pack(net, CPU)
        key = with_role(self.replicas[r].key, Role.TEST)
        tile = rows_per_tile(net)

        def predict(task: Task, f: Array, targets: Array, part: slice) -> Job:
            work = network.activity(packed)
            for span, x, y in tiles("test", task, key, net.dtype, part.start, part.stop, tile):
                network.predict(f[span], x, packed, work)
                targets[span] = y
                yield len(x)

        outputs = []
        for task, rows in plan.pieces:
            f = np.empty(output_shape(net, rows), net.dtype)
            targets = np.empty(rows, net.dtype)
            outputs.append((f, targets))
            yield from shared(partial(predict, task, f, targets), rows, tile, self._threads_each)
        scores.put(r, score(plan, outputs))


def _started(replica: Replica) -> tuple[network.Network, State]:
    packed = pack(replica.net, CPU)
    return packed, fresh_state(packed, replica.training)


def _copied(views: tuple[Array, ...]) -> dict[str, Array]:
    return {name: view.copy() for name, view in zip(PARAMETERS, views, strict=True)}
