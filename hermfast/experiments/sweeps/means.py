"""A sweep's means over replicas. One that includes a diverged replica is NaN."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from hermfast._core.checks import one_of
from hermfast._core.text import aligned
from hermfast.experiments.sweeps.dataset import Cube
from hermfast.experiments.sweeps.grid import label
from hermfast.io.tidy import EVENT_COLUMNS
from hermfast_kernels.types import Array

_NOT_METRICS = ("samples", "n", *EVENT_COLUMNS)


def default_metric(cube: Cube) -> str:
    if not (names := [name for name in cube.values if name not in _NOT_METRICS]):
        problem = next(filter(None, cube.states["problem"].flat), "")
        raise ValueError(f"every cell of the sweep failed, so there is nothing to show: {problem}")
    return names[0]


class Means:
    """One metric's mean over replicas, on the axes that have several values."""

    def __init__(self, cube: Cube, metric: str, where: Mapping[str, Any]) -> None:
        values = cube.values[one_of("metric", metric, cube.values)]
        self.axes = dict(cube.axes)
        self.metric = metric
        measured = ~np.isnan(values) | ~np.isnan(cube.values.get("diverged_at", values))
        if "samples" in cube.values:
            measured = ~np.isnan(cube.values["samples"])
        for name, value in zip(where, map(label, where.values()), strict=True):
            known = self.axes[one_of("axis in --where", name, self.axes)]
            if value not in known:
                raise ValueError(f"{name} is never {value!r}; its values are {known}")
            axis, self.axes[name] = list(self.axes).index(name), [value]
            values, measured = (
                array.take([known.index(value)], axis) for array in (values, measured)
            )
        axis = list(self.axes).index("replica")
        del self.axes["replica"]
        with np.errstate(invalid="ignore"):
            self.means = np.where(measured, values, 0).sum(axis) / measured.sum(axis)
        self.measured: Any = measured.any(axis)
        self.swept = [name for name in cube.swept if len(self.axes[name]) > 1]
        states = cube.states["status"].reshape(-1).tolist()
        counts = [
            f"{states.count(s)} {s}" for s in ("diverged", "failed", "missing") if s in states
        ]
        self.note = f"Of {len(states)} cells, {', '.join(counts)}" if counts else ""

    def at(self, point: Mapping[str, Any]) -> tuple[Array, Array]:
        """The steps measured at a point of all the other axes, and the means there."""
        index = tuple(
            slice(None) if name == "step" else axis.index(point.get(name, axis[0]))
            for name, axis in self.axes.items()
        )
        kept = np.atleast_1d(self.measured[index])
        return np.array(self.axes.get("step", [0]))[kept], np.atleast_1d(self.means[index])[kept]

    def final(self, point: Mapping[str, Any]) -> float:
        return float(np.append(np.nan, self.at(point)[1])[-1])

    def points(self, names: list[str]) -> list[dict[str, Any]]:
        return [
            dict(zip(names, values, strict=True))
            for values in product(*map(self.axes.__getitem__, names))
        ]


def final_table(cube: Cube) -> str:
    """The last mean of the main metric, at each point that was measured."""
    data = Means(cube, default_metric(cube), {})
    names = [name for name, axis in data.axes.items() if len(axis) > 1 and name != "step"]
    points = (point for point in data.points(names) if len(data.at(point)[0]))
    lines = [[*map(str, point.values()), data.final(point)] for point in points]
    title = f"{'final ' * ('step' in data.axes)}{data.metric}, mean over replicas"
    return f"{aligned([[*names, title], *lines])}\n{data.note}".rstrip()
