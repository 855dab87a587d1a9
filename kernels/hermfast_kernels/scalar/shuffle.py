"""A keyed permutation of range(size) that can be read at any position, with no table."""

import numpy as np

from hermfast_kernels.jit import inline
from hermfast_kernels.scalar.philox import LOW_WORD, philox
from hermfast_kernels.types import Stream, Word

_MIN_HALF_BITS = 3  # narrower Feistel networks are visibly biased


@inline
def _mix(word: Word) -> Word:
    """The 32-bit finaliser of MurmurHash3."""
    word = ((word ^ (word >> np.uint64(16))) * np.uint64(0x85EBCA6B)) & LOW_WORD
    word = ((word ^ (word >> np.uint64(13))) * np.uint64(0xC2B2AE35)) & LOW_WORD
    return word ^ (word >> np.uint64(16))


@inline
def half_bits(size: int) -> int:
    """The least h ≥ 3 with 4**h ≥ size."""
    half = _MIN_HALF_BITS
    while 1 << (2 * half) < size:
        half += 1
    return half


@inline
def epoch_keys(stream: Stream, epoch: int) -> tuple[Word, ...]:
    """Words 8 epoch to 8 epoch + 7 of the stream."""
    return philox(stream, 2 * epoch) + philox(stream, 2 * epoch + 1)


@inline
def permuted(position: int, size: int, half: int, keys: tuple[Word, ...]) -> int:
    """Apply an eight-round Feistel network on 2 half bits until the result is below ``size``."""
    shift, mask = np.uint64(half), np.uint64((1 << half) - 1)
    value = np.uint64(position)
    while True:
        left, right = value >> shift, value & mask
        for key in keys:
            left, right = right, left ^ (_mix(right ^ np.uint64(key)) & mask)
        value = (left << shift) | right
        if value < np.uint64(size):
            return int(np.int64(value))
