"""Data that are white noise outside a few planted directions.

Along those, x has the coordinates y = mean + strength · f(ν₀) + noise · n + loadings · ν, where
n and ν are standard normal. A law's table has the row [mean, strength, noise…, loadings…] for
each coordinate.
"""

from typing import NamedTuple

from hermfast_kernels.jit import inline
from hermfast_kernels.types import Array

MEAN, STRENGTH, NOISE = 0, 1, 2
# The overlap chain reads each of its variables from its own stretch of one stream.
MAX_STEPS = 1 << 52
WORDS, CHI_NORMAL, XI, FIRST_NORMAL = 0, 1, 2, 3  # then n, then ν
TILE_LABEL, TILE_XI, TILE_LENGTH, TILE_Y = 0, 1, 2, 3  # what it steps through; the length is |x|²


class PackedLaw(NamedTuple):
    table: Array  # (rank, 2 + rank + latents)
    kind: int  # of f; see ``scalar/latents.py``
    coef: Array  # (terms,)


class Chain(NamedTuple):
    """A source as the overlap chain sees it. Without labels, every row is of the negative class."""

    negative: PackedLaw
    positive: PackedLaw
    labelled: bool
    freedom: int  # dim − rank − 1


@inline
def label_and_uniform(word: float) -> tuple[float, float]:
    """The top bit of a word as ±1, and the other 31 as a number between 0 and 1."""
    positive = word >= 2.0**31
    return (1.0 if positive else -1.0), (word + (0.5 - 2.0**31 if positive else 0.5)) * 2.0**-31
