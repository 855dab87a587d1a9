"""A network's weights: copying them, checking them, and laying them out for the kernels."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hermfast._core.backends import Backend, backend_of
from hermfast._core.backends.kernels import PackedNetwork
from hermfast._core.tiles import tile_rows
from hermfast.models.queries import tokens_of
from hermfast.nets.network import Network
from hermfast_kernels.scalar.blocks import block_rows
from hermfast_kernels.types import Array, Shape


def head_size(net: Network) -> int:
    return sum(values.size for name, values in net._weights.items() if name != "W")


def row_length(net: Network) -> int:
    """That of its inputs."""
    return tokens_of(net) * net.dim


def rows_per_tile(net: Network, batch_size: int = 1) -> int:
    products = (row_length(net) + 14) * net.width + head_size(net)
    return tile_rows(row_length(net) + (net.outputs or 0), products, block_rows(batch_size))


def output_shape(net: Network, rows: int) -> Shape:
    return (rows,) if net.outputs is None else (rows, net.outputs)


def shapes_of(net: Network) -> dict[str, Shape]:
    return {name: values.shape for name, values in net._weights.items()}


def kernel_head(net: Network, backend: Backend) -> Any:
    if not (backend.uses_host_memory or net._head.is_two_layer()):
        raise ValueError(
            f"this {type(net).__name__} has no CUDA kernels, as student or as teacher: only "
            'two-layer networks do; use device="cpu"'
        )
    return net._head.kernel(net.outputs)


def pack(net: Network, backend: Backend) -> PackedNetwork:
    """A copy of the weights in the layout of a back end's kernels."""
    return backend.network.pack_network(list(net._weights.values()), kernel_head(net, backend))


def unpack(net: Network, backend: Backend, packed: PackedNetwork) -> None:
    views = backend.network.unpack_network(packed, list(shapes_of(net).values()))
    assign_weights(net, dict(zip(net._weights, views, strict=True)))


def assign_weights(net: Network, weights: Mapping[str, Array]) -> None:
    """Copy into the network's own arrays."""
    for name, values in weights.items():
        target = net._weights[name]
        backend_of(target).assign(target, values)


def split_rows(net: Network, rows: Array) -> dict[str, Array]:
    """The reverse of ``net._stacked_rows()``, for rows of any length."""
    parts = {}
    for name in net._along_inputs():
        shape = net._weights[name].shape[:-1]
        own, rows = np.split(rows, [math.prod(shape)])
        parts[name] = own.reshape(*shape, rows.shape[1])
    return parts


def is_finite(net: Network) -> bool:
    return all(np.isfinite(values).all() for values in net._weights.values())


def copy_weights(target: Network, source: Network) -> None:
    assign_weights(target, source._weights)
    target._head = source._head
    target.steps_taken = source.steps_taken


def check_finite(net: Network) -> None:
    if not is_finite(net):
        raise ValueError("the network's weights must be finite; has it diverged before?")


def mark_diverged(net: Network) -> None:
    """Leave no weights that could pass for trained ones."""
    for values in net._weights.values():
        values[...] = np.nan
