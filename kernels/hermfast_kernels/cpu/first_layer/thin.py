"""Batches in a few dimensions, where a row of W would leave most of a vector empty.

W is transposed for the length of a call, so that vectors run over the units throughout. A batch
goes through in pieces that stay in cache.
"""

from typing import NamedTuple

from hermfast_kernels.cpu.heads.protocol import HeadScratch, Update, backpropagate_rows, into_sums
from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.simd import lanes
from hermfast_kernels.cpu.intrinsics.vectors import clear
from hermfast_kernels.cpu.matmul import aligned_zeros, padded_stride, panel_product
from hermfast_kernels.cpu.packed import PackedNetwork
from hermfast_kernels.cpu.rates import rates_at
from hermfast_kernels.cpu.rescaling import rescale_sums
from hermfast_kernels.cpu.rows import Rows, Samples, inputs_of
from hermfast_kernels.cpu.state import State, VectorMoments, apply_steps, constants_of, step_head
from hermfast_kernels.jit import inline
from hermfast_kernels.scalar.training import OF_W, Training
from hermfast_kernels.types import Array

MAX_DIM = 16
MIN_BATCH = 4  # below it, look-ahead blocks are as fast
_PIECE = 12  # rows


class Thin(NamedTuple):
    """For optimisers that keep no moments."""

    head: HeadScratch
    columns: Array  # (dim, padded units): Wᵀ
    gradient_sums: Array  # those of the unfinished batch, for the same
    hidden: Array  # (_PIECE, padded units)

    @classmethod
    def of(cls, net: PackedNetwork, training: Training) -> "Thin":
        dtype = net.W.dtype
        stride = padded_stride(len(net.W), dtype)
        shapes = (net.dim, stride), (net.dim, stride), (_PIECE, stride)
        arrays = (aligned_zeros(shape, dtype) for shape in shapes)
        return cls._make([HeadScratch.of(net), *arrays])

    def take_steps(
        self,
        net: PackedNetwork,
        state: State,
        x: Array,
        y: Array,
        training: Training,
        factors: Array,
    ) -> int:
        rows, dim = x.shape
        real = type(net.W[0, 0])
        columns = address(self.columns)
        gradient_sums = address(self.gradient_sums)
        size = dim * self.columns.shape[1]
        head_sums = address(self.head.sums)
        clear(gradient_sums, size)  # a divergence leaves some behind
        clear(head_sums, len(self.head.sums))
        for j in range(net.width):
            for k in range(dim):
                self.columns[k, j] = net.W[j, k]
        for index, first in enumerate(range(0, rows, training.batch_size)):
            last = min(first + training.batch_size, rows)
            share = real(1 / (last - first))
            update = into_sums(self.head, training, share, gradient_sums)
            for row in range(first, last, _PIECE):
                count = min(_PIECE, last - row)
                done = _add_piece(self, net, Samples(x, y, row, count), update)
                if done < count:
                    return row + done
            of_W = Rows(gradient_sums, 0, size)
            if not rescale_sums(training.rescaling, net, state, training, head_sums, of_W):
                return first
            rates = rates_at(training.rates, factors, index)
            constants = constants_of(training, OF_W, rates, state.step[0], share)
            no_moments = VectorMoments(columns, 0)
            apply_steps(training.rule, constants, columns, no_moments, gradient_sums, size)
            step_head(net, state, training, rates, head_sums)
            state.step[0] += 1
        for j in range(net.width):
            for k in range(dim):
                net.W[j, k] = self.columns[k, j]
        return rows


@inline
def _add_piece(work: Thin, net: PackedNetwork, samples: Samples, update: Update) -> int:
    """Add these rows to the batch's sums. Returns how many came before any divergence."""
    x = inputs_of(samples, 0)
    rows = samples.size
    dim = net.dim
    hidden = address(work.hidden)
    stride = work.hidden.shape[1]
    units = len(net.W)
    for j in range(0, units, lanes(x)):
        columns = shifted(address(work.columns), j)
        panel_product(rows, shifted(hidden, j), stride, x, dim, 1, columns, stride, dim, False)
    done = backpropagate_rows(net.head, net, Rows(hidden, stride, units), samples, update)
    for j in range(0, units, lanes(x)):
        gradient_sums = shifted(address(work.gradient_sums), j)
        panel_product(dim, gradient_sums, stride, x, 1, dim, shifted(hidden, j), stride, rows, True)
    return done
