"""How long cells will take, from short trial runs."""

import time
from collections.abc import Sequence

import numpy as np

from hermfast.experiments.experiment import Experiment
from hermfast.experiments.sweeps.grid import Cell
from hermfast.experiments.sweeps.isolation import CellWarning
from hermfast.experiments.sweeps.work import FAILED, Launch, run_launch

_TRIALS = 8
_BUDGET_SECONDS = 20
_FIRST_LENGTH = 256
_GROWTH = 8
_CLEAR_SECONDS = 0.3


class _TrialError(Exception):
    """A trial's cell failed."""


def try_out(cells: Sequence[Cell], warned: list[CellWarning]) -> tuple[float, dict[str, str]]:
    """Seconds on one worker, from a few settings across the grid, and why any of those failed.

    The time is NaN if they all did, or if the cells call a function, which cannot be shortened.
    The trials' warnings are added to ``warned``.
    """
    if not cells:
        return 0.0, {}
    began = time.monotonic()
    times = []
    problems = {}
    settings = list({id(cell.experiment): cell for cell in reversed(cells)}.values())
    order = np.random.default_rng(0).permutation(len(settings))  # a stride could follow one key
    for cell in (settings[i] for i in order[:_TRIALS]):
        is_late = time.monotonic() - began > _BUDGET_SECONDS
        if is_late or not isinstance(cell.experiment, Experiment):
            break
        try:
            times.append(_cell_seconds(cell.experiment, warned))
        except _TrialError as error:
            problems[str(cell)] = str(error)
    seconds = float(np.mean(times)) * len(cells) if times else np.nan
    return seconds, problems


def _cell_seconds(experiment: Experiment, warned: list[CellWarning]) -> float:
    """Lengthen a shortened run until its steps stand out from its setup, and extrapolate."""

    def seconds(length: int) -> float:
        document = experiment.shortened(length).document() | {"replicas": 1}
        began = time.perf_counter()
        (finished,) = run_launch(Launch("trial", [document], {}))
        warned.extend(finished.warnings)
        if finished.status == FAILED:
            raise _TrialError(finished.problem)
        return time.perf_counter() - began

    whole = experiment.length()
    first = length = min(whole, _FIRST_LENGTH)
    setup = took = seconds(first)
    if setup < 10 * _CLEAR_SECONDS or whole > first:  # that one may have compiled kernels
        setup = took = seconds(first)
    while length < whole and took - setup < max(_CLEAR_SECONDS, setup / 2):
        length = min(whole, length * _GROWTH)
        took = seconds(length)
    return took + (took - setup) * (whole - length) / max(length - first, 1)
