"""A check of a solution whose averages come from points: solve it again on other points.

Near a saddle the points' error can outweigh the true drift. It differs from one set to the next, so
the two solutions then move apart.
"""

import numpy as np

from hermfast._core.checks import CannotTrainError
from hermfast.learners.engines.ode.flow import Flow
from hermfast.learners.engines.ode.segments import Segment, flattened, shaped_like
from hermfast_kernels.types import Array

_DELAY = 0.01  # by which either may lag, relative to the time
_SLACK = 0.05  # by which they may differ besides, relative to the largest value so far


class CrossCheck:
    def __init__(self, second: Flow) -> None:
        self._flow = second
        self._segments = [second.first_segment]
        self._largest = 0 * self._watched(second.first_segment.vector)
        self._seen = 0  # the step up to which that is known

    def check(self, segment: Segment) -> None:
        """Raises unless this segment of the first solution stays near the second."""
        last = self._flow.table.steps
        for step in segment.steps():
            step = min(step, last)
            delay = int(_DELAY * step)
            if not self._comes_near(
                self._watched(segment.at(step)), step - delay, min(step + delay, last)
            ):
                raise CannotTrainError(
                    'engine="ode" cannot follow this run to within 1%: its averages for this loss '
                    f"and task come from points, and after {step:,} steps two sets of them "
                    'disagree, as they do near a saddle; use engine="overlap" or "full"'
                )

    def _comes_near(self, vector: Array, first: int, last: int) -> bool:
        """Whether the second solution does so between two steps, which must rise with each call."""
        segments = self._segments
        while segments[-1].end < last:
            if segments[-1].diverges:
                return False
            segments.append(self._flow.next_segment(segments[-1]))
        window = []
        for segment in segments:
            for step in {first, last, *segment.steps()}:
                if max(min(first, self._seen), segment.origin) <= step <= min(last, segment.end):
                    state = self._watched(segment.at(step))
                    self._largest = np.maximum(self._largest, np.abs(state))
                    if step >= first:
                        window.append(state)
        self._seen = last
        self._segments = [segment for segment in segments if segment.end >= first]
        distances = np.maximum(np.min(window, axis=0) - vector, vector - np.max(window, axis=0))
        return not (distances > _SLACK * self._scales()).any()

    def _scales(self) -> Array:
        """Each of the task's directions has its own, however small, since any may end a plateau."""
        R, *others = shaped_like(self._largest, self._arrays(self._flow.first_segment.vector))
        of_directions = np.broadcast_to(R.max(axis=0) + 1e-12, R.shape)
        return flattened([of_directions, *(np.full_like(x, x.max(initial=1)) for x in others)])

    def _watched(self, vector: Array) -> Array:
        return flattened(self._arrays(vector))

    def _arrays(self, vector: Array) -> list[Array]:
        """All that the averages depend on, with R first."""
        state = self._flow.packing.unpack(vector)
        overlaps = self._flow.shells.overlaps(state)
        R = np.hstack([seen.R for seen in overlaps])
        return [R, np.array([seen.P for seen in overlaps]), *state[3:]]
