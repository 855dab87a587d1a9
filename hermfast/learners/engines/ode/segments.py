"""The ODE's state as one vector, and a stretch of its solution."""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hermfast.learners.engines.ode.shells import OdeState
from hermfast.nets.reduced_layer import first_equal
from hermfast_kernels.types import Array, Shape

DIVERGED = 1e12  # times the start's size, or 1


def flattened(arrays: Sequence[Array], leading: Shape = ()) -> Array:
    return np.concatenate([values.reshape(*leading, -1) for values in arrays], axis=-1)


def shaped_like(values: Array, arrays: Sequence[Array]) -> list[Array]:
    """The reverse of ``flattened``, for arrays without the leading axes."""
    parts = []
    end = 0
    for each in arrays:
        start, end = end, end + each.size
        parts.append(values[..., start:end].reshape(values.shape[:-1] + each.shape))
    return parts


class Distinct:
    """Some arrays as one vector, from the number of the entry that stands for each."""

    def __init__(self, *sources: Array) -> None:
        self._sources = sources
        self._kept, self._places = np.unique(flattened(sources), return_inverse=True)
        self.size = len(self._kept)

    def pack(self, arrays: Sequence[Array], leading: Shape = ()) -> Array:
        return flattened(arrays, leading).take(self._kept, axis=-1)

    def unpack(self, values: Array) -> list[Array]:
        return shaped_like(values.take(self._places, axis=-1), self._sources)


def numbered(arrays: Sequence[Array]) -> list[Array]:
    return shaped_like(np.arange(sum(each.size for each in arrays)), arrays)


class Packing:
    """A block of the vector for each shell, and then the head.

    Entries that symmetry keeps equal stand once: equal units stay equal under SGD, but a solver's
    rounding would separate them. ``same`` has, for each unit, the first that equals it.
    """

    def __init__(self, start: OdeState) -> None:
        self.start = start
        self.shells = len(start.R)
        of_units = [*np.concatenate(start[:3], axis=2), start.b, start.a.T]
        self.same = same = first_equal(np.column_stack(of_units))
        R, P, others = numbered([values[0] for values in start[:3]])
        P = P[same][:, same]
        self._of_shell = Distinct(R[same], np.minimum(P, P.T), others[same])
        b, a, c, log_total = numbered(start[3:])
        self._of_head = Distinct(b[same], a[:, same], c, log_total)
        self.block = self._of_shell.size

    def pack(self, state: OdeState) -> Array:
        blocks = self._of_shell.pack(state[:3], (self.shells,))
        return np.concatenate([blocks.reshape(-1), self._of_head.pack(state[3:])])

    def unpack(self, vector: Array) -> OdeState:
        end = self.shells * self.block
        blocks = vector[:end].reshape(self.shells, -1)
        return OdeState(*self._of_shell.unpack(blocks), *self._of_head.unpack(vector[end:]))

    def filled(self, *values: Array | float) -> Array:
        """The vector with these values in the parts of the state."""
        return self.pack(OdeState._make(map(np.full_like, self.start, values)))


class Segment(NamedTuple):
    """The solution from step ``origin`` of a phase, where it is ``vector``, to step ``end``."""

    origin: int
    vector: Array
    end: int
    times: tuple[float, ...] = ()  # at which the solver's steps end, counted from the origin
    interpolants: tuple[Callable[[float], Array], ...] = ()
    diverges: bool = False  # in the step after its end

    def at(self, step: float) -> Array:
        if step == self.origin:
            return self.vector
        time = min(float(step - self.origin), self.times[-1])
        return self.interpolants[bisect.bisect_left(self.times, time)](time)

    def steps(self) -> list[int]:
        """Those at which the solver's steps end."""
        return sorted({min(self.origin + math.floor(time), self.end) for time in self.times})
