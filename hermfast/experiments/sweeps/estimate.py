"""How long cells will take, from short trial runs."""

import time
from collections.abc import Sequence

import numpy as np

from hermfast.experiments.sweeps.cell_warnings import CellWarning, Relay
from hermfast.experiments.sweeps.grid import Cell
from hermfast.experiments.sweeps.work import FAILED, Job, run_job

_TRIALS, _BUDGET_SECONDS = 8, 20
_FIRST_LENGTH, _GROWTH, _CLEAR_SECONDS = 256, 8, 0.3


class _TrialError(Exception):
    """A trial's cell failed."""


def try_out(cells: Sequence[Cell]) -> tuple[float, dict[str, str]]:
    """Seconds on one worker, from a few settings across the grid, and why any of those failed.

    The time is NaN if they all did.
    """
    began, times, problems = time.monotonic(), [], {}
    settings = list({id(cell.experiment): cell for cell in reversed(cells)}.values())
    order = np.random.default_rng(0).permutation(len(settings))  # a stride could follow one key
    warned: list[CellWarning] = []
    for i in order[:_TRIALS].tolist():
        try:
            times.append(_cell_seconds(settings[i], warned))
        except _TrialError as error:
            problems[str(settings[i])] = str(error)
        if time.monotonic() - began > _BUDGET_SECONDS:
            break
    Relay(stacklevel=3).warn(warned)
    return float(np.mean(times)) * len(cells) if times else np.nan if cells else 0.0, problems


def _cell_seconds(cell: Cell, warned: list[CellWarning]) -> float:
    """Lengthen a shortened run until its steps stand out from its setup, and extrapolate."""

    def seconds(length: int) -> float:
        document = cell.experiment.shortened(length).document()
        job, began = Job("trial", [document | {"replicas": 1}], {}), time.perf_counter()
        finished = run_job(job)[0]
        warned.extend(finished.warnings)
        if finished.status == FAILED:
            raise _TrialError(finished.problem)
        return time.perf_counter() - began

    whole = cell.experiment.length()
    first = length = min(whole, _FIRST_LENGTH)
    setup = took = seconds(first)
    if setup < 10 * _CLEAR_SECONDS or whole > first:  # that one may have compiled kernels
        setup = took = seconds(first)
    while length < whole and took - setup < max(_CLEAR_SECONDS, setup / 2):
        length = min(whole, length * _GROWTH)
        took = seconds(length)
    return took + (took - setup) * (whole - length) / max(length - first, 1)
