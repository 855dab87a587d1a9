"""``engine="overlap"``: ``cpu/overlap/network.py`` explains why a few coordinates suffice."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hermfast._core.backends import CPU
from hermfast._core.limits import check_memory
from hermfast._core.threads import Job, run_jobs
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
from hermfast.learners.engines.base import Replica
from hermfast.learners.engines.clock import Clock
from hermfast.learners.engines.reduced import ReducedEngine
from hermfast.learners.loop.cpu_feed import tiles
from hermfast.learners.loop.engine import OnWork
from hermfast.learners.loop.scores import Scores, score
from hermfast.models.base import Task
from hermfast.models.reductions.frames import combined
from hermfast.models.tasks.classification import OneClass
from hermfast.nets.overlap_net import OverlapNet, seen_from
from hermfast.nets.reduced_layer import DOUBLE, triangular_factor
from hermfast.nets.remainder import nearest_rotation
from hermfast.nets.weights import (
    PARAMETERS,
    assign_weights,
    is_finite,
    output_shape,
    pack,
)
from hermfast_kernels.cpu.heads import predict as network
from hermfast_kernels.cpu.overlap import network as overlap
from hermfast_kernels.cpu.state import State, fresh_state, unpack_moments
from hermfast_kernels.scalar.bartlett import Layout
from hermfast_kernels.types import Array, Stream

_PADDING = 32  # values in a row of the kernel's scratch, beyond its units


class _Learner(NamedTuple):
    """One replica, as the kernel holds it."""

    net: network.Network
    state: State
    layer: overlap.FirstLayer

    @classmethod
    def at_rest(
        cls, net: OverlapNet, along_start: Array, replica: Replica, layout: Layout
    ) -> "_Learner":
        packed = pack(net, CPU)
        frame = nearest_rotation(net._layer.outside, along_start).T
        layer = overlap.first_layer(net._weights["W"], frame, packed, replica.training, layout)
        packed = packed._replace(W=np.zeros((len(packed.b), 1)))  # the layer stands in for it
        return cls(packed, fresh_state(packed, replica.training), layer)

    def views(self) -> dict[str, Array]:
        """All that training changes, without the padding, which differs between processors."""
        width = self.net.width
        _, b, a, c = network.unpack_network(self.net, width, 0)
        units = len(self.net.b)
        views = {"columns": self.layer.columns[:, :width], "b": b, "a": a, "c": c}
        views |= {"lengths": self.layer.lengths[:width], "steps": self.state.step}
        views["frame"] = self.layer.frame()
        for moment in unpack_moments(self.state, self.net, 0):
            views["velocity of columns"] = self.layer.columns[:, units : units + width]
            views |= {
                f"velocity of {n}": v for n, v in zip(PARAMETERS[1:], moment[1:], strict=True)
            }
        return views


class OverlapEngine(ReducedEngine):
    name = "overlap"

    def __init__(
        self, replicas: list[Replica], clock: Clock, tests: Sequence[str], threads: int
    ) -> None:
        super().__init__(replicas, clock, tests)
        self._threads = threads
        layouts = list(map(self._layout, self.replicas, self.nets))
        self._check_room(layouts)
        parts = self.nets, self.along_start, self.replicas, layouts
        self._learners = list(map(_Learner.at_rest, *parts))

    def _layout(self, replica: Replica, net: OverlapNet) -> Layout:
        given = self.reduced(replica.task).task.dim
        moments = replica.training.rule.moment_count()
        return Layout.of(given, len(net._basis), net.dim, net.width, moments, self.clock.batch_size)

    def _check_room(self, layouts: list[Layout]) -> None:
        width = max(net.width for net in self.nets)
        most = max(layout.most for layout in layouts)
        batch_size = self.clock.batch_size
        check_memory(
            f"{len(layouts):,} replicas of width {width:,}", 48 * len(layouts) * most * width
        )
        what = f"batch_size {batch_size:,} at width {width:,}"
        check_memory(what, 8 * batch_size * (most + width + _PADDING))

    def _anchored_state(self) -> list[dict[str, Any]]:
        return [
            {name: view.copy() for name, view in learner.views().items()}
            for learner in self._learners
        ]

    def _repack(self, state: list[dict[str, Any]]) -> None:
        for learner, entries in zip(self._learners, state, strict=True):
            for name, view in learner.views().items():
                view[...] = entries.get(name, 0) if name == "frame" else entries[name]

    def _advance(self, step: int, on_rows: OnWork) -> None:
        run_jobs([self._train(r, step) for r in self.running()], self._threads, on_rows)

    def _train(self, r: int, step: int) -> Job:
        replica = self.replicas[r]
        training = replica.training
        clock = self.clock
        learner = self._learners[r]
        layout = learner.layer.layout
        reduced = self.reduced(replica.task)
        key = with_role(replica.key, Role.DATA)
        normals, words = own_streams(key)
        first = clock.row(self.step)
        last = checked_start(clock.row(step), 0, layout.most)
        work = overlap.workspace(learner.net, training, learner.layer)
        tile = rows_per_tile(replica.net, layout.most, clock.batch_size)
        for span, given, drawn in tiles("task", reduced.task, key, DOUBLE, first, last, tile):
            spreads, y = reduced.decoded(drawn)
            replica.tests.loss.check_labels("task", y)
            factors = replica.schedule.between(clock.step(span.start), clock.step(span.stop))
            done = overlap.sgd(
                *learner, given, spreads, y, span.start, normals, words, training, factors, work
            )
            if done < len(y):
                self.diverged_at[r] = clock.step(span.start + done)
                return
            yield done
        self._publish(r)
        if not is_finite(replica.net):
            self.diverged_at[r] = step

    def _publish(self, r: int) -> None:
        views = self._learners[r].views()
        net = self.nets[r]
        inside, outside = np.hsplit(views["columns"].T, [len(net._basis)])
        W = np.hstack([inside, triangular_factor(outside)])
        assign_weights(net, {"W": W} | {name: views[name] for name in PARAMETERS[1:]})
        self.along_start[r] = combined(views["columns"].T, views["frame"])

    def test(self, on_work: OnWork) -> Scores:
        scores = Scores.unknown((len(self.replicas),), len(self.tests))
        if self.tests:
            run_jobs([self._test(r, scores) for r in self.running()], self._threads, on_work)
        return scores

    def _test(self, r: int, scores: Scores) -> Job:
        plan = self.replicas[r].tests
        empty = self.backend.empty
        outputs = [
            (empty(output_shape(self.nets[r], rows), DOUBLE), empty((rows,), DOUBLE))
            for _, rows in plan.pieces
        ]
        for (piece, _), (f, y) in zip(plan.pieces, outputs, strict=True):
            yield from self._predict(r, piece, f, y)
        scores.put(r, score(plan, outputs))

    def _predict(self, r: int, piece: Task, f: Array, y: Array) -> Job:
        """A test row is the task's own coordinates, and a normal for each unit."""
        reduced = self.reduced(piece)
        net = seen_from(self.nets[r], reduced.basis)
        backend = self.backend
        packed = pack(net, backend)
        work = backend.network.activity(packed)
        key = with_role(self.replicas[r].key, Role.TEST)
        if isinstance(piece, OneClass):  # so that the two classes are independent
            key = key.substream(OWN_SUBSTREAMS + (piece.label > 0))
        size = net._weights["W"].shape[1]
        tile = rows_per_tile(net, size, 1)
        for span, given, drawn in self._test_tiles(reduced.task, key, len(y), tile):
            spreads, y[span] = reduced.decoded(drawn)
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


def own_streams(key: Key) -> tuple[Stream, Stream]:
    """Those of the normals and of the words that the engine adds to a task's rows."""
    return stream(_own_key(key, 0)), stream(_own_key(key, 1))


def _own_key(key: Key, number: int) -> Key:
    return with_part(key, Part.CHAIN).substream(OWN_SUBSTREAMS + number)


def rows_per_tile(net: Any, coordinates: int, batch_size: int) -> int:
    return tile_rows(coordinates, 8 * coordinates * net.width, batch_size)
