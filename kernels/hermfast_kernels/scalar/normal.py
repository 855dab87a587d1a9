"""The Box–Muller transform from two 32-bit words to two standard normals."""

import math

import numpy as np

from hermfast_kernels.jit import inline
from hermfast_kernels.scalar.elementary import (
    LN2,
    log1p_reduced,
    nearest_exponent,
    power_of_two,
    sincos_reduced,
)
from hermfast_kernels.types import Real, Word


@inline
def _radius(word: Word, like: Real) -> Real:
    """√(−2 ln u) with u = (word + ½) / 2³², which lies strictly between 0 and 1."""
    real = type(like)
    scaled = real(word) + real(0.5)
    exponent = nearest_exponent(scaled)
    fraction = scaled * real(power_of_two(-exponent)) - real(1)
    # Near u = 1, float32 has rounded away the bits that matter; the signed word still has them.
    below_one = (real(np.int32(word)) + real(0.5)) * real(2.0**-32)
    fraction = below_one if exponent == 32 else fraction
    octaves = real(np.int32(32 - exponent))
    return real(math.sqrt(octaves * real(2 * LN2) - real(2) * log1p_reduced(fraction)))


@inline
def normal_pair(radius_word: Word, angle_word: Word, like: Real) -> tuple[Real, Real]:
    """(r cos θ, r sin θ) with θ = 2π (angle_word + ½) / 2³², in the precision of ``like``."""
    real = type(like)
    radius = _radius(radius_word, like)
    # Splitting off the nearest quarter turn in integers makes the range reduction exact.
    turned = np.uint32(np.int64(angle_word) + (1 << 29))
    offset = np.int32(np.int64(turned & np.uint32((1 << 30) - 1)) - (1 << 29))
    sine, cosine = sincos_reduced((real(offset) + real(0.5)) * real(math.tau / 2**32))
    odd_quarter = np.int32(np.int64(turned) << 1) < 0
    radius = -radius if np.int32(turned) < 0 else radius
    return radius * (-sine if odd_quarter else cosine), radius * (cosine if odd_quarter else sine)
