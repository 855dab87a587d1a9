"""One quantity of a sweep, replica by replica, at the points that the user has chosen."""

from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from hermfast._core.checks import one_of
from hermfast.experiments.sweeps.cell_tables import FINAL, unused_name
from hermfast.experiments.sweeps.dataset import MISSING, Cube, Variable
from hermfast.experiments.sweeps.folder import SHORT
from hermfast.experiments.sweeps.times import ONSET, PARTING, RECOVERY, is_time
from hermfast.experiments.sweeps.values import label, plain, point_of
from hermfast.experiments.sweeps.work import DIVERGED, FAILED
from hermfast.io.tidy import EVENT_COLUMNS
from hermfast.ladder import RUNGS
from hermfast_kernels.types import Array

_NOT_METRICS = ("samples", "n", *EVENT_COLUMNS)
_MEMBER_AXES = {ONSET: "rung", PARTING: "test", "overlap": "direction"}


class Band(NamedTuple):
    low: Array
    middle: Array
    high: Array


def default_metric(cube: Cube) -> str:
    """The first that holds any number: a learner with no tests has no loss."""
    if not cube.variables:
        problem = next(filter(None, cube.states["problem"].flat), None)
        if problem is None:
            raise ValueError("the cells gave only arrays; read those with load_sweep")
        raise ValueError(f"every cell of the sweep failed, so there is nothing to show: {problem}")
    names = [name for name in cube.variables if name not in _NOT_METRICS] or list(cube.variables)
    filled = (name for name in names if not np.isnan(cube.variables[name].values).all())
    return next(filled, names[0])


def trouble(cube: Cube) -> str:
    """Such as "Of 8 cells, 2 diverged"; empty if all are done."""
    states = cube.states["status"].reshape(-1).tolist()
    states += [MISSING] * (cube.planned - len(states))
    counts = [f"{states.count(s)} {s}" for s in (DIVERGED, FAILED, SHORT, MISSING) if s in states]
    return f"Of {len(states)} cells, {', '.join(counts)}" if counts else ""


