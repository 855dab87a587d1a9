"""Cutting training into short strides, between which a run can be stopped or saved whole."""

import math
import time
from collections.abc import Iterator

from hermfast_kernels.scalar.blocks import CHUNK

_STRIDE_SECONDS = 0.5
_LEAST_SECONDS = 0.01
_WORK_PER_STOP = 50  # a stride takes at least this many times the cost of stopping


class Strides:
    def __init__(self, first_steps: int, longest_seconds: float) -> None:
        self._longest = max(longest_seconds, _LEAST_SECONDS)
        self._quickest = math.inf  # which bounds the cost of stopping
        self._steps = max(1, int(first_steps * min(1, self._longest / _STRIDE_SECONDS)))

    def between(self, first: int, goal: int) -> Iterator[int]:
        """Steps up to ``goal``, which is the last. The caller advances to each."""
        while True:
            last = first + self._steps
            if self._steps > CHUNK:  # a stop within a block takes that block's steps twice
                last -= last % CHUNK
            last = min(last, goal)
            began = time.monotonic()
            yield last
            if last > first:
                self._adapt(last - first, max(time.monotonic() - began, 1e-6))
            if last == goal:
                return
            first = last

    def _adapt(self, steps: int, seconds: float) -> None:
        self._quickest = min(self._quickest, seconds)
        wanted = min(max(_STRIDE_SECONDS, _WORK_PER_STOP * self._quickest), self._longest)
        fitting = max(1, int(steps * wanted / seconds))
        self._steps = fitting if seconds > wanted else max(fitting, self._steps)
