"""A check of a solution that rests on points: the same ODE, on other points.

Near a saddle the points' error can outweigh the true drift. It differs from one set to the next, so
the two solutions then part.
"""

from typing import NoReturn

import numpy as np

from hermfast._core.losses import UnfitError
from hermfast.learners.engines.ode.flow import Flow, Leg, State
from hermfast_kernels.types import Array

_DELAY = 0.01  # by which either may lag, next to the time
_SLACK = 0.05  # by which they may differ besides, next to the largest value so far


class Witness:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._legs = [flow.first_leg]
        self._largest = np.zeros(len(flow.first_leg.vector))
        self._seen = 0  # the step up to which that is known

    def confirm(self, leg: Leg) -> None:
        """Raises UnfitError unless that leg of the other solution stays near its own."""
        last = self._flow.timetable.steps
        for step in leg.steps():
            step = min(step, last)
            delay = int(_DELAY * step)
            window = self._between(step - delay, min(step + delay, last))
            if window is None:  # it alone has diverged
                _refuse(step)
            vector = leg.at(step)
            beyond = np.maximum(window.min(axis=0) - vector, vector - window.max(axis=0))
            if (beyond > _SLACK * self._scales()).any():
                _refuse(step)

    def _between(self, first: int, last: int) -> Array | None:
        """Its states from one step to the other. Each call must ask for later ones."""
        legs = self._legs
        while legs[-1].reach < last:
            if legs[-1].diverges:
                return None
            legs.append(self._flow.next_leg(legs[-1]))
        states = []
        for leg in legs:
            for step in {first, last, *leg.steps()}:
                if max(min(first, self._seen), leg.origin) <= step <= min(last, leg.reach):
                    self._largest = np.maximum(self._largest, np.abs(state := leg.at(step)))
                    states += [state] * (step >= first)
        self._seen = last
        self._legs = [leg for leg in legs if leg.reach >= first]
        return np.array(states)

    def _scales(self) -> Array:
        """Each of the task's directions has its own, however small, since any may be a way out."""
        packing = self._flow.packing
        largest = packing.unpacked(self._largest)
        scales = State._make(np.full_like(part, max(part.max(initial=0), 1)) for part in largest)
        scales.R[:] = largest.R.max(axis=0) + 1e-12
        return packing.packed(scales)


def _refuse(step: int) -> NoReturn:
    raise UnfitError(
        f'engine="ode" cannot follow this run to within 1%: its averages for this loss and task '
        f"come from points, and after {step:,} steps two sets of them disagree, as they do near a "
        'saddle; use engine="overlap", which is exact'
    )