class Selection:
    """A metric on the axes other than the replica and the step.

    A prefix, such as "onset_time", stands for all that have it, along an axis of its own.
    """

    def __init__(self, cube: Cube, metric: str, where: Mapping[str, Any]) -> None:
        self.member_axis = unused_name(_MEMBER_AXES.get(metric, "of"), cube.swept)
        variable, members = _variable(cube, metric, self.member_axis)
        axes = cube.axes | {self.member_axis: members} if members else cube.axes
        self._is_stacked = bool(members)
        self.metric = metric
        self.axes = {name: axes[name] for name in variable.dims}
        values = variable.values
        if not values.size:
            raise ValueError(f"{metric} was measured at no step")
        if metric in EVENT_COLUMNS:
            values = np.where(np.isnan(values), np.inf, values)
        # The sign of an overlap is often chance, and would cancel between replicas.
        self.is_size = metric.removeprefix(f"{FINAL}.").partition(".")[0] == "overlap"
        if self.is_size:
            values = np.abs(values)
        self.uses_medians = is_time(metric) or bool(np.isposinf(values).any())
        self.note = trouble(cube)
        self.any_diverged = DIVERGED in cube.states["status"]

        outer = [*cube.swept, "replica"]
        own_axes = tuple(i for i, name in enumerate(variable.dims) if name not in outer)
        lacking = np.expand_dims(np.isin(cube.states["status"], (FAILED, SHORT)), own_axes)
        arrays = [values, variable.measured, np.broadcast_to(lacking, values.shape)]
        if _ignores_tests(metric, variable):
            where = {"test": self.axes["test"][0], **where}
        self._cube = cube
        for name, wanted in where.items():
            places = self._places(one_of("axis in --where", name, self.axes), wanted)
            self.axes[name] = [self.axes[name][place] for place in places]
            arrays = [array.take(places, variable.dims.index(name)) for array in arrays]

        replica_axis = variable.dims.index("replica")
        del self.axes["replica"]
        self.steps = np.array(self.axes.pop(cube.step_axis, []))
        if len(self.steps):
            last_axes = replica_axis, variable.dims.index(cube.step_axis)
            arrays = [np.moveaxis(array, last_axes, (-2, -1)) for array in arrays]
        else:
            arrays = [np.moveaxis(array, replica_axis, -1)[..., None] for array in arrays]
        self._values, self._measured, self._lacking = arrays  # each (..., replica, time)
        self.varying = [name for name, axis in self.axes.items() if len(axis) > 1]
        self.swept = [name for name in cube.swept if name in self.varying]

    @property
    def name(self) -> str:
        """What its last values are."""
        name = f"|{self.metric}|" if self.is_size else self.metric
        if self._is_stacked and len(self.axes[self.member_axis]) == 1:
            name = f"{name}.{self.axes[self.member_axis][0]}"
        if len(self.steps) == 1:
            return f"{name} at step {self.steps[0]}"
        return f"final {name}" if len(self.steps) else name

    def points(self, names: list[str]) -> list[dict[str, Any]]:
        combinations = product(*(self.axes[name] for name in names))
        return [dict(zip(names, values, strict=True)) for values in combinations]

    def curves(self, point: Mapping[str, Any]) -> tuple[Array, Array]:
        """The steps that all of a point's replicas measured, and (replica, time) values."""
        values, measured = self._present(point)
        shared = measured.all(axis=0) & measured.any()
        return self.steps[shared], values[:, shared]

    def finals(self, point: Mapping[str, Any]) -> Array:
        """The last value of each replica that has one."""
        values, measured = self._present(point)
        from_the_end = measured[:, ::-1].argmax(axis=1)
        return values[np.arange(len(values)), -1 - from_the_end]

    def measured_steps(self, point: Mapping[str, Any]) -> Array:
        """Those at which the cells of a point were measured, if they have curves."""
        samples = self._cube.variables.get("samples")
        if samples is None or not samples.values.size:
            return np.zeros(0)
        schedule = Selection(self._cube, "samples", {})
        place = {name: point.get(name, axis[0]) for name, axis in self.axes.items()}
        shared = {name: place[name] for name in self._cube.swept if name in place}
        return schedule.curves(shared)[0] if len(schedule.steps) else np.zeros(0)

    def lacking(self, point: Mapping[str, Any]) -> int:
        """How many of a point's cells failed, or are short."""
        return int(self._lacking[self._index(point)][:, 0].sum())

    def band(self, values: Array) -> Band:
        """Over axis 0: the median and quartiles, or the mean and its standard error.

        It is NaN if a replica diverged. An unfinished run counts towards a median.
        """
        if not len(values):
            return Band(*np.full((3, *values.shape[1:]), np.nan))
        with np.errstate(invalid="ignore", over="ignore"):
            if self.uses_medians:
                low = np.quantile(values, 0.25, axis=0, method="lower")
                high = np.quantile(values, 0.75, axis=0, method="higher")
                return Band(low, np.median(values, axis=0), high)
            mean = values.mean(axis=0)
            error = values.std(axis=0) / np.sqrt(max(len(values) - 1, 1))
            return Band(mean - error, mean, mean + error)

    def final(self, point: Mapping[str, Any]) -> float:
        return float(self.band(self.finals(point)).middle)

    def _present(self, point: Mapping[str, Any]) -> tuple[Array, Array]:
        index = self._index(point)
        rows = self._measured[index].any(axis=1)
        return self._values[index][rows], self._measured[index][rows]

    def _index(self, point: Mapping[str, Any]) -> tuple[int, ...]:
        return tuple(axis.index(point.get(name, axis[0])) for name, axis in self.axes.items())

    def _places(self, name: str, wanted: Any) -> list[int]:
        """A list is one value if the axis has it, and otherwise several."""
        known = self.axes[name]
        wanted = plain(wanted)
        is_several = isinstance(wanted, list) and wanted and label(wanted) not in known
        labels = list(map(label, wanted if is_several else [wanted]))
        rounded = {point_of(value): value for value in known}
        labels = [
            value if value in known else rounded.get(point_of(value), value) for value in labels
        ]
        for value in labels:
            if value not in known:
                raise ValueError(f"{name} is never {value!r}; its values are {known}")
        return sorted({known.index(value) for value in labels})


def _ignores_tests(metric: str, variable: Variable) -> bool:
    """Whether the table only repeats it for each test, as it does a measurement or an overlap."""
    if metric in ("loss", "loss_se", "error") or not {"test", "step"} <= set(variable.dims):
        return False
    by_test = np.moveaxis(variable.values, variable.dims.index("test"), 0)
    return all(np.array_equal(values, by_test[0], equal_nan=True) for values in by_test)


def _variable(cube: Cube, metric: str, member_axis: str) -> tuple[Variable, list[str]]:
    """The variable of that name, or else those with that prefix stacked, and their endings."""
    if metric in cube.variables:
        return cube.variables[metric], []
    members = {
        name.removeprefix(f"{metric}."): variable
        for name, variable in cube.variables.items()
        if name.startswith(f"{metric}.")
    }
    if metric == RECOVERY:
        raise ValueError(
            f"{RECOVERY} needs overlaps, and stop_at or a level (--level); "
            f"the sweep has {', '.join(cube.variables)}"
        )
    if metric == ONSET and not members:
        raise ValueError(
            f"{ONSET} needs tests that are the equivalents of order 0, 1, …, named "
            f"{', '.join(RUNGS[:5])}, with none left out"
        )
    if len({tuple(variable.dims) for variable in members.values()}) != 1:
        one_of("metric", metric, cube.variables)
    dims, values, measured = zip(*members.values(), strict=True)
    stacked = Variable([*dims[0], member_axis], np.stack(values, -1), np.stack(measured, -1))
    return stacked, list(members)
