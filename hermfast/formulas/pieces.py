"""An activation as a smooth part, plus multiples of max(h − t, 0) and of the step h > t."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hermfast.formulas.activations import ActivationName, values_and_slopes
from hermfast.formulas.breaks import beside, breaks_of, degree, scan
from hermfast.formulas.calculus import derivative, simplified
from hermfast.formulas.text import parse
from hermfast_kernels.scalar.activations import ACTIVATIONS
from hermfast_kernels.types import Array

MOST_BREAKS = 16

_AS_FORMULAS = {"relu": "max(h, 0)", "linear": "h", "square": "h * h"}  # the others are smooth
_SCAN_STEP = 1e-3


class Pieces(NamedTuple):
    """The smooth part has a continuous slope, though its curvature may jump, as ELU's does."""

    activation: ActivationName
    degree: int | None = None  # of the smooth part, if that is a polynomial
    places: Array = np.zeros(0)  # at which a formula changes branch
    kinks: tuple[tuple[float, float], ...] = ()  # each t, with its multiple
    jumps: tuple[tuple[float, float], ...] = ()
    has_smooth_part: bool = True
    obstacle: str = ""  # why it cannot be split, in which case the smooth part is all of it

    @property
    def is_formula(self) -> bool:
        return isinstance(self.activation, str) and self.activation not in ACTIVATIONS

    @property
    def is_rough(self) -> bool:
        """Whether the smooth part may itself have a jump in a higher derivative."""
        return self.degree is None and len(self.places) > 0

    def smooth_part(self, h: Array) -> tuple[Array, Array]:
        """Its values and slopes."""
        for place, _ in self.kinks + self.jumps:  # at a break, a formula may take either side
            gap = beside(np.array(place))
            h = np.where(np.abs(h - place) < gap, place - gap, h)
        values, slopes = values_and_slopes(self.activation, h)
        for place, size in self.kinks:
            values -= size * np.maximum(h - place, 0)
            slopes -= size * (h > place)
        for place, size in self.jumps:
            values -= size * (h > place)
        return values, slopes


@lru_cache(maxsize=256)
def pieces_of(activation: ActivationName) -> Pieces:
    """Of a checked activation.

    >>> leaky = pieces_of("max(h, 0.25 * h)")
    >>> leaky.degree, leaky.kinks
    (1, ((0.0, 0.75),))
    """
    if not isinstance(activation, str):
        return Pieces(activation, len(activation) - 1)
    if activation in ACTIVATIONS and activation not in _AS_FORMULAS:
        return Pieces(activation)
    value = simplified(parse(_AS_FORMULAS.get(activation, activation), ("h",)))
    found = breaks_of(value, derivative(value, "h"), "h", lambda h: {"h": h}, scan(_SCAN_STEP))
    places = found.places
    if len(places) > MOST_BREAKS:
        return Pieces(activation, None, places, obstacle=f"has more than {MOST_BREAKS} breaks")
    if found.is_steep.any():
        obstacle = f"has no finite slope at h = {places[found.is_steep][0]:.3g}"
        return Pieces(activation, None, places, obstacle=obstacle)
    kinks, jumps = (
        tuple(zip(places[sizes != 0].tolist(), sizes[sizes != 0].tolist(), strict=True))
        for sizes in (found.kinks, found.jumps)
    )
    power = degree(value, "h")
    if power is None or (power > 1 and len(places)):
        return Pieces(activation, None, places, kinks, jumps)
    pieces = Pieces(activation, power, places, kinks, jumps)
    if not kinks:
        return pieces
    return pieces._replace(has_smooth_part=bool(pieces.smooth_part(places[0] - [1, 2])[0].any()))
