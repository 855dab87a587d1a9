"""Adding steps to float32 weights so that none is lost, however small.

Rounding to nearest drops every step below half the gap to the next float. So a *dither*, uniform
within ± half that gap, is added to the step first. The weight then moves by a whole gap just often
enough to keep the mean step. One dither, which follows from the step's number, serves all weights.
A step of zero changes nothing, and float64 is rounded to nearest.

A weight or a step may also be one of the CPU's vectors.
"""

import math
from typing import Any

import numpy as np

from hermfast_kernels.jit import inline
from hermfast_kernels.scalar.elementary import is_single
from hermfast_kernels.types import Real, Word

SIGN_AND_EXPONENT = -(1 << 23)  # of a float32

_ONE_IN_EXPONENT = 1 << 23
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # its fraction, whose multiples spread evenly
_SPREAD_STEPS = 512


@inline
def _scrambled(number: Word) -> Word:
    mixed = number * _GOLDEN_RATIO
    return (mixed ^ mixed >> np.uint64(32)) * _GOLDEN_RATIO


@inline
def dither_at(step: Word, like: Real) -> Real:
    """2⁻²⁴ u, with u strictly between −½ and ½, in the type of ``like``.

    Over a few hundred steps u is spread evenly, which keeps a steady drift well. Then it jumps at
    random, or data of some periods would meet nearly the same u in every epoch.
    """
    real = type(like)
    jump = _scrambled(np.uint64(step) // np.uint64(_SPREAD_STEPS))
    turn = np.int64(np.uint64(step) * _GOLDEN_RATIO + jump)
    odd = np.int32(turn >> 40 | 1)
    return real(odd) * real(2.0**-48) if is_single(like) else real(0)


@inline
def power_after(weight: Any, offset: Word) -> Any:
    """The sign and exponent of a float32, once ``offset`` has been added to its bits."""
    bits = np.int32(np.float32(weight).view(np.int32) + offset)
    return type(weight)(np.int32(bits & SIGN_AND_EXPONENT).view(np.float32))


@inline
def _gap(weight: Any, dither: Real) -> Any:
    """2²⁴ times the signed gap from the weight to its neighbour, on the side of the dither."""
    # The gap halves below a power of two. With one gap for both sides, no small step could pass 1.
    # The exponent goes up by one, so that a zero's bits cannot wrap around.
    return power_after(weight, np.int32(_ONE_IN_EXPONENT - 1 if dither < 0 else _ONE_IN_EXPONENT))


@inline
def dithered(step: Any, weight: Any, dither: Real) -> Any:
    """The step, ready to be added to the weight."""
    return step + dither * _gap(weight, dither) if is_single(dither) else step


@inline
def add_step(weight: Any, step: Any, dither: Real) -> Any:
    return weight + dithered(step, weight, dither)


@inline
def add_scaled(weight: Any, factor: Any, value: Any, dither: Real) -> Any:
    """``add_step`` of factor · value, in two multiply-adds.

    No sum has two products, of which the compiler might fuse either. So the bits are the same
    wherever it is compiled.
    """
    if not is_single(dither):
        return weight + factor * value
    in_dithers = factor * (type(dither)(1) / dither)
    return weight + dither * (_gap(weight, dither) + in_dithers * value)


@inline
def rescaling(square: float, length: float, like: Real) -> float:
    """The factor that gives a row this length. NaN if its square overflows the type of ``like``."""
    return length / math.sqrt(square) if type(like)(square) < np.inf else np.nan


@inline
def rescaled(weight: Any, factor: float, dither: Real) -> Any:
    """factor · weight, after a step with this dither. float32 could round the factor to 1."""
    real = type(dither)
    if not is_single(dither) or factor < 0.5:
        return real(factor) * weight
    # The factor depends on how that step was rounded, so it needs an unrelated dither.
    number = _scrambled(np.uint64(np.float32(dither).view(np.uint32)))
    return add_scaled(weight, real(factor - 1), weight, dither_at(number, dither))
