"""What the kernels ask of a head, which turns a sample's fields h = W x into the output f.

A head is a NamedTuple of its constants, with the methods ``forward`` and ``backpropagate``, which
take one sample; or with ``predict_chunk`` and ``backpropagate_rows``, which take several. It reads
its parameters with ``packed.parameter`` and ``packed.row_stride``, and must leave their padding
zero, and that of h. With several tokens, the fields of token t start at h[t · len(net.W)].
"""

from typing import Any, NamedTuple

from hermfast_kernels.cpu.first_layer.forward import ForwardScratch, project
from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.matmul import aligned_zeros
from hermfast_kernels.cpu.packed import PackedNetwork
from hermfast_kernels.cpu.rates import ones_like
from hermfast_kernels.cpu.rows import Rows, Samples, label_of, row_of
from hermfast_kernels.jit import inline, method
from hermfast_kernels.scalar.dither import add_scaled, dither_at
from hermfast_kernels.scalar.losses import Loss, is_in_range, number_in, to_negative_gradients
from hermfast_kernels.scalar.training import Training
from hermfast_kernels.types import Array, Label, Pointer, Rates, Real


class HeadScratch(NamedTuple):
    sums: Array  # the unfinished batch's negative gradients, laid out as ``net.weights``
    free: Array  # for the head's own use

    @classmethod
    def of(cls, net: PackedNetwork) -> "HeadScratch":
        sizes = len(net.weights), scratch_size(net.head, net)
        return cls._make(aligned_zeros((size,), net.W.dtype) for size in sizes)


class Update(NamedTuple):
    """How a sample's negative gradients are to be added up."""

    loss: Loss
    share: Real  # the sample's weight in its batch
    rates: Rates  # a factor for each parameter; the head's are 1 unless the batch is one sample
    targets: Pointer  # a batch's sums, or the head's weights themselves
    dither: Real  # a sum needs none, but to tell it from a weight would cost more
    scratch: Pointer
    sums_of_W: Pointer  # only for a head that ``is_tied``


@inline
def into_sums(scratch: HeadScratch, training: Training, share: Real, sums_of_W: Pointer) -> Update:
    rates = ones_like(training.rates)
    dither = dither_at(0, share)
    sums = address(scratch.sums)
    return Update(training.loss, share, rates, sums, dither, address(scratch.free), sums_of_W)


@inline
def with_rates(update: Update, rates: Rates, targets: Pointer, dither: Real) -> Update:
    loss, share, _, _, _, scratch, sums_of_W = update
    return Update(loss, share, rates, targets, dither, scratch, sums_of_W)


@inline
def target_of(update: Update, net: PackedNetwork, number: int) -> Pointer:
    return shifted(update.targets, net.ends[number - 1])


@inline
def add_to_parameter(
    update: Update, net: PackedNetwork, number: int, index: int, negative_gradient: Real
) -> None:
    """This may change the weight at once, so read it first."""
    target = target_of(update, net, number)
    rate = type(update.share)(update.rates[number])
    target[index] = add_scaled(target[index], rate, negative_gradient, update.dither)


@inline
def to_forces(update: Update, f: Pointer, outputs: int, y: Label) -> bool:
    """Replace each output by the sample's share of −∂loss/∂f. False if training has diverged."""
    label = number_in(y, f[0])
    in_range = True
    for k in range(outputs):
        in_range &= is_in_range(f[k], label)
    to_negative_gradients(update.loss, f, outputs, y)
    for k in range(outputs):
        f[k] *= update.share
    return in_range


@method
def forward(head: Any, net: PackedNetwork, h: Pointer, f: Pointer, scratch: Pointer) -> None:
    """Write one sample's outputs to f."""
    head.forward(net, h, f, scratch)


@method
def backpropagate(head: Any, net: PackedNetwork, h: Pointer, y: Label, update: Update) -> bool:
    """Add the sample's share of −∂loss to the head's parameters, and put that of h in its place.

    Each is multiplied by its rate, and h's is W's. Returns False if training has diverged.
    """
    return head.backpropagate(net, h, y, update)


@method
def backpropagate_rows(
    head: Any, net: PackedNetwork, H: Rows, samples: Samples, update: Update
) -> int:
    """``backpropagate`` for samples of one batch. Returns how many came before any divergence."""
    for s in range(samples.size):
        if not backpropagate(head, net, row_of(H, s * tokens(head)), label_of(samples, s), update):
            return s
    return samples.size


@method
def tokens(head: Any) -> int:
    """How many vectors of length ``net.dim`` a sample has, side by side."""
    return 1


@method
def is_tied(head: Any) -> bool:
    """Whether it reads W itself, and adds that part of W's gradient to ``update.sums_of_W``."""
    return False


@method
def scratch_size(head: Any, net: PackedNetwork) -> int:
    """By default, a value for each unit and each of its weights."""
    return len(net.W) + len(net.weights)


@method
def is_sparse(head: Any) -> bool | None:
    """True if the gradient of h is often zero, so that it pays to skip those terms.

    Otherwise None, for which Numba does not compile that code at all.
    """
    return None


class PredictScratch(NamedTuple):
    outputs: int
    forward: ForwardScratch
    hidden: Array  # (rows, units), with room for a chunk's fields, or for its outputs
    head: HeadScratch


@inline
def fields_of(net: PackedNetwork, x: Pointer, rows: int, work: PredictScratch) -> Rows:
    vectors = rows * tokens(net.head)
    project(work.hidden, net.W, (0, net.width), work.forward, x, net.dim, vectors, True)
    return Rows(address(work.hidden), len(net.W), len(net.W))


@method
def predict_chunk(
    head: Any, net: PackedNetwork, x: Pointer, rows: int, f: Pointer, work: PredictScratch
) -> None:
    """``forward`` on up to a chunk of rows."""
    H = fields_of(net, x, rows, work)
    for s in range(rows):
        h = row_of(H, s * tokens(head))
        forward(head, net, h, shifted(f, s * work.outputs), address(work.head.free))
