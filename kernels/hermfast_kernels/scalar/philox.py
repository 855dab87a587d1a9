"""Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw (SC 2011)."""

import numpy as np

from hermfast_kernels.jit import inline
from hermfast_kernels.types import Stream, Word

_MULTIPLIER_0 = np.uint64(0xD2511F53)
_MULTIPLIER_1 = np.uint64(0xCD9E8D57)
_KEY_STEP_0 = np.uint64(0x9E3779B9)
_KEY_STEP_1 = np.uint64(0xBB67AE85)
LOW_WORD = np.uint64(0xFFFFFFFF)
WORD_BITS = np.uint64(32)


@inline
def philox(stream: Stream, block: Word) -> tuple[Word, Word, Word, Word]:
    """The four uint32 words of counter (block low, block high, replica, purpose).

    Words live in the low halves of 64-bit integers, the form that vector multipliers take.
    """
    k0, k1 = np.uint64(stream[0]), np.uint64(stream[1])
    c0, c1 = np.uint64(block), np.uint64(block) >> WORD_BITS
    c2, c3 = np.uint64(stream[2]), np.uint64(stream[3])
    for _ in range(10):
        p0 = (c0 & LOW_WORD) * _MULTIPLIER_0
        p1 = (c2 & LOW_WORD) * _MULTIPLIER_1
        c0, c1, c2, c3 = (p1 >> WORD_BITS) ^ (c1 ^ k0), p1, (p0 >> WORD_BITS) ^ (c3 ^ k1), p0
        k0 += _KEY_STEP_0
        k1 += _KEY_STEP_1
    return np.uint32(c0), np.uint32(c1), np.uint32(c2), np.uint32(c3)
