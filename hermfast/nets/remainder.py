"""The way back from a ``Layer`` to a whole W, which keeps what training left of its start.

Rotations that fix the known directions and the start's rows leave a run's law alone. So W is
decided by its overlaps with those and with itself, and only the rest is turned at random.
"""

import zlib

import numpy as np

from hermfast.key import Key, numbered_key
from hermfast.models.reductions.frames import combined, dots, orthonormal, stacked
from hermfast.nets.reduced_layer import Layer, normals, root_of
from hermfast_kernels.types import Array

_ABOVE_ROUNDING = 1e-6  # for an entry of a unit vector


def frame_outside(basis: Array, rows: Array) -> Array:
    """Orthonormal rows that span the part of ``rows`` outside ``basis``."""
    return orthonormal(stacked(basis, rows))[len(basis) :]


def nearest_rotation(coordinates: Array, target: Array) -> Array:
    """The O, with orthonormal rows or columns, that brings coordinates · O nearest to target."""
    left, _, right = np.linalg.svd(combined(coordinates.T, target), full_matrices=False)
    return combined(left, right)


def whole_weights(layer: Layer, frame: Array, along: Array, key: Key) -> Array:
    """W, (width, dim), with the layer's overlaps, and with W frameᵀ = along up to O(1/√dim).

    That much is left to chance on purpose: it is what the samples' noise adds along the frame.
    """
    dim, basis, inside, outside = layer
    # An earlier call with this key may have left its noise in the frame, and this must be new.
    key = numbered_key(key, zlib.crc32(np.packbits(frame > _ABOVE_ROUNDING).tobytes()))
    noise = normals(len(outside), dim, key) / np.sqrt(max(1, dim - len(basis)))
    gained = root_of(dots(outside, outside) - dots(along, along))
    target = combined(gained, noise) + combined(along, frame)
    last_frame = frame_outside(basis, target)
    turned = combined(outside, nearest_rotation(outside, dots(target, last_frame)))
    return combined(np.hstack([inside, turned]), stacked(basis, last_frame))
