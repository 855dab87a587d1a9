"""Forward pass of f(x) = scale · a σ(Wx + b) + c, for a stack of networks of one shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hermfast_kernels.cuda.intrinsics import ALIGNMENT, address, shifted
from hermfast_kernels.cuda.matmul import STAGE_SIZE, project, threads_for
from hermfast_kernels.cuda.reduce import block_sum
from hermfast_kernels.cuda.runtime import Int, Kernel, Kind, Reals, cuda, xp
from hermfast_kernels.scalar.activations import Activation, activate
from hermfast_kernels.scalar.blocks import CHUNK
from hermfast_kernels.types import Array, Shape

_MAX_BLOCKS = 512
_MAX_SCRATCH_VALUES = 1 << 26


class NetworkStack(NamedTuple):
    """Networks as the kernels hold them."""

    W: Array  # (replicas, dim, width)
    head: Array  # (replicas, size): b, the rows of a, and c, one after another
    scale: Array  # (replicas,)
    activation: Activation
    outputs: int


def pack_network(parameters: Sequence[Array], head: Any) -> NetworkStack:
    """Copy W, b, a and c into a stack of one. ``head`` has the scale and the activation."""
    W, *others = parameters
    matrix = xp.asarray(W.T[None]).copy(order="C")
    weights = xp.concatenate([xp.asarray(values).reshape(-1) for values in others])
    kind = rounded(head.activation, W.dtype.type)
    return NetworkStack(
        matrix, weights[None], xp.full(1, head.scale, W.dtype), kind, others[-1].size
    )


def rounded(value: Any, real: type) -> Any:
    """An activation or a loss with its numbers in this precision, which saves converting them."""
    if not isinstance(value, tuple):
        return real(value)
    fields = [rounded(field, real) for field in value]
    return value._make(fields) if hasattr(value, "_make") else tuple(fields)


def unpack_network(net: NetworkStack, shapes: Sequence[Shape]) -> list[Array]:
    """Views of the parameters, from a stack of one."""
    views = [net.W[0].T]
    start = 0
    for shape in shapes[1:]:
        end = start + math.prod(shape)
        views.append(net.head[0, start:end].reshape(shape))
        start = end
    return views


def map_network(change: Callable[[Array], Array], net: NetworkStack) -> NetworkStack:
    """The stack with ``change`` applied to each of its arrays."""
    return net._replace(W=change(net.W), head=change(net.head), scale=change(net.scale))


def one_network(net: NetworkStack, replica: int) -> NetworkStack:
    """A view of one network of a stack."""
    return map_network(lambda values: values[replica : replica + 1], net)


def stack_networks(nets: Sequence[NetworkStack]) -> NetworkStack:
    """A copy of the stacks, one after another."""
    return nets[0]._replace(
        W=xp.concatenate([net.W for net in nets]),
        head=xp.concatenate([net.head for net in nets]),
        scale=xp.concatenate([net.scale for net in nets]),
    )


def are_finite(net: NetworkStack) -> Array:
    """For each replica, whether all its weights are."""
    return xp.isfinite(net.W).all(axis=(1, 2)) & xp.isfinite(net.head).all(axis=1)


def workspace(net: NetworkStack, outputs: int) -> Array:
    """Scratch for ``predict``: a chunk of pre-activations for each thread block."""
    width = net.W.shape[2]
    blocks = max(1, min(_MAX_BLOCKS, _MAX_SCRATCH_VALUES // (CHUNK * width)))
    return xp.empty((blocks, CHUNK, width), net.W.dtype)


@Kernel
def forward(
    out: Reals, x: Reals, W: Reals, heads: Reals, scale: Reals, activation: Kind, outputs: Int,
    scratch: Reals, replicas: Int, rows: Int, dim: Int, width: Int,
) -> None:  # fmt: skip
    real = type(x[0])
    staged = address(cuda.shared.array(STAGE_SIZE, real, ALIGNMENT))
    hidden = shifted(scratch, cuda.blockIdx.x * CHUNK * width)
    chunks = (rows + CHUNK - 1) // CHUNK
    for item in range(cuda.blockIdx.x, replicas * chunks, cuda.gridDim.x):
        r, chunk = divmod(item, chunks)
        first = r * rows + chunk * CHUNK
        size = min(CHUNK, rows - chunk * CHUNK)
        b = shifted(heads, r * (width + outputs * (width + 1)))
        a = shifted(b, width)
        c = shifted(a, outputs * width)
        matrix = shifted(W, r * dim * width)
        project(hidden, shifted(x, first * dim), size, matrix, dim, width, staged)
        for t in range(size):
            h = shifted(hidden, t * width)
            for k in range(outputs):
                total = real(0)
                j = cuda.threadIdx.x
                while j < width:
                    value = h[j]
                    if k == 0:
                        value = h[j] = activate(activation, value + b[j])[0]
                    total += a[k * width + j] * value
                    j += cuda.blockDim.x
                total = block_sum(total, t * outputs + k)
                if cuda.threadIdx.x == 0:
                    out[(first + t) * outputs + k] = scale[r] * total + c[k]


def predict_replicas(out: Array, x: Array, net: NetworkStack, work: Array) -> None:
    """out[r, i] = f_r(x[r, i]), for x of shape (replicas, rows, dim)."""
    replicas, rows, dim = x.shape
    width = net.W.shape[2]
    blocks = min(len(work), replicas * -(-rows // CHUNK))
    forward(blocks, threads_for(width), out, x, *net, work, replicas, rows, dim, width)


def predict(out: Array, x: Array, net: NetworkStack, work: Array) -> None:
    """out[i] = f(x[i]), for x (rows, dim) and a contiguous out, (rows,) or (rows, outputs)."""
    predict_replicas(out[None], x[None], net, work)
