"""A network's predictions."""

from hermfast_kernels.cpu.first_layer.forward import forward_scratch, one_share
from hermfast_kernels.cpu.heads.protocol import HeadScratch, PredictScratch, predict_chunk, tokens
from hermfast_kernels.cpu.intrinsics.denormals import flush_denormals, restore_denormals
from hermfast_kernels.cpu.intrinsics.pointers import address, shifted
from hermfast_kernels.cpu.matmul import aligned_zeros
from hermfast_kernels.cpu.packed import PackedNetwork, pack_network, unpack_network
from hermfast_kernels.jit import borrowing_kernel
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.types import Array

__all__ = ["pack_network", "predict", "unpack_network", "workspace"]


def workspace(net: PackedNetwork, outputs: int) -> PredictScratch:
    """Scratch for ``predict``, on networks of this shape."""
    units = len(net.W)
    vectors = CHUNK * tokens(net.head)
    hidden = aligned_zeros((max(vectors, -(-CHUNK * outputs // units)), units), net.W.dtype)
    forward = one_share(forward_scratch(net.W, vectors, 1), 0)
    return PredictScratch(outputs, forward, hidden, HeadScratch.of(net))


@borrowing_kernel
def predict(out: Array, x: Array, net: PackedNetwork, work: PredictScratch) -> None:
    """out[i] = f(x[i]), for x (rows, dim) and a contiguous out, (rows,) or (rows, outputs)."""
    rows, dim = x.shape
    mode = flush_denormals()
    for row in range(0, rows, CHUNK):
        samples = shifted(address(x), row * dim)
        f = shifted(address(out), row * work.outputs)
        predict_chunk(net.head, net, samples, min(CHUNK, rows - row), f, work)
    restore_denormals(mode)
