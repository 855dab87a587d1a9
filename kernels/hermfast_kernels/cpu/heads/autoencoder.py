"""The head of an autoencoder: f = skip · x + scale · Vᵀσ(h + b) + c.

Its parameters are b, V unless it is tied to W, c and skip.
"""

from typing import Any, NamedTuple

from hermfast_kernels.cpu.heads import dense
from hermfast_kernels.cpu.heads.protocol import (
    PredictScratch,
    Update,
    add_to_parameter,
    fields_of,
    target_of,
    to_forces,
)
from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.simd import lanes, load, store
from hermfast_kernels.cpu.intrinsics.vectors import dot, multiply
from hermfast_kernels.cpu.packed import PackedNetwork, parameter, row_stride
from hermfast_kernels.cpu.rows import Rows, Samples, inputs_of, label_of, row_of, rows_from
from hermfast_kernels.jit import inline
from hermfast_kernels.scalar.activations import Activation, is_often_flat
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.scalar.dither import add_scaled
from hermfast_kernels.scalar.training import OF_B, OF_W
from hermfast_kernels.types import Pointer, Real

_MATRICES = 2  # of scratch: the units' values, and the outputs


@inline
def _of_c(net: PackedNetwork) -> int:
    return len(net.ends) - 2


@inline
def _of_skip(net: PackedNetwork) -> int:
    return len(net.ends) - 1


@inline
def _decoder(head: Any, net: PackedNetwork, scratch: Pointer) -> dense.Dense:
    if not head.tied:
        return dense.dense_layer(net, OF_B, scratch)
    W = Rows(address(net.W), net.W.shape[1], row_stride(net, net.dim))
    return dense.Dense(parameter(net, OF_B), W, net.width, scratch)


@inline
def _decoder_targets(head: Any, net: PackedNetwork, update: Update) -> dense.Targets:
    b, V, rate_b, rate_V, dither = dense.dense_targets(net, OF_B, update)
    if head.tied:
        return dense.Targets(b, update.sums_of_W, rate_b, type(rate_V)(1), dither)
    return dense.Targets(b, V, rate_b, rate_V, dither)


@inline
def _matrices(net: PackedNetwork, scratch: Pointer) -> tuple[Rows, Rows]:
    work = dense.workspace(net, _MATRICES)
    return dense.matrix_in(work, scratch, 0), dense.matrix_in(work, scratch, 1)


@inline
def _add_skip_and_bias(net: PackedNetwork, scale: Real, decoded: Pointer, x: Pointer) -> None:
    c = parameter(net, _of_c(net))
    skip = parameter(net, _of_skip(net))[0]
    for k in range(net.dim):
        decoded[k] = (c[k] + scale * decoded[k]) + skip * x[k]


@inline
def _step_skip_and_bias(net: PackedNetwork, force: Pointer, x: Pointer, update: Update) -> None:
    add_to_parameter(update, net, _of_skip(net), 0, dot(force, x, net.dim))
    c = target_of(update, net, _of_c(net))
    rate = type(update.share)(update.rates[_of_c(net)])
    for k in range(0, net.dim, lanes(c)):
        store(c, k, add_scaled(load(c, k), rate, load(force, k), update.dither))


class Decoder(NamedTuple):
    activation: Activation
    scale: float
    tied: bool

    def is_sparse(self) -> bool | None:
        return is_often_flat(self.activation)

    def is_tied(self) -> bool:
        return self.tied

    def scratch_size(self, net: PackedNetwork) -> int:
        return dense.workspace(net, _MATRICES).size

    def predict_chunk(
        self, net: PackedNetwork, x: Pointer, rows: int, f: Pointer, work: PredictScratch
    ) -> None:
        scratch = address(work.head.free)
        A, F = _matrices(net, scratch)
        H = fields_of(net, x, rows, work)
        dense.forward(_decoder(self, net, scratch), self.activation, H, A, F, CHUNK)
        for s in range(rows):
            decoded = row_of(F, s)
            _add_skip_and_bias(net, type(f[0])(self.scale), decoded, shifted(x, s * net.dim))
            for k in range(net.dim):
                f[s * net.dim + k] = decoded[k]

    def backpropagate_rows(
        self, net: PackedNetwork, H: Rows, samples: Samples, update: Update
    ) -> int:
        real = type(update.share)
        decoder = _decoder(self, net, update.scratch)
        A, F = _matrices(net, update.scratch)
        for first in range(0, samples.size, CHUNK):
            rows = min(CHUNK, samples.size - first)
            fields = rows_from(H, first)
            dense.forward(decoder, self.activation, fields, A, F, rows)
            for s in range(rows):
                f = row_of(F, s)
                x = inputs_of(samples, first + s)
                _add_skip_and_bias(net, real(self.scale), f, x)
                if not to_forces(update, f, net.dim, label_of(samples, first + s)):
                    return first + s
                _step_skip_and_bias(net, f, x, update)
                multiply(f, real(self.scale), net.dim)
            dense.backward(decoder, _decoder_targets(self, net, update), fields, A, F, rows)
            for s in range(rows):
                multiply(row_of(fields, s), real(update.rates[OF_W]), len(net.W))
        return samples.size
