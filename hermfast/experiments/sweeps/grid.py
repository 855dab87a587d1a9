"""A grid's cells: one for each combination of values, and each replica."""

import copy
import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from hermfast.experiments import kinds
from hermfast.experiments.experiment import Experiment, JointExperiment
from hermfast.experiments.settings import toml_files
from hermfast.experiments.settings.inputs import by_content
from hermfast.experiments.sweeps.functions import Call
from hermfast.experiments.sweeps.values import label, on_axis, plain, unboxed, whole_numbers

# Of a cell, whose replica stands apart.
NOT_SETTINGS = ("title", "figure", "replicas", "first_replica")
_MAX_CELLS = 1_000_000
_CELLS_PER_LAUNCH = 256


class Cell(NamedTuple):
    id: str  # depends on the settings and the replica alone
    point: dict[str, Any]  # its value for each key of the grid
    replica: int
    experiment: Experiment | Call  # shared by the point's replicas

    def __str__(self) -> str:
        return f"{describe(self.point)} replica={self.replica}".strip()

    def document(self) -> dict[str, Any]:
        return self.experiment.document() | {
            "title": "",
            "replicas": 1,
            "first_replica": self.replica,
        }


def describe(point: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={label(value)}" for key, value in point.items())


def cells_of(
    grid: Mapping[str, Any],
    experiment_at: Callable[[dict[str, Any]], Experiment | Call],
    known: Callable[[str], list[Any]],
) -> list[Cell]:
    """``known`` gives the values that a key has in the cells which these will join."""
    if not isinstance(grid, Mapping) or not all(isinstance(key, str) for key in grid):
        raise TypeError(f"grid must be a mapping from keys to lists of values, got {grid!r}")
    for key, values in grid.items():
        toml_files.check_values(values, key)
        if isinstance(values, range) and values[_MAX_CELLS:]:  # before it is spelt out
            raise ValueError(f"grid may give at most {_MAX_CELLS:,} values for {key}")
    axes = {key: on_axis(key, _listed(values), known(key)) for key, values in grid.items()}
    for key, values in axes.items():
        if not values:
            raise ValueError(f"grid must give values for {key}, got none")
        if any(isinstance(value, float) and math.isnan(value) for value in values):
            raise ValueError(f"grid cannot give nan for {key}, since no axis can hold it")
    points = math.prod(map(len, axes.values()))
    cells: list[Cell] = []
    seen: dict[str, dict[str, Any]] = {}
    for chosen in product(*axes.values()):
        given = dict(zip(axes, chosen, strict=True))
        point = plain(given)
        experiment = experiment_at(given)
        if experiment.replicas * points > _MAX_CELLS:
            raise ValueError(f"a sweep may have at most {_MAX_CELLS:,} cells, replicas included")
        name = _name(experiment)
        if name in seen:
            raise ValueError(
                f"the grid holds one setting twice, as {describe(seen[name])} and "
                f"{describe(point)}; to repeat it with other random numbers, raise replicas"
            )
        seen[name] = point
        cells += [Cell(f"{name}-{r}", point, r, experiment) for r in experiment.replica_ids]
    return cells


def _listed(values: Any) -> list[Any]:
    """An array's entries become Python's numbers, and its rows stay arrays."""
    if isinstance(values, np.ndarray) and values.ndim > 1:
        return list(values)
    if hasattr(values, "tolist"):
        values = values.tolist()
    is_sequence = isinstance(values, Sequence) and not isinstance(values, str)
    return list(map(unboxed, values if is_sequence else [values]))


def parsed_at(document: dict[str, Any], given: dict[str, Any]) -> Experiment:
    """The experiment that a file's settings give at a point of the grid."""
    point = plain(given)
    for key in point:
        if key in ("kind", *NOT_SETTINGS):
            raise ValueError(f"grid cannot vary {key}; set it once for the whole sweep")
    changed = copy.deepcopy(document)
    try:
        for key, value in point.items():
            toml_files.assign(changed, key, copy.deepcopy(value))
        return kinds.parse(changed)
    except ValueError as error:
        raise ValueError(f"{error} (at {describe(point)})" if point else str(error)) from None


def distinct_experiments(cells: Sequence[Cell]) -> list[Experiment | Call]:
    return list({id(cell.experiment): cell.experiment for cell in cells}.values())


def _name(experiment: Experiment | Call) -> str:
    """Defaults are left out, so that a key added by a later version renames no cell."""
    if isinstance(experiment, Call):
        settings = experiment.identity()
    else:
        given = experiment.non_defaults().items()
        settings = by_content({key: value for key, value in given if key not in NOT_SETTINGS})
    text = json.dumps(whole_numbers(settings), sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def launches(cells: Sequence[Cell]) -> Iterator[list[Cell]]:
    """Cells that run together: one by one on the CPU, and as many as can on a GPU."""
    groups: dict[object, list[Cell]] = defaultdict(list)
    for cell in cells:
        groups[_launch_key(cell)].append(cell)
    for group in groups.values():
        for start in range(0, len(group), _CELLS_PER_LAUNCH):
            yield group[start : start + _CELLS_PER_LAUNCH]


def _launch_key(cell: Cell) -> object:
    """Equal for cells that can share a launch."""
    if cell.experiment.device != "cuda":
        return cell.id
    if isinstance(cell.experiment, JointExperiment):
        return cell.experiment.launch()
    return id(cell.experiment)


def launch_name(cell_ids: Sequence[str]) -> str:
    """Also that of the folder of its checkpoints."""
    if len(cell_ids) == 1:
        return cell_ids[0]
    return hashlib.sha256(" ".join(cell_ids).encode()).hexdigest()[:20]
