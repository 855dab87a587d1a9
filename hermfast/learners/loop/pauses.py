"""Choosing the steps at which training pauses, so that a run can be stopped or saved."""

import time
from collections.abc import Iterator

from hermfast_kernels.scalar.blocks import CHUNK

_INTERVAL_SECONDS = 0.5
_LEAST_SECONDS = 0.01
_WORK_PER_PAUSE = 20  # an interval takes at least this many times the cost of a pause
_TRIAL = 2  # this interval has one step, to time a pause; a short run ends before it


class Pauses:
    """Times each interval between two pauses, and sets the length of the next from it."""

    def __init__(self, first_steps: int, longest_seconds: float) -> None:
        self._longest = max(longest_seconds, _LEAST_SECONDS)
        self._steps = max(1, int(first_steps * min(1, self._longest / _INTERVAL_SECONDS)))
        self._taken = 0
        self._pause_seconds = 0.0

    def between(self, first: int, goal: int) -> Iterator[int]:
        """Steps up to ``goal``, which is the last. The caller advances to each."""
        while True:
            last = min(self._end_after(first), goal)
            began = time.monotonic()
            yield last
            if last > first:
                self._adapt(last - first, max(time.monotonic() - began, 1e-6))
            if last == goal:
                return
            first = last

    def _end_after(self, first: int) -> int:
        if self._taken == _TRIAL:
            return first + 1
        last = first + self._steps
        # A pause within a block computes that block's steps twice.
        return last - last % CHUNK if self._steps > CHUNK else last

    def _adapt(self, steps: int, seconds: float) -> None:
        is_trial = self._taken == _TRIAL
        self._pause_seconds = seconds if is_trial else min(self._pause_seconds, seconds)
        self._taken += 1
        wanted = min(max(_INTERVAL_SECONDS, _WORK_PER_PAUSE * self._pause_seconds), self._longest)
        fitting = max(1, int(steps * wanted / seconds))
        self._steps = fitting if seconds > wanted else max(fitting, self._steps)
