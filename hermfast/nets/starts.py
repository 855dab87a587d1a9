"""Drawing the weights that a network starts from."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import DTypeLike

from hermfast._core.backends import choose_backend
from hermfast._core.checks import float_dtype
from hermfast._core.limits import ANY_DIM, check_memory
from hermfast.key import Key
from hermfast_kernels.cpu.sampling.fused import normals_of_words
from hermfast_kernels.types import Array, Shape


def check_start_memory(shapes: Mapping[str, Shape], dtype: DTypeLike, device: str) -> None:
    """Before any weight is drawn, which is done in float64."""
    precision = float_dtype(dtype)
    backend = choose_backend(device)
    width, dim = shapes["W"]
    what = f"a network of width {width} and dim {dim} in {precision}"
    largest = max(shapes, key=lambda name: math.prod(shapes[name]))
    if largest != "W":
        what += f", with {largest} of shape {shapes[largest]},"
    size = sum(map(math.prod, shapes.values()))
    if not backend.uses_host_memory:
        backend.check_memory(what, size, precision)
    check_memory(what, size * (8 + precision.itemsize), ANY_DIM if dim > width else "")


def normal_weights(shape: Shape, key: Key) -> Array:
    """As ``Key.fill_normal``, but float32 runs need not wait for a whole float64 sampler."""
    size = math.prod(shape)
    words = np.empty(size + size % 2, np.uint32)
    key.fill_words(words)
    values = np.empty(len(words))
    normals_of_words(values, words)
    return values[:size].reshape(shape)


def normal_rows(shape: Shape, keys: Mapping[str, Key]) -> dict[str, Array]:
    """For each key, a matrix whose rows have a length of about 1."""
    return {name: normal_weights(shape, key) / np.sqrt(shape[1]) for name, key in keys.items()}


def multiple_of(start: Array, values: Array) -> float | None:
    """The factor by which ``values`` are ``start``, to five digits; None if there is none."""
    factor = (values * start).sum() / ((start * start).sum() or 1) if start.size > 1 else 1
    is_multiple = start.any() and np.allclose(values, factor * start, rtol=1e-5, atol=0)
    return float(f"{factor:.5g}") if is_multiple and factor else None


def uniform_weights(shape: Shape, key: Key) -> Array:
    """Between −1 and 1."""
    words = np.empty(shape or 1, np.uint32)
    key.fill_words(words)
    return ((words + 0.5) / 2**31 - 1).reshape(shape)
