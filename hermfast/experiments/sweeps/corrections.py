"""Recognising the cells that an earlier version got wrong."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hermfast._core.losses import LOSSES
from hermfast.experiments import kinds
from hermfast.experiments.settings.inputs import with_paths
from hermfast.experiments.sweeps.cell_tables import Record
from hermfast.experiments.sweeps.functions import is_call
from hermfast.learners.corrections import ODE_AVERAGES, OWN_LOSS_ERRORS, SMALL_STEPS, Correction
from hermfast.learners.engines.corrections import lost_small_steps
from hermfast.result import Result


def corrections_of(cell: Record, moved: dict[str, str]) -> Iterator[Correction]:
    """``moved`` gives today's path of each input file. A function is known by what it returned."""
    runs = list(_training_runs(cell.result))
    if not is_call(cell.experiment):
        document = with_paths(cell.experiment, lambda path: moved.get(path, path))
        yield from kinds.recorded(document).corrections()
    elif any(run.get("engine") == "ode" for run in runs):
        yield ODE_AVERAGES
    if any(run.get("engine", "full") == "full" and lost_small_steps(run) for run in runs):
        yield SMALL_STEPS
    if isinstance(cell.result, Result) and _has_errors_of_own_loss(cell.result):
        yield OWN_LOSS_ERRORS


def _has_errors_of_own_loss(result: Result) -> bool:
    """Those of several outputs were right, but no setting says how many the module had."""
    if result.settings.get("learner") != "pytorch.train" or result.settings["loss"] in LOSSES:
        return False
    return any(np.isfinite(errors).any() for errors in result.error.values())


def _training_runs(result: Any) -> Iterator[dict[str, Any]]:
    """The settings of each network in each phase."""
    if not isinstance(result, Result):
        return
    for replica in result.settings.get("replicas", []):
        own = result.settings | replica
        if "network" in own:
            phases = own.get("phases", [own])
            for phase, earlier in zip(phases, replica.get("earlier", []), strict=False):
                yield phase | earlier
            yield own
