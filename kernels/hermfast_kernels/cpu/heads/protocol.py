"""What the kernels ask of a head, which turns a sample's fields h = W x into the output f.

A head is a NamedTuple of its constants, with the methods ``forward`` and ``backpropagate``.
It reads its parameters with ``packed.parameter`` and ``packed.row_stride``, and must
leave their padding zero.
"""

from typing import Any, NamedTuple

from hermfast_kernels.cpu.first_layer.forward import ForwardScratch, project
from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.matmul import aligned_zeros
from hermfast_kernels.cpu.packed import PackedNetwork
from hermfast_kernels.cpu.rates import ones_like
from hermfast_kernels.jit import inline, method
from hermfast_kernels.scalar.dither import add_scaled, dither_at
from hermfast_kernels.scalar.losses import Loss
from hermfast_kernels.scalar.training import Training
from hermfast_kernels.types import Array, Pointer, Rates, Real


class HeadScratch(NamedTuple):
    sums: Array  # the unfinished batch's negative gradients, laid out as ``net.weights``
    free: Array  # for the head's own use: a value for each unit and each of its weights

    @classmethod
    def of(cls, net: PackedNetwork) -> "HeadScratch":
        size = len(net.weights)
        dtype = net.W.dtype
        return cls(aligned_zeros((size,), dtype), aligned_zeros((len(net.W) + size,), dtype))


class Update(NamedTuple):
    """How one sample's negative gradients are to be added up."""

    loss: Loss
    share: Real  # the sample's weight in its batch
    rates: Rates  # a factor for each parameter
    targets: Pointer  # a batch's sums, or the head's weights themselves
    dither: Real  # a sum needs none, but to tell it from a weight would cost more
    scratch: Pointer


@inline
def into_sums(scratch: HeadScratch, training: Training, share: Real) -> Update:
    rates = ones_like(training.rates)
    dither = dither_at(0, share)
    return Update(training.loss, share, rates, address(scratch.sums), dither, address(scratch.free))


@inline
def add_to_parameter(
    update: Update, net: PackedNetwork, number: int, index: int, negative_gradient: Real
) -> None:
    """This may change the weight at once, so read it first."""
    place = net.ends[number - 1] + index
    rate = type(update.share)(update.rates[number])
    weight = update.targets[place]
    update.targets[place] = add_scaled(weight, rate, negative_gradient, update.dither)


@method
def forward(head: Any, net: PackedNetwork, h: Pointer, f: Pointer, scratch: Pointer) -> None:
    """Write one sample's outputs to f."""
    head.forward(net, h, f, scratch)


@method
def backpropagate(head: Any, net: PackedNetwork, h: Pointer, y: Real, update: Update) -> bool:
    """Add the sample's share of −∂loss to the head's parameters, and put that of h in its place.

    Each is multiplied by its rate, and h's is W's. Returns False if training has diverged.
    """
    return head.backpropagate(net, h, y, update)


@method
def is_sparse(head: Any) -> bool | None:
    """True if the gradient of h is often zero, so that it pays to skip those terms.

    Otherwise None, for which Numba does not compile that code at all.
    """
    return None


class PredictScratch(NamedTuple):
    outputs: int
    forward: ForwardScratch
    hidden: Array  # (CHUNK, at least the units and the outputs)
    head: HeadScratch


@method
def predict_chunk(
    head: Any, net: PackedNetwork, x: Pointer, rows: int, f: Pointer, work: PredictScratch
) -> None:
    """``forward`` on up to a chunk of rows. A head may have a faster method of this name."""
    project(work.hidden, net.W, (0, net.width), work.forward, x, net.dim, rows)
    for s in range(rows):
        h = shifted(address(work.hidden), s * work.hidden.shape[1])
        forward(head, net, h, shifted(f, s * work.outputs), address(work.head.free))
