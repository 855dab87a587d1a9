"""``engine="overlap"``: ``cpu/overlap/network.py`` explains why a few coordinates suffice."""

from typing import Any

import numpy as np

from hermfast._core.backends import CPU
from hermfast._core.limits import check_memory
from hermfast.key import Key, checked_start, stream
from hermfast.learners.engines.clock import Clock
from hermfast.learners.engines.cpu import CpuEngine
from hermfast.learners.engines.reduced import ReducedEngine, StandIn
from hermfast.learners.engines.reduced_trainer import ReducedTrainer, rows_per_tile
from hermfast.learners.engines.request import Replica, Request
from hermfast.learners.engines.small_problem import SmallProblemTrainer
from hermfast.learners.engines.trainer import Stepper, Trainer
from hermfast.learners.engines.views import state_views
from hermfast.models.reductions.coordinates import own_keys
from hermfast.nets.weights import pack, shapes_of
from hermfast_kernels.cpu.overlap import network as overlap
from hermfast_kernels.cpu.state import fresh_state
from hermfast_kernels.scalar.bartlett import Layout
from hermfast_kernels.types import Array, Stream

_PADDING = 32  # values in a row of the kernel's scratch, beyond its units


class OverlapTrainer(ReducedTrainer):
    """For a sample that is one vector, of which the head sees only the fields."""

    @staticmethod
    def layout_of(replica: Replica, stand_in: StandIn) -> Layout:
        net = stand_in.net
        given = stand_in.reduced(replica.task).task.dim
        moments = replica.training.rule.moment_count()
        batch_size = replica.training.batch_size
        return Layout.of(given, len(net._basis), net.dim, net.width, moments, batch_size)

    def __init__(self, clock: Clock, replica: Replica, stand_in: StandIn, layout: Layout) -> None:
        super().__init__(clock, replica, stand_in, layout)
        net = stand_in.net
        packed = pack(net, CPU)
        frame = self._start_frame()
        self.layer = overlap.first_layer(net._weights["W"], frame, packed, replica.training, layout)
        self.packed = packed._replace(W=np.zeros((len(packed.W), 1)))  # the layer stands in for it
        self.state = fresh_state(self.packed, replica.training)

    def _stepper(self, last: int) -> Stepper:
        training = self.replica.training
        most = self.layout.most
        checked_start(last, 0, most)
        own = self.packed, self.state, self.layer
        streams = own_streams(self.key)
        work = overlap.workspace(self.packed, training, self.layer)

        def step(given: Array, drawn: Array, row: int, factors: Array) -> int:
            spreads, y = self.reduced.decoded_rows(drawn, self.key, row)
            self.replica.tests.loss.check_labels("task", y)
            return overlap.sgd(*own, given, spreads, y, row, *streams, training, factors, work)

        tile = rows_per_tile(self.replica.net, most, training.batch_size)
        return Stepper(self.reduced.task, tile, step)

    def _padded(self) -> list[Array]:
        return [*super()._padded(), self.layer.columns]

    def views(self) -> dict[str, Any]:
        width = self.packed.width
        units = len(self.packed.W)
        shapes = shapes_of(self.replica.net) | {"W": (width, 0)}
        views = state_views(CPU, self.packed, self.state, shapes)
        for part, table in enumerate([views, *views.get("moments", [])]):
            table["W"] = self.layer.columns[:, part * units : part * units + width].T
        return views | {"lengths": self.layer.lengths[:width], "frame": self.layer.frame()}


class OverlapEngine(ReducedEngine, CpuEngine):
    name = "overlap"
    takes = (
        "teachers on white inputs, planted models, mixtures of isotropic Gaussians, and tokens "
        "and denoising of those"
    )
    trainer_class: type[ReducedTrainer] = OverlapTrainer

    def _start_trainers(self, request: Request) -> list[Trainer]:
        pairs = list(zip(self.replicas, self.stand_ins, strict=True))
        layouts = [self._trainer_of(*pair).layout_of(*pair) for pair in pairs]
        width = max(replica.net.width for replica in self.replicas)
        rows = max(len(stand_in.along_start) for stand_in in self.stand_ins)
        vectors = max(reduced.vectors for reduced in self._reduced.values())
        most = max(layout.most for layout in layouts)
        batch_size = self.clock.batch_size
        count = len(layouts)
        check_memory(f"{count:,} replicas of width {width:,}", 48 * count * most * rows)
        what = f"batch_size {batch_size:,} at width {width:,}"
        check_memory(what, 8 * batch_size * (vectors * most + width + _PADDING))
        return [
            self._trainer_of(*pair)(self.clock, *pair, layout)
            for pair, layout in zip(pairs, layouts, strict=True)
        ]

    def _trainer_of(self, replica: Replica, stand_in: StandIn) -> type[ReducedTrainer]:
        is_one_vector = stand_in.reduced(replica.task).vectors == 1
        return self.trainer_class if is_one_vector else SmallProblemTrainer


def own_streams(key: Key) -> tuple[Stream, Stream]:
    of_normals, of_words = own_keys(key)
    return stream(of_normals), stream(of_words)
