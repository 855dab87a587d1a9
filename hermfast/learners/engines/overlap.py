"""``engine="overlap"``: ``cpu/overlap/network.py`` explains why a few coordinates suffice."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hermfast._core.backends import CPU, Backend
from hermfast._core.limits import check_memory
from hermfast._core.threads import Job
from hermfast._core.tiles import tile_rows
from hermfast.key import (
    OWN_SUBSTREAMS,
    Key,
    Part,
    Role,
    checked_start,
    stream,
    with_part,
    with_role,
)
from hermfast.learners.engines.clock import Clock
from hermfast.learners.engines.cpu import CpuEngine
from hermfast.learners.engines.reduced import ReducedEngine, StandIn
from hermfast.learners.engines.request import Replica, Request
from hermfast.learners.engines.trainer import Stepper, Steps, Trainer
from hermfast.learners.loop.cpu_feed import tiles
from hermfast.models.base import Task
from hermfast.models.reductions.frames import combined
from hermfast.models.tasks.classification import OneClass
from hermfast.nets.network import Network
from hermfast.nets.overlap_net import seen_from
from hermfast.nets.reduced_layer import DOUBLE, triangular_factor
from hermfast.nets.remainder import nearest_rotation
from hermfast.nets.weights import assign_weights, pack, shapes_of
from hermfast_kernels.cpu.overlap import network as overlap
from hermfast_kernels.cpu.state import fresh_state
from hermfast_kernels.scalar.bartlett import Layout
from hermfast_kernels.types import Array, Stream

_PADDING = 32  # values in a row of the kernel's scratch, beyond its units


class OverlapTrainer(Trainer):
    backend: Backend = CPU  # on which it is tested

    def __init__(self, clock: Clock, replica: Replica, stand_in: StandIn, layout: Layout) -> None:
        super().__init__(replica, clock)
        self.stand_in = stand_in
        self.reduced = stand_in.reduced(replica.task)
        net = stand_in.net
        packed = pack(net, CPU)
        frame = nearest_rotation(net._layer.outside, stand_in.along_start).T
        self.layer = overlap.first_layer(net._weights["W"], frame, packed, replica.training, layout)
        self.packed = packed._replace(W=np.zeros((len(packed.W), 1)))  # the layer stands in for it
        self.state = fresh_state(self.packed, replica.training)

    def _stepper(self, last: int) -> Stepper:
        training = self.replica.training
        most = self.layer.layout.most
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
        views = self._state_views(shapes)
        for part, table in enumerate([views, *views.get("moments", [])]):
            table["W"] = self.layer.columns[:, part * units : part * units + width].T
        return views | {"lengths": self.layer.lengths[:width], "frame": self.layer.frame()}

    def publish(self, step: int) -> Steps:
        views = self.views()
        net = self.stand_in.net
        inside, outside = np.hsplit(views["W"], [len(net._basis)])
        W = np.hstack([inside, triangular_factor(outside)])
        assign_weights(net, {name: views[name] for name in net._weights} | {"W": W})
        self.stand_in.along_start = combined(views["W"], views["frame"])
        yield 0
        return -1

    def predict(self, piece: Task, f: Array, y: Array) -> Job:
        """A test row is the task's own coordinates, and a normal for each unit."""
        reduced = self.stand_in.reduced(piece)
        net = seen_from(self.stand_in.net, reduced.basis)
        backend = self.backend
        packed = pack(net, backend)
        work = backend.network.workspace(packed, net.outputs or 1)
        key = with_role(self.replica.key, Role.TEST)
        if isinstance(piece, OneClass):  # so that the two classes are independent
            key = key.substream(OWN_SUBSTREAMS + (piece.label > 0))
        size = net._weights["W"].shape[1]
        tile = rows_per_tile(net, size, 1)
        for span, given, drawn in self._test_tiles(reduced.task, key, len(y), tile):
            spreads, y[span] = reduced.decoded_rows(drawn, key, span.start)
            x = backend.empty((len(given), size), DOUBLE)
            _own_key(key, 0).fill_normal(x, span.start)
            x *= spreads[:, None]
            x[:, : given.shape[1]] = given
            backend.network.predict(f[span], x, packed, work)
            yield len(x)

    def _test_tiles(
        self, task: Task, key: Key, rows: int, tile: int
    ) -> Iterator[tuple[slice, Array, Array]]:
        return tiles("test", task, key, DOUBLE, 0, rows, tile)


class OverlapEngine(ReducedEngine, CpuEngine):
    name = "overlap"
    trainer_class = OverlapTrainer

    def _start_trainers(self, request: Request) -> list[Trainer]:
        layouts = list(map(self._layout, self.replicas, self.stand_ins))
        width = max(replica.net.width for replica in self.replicas)
        most = max(layout.most for layout in layouts)
        batch_size = self.clock.batch_size
        count = len(layouts)
        check_memory(f"{count:,} replicas of width {width:,}", 48 * count * most * width)
        what = f"batch_size {batch_size:,} at width {width:,}"
        check_memory(what, 8 * batch_size * (most + width + _PADDING))
        return [
            self.trainer_class(self.clock, replica, stand_in, layout)
            for replica, stand_in, layout in zip(
                self.replicas, self.stand_ins, layouts, strict=True
            )
        ]

    def _layout(self, replica: Replica, stand_in: StandIn) -> Layout:
        net = stand_in.net
        given = stand_in.reduced(replica.task).task.dim
        moments = replica.training.rule.moment_count()
        return Layout.of(given, len(net._basis), net.dim, net.width, moments, self.clock.batch_size)


def own_streams(key: Key) -> tuple[Stream, Stream]:
    """Those of the normals and of the words that the engine adds to a task's rows."""
    return stream(_own_key(key, 0)), stream(_own_key(key, 1))


def _own_key(key: Key, number: int) -> Key:
    return with_part(key, Part.CHAIN).substream(OWN_SUBSTREAMS + number)


def rows_per_tile(net: Network, coordinates: int, batch_size: int) -> int:
    return tile_rows(coordinates, 8 * coordinates * net.width, batch_size)
