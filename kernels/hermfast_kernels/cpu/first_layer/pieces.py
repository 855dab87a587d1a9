"""Plain steps, for which W's gradient is summed in an array of its own.

Nothing is looked ahead, so a sample may have several tokens, and the head may read W and add to
its gradient. A batch goes through in pieces, between which the coordinates may be changed.
"""

from typing import Any, NamedTuple

import numpy as np

from hermfast_kernels.cpu.first_layer.direct import step_rows
from hermfast_kernels.cpu.first_layer.forward import (
    ForwardScratch,
    forward_scratch,
    one_share,
    project,
    project_few,
)
from hermfast_kernels.cpu.first_layer.update import add_product
from hermfast_kernels.cpu.heads.protocol import (
    HeadScratch,
    Update,
    backpropagate_rows,
    into_sums,
    tokens,
)
from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.simd import copy
from hermfast_kernels.cpu.intrinsics.vectors import clear
from hermfast_kernels.cpu.matmul import aligned_zeros
from hermfast_kernels.cpu.packed import PackedNetwork
from hermfast_kernels.cpu.rates import rates_at
from hermfast_kernels.cpu.rescaling import rescale_sums
from hermfast_kernels.cpu.rows import Rows, Samples, inputs_of
from hermfast_kernels.cpu.state import State, constants_of, step_head
from hermfast_kernels.jit import inline, method
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.scalar.training import OF_W, Training
from hermfast_kernels.types import Array

_FEW_PRODUCTS = 128  # of vectors and units, up to which transposing the samples does not pay


class Unchanged(NamedTuple):
    period: int = np.iinfo(np.int64).max


@method
def change_coordinates(change: Any) -> None:
    """Called after every ``change.period`` rows, also within a batch."""


class InPieces(NamedTuple):
    head: HeadScratch
    sums: Array  # (width, padded dim): W's negative gradient over the unfinished batch
    hidden: Array  # (vectors of a piece, units)
    forward: ForwardScratch
    change: Any

    @classmethod
    def of(cls, net: PackedNetwork, training: Training) -> "InPieces":
        dtype = net.W.dtype
        vectors = CHUNK * tokens(net.head)
        return cls(
            HeadScratch.of(net),
            aligned_zeros((net.width, net.W.shape[1]), dtype),
            aligned_zeros((vectors, len(net.W)), dtype),
            one_share(forward_scratch(net.W, vectors, 1), 0),
            Unchanged(),
        )

    def take_steps(
        self,
        net: PackedNetwork,
        state: State,
        x: Array,
        y: Array,
        training: Training,
        factors: Array,
    ) -> int:
        clear(address(self.sums), self.sums.size)  # a divergence leaves some behind
        clear(address(self.head.sums), len(self.head.sums))
        period = self.change.period
        age = state.step[0] * training.batch_size % period
        for index, first in enumerate(range(0, len(x), training.batch_size)):
            last = min(first + training.batch_size, len(x))
            share = type(net.W[0, 0])(1 / (last - first))
            update = into_sums(self.head, training, share, address(self.sums))
            row = first
            while row < last:
                size = min(CHUNK, last - row, period - age)
                done = _add_piece(self, net, Samples(x, y, row, size), update)
                if done < size:
                    return row + done
                row += size
                if row == last and not _end_batch(self, net, state, training, factors, index):
                    return first
                age += size
                if age == period:
                    change_coordinates(self.change)
                    age = 0
        return len(x)


@inline
def _add_piece(work: InPieces, net: PackedNetwork, samples: Samples, update: Update) -> int:
    """Add these rows to the batch's sums. Returns how many came before any divergence."""
    vectors = samples.size * tokens(net.head)
    span = 0, net.width
    x = inputs_of(samples, 0)
    H = Rows(address(work.hidden), len(net.W), len(net.W))
    X = work.forward.samples
    if vectors == 1 or vectors * max(net.width, 4) <= _FEW_PRODUCTS:
        for t in range(vectors):
            copy(shifted(address(X), t * X.shape[1]), shifted(x, t * net.dim), net.dim)
        project_few(H.start, H.stride, net.W, span, address(X), net.dim, vectors)
    else:
        project(work.hidden, net.W, span, work.forward, x, net.dim, vectors)
    done = backpropagate_rows(net.head, net, H, samples, update)
    add_product(update.sums_of_W, span, work.hidden, X, X, net.dim, vectors, None, update.dither)
    return done


@inline
def _end_batch(
    work: InPieces, net: PackedNetwork, state: State, training: Training, factors: Array, index: int
) -> bool:
    """False if training has diverged."""
    sums = Rows(address(work.sums), 0, work.sums.size)
    head_sums = address(work.head.sums)
    if not rescale_sums(training.rescaling, net, state, training, head_sums, sums):
        return False
    rates = rates_at(training.rates, factors, index)
    if training.rates[OF_W] != 0:
        constants = constants_of(training, OF_W, rates, state.step[0], net.W[0, 0])
        step_rows(net, state, training, constants, (0, net.width), sums.start)
    else:
        clear(sums.start, sums.columns)
    step_head(net, state, training, rates, head_sums)
    state.step[0] += 1
    return True
