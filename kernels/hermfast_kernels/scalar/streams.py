"""Single values of a stream, and the fields of its purpose word; see docs/formats.md."""

import numpy as np

from hermfast_kernels.jit import inline
from hermfast_kernels.scalar.normal import normal_pair
from hermfast_kernels.scalar.philox import philox
from hermfast_kernels.types import Real, Stream, Word

PATH_MASK, PART_SHIFT, ROLE_SHIFT = 0xFFFF, 16, 20
OWN_SUBSTREAMS = 8  # the first of the sub-streams that hermfast draws from itself
LABELS, NEGATIVE, POSITIVE = 1, 2, 3


@inline
def with_part(stream: Stream, part: int) -> Stream:
    return stream[0], stream[1], stream[2], stream[3] & ~(0xF << PART_SHIFT) | part << PART_SHIFT


@inline
def substream(stream: Stream, number: int) -> Stream:
    """``Key.substream``, for a number from 1 to 7. It does not check the depth."""
    path = (stream[3] << 4 | number) & PATH_MASK
    return stream[0], stream[1], stream[2], stream[3] & ~PATH_MASK | path


@inline
def for_replica(stream: Stream, replica: int) -> Stream:
    """``Key.for_replica``."""
    return stream[0], stream[1], np.int64(replica), stream[3]  # type: ignore[return-value]


@inline
def _pair(stream: Stream, index: int) -> tuple[Word, Word]:
    w0, w1, w2, w3 = philox(stream, index >> 2)
    return (w2, w3) if index & 2 else (w0, w1)


@inline
def word(stream: Stream, index: int) -> Word:
    """Word ``index`` of the stream: a uniform uint32."""
    first, second = _pair(stream, index)
    return second if index & 1 else first


@inline
def normal(stream: Stream, index: int, like: Real) -> Real:
    """Normal ``index`` of the stream, in the precision of the number ``like``."""
    radius, angle = _pair(stream, index)
    first, second = normal_pair(radius, angle, like / type(like)(1))  # an integer gives float64
    return second if index & 1 else first
