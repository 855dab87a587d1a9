"""χ² variables by the rejection method of Marsaglia and Tsang (ACM TOMS 26, 2000)."""

import math

from hermfast_kernels.jit import inline, routine
from hermfast_kernels.scalar.normal import normal_pair
from hermfast_kernels.scalar.philox import philox
from hermfast_kernels.types import Stream

_ATTEMPT = 1 << 24  # bits 24–31 of the purpose word count the attempts


@inline
def constants(freedom: int) -> tuple[float, float]:
    """The method's d and c, for at least two degrees of freedom."""
    d = max(freedom, 2) / 2 - 1 / 3
    return d, 1 / math.sqrt(9 * d)


@inline
def proposal(z: float, d: float, c: float) -> float:
    base = 1 + c * z
    return 2 * d * base * base * base


@inline
def surely_accepted(z: float, u: float, d: float, c: float) -> bool:
    """A bound with no logarithm, which settles all but about 1 / (18 freedom) of the proposals.

    With t = c z, the log acceptance ratio is −3d ∫₀ᵗ s³/(1 + s) ds ≥ −¾ d t⁴ / min(1, 1 + t).
    """
    t = c * z
    return (1 - u) * (1 + t if t < 0 else 1.0) > 0.75 * d * (t * t) * (t * t)


@inline
def _accepted(z: float, u: float, d: float, c: float) -> bool:
    t = c * z
    return t > -1 and math.log(u) < 3 * d * (math.log1p(t) - t * (1 - t * (0.5 - t / 3)))


@routine
def chi_square(freedom: int, z: float, u: float, stream: Stream, index: int) -> float:
    """From a normal z and a uniform u. Attempt n > 0 draws both from counter ``index``."""
    if freedom < 2:
        return freedom * z * z
    (d, c), purpose = constants(freedom), stream[3]
    while not (surely_accepted(z, u, d, c) or _accepted(z, u, d, c)):
        purpose += _ATTEMPT
        words = philox((stream[0], stream[1], stream[2], purpose), index)
        z, u = normal_pair(words[0], words[1], 0.0)[0], (words[2] + 0.5) / 2**32
    return proposal(z, d, c)
