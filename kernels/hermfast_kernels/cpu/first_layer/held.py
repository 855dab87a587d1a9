"""Plain SGD on a two-layer network whose rows come one at a time, as from a closed loop.

W's steps are held back as in a look-ahead block, so that a row reads W once and does not write it.
Rows 1 to ``size`` of the block hold those steps' D and X, and row 0 is the sample at hand.
"""

from typing import NamedTuple

import numpy as np

from hermfast_kernels.cpu.first_layer.forward import project_few
from hermfast_kernels.cpu.first_layer.update import add_product
from hermfast_kernels.cpu.first_layer.walk import Block, block_for, correct_row, walk
from hermfast_kernels.cpu.heads.protocol import is_sparse
from hermfast_kernels.cpu.heads.two_layer import read_out
from hermfast_kernels.cpu.intrinsics.denormals import flush_denormals, restore_denormals
from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.intrinsics.simd import copy
from hermfast_kernels.cpu.intrinsics.vectors import clear, dot
from hermfast_kernels.cpu.packed import PackedNetwork
from hermfast_kernels.cpu.rows import Samples
from hermfast_kernels.cpu.state import State, dither_of
from hermfast_kernels.jit import borrowing_kernel, inline
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.scalar.training import Training
from hermfast_kernels.types import Array, Pointer


class Held(NamedTuple):
    block: Block
    size: Array  # (1,) int64

    @classmethod
    def of(cls, net: PackedNetwork) -> "Held":
        return cls(block_for(net, CHUNK, 1), np.zeros(1, np.int64))


@inline
def _fields(held: Held, net: PackedNetwork, x: Pointer) -> Pointer:
    """W x, as if W had taken the held steps."""
    block = held.block
    h = address(block.hidden)
    h_row = block.hidden.shape[1]
    samples = address(block.forward.samples)
    stride = net.W.shape[1]
    gram = address(block.gram)
    copy(samples, x, net.dim)
    project_few(h, h_row, net.W, (0, net.width), samples, net.dim, 1)
    for s in range(1, held.size[0] + 1):
        gram[s] = dot(samples, shifted(samples, s * stride), stride)
    correct_row(h, h_row, len(net.W), gram, 0, 1, held.size[0] + 1)
    return h


@borrowing_kernel
def add_held_steps(held: Held, net: PackedNetwork, state: State, training: Training) -> None:
    """To W, which may be a copy. They stay held."""
    block = held.block
    mode = flush_denormals()
    D = block.hidden[1:]
    X = block.forward.samples[0, 1:]
    dither = dither_of(training, state.step[0] - 1, net.W[0, 0])
    span = 0, net.width
    has_zeros = is_sparse(net.head)
    add_product(
        address(net.W), span, D, X, block.masks[0], net.dim, held.size[0], has_zeros, dither
    )
    restore_denormals(mode)


@inline
def release(held: Held, net: PackedNetwork, state: State, training: Training) -> None:
    add_held_steps(held, net, state, training)
    held.size[0] = 0


@inline
def step_one(
    held: Held, net: PackedNetwork, state: State, x: Array, y: Array, training: Training,
    factors: Array,
) -> int:  # fmt: skip
    """As ``sgd.sgd``, for one row."""
    if held.size[0] == CHUNK - 1:
        release(held, net, state, training)
    mode = flush_denormals()
    h = _fields(held, net, address(x))
    done = walk(net, state, training, held.block, Samples(x, y, 0, 1), factors, 0, True)
    restore_denormals(mode)
    if done:
        held.size[0] += 1
        samples = held.block.forward.samples[0]
        copy(address(held.block.hidden[held.size[0]]), h, len(net.W))
        copy(address(samples[held.size[0]]), address(samples), net.dim)
    return done


@inline
def predict_ahead(out: Array, x: Array, held: Held, net: PackedNetwork, outputs: int) -> None:
    """As ``network.predict``, after the held steps."""
    mode = flush_denormals()
    values = address(held.block.head.free)
    for row in range(len(x)):
        h = _fields(held, net, address(x[row]))
        read_out(net.head, net, h, values, shifted(address(out), row * outputs), outputs)
    clear(values, len(net.W))  # a row of NaN would reach the padding of a in the next step
    restore_denormals(mode)
