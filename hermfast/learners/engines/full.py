"""``engine="full"`` on the CPU: a first layer with every weight."""

import copy
from typing import Any

import numpy as np

from hermfast._core.backends import CPU
from hermfast._core.threads import Job, shared
from hermfast.key import Role, with_role
from hermfast.learners.engines.clock import Clock
from hermfast.learners.engines.request import Replica
from hermfast.learners.engines.trainer import Stepper, Steps, Trainer
from hermfast.learners.engines.views import state_views
from hermfast.learners.loop.cpu_feed import tiles
from hermfast.learners.loop.scores import ScoredRows
from hermfast.models.base import Task
from hermfast.nets.weights import output_shape, pack, rows_per_tile, shapes_of, unpack
from hermfast_kernels.cpu import network, sgd
from hermfast_kernels.cpu.first_layer.narrow import Narrow
from hermfast_kernels.cpu.packed import copy_network
from hermfast_kernels.cpu.state import copy_state, fresh_state
from hermfast_kernels.types import Array

_TILES_PER_CALL = 2  # with one, Python would take a tenth of a narrow network's time


class FullTrainer(Trainer):
    def __init__(self, replica: Replica, clock: Clock, threads: int) -> None:
        super().__init__(replica, clock)
        self._threads = threads  # within this one network
        self.packed = pack(replica.net, CPU)
        self.state = fresh_state(self.packed, replica.training)

    def anchor(self, step: int) -> int:
        return self.clock.anchor(step)

    def fits_lockstep(self) -> bool:
        return sgd.strategy_for(self.packed, self.replica.training) is Narrow

    def _stepper(self, last: int) -> Stepper:
        replica = self.replica
        training = replica.training
        members = sgd.useful_members(self.packed, training, self._threads)
        work = sgd.workspace(self.packed, training, members)

        def step(x: Array, y: Array, first_row: int, factors: Array) -> int:
            replica.tests.loss.check_labels("task", y)
            return sgd.sgd_together(self.packed, self.state, x, y, training, factors, work)

        tile = _TILES_PER_CALL * members * rows_per_tile(replica.net, training.batch_size)
        return Stepper(replica.task, tile, step)

    def views(self) -> dict[str, Any]:
        return state_views(CPU, self.packed, self.state, shapes_of(self.replica.net))

    def publish(self, step: int) -> Steps:
        ahead = self
        diverged_at = -1
        if self.anchor(step) < self.clock.row(step):
            ahead = copy.copy(self)
            ahead.packed = copy_network(self.packed)
            ahead.state = copy_state(self.state)
            diverged_at = yield from ahead.train(self.anchor(step), self.clock.row(step))
        unpack(self.replica.net, CPU, ahead.packed)
        return diverged_at

    def predict(self, piece: Task, kept: ScoredRows) -> Job:
        net = self.replica.net
        packed = pack(net, CPU)
        key = with_role(self.replica.key, Role.TEST)
        tile = rows_per_tile(net)

        def predict_part(part: slice) -> Job:
            work = network.workspace(packed, net.outputs or 1)
            for span, x, y in tiles("test", piece, key, net.dtype, part.start, part.stop, tile):
                f = np.empty(output_shape(net, len(x)), net.dtype)
                network.predict(f, x, packed, work)
                kept.put(span, f, y)
                yield len(x)

        yield from shared(predict_part, len(kept), tile, self._threads)
