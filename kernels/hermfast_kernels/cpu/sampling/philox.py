"""Philox on many counters at once, with a word in every 32-bit lane.

The compiler's own vectorisation of ``scalar/philox.py`` leaves half of each register empty, and
is a quarter slower.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hermfast_kernels.cpu.intrinsics.pointers import Typed
from hermfast_kernels.cpu.intrinsics.simd import PANEL_BYTES, broadcast, shuffle
from hermfast_kernels.scalar.philox import KEY_STEPS, MULTIPLIERS, ROUNDS

RUN = 16  # counters that follow one another

_LANES = PANEL_BYTES // 8
_WORDS, _PAIRS = ir.VectorType(ir.IntType(32), _LANES), ir.VectorType(ir.IntType(64), _LANES // 2)
_LOW_HALVES = [i + k for i in range(0, _LANES, 4) for k in (0, 2, _LANES, _LANES + 2)]
# Which counter each lane holds, chosen so that no shuffle has to leave its group of four lanes.
_ORDER = [i // 4 * 2 + i % 2 + i // 2 % 2 * _LANES // 2 for i in range(_LANES)]
# Gathering the halves of the products swaps lanes 1 and 2 of each group. Words 0 and 1 are kept
# swapped, so that each round's swap brings a word into the order of the one it meets.
_SWAPPED = [_ORDER[i + k] for i in range(0, _LANES, 4) for k in (0, 2, 1, 3)]
_INTERLEAVED = [i for c in range(_LANES) for i in (_SWAPPED.index(c), _LANES + _ORDER.index(c))]


def _high_and_low(builder: Any, words: Any, multiplier: int) -> tuple[Any, Any]:
    pairs = builder.bitcast(words, _PAIRS)
    halves = builder.and_(pairs, _PAIRS(2**32 - 1)), builder.lshr(pairs, _PAIRS(32))
    even, odd = (builder.bitcast(builder.mul(x, _PAIRS(multiplier)), _WORDS) for x in halves)
    high = shuffle(builder, even, odd, [i + 1 for i in _LOW_HALVES])
    return high, shuffle(builder, even, odd, _LOW_HALVES)


def _round(builder: Any, counter: list[Any], key: list[Any]) -> list[Any]:
    high0, low0 = _high_and_low(builder, counter[0], int(MULTIPLIERS[0]))
    high1, low1 = _high_and_low(builder, counter[2], int(MULTIPLIERS[1]))
    first = builder.xor(high1, builder.xor(counter[1], key[0]))
    return [first, low1, builder.xor(high0, builder.xor(counter[3], key[1])), low0]


@intrinsic(prefer_literal=True)
def philox_blocks(
    _: Any, runs: Any, even: Any, odd: Any, stream: Any, block: Any, offsets: Any
) -> Typed | None:
    """The words of a constant number of ``runs``, of which run i starts at block + offsets[i].

    Words 0 and 2 of each go to ``even``, and 1 and 3 to ``odd``. The counter's high word is that
    of ``block``: without a carry, part of the first rounds leaves the caller's loop.
    """
    if not isinstance(runs, types.IntegerLiteral):
        return None
    starts = range(0, runs.literal_value * RUN, _LANES)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def spread(value: Any) -> Any:
            return broadcast(builder, builder.trunc(value, _WORDS.element), _LANES)

        def low_words(start: int) -> Any:
            run, place = divmod(start, RUN)
            offset = builder.load(cgutils.gep(builder, args[5], run))
            first = spread(builder.add(args[4], offset))
            return builder.add(first, _WORDS([place + i for i in _SWAPPED]))

        *key, replica, purpose = map(spread, cgutils.unpack_tuple(builder, args[3]))
        rest = spread(builder.lshr(args[4], args[4].type(32))), replica, purpose
        groups = [[low_words(start), *rest] for start in starts]
        for _ in range(ROUNDS):
            groups = [_round(builder, counter, key) for counter in groups]
            key = [builder.add(k, _WORDS(int(s))) for k, s in zip(key, KEY_STEPS, strict=True)]
        for start, words in zip(starts, groups, strict=True):
            for i in range(2):
                values = shuffle(builder, words[i], words[i + 2], _INTERLEAVED)
                place = builder.gep(args[1 + i], [cgutils.intp_t(2 * start)])
                builder.store(values, builder.bitcast(place, values.type.as_pointer()), align=1)
        return context.get_dummy_value()

    words = types.UniTuple(types.int64, 4)
    return types.none(runs, even, odd, words, types.int64, types.CPointer(types.int64)), generate
