"""How long cells will take, from short trial runs."""

import time
from collections.abc import Sequence

import numpy as np

from hermfast.experiments.sweeps.grid import Cell
from hermfast.experiments.sweeps.work import FAILED, Job, run_job

_TRIALS, _BUDGET_SECONDS = 8, 20
_FIRST_LENGTH, _GROWTH, _CLEAR_SECONDS = 256, 8, 0.3


def estimated_seconds(cells: Sequence[Cell]) -> float:
    """For one worker: the mean over a few cells from across the grid. NaN if they all fail."""
    began, times = time.monotonic(), []
    order = np.random.default_rng(0).permutation(len(cells))  # a stride could follow one key
    for i in order[:_TRIALS].tolist():
        times.append(_cell_seconds(cells[i]))
        if time.monotonic() - began > _BUDGET_SECONDS:
            break
    worked = [seconds for seconds in times if not np.isnan(seconds)]
    return float(np.mean(worked)) * len(cells) if worked else np.nan if cells else 0.0


def _cell_seconds(cell: Cell) -> float:
    """Lengthen a shortened run until its steps stand out from its setup, and extrapolate."""

    def seconds(length: int) -> float:
        document = cell.experiment.shortened(length).document()
        job, began = Job("trial", [document | {"replicas": 1}], {}), time.perf_counter()
        return np.nan if run_job(job)[0].status == FAILED else time.perf_counter() - began

    whole = cell.experiment.length()
    first = length = min(whole, _FIRST_LENGTH)
    setup = took = seconds(first)
    if setup < 10 * _CLEAR_SECONDS or whole > first:  # that one may have compiled kernels
        setup = took = seconds(first)
    while length < whole and took - setup < max(_CLEAR_SECONDS, setup / 2):
        length = min(whole, length * _GROWTH)
        took = seconds(length)
    return took + (took - setup) * (whole - length) / max(length - first, 1)
