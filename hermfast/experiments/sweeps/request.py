"""The cells that the arguments of ``sweep`` ask for."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from hermfast.experiments.settings import toml_files
from hermfast.experiments.sweeps.functions import Call, Randomness, parameter_names
from hermfast.experiments.sweeps.grid import Cell, cells_of, parsed_at
from hermfast.experiments.sweeps.values import plain, unboxed


def cells_asked(
    experiment: Any,
    grid: Any,
    overrides: Mapping[str, Any] | None,
    randomness: dict[str, Any],
    known: Callable[[str], list[Any]],
) -> list[Cell]:
    if not isinstance(overrides, Mapping | None):
        raise TypeError(f"overrides must be a mapping from keys to values, got {overrides!r}")
    toml_files.check_values(overrides)
    changes = {key: unboxed(value) for key, value in (overrides or {}).items()}
    if callable(experiment):
        return cells_of(grid, _calls(experiment, changes, randomness), known)
    if "seed" in randomness and isinstance(grid, Mapping) and "seed" in grid:
        raise ValueError("seed is given twice, by itself and in the grid; keep one")
    document = _document(experiment)
    for key, value in plain(changes | randomness).items():
        toml_files.assign(document, key, value)
    return cells_of(grid, partial(parsed_at, document), known)


def _calls(
    function: Callable[..., Any], overrides: dict[str, Any], randomness: dict[str, Any]
) -> Callable[[dict[str, Any]], Call]:
    """Overrides are arguments, except a seed or replicas that the function has no name for."""
    not_arguments = set(Randomness.model_fields) - set(parameter_names(function))
    fixed = {key: value for key, value in overrides.items() if key not in not_arguments}
    settings = {key: value for key, value in overrides.items() if key in not_arguments}
    checked = Randomness.parse(settings | randomness)
    return lambda point: Call.of(function, fixed | point, checked)


def _document(experiment: Any) -> dict[str, Any]:
    if isinstance(experiment, Mapping):
        toml_files.check_values(experiment)
        return plain(experiment)
    if isinstance(experiment, str | os.PathLike):
        return toml_files.read(toml_files.locate(os.fspath(experiment)))
    raise TypeError(
        f"experiment must be a preset's name, a path, a dict or a function, got {experiment!r}"
    )
