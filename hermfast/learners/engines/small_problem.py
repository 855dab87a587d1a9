"""``engine="overlap"`` for tokens and autoencoders: ``cpu/overlap/rotation.py`` explains it."""

from typing import Any

from hermfast._core.backends import CPU
from hermfast._core.checks import DOUBLE
from hermfast.key import checked_start
from hermfast.learners.engines.clock import Clock
from hermfast.learners.engines.reduced import StandIn
from hermfast.learners.engines.reduced_trainer import ReducedTrainer, rows_per_tile
from hermfast.learners.engines.request import Replica
from hermfast.learners.engines.trainer import Stepper
from hermfast.learners.engines.views import state_views
from hermfast.models.reductions.coordinates import rows_in_coordinates
from hermfast.nets.weights import pack, shapes_of
from hermfast_kernels.cpu import sgd
from hermfast_kernels.cpu.first_layer.pieces import InPieces
from hermfast_kernels.cpu.matmul import aligned_zeros
from hermfast_kernels.cpu.overlap.rotation import Rotation
from hermfast_kernels.cpu.packed import PackedNetwork, padded_rows
from hermfast_kernels.cpu.state import fresh_state
from hermfast_kernels.scalar.bartlett import Layout
from hermfast_kernels.types import Array

_LEAST_GROWTH = 16  # coordinates between rotations, which would dominate a narrow network
_COPIES = 6  # of a tile while its rows are made, all of which should stay in cache


class SmallProblemTrainer(ReducedTrainer):
    @staticmethod
    def layout_of(replica: Replica, stand_in: StandIn) -> Layout:
        """Its period counts samples. A batch that is longer has sums, which must be kept too."""
        net = stand_in.net
        reduced = stand_in.reduced(replica.task)
        batch_size = replica.training.batch_size
        rows = len(net._layer.inside)
        vectors = (1 + replica.training.rule.moment_count()) * rows
        period = -(-max(_LEAST_GROWTH, vectors) // reduced.vectors)
        if batch_size <= period:
            period -= period % batch_size
        else:
            vectors += rows
        fixed = len(net._basis)
        kept = min(fixed + vectors, net.dim)
        most = min(kept + period * reduced.vectors, net.dim)
        return Layout(len(reduced.basis), fixed, kept, most, net.dim, reduced.vectors, period)

    def __init__(self, clock: Clock, replica: Replica, stand_in: StandIn, layout: Layout) -> None:
        super().__init__(clock, replica, stand_in, layout)
        small = stand_in.net._in_coordinates(layout.most)
        self._shapes = shapes_of(small)
        self.packed = pack(small, CPU)
        self.state = fresh_state(self.packed, replica.training)
        frame = self._start_frame()
        self._frame = aligned_zeros((len(frame), layout.most), DOUBLE)
        self._frame[:, layout.fixed : layout.fixed + frame.shape[1]] = frame

    def _stepper(self, last: int) -> Stepper:
        training = self.replica.training
        layout = self.layout
        first_row = self.clock.first_row
        size = layout.growth * layout.most
        checked_start(last, 0, size)
        work = InPieces.of(self.packed, training)
        work = work._replace(change=Rotation.of(layout, self._rotated(work), self._frame))

        def step(given: Array, drawn: Array, row: int, factors: Array) -> int:
            x, y = rows_in_coordinates(self.reduced, layout, given, drawn, self.key, row, first_row)
            self.replica.tests.loss.check_labels("task", y)
            return sgd.sgd(self.packed, self.state, x, y, training, factors, work)

        tile = rows_per_tile(self.replica.net, _COPIES * size, training.batch_size)
        return Stepper(self.reduced.task, tile, step)

    def _rotated(self, work: InPieces) -> list[Array]:
        """The rows along the inputs: of the weights, of any velocities, and of the sums."""
        pairs = [(self.packed.W, self.packed.weights)]
        pairs += zip(self.state.matrix_moments, self.state.head_moments, strict=True)
        matrices = [rows for W, weights in pairs for rows in self._along_inputs(W, weights)]
        sums = self._along_inputs(work.sums, work.head.sums)
        outlast_a_period = self.layout.period % self.clock.batch_size > 0
        return matrices + [rows if outlast_a_period else rows[:0] for rows in sums]

    def _along_inputs(self, W: Array, weights: Array) -> list[Array]:
        packed: PackedNetwork = self.packed._replace(W=W, weights=weights)
        names = self.replica.net._along_inputs()
        return [padded_rows(packed, list(self._shapes).index(name)) for name in names]

    def _padded(self) -> list[Array]:
        return [*super()._padded(), self._frame]

    def views(self) -> dict[str, Any]:
        return state_views(CPU, self.packed, self.state, self._shapes) | {"frame": self._frame.T}
