"""One Result from those of several variants."""

from dataclasses import replace
from typing import Any

import numpy as np

from hermfast.result import Result
from hermfast_kernels.types import Array

_BY_ROW = (
    *("loss", "loss_se", "error", "gap_se", "overlap", "measured"),
    *("replica", "diverged_at", "stopped_at", "labels"),
)


def joined(results: list[Result]) -> Result:
    """The rows of runs that were measured at the same steps, with the same tests, in order."""
    first = results[0]
    if len(results) == 1:
        return first
    layouts = {repr(_layout(result)) for result in results}
    if len(layouts) > 1:
        raise ValueError(
            "the variants must have the same directions and measurements, got "
            + " and ".join(sorted(layouts))
        )

    fields = {name: _concatenated([getattr(each, name) for each in results]) for name in _BY_ROW}
    weights = _padded([result.weights for result in results])
    return replace(first, **fields, weights=weights, settings=_settings(results))


def _concatenated(parts: list[Any]) -> Any:
    """Arrays, or mappings of them."""
    if isinstance(parts[0], dict):
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return np.concatenate(parts)


def _layout(result: Result) -> list[Any]:
    shapes = [f"{name} {values.shape[2:]}" for name, values in result.measured.items()]
    return [*result.directions, *shapes]


def _padded(weights: list[Array]) -> Array:
    """With NaN past the dimension of a smaller variant."""
    dim = max(rows.shape[1] for rows in weights)
    gaps = [((0, 0), (0, dim - rows.shape[1])) for rows in weights]
    return np.concatenate(
        [np.pad(rows, gap, constant_values=np.nan) for rows, gap in zip(weights, gaps, strict=True)]
    )


def _settings(results: list[Result]) -> dict[str, Any]:
    """What differs between the variants moves to each row's entry in "replicas"."""
    shared = {
        name: value
        for name, value in results[0].settings.items()
        if name != "replicas" and all(result.settings.get(name) == value for result in results)
    }
    rows = []
    for result in results:
        differing = {k: v for k, v in result.settings.items() if k not in (*shared, "replicas")}
        entries = result.settings.get("replicas", [{}] * len(result.replica))
        rows += [differing | entry for entry in entries]
    return shared | {"replicas": rows}
