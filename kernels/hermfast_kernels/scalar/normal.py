"""The Box–Muller transform from two 32-bit words to two standard normals."""

import math

import numpy as np

from hermfast_kernels.jit import inline
from hermfast_kernels.scalar.elementary import (
    LN2,
    minus_two_log1p,
    nearest_exponent,
    power_of_two,
    sincos_reduced,
)
from hermfast_kernels.types import Real, Word


@inline
def _radius(word: Word, like: Real) -> Real:
    """√(−2 ln u) with u = (word + ½) / 2³², which lies strictly between 0 and 1."""
    real = type(like)
    # Read as signed, a word near 2³² keeps in float32 the low bits that matter near u = 1.
    signed = real(np.int32(word)) + real(0.5)
    wrap = real(2.0**32) if np.int32(word) < 0 else real(0)
    exponent = nearest_exponent(signed + wrap)
    shrink = real(power_of_two(-exponent))
    fraction = signed * shrink + (wrap * shrink - real(1))
    octaves = real(np.int32(32 - exponent))
    return real(math.sqrt(octaves * real(2 * LN2) + minus_two_log1p(fraction)))


@inline
def sign_pair(angle_word: Word, like: Real) -> tuple[Real, Real]:
    """The signs of ``normal_pair``, which are those of the angle's quadrant."""
    real, word = type(like), np.int32(angle_word)
    left, below = np.int32(word ^ np.int32(np.int64(word) << 1)) < 0, word < 0
    return (real(-1) if left else real(1)), (real(-1) if below else real(1))


@inline
def normal_pair(radius_word: Word, angle_word: Word, like: Real) -> tuple[Real, Real]:
    """(r cos θ, r sin θ) with θ = 2π (angle_word + ½) / 2³², in the precision of ``like``."""
    real = type(like)
    radius = _radius(radius_word, like)
    # Splitting off the nearest half turn in integers makes the range reduction exact.
    doubled = np.int32(np.int64(angle_word) << 1)
    sine, cosine = sincos_reduced(real(doubled) * real(math.pi / 2**32) + real(math.pi / 2**32))
    radius = -radius if np.int32(np.int32(angle_word) ^ doubled) < 0 else radius
    return radius * cosine, radius * sine
