"""One replica of the overlap engine, whichever kernel steps it."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from hermfast._core.backends import CPU, Backend, backend_of
from hermfast._core.checks import DOUBLE
from hermfast._core.threads import Job
from hermfast._core.tiles import tile_rows
from hermfast.key import OWN_SUBSTREAMS, Key, Role, with_role
from hermfast.learners.engines.clock import Clock
from hermfast.learners.engines.reduced import StandIn
from hermfast.learners.engines.request import Replica
from hermfast.learners.engines.trainer import Steps, Trainer
from hermfast.learners.loop.cpu_feed import tiles
from hermfast.learners.loop.scores import ScoredRows
from hermfast.models.base import Task
from hermfast.models.reductions.coordinates import rows_in_coordinates
from hermfast.models.reductions.frames import combined
from hermfast.models.reductions.task import ReducedTask
from hermfast.models.tasks.classification import OneClass
from hermfast.nets.network import Network
from hermfast.nets.overlap_net import seen_from
from hermfast.nets.reduced_layer import triangular_factor
from hermfast.nets.remainder import nearest_rotation
from hermfast.nets.weights import assign_weights, head_size, output_shape, pack, split_rows
from hermfast_kernels.scalar.bartlett import Layout
from hermfast_kernels.types import Array


class SmallTest:
    """A network's outputs on a reduced task, in coordinates that start with the task's own.

    A test row has a normal for each of the network's rows along the inputs. Its own length counts
    only for a denoiser, whose rows therefore have a coordinate more for each white vector.
    """

    def __init__(self, net: Network, reduced: ReducedTask, backend: Backend = CPU) -> None:
        seen = seen_from(net, reduced.basis)
        rank = len(reduced.basis)
        kept = seen._weights["W"].shape[1]
        most = kept if reduced.denoising is None else min(kept + reduced.vectors, net.dim)
        self._reduced = reduced
        self.layout = Layout(rank, rank, kept, most, net.dim, reduced.vectors, 1)
        self._net = seen._in_coordinates(most)
        self._packed = pack(self._net, backend)
        self._work = backend.network.workspace(self._packed, self._net.outputs or 1)
        self.tile = rows_per_tile(seen, reduced.vectors * most, 1)

    def rows(self, given: Array, drawn: Array, key: Key, start: int) -> tuple[Array, Array, Array]:
        """x, y and f, from a tile of ``reduced.task``."""
        x, y = rows_in_coordinates(self._reduced, self.layout, given, drawn, key, start)
        return x, y, self.predict(x)

    def predict(self, x: Array) -> Array:
        backend = backend_of(x)
        f = backend.empty(output_shape(self._net, len(x)), DOUBLE)
        backend.network.predict(f, x, self._packed, self._work)
        return f


class ReducedTrainer(Trainer):
    """``views`` holds the rows along the inputs in ``layout.most`` coordinates, and a "frame"."""

    backend: Backend = CPU  # on which it is tested

    @staticmethod
    @abstractmethod
    def layout_of(replica: Replica, stand_in: StandIn) -> Layout: ...

    def __init__(self, clock: Clock, replica: Replica, stand_in: StandIn, layout: Layout) -> None:
        super().__init__(replica, clock)
        self.stand_in = stand_in
        self.layout = layout
        self.reduced = stand_in.reduced(replica.task)

    def _start_frame(self) -> Array:
        """The rows of the stand-in's frame, in its coordinates outside the known directions."""
        return nearest_rotation(self.stand_in.net._layer.outside, self.stand_in.along_start).T

    def publish(self, step: int) -> Steps:
        views = self.views()
        net = self.stand_in.net
        rows = np.vstack([views[name] for name in net._along_inputs()])
        inside, outside = np.hsplit(rows, [len(net._basis)])
        shortened = split_rows(net, np.hstack([inside, triangular_factor(outside)]))
        assign_weights(net, {name: views[name] for name in net._weights} | shortened)
        self.stand_in.along_start = combined(rows, views["frame"])
        yield 0
        return -1

    def predict(self, piece: Task, kept: ScoredRows) -> Job:
        reduced = self.stand_in.reduced(piece)
        test = SmallTest(self.stand_in.net, reduced, self.backend)
        key = with_role(self.replica.key, Role.TEST)
        if isinstance(piece, OneClass):  # so that the two classes are independent
            key = key.substream(OWN_SUBSTREAMS + (piece.label > 0))
        for span, given, drawn in self._test_tiles(reduced.task, key, len(kept), test.tile):
            _, y, f = test.rows(given, drawn, key, span.start)
            kept.put(span, f, y)
            yield len(y)

    def _test_tiles(
        self, task: Task, key: Key, rows: int, tile: int
    ) -> Iterator[tuple[slice, Array, Array]]:
        return tiles("test", task, key, DOUBLE, 0, rows, tile)


def rows_per_tile(net: Network, coordinates: int, batch_size: int) -> int:
    return tile_rows(coordinates, 8 * coordinates * net.width + head_size(net), batch_size)
