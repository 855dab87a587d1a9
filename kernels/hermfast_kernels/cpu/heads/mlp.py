"""The head of a deeper network: dense layers, and then the head of a two-layer network.

Its parameters are b, W2, b2, W3, …, and last the readout's three.
"""

from typing import NamedTuple

from hermfast_kernels.cpu.heads import dense
from hermfast_kernels.cpu.heads.protocol import (
    PredictScratch,
    Update,
    backpropagate_rows,
    fields_of,
    is_sparse,
    with_rates,
)
from hermfast_kernels.cpu.heads.two_layer import OneOutput, SeveralOutputs, read_out
from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.vectors import multiply
from hermfast_kernels.cpu.packed import PackedNetwork
from hermfast_kernels.cpu.rates import with_rate
from hermfast_kernels.cpu.rows import Rows, Samples, row_of, rows_from, some_of
from hermfast_kernels.jit import inline
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.scalar.training import OF_B, OF_W
from hermfast_kernels.types import Pointer


@inline
def _dense_layers(net: PackedNetwork) -> int:
    return len(net.ends) // 2 - 2


@inline
def _workspace(net: PackedNetwork) -> dense.Workspace:
    """Each dense layer has a matrix for its inputs, and one for its outputs."""
    return dense.workspace(net, 2 * _dense_layers(net))


@inline
def _readout_scratch(net: PackedNetwork) -> int:
    """How much of the scratch it has to itself, before that of the dense layers."""
    return 2 * _workspace(net).columns


@inline
def _forward(net: PackedNetwork, H: Rows, rows: int, free: Pointer) -> Rows:
    """Returns the fields of the last hidden layer."""
    work = _workspace(net)
    scratch = shifted(free, _readout_scratch(net))
    for number in range(_dense_layers(net)):
        layer = dense.dense_layer(net, OF_B + 2 * number, scratch)
        A = dense.matrix_in(work, scratch, 2 * number)
        F = dense.matrix_in(work, scratch, 2 * number + 1)
        dense.forward(layer, net.head.readout.activation, H, A, F, rows)
        H = F
    return H


@inline
def _backward(net: PackedNetwork, first_fields: Rows, rows: int, update: Update) -> None:
    work = _workspace(net)
    scratch = shifted(update.scratch, _readout_scratch(net))
    for number in range(_dense_layers(net) - 1, -1, -1):
        bias = OF_B + 2 * number
        H = dense.matrix_in(work, scratch, 2 * number - 1) if number else first_fields
        A = dense.matrix_in(work, scratch, 2 * number)
        E = dense.matrix_in(work, scratch, 2 * number + 1)
        layer = dense.dense_layer(net, bias, scratch)
        dense.backward(layer, dense.dense_targets(net, bias, update), H, A, E, rows)
    for s in range(rows):
        multiply(row_of(first_fields, s), type(update.share)(update.rates[OF_W]), len(net.W))


class Layers(NamedTuple):
    readout: OneOutput | SeveralOutputs

    def is_sparse(self) -> bool | None:
        return is_sparse(self.readout)

    def is_transposed(self, number: int, count: int) -> bool:
        return number % 2 == 0 and number < count - 2

    def scratch_size(self, net: PackedNetwork) -> int:
        return _readout_scratch(net) + _workspace(net).size

    def predict_chunk(
        self, net: PackedNetwork, x: Pointer, rows: int, f: Pointer, work: PredictScratch
    ) -> None:
        scratch = address(work.head.free)
        # A whole chunk, so that no row's bits depend on how many come with it.
        last = _forward(net, fields_of(net, x, rows, work), CHUNK, scratch)
        for s in range(rows):
            outputs = shifted(f, s * work.outputs)
            read_out(self.readout, net, row_of(last, s), scratch, outputs, work.outputs)

    def backpropagate_rows(
        self, net: PackedNetwork, H: Rows, samples: Samples, update: Update
    ) -> int:
        rates = with_rate(update.rates, OF_W, 1.0)
        of_readout = with_rates(update, rates, update.targets, update.dither)
        for first in range(0, samples.size, CHUNK):
            rows = min(CHUNK, samples.size - first)
            fields = rows_from(H, first)
            last = _forward(net, fields, rows, update.scratch)
            chunk = some_of(samples, first, rows)
            done = backpropagate_rows(self.readout, net, last, chunk, of_readout)
            if done < rows:
                return first + done
            _backward(net, fields, rows, update)
        return samples.size
