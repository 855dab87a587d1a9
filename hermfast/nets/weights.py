"""A network's weights: copying them, checking them, and laying them out for the kernels."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.activations import ActivationName, activation_kind
from hermfast._core.backends import Backend, backend_of
from hermfast._core.backends.kernels import PackedNetwork
from hermfast._core.checks import number, real_data
from hermfast._core.gpu import to_host
from hermfast._core.tiles import tile_rows
from hermfast_kernels.scalar.blocks import block_rows
from hermfast_kernels.types import Array

PARAMETERS = ("W", "b", "a", "c")


class Network(Protocol):
    """What the modules that ``TwoLayerNet`` is built from may ask of it."""

    activation: ActivationName
    parametrization: str
    scale: float
    steps_taken: int
    _weights: dict[str, Array]  # by the names in PARAMETERS; c is (outputs or 1,)

    @property
    def dim(self) -> int: ...
    @property
    def width(self) -> int: ...
    @property
    def outputs(self) -> int | None: ...
    @property
    def dtype(self) -> np.dtype: ...
    def predict(self, x: ArrayLike, *, threads: int | None = None) -> Array: ...


def rows_per_tile(net: Network, batch_size: int = 1) -> int:
    return tile_rows(
        net.dim, (net.dim + 16 + (net.outputs or 0)) * net.width, block_rows(batch_size)
    )


def output_shape(net: Network, rows: int) -> tuple[int, ...]:
    return (rows,) if net.outputs is None else (rows, net.outputs)


def pack(net: Network, backend: Backend) -> PackedNetwork:
    """A copy of the weights in the layout of a back end's kernels."""
    activation = activation_kind(net.activation)
    W, b, a, c = (real_data(name, net._weights[name]) for name in PARAMETERS)
    return backend.network.pack_network(W, b, a, c, number("scale", net.scale), activation)


def unpacked(net: Network, backend: Backend, packed: PackedNetwork) -> dict[str, Array]:
    """Views of packed weights, in their public shapes."""
    weights = backend.network.unpack_network(packed, net.width, net.dim)
    return dict(zip(PARAMETERS, weights, strict=True))


def unpack(net: Network, backend: Backend, packed: PackedNetwork) -> None:
    assign_weights(net, unpacked(net, backend, packed))


def assign_weights(net: Network, weights: Mapping[str, Array]) -> None:
    """Copy into the network's own arrays."""
    for name, values in weights.items():
        target = net._weights[name]
        backend_of(target).assign(target, values)


def unit_cosines(weights: Array, directions: Mapping[str, Array]) -> Array:
    """(width, direction) on the host, for unit vectors; 0 for a unit with no weights."""
    W = to_host(weights).astype(float)
    vectors = np.array(list(directions.values()))
    lengths = np.maximum(np.linalg.norm(W, axis=1, keepdims=True), np.finfo(float).tiny)
    return np.einsum("ij,kj->ik", W, vectors) / lengths  # BLAS would start threads


def is_finite(net: Network) -> bool:
    return all(np.isfinite(values).all() for values in net._weights.values())


def copy_weights(target: Network, source: Network) -> None:
    assign_weights(target, source._weights)
    target.steps_taken = source.steps_taken


def check_finite(net: Network) -> None:
    if not is_finite(net):
        raise ValueError("the network's weights must be finite to train; has it diverged before?")


def mark_diverged(net: Network) -> None:
    """Leave no weights that could pass for trained ones."""
    for values in net._weights.values():
        values[...] = np.nan
