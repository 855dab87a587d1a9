"""One quantity of a sweep, replica by replica, at the points that the user has chosen."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from hermfast._core.checks import one_of
from hermfast.experiments.sweeps.cell_tables import FINAL, unused_name
from hermfast.experiments.sweeps.dataset import MISSING, SweepData
from hermfast.experiments.sweeps.folder import SHORT
from hermfast.experiments.sweeps.times import ONSET, PARTING, RECOVERY, is_time
from hermfast.experiments.sweeps.values import label, plain, point_of
from hermfast.experiments.sweeps.work import DIVERGED, FAILED
from hermfast.io.tidy import EVENT_COLUMNS
from hermfast.ladder import RUNGS
from hermfast_kernels.types import Array

_NOT_METRICS = ("samples", "n", *EVENT_COLUMNS)
_MEMBER_AXES = {ONSET: "rung", PARTING: "test", "overlap": "direction"}
_WORDS = {  # for a column named FAMILY.MEMBER
    "loss": "loss on",
    "error": "error on",
    "overlap": "|overlap| with",
    ONSET: "onset time of",
    PARTING: "parting time of",
    RECOVERY: "recovery time of",
}


def default_metric(sweep: SweepData) -> str:
    """The first that holds any number: a learner with no tests has no loss."""
    if not sweep.variables:
        problem = next((cell.problem for cell in sweep.cells.values() if cell.problem), None)
        if problem is None:
            raise ValueError("the cells gave only arrays; read those with load_sweep")
        raise ValueError(f"every cell of the sweep failed, so there is nothing to show: {problem}")
    names = [name for name in sweep.variables if name not in _NOT_METRICS] or list(sweep.variables)
    return next((name for name in names if sweep.series(name).count()), names[0])


def status_note(sweep: SweepData) -> str:
    """Such as "Of 8 cells, 2 diverged"; empty if all are done."""
    total = max(sweep.planned, math.prod(len(sweep.axes[k]) for k in (*sweep.swept, "replica")))
    counts = Counter(cell.status for cell in sweep.cells.values())
    counts[MISSING] = total - len(sweep.cells)
    terms = [f"{counts[s]} {s}" for s in (DIVERGED, FAILED, SHORT, MISSING) if counts[s]]
    return f"Of {total} cells, {', '.join(terms)}" if terms else ""


class Selection:
    """A metric on the ``axes`` other than the replica and the step. A point is a place on these.

    A prefix, such as "onset_time", stands for all that have it, along an axis of its own.
    """

    def __init__(self, sweep: SweepData, metric: str, where: Mapping[str, Any]) -> None:
        self.sweep = sweep
        self.metric = metric
        values, self.axes = _values(sweep, metric)
        if values.empty:
            raise ValueError(f"{metric} was measured at no step")
        if metric in EVENT_COLUMNS:
            values = values.fillna(np.inf)
        # The sign of an overlap is often chance, and would cancel between replicas.
        self._is_size = metric.removeprefix(f"{FINAL}.").partition(".")[0] == "overlap"
        if self._is_size:
            values = values.abs()
        self.uses_medians = is_time(metric) or bool(np.isposinf(values).any())
        if _ignores_tests(metric, values):
            where = {"test": self.axes["test"][0], **where}
        for name, wanted in where.items():
            one_of("axis in --where", name, self.axes)
            self.axes[name] = _chosen(name, self.axes[name], wanted)
            values = values[values.index.isin(self.axes[name], level=name)]

        self._replicas = self.axes.pop("replica")
        self.steps = self.axes.pop(sweep.step_axis, [])
        self.varying = [name for name, axis in self.axes.items() if len(axis) > 1]
        self.swept = [name for name in sweep.swept if name in self.varying]
        members = [] if metric in sweep.variables else list(self.axes.values())[-1]
        self._column = f"{metric}.{members[0]}" if len(members) == 1 else metric
        # point → replica → step → value
        self._runs: dict[tuple[Any, ...], dict[int, dict[int, float]]] = defaultdict(dict)
        places = (values.index.get_level_values(name) for name in (*self.axes, "replica"))
        steps = values.index.get_level_values(sweep.step_axis) if self.steps else [0] * len(values)
        for *point, replica, step, value in zip(*places, steps, values, strict=True):
            self._runs[*point].setdefault(replica, {})[step] = value

    @property
    def name(self) -> str:
        """Of its last values, by the column's own name."""
        return self._at_the_end(f"|{self._column}|" if self._is_size else self._column)

    def label(self, is_last: bool = True) -> str:
        """The same in words, for a figure; or that of whole curves."""
        name = self._column.removeprefix(f"{FINAL}.")
        family, _, member = name.partition(".")
        words = name
        if family in _WORDS:
            words = f"{_WORDS[family]} {member}" if member else _WORDS[family].rpartition(" ")[0]
        if name != self._column:
            words = f"final {words}"
        return self._at_the_end(words) if is_last else words

    def key_label(self, key: str) -> str:
        """The user's own name for a key of ``[let]``, unless another axis has it."""
        name = key.removeprefix("let.")
        return key if name in self.sweep.axes else name

    def points(self, names: list[str]) -> list[dict[str, Any]]:
        combinations = product(*(self.axes[name] for name in names))
        return [dict(zip(names, values, strict=True)) for values in combinations]

    def has_runs(self, point: Mapping[str, Any], along: list[str]) -> bool:
        return any(self._runs_at({**point, **inner}) for inner in self.points(along))

    def curves(self, point: Mapping[str, Any]) -> tuple[Array, Array]:
        """The steps that all of a point's replicas measured, and (replica, time) values."""
        runs = self._runs_at(point)
        steps = sorted(set.intersection(*map(set, runs))) if runs else []
        values = [[run[step] for step in steps] for run in runs]
        return np.array(steps), np.reshape(values, (len(runs), len(steps)))

    def finals(self, point: Mapping[str, Any]) -> Array:
        """The last value of each replica that has one."""
        return np.array([run[max(run)] for run in self._runs_at(point)])

    def final(self, point: Mapping[str, Any]) -> float:
        return float(self.band(self.finals(point))[1])

    def measured_steps(self, point: Mapping[str, Any]) -> Array:
        """Those at which the cells of a point were measured, if they have curves."""
        return self.sweep.steps.get(self._place(point, self.sweep.swept), np.zeros(0))

    def lacking(self, point: Mapping[str, Any]) -> int:
        """How many of a point's cells failed, or are short."""
        place = self._place(point, self.sweep.swept)
        cells = (self.sweep.cells.get((*place, replica)) for replica in self._replicas)
        return sum(cell is not None and cell.status in (FAILED, SHORT) for cell in cells)

    def band(self, values: Array) -> tuple[Array, Array, Array]:
        """Low, middle and high over axis 0: quartiles, or the mean and its standard error.

        It is NaN if a replica diverged. An unfinished run counts towards a median.
        """
        if not len(values):
            values = np.full((1, *values.shape[1:]), np.nan)
        with np.errstate(invalid="ignore", over="ignore"):
            if self.uses_medians:
                low = np.quantile(values, 0.25, axis=0, method="lower")
                high = np.quantile(values, 0.75, axis=0, method="higher")
                return low, np.median(values, axis=0), high
            mean = values.mean(axis=0)
            error = values.std(axis=0) / np.sqrt(max(len(values) - 1, 1))
            return mean - error, mean, mean + error

    def _at_the_end(self, name: str) -> str:
        if len(self.steps) == 1:
            return f"{name} at step {self.steps[0]}"
        return f"final {name}" if self.steps else name

    def _place(self, point: Mapping[str, Any], names: Iterable[str]) -> tuple[Any, ...]:
        return tuple(point.get(name, self.axes[name][0]) for name in names)

    def _runs_at(self, point: Mapping[str, Any]) -> list[dict[int, float]]:
        return list(self._runs[self._place(point, self.axes)].values())


def _chosen(name: str, known: list[Any], wanted: Any) -> list[Any]:
    """The values of an axis that ``where`` asks for. A list is several, unless the axis has it."""
    wanted = plain(wanted)
    is_several = isinstance(wanted, list) and wanted and label(wanted) not in known
    rounded = {point_of(value): value for value in known}
    chosen = []
    for value in map(label, wanted if is_several else [wanted]):
        if point_of(value) not in rounded:
            raise ValueError(f"{name} is never {value!r}; its values are {known}")
        chosen.append(value if value in known else rounded[point_of(value)])
    return [value for value in known if value in chosen]


def _ignores_tests(metric: str, values: pd.Series) -> bool:
    """Whether the table only repeats it for each test, as it does a measurement or an overlap."""
    if metric in ("loss", "loss_se", "error") or not {"test", "step"} <= set(values.index.names):
        return False
    by_test = values.groupby(level=values.index.names.difference(["test"]), sort=False)
    has_all_tests = by_test.size().min() == len(values.index.unique("test"))
    return has_all_tests and by_test.nunique(dropna=False).max() == 1


def _values(sweep: SweepData, metric: str) -> tuple[pd.Series, dict[str, list[Any]]]:
    """The variable of that name, or else those with that prefix along a last axis; and the axes."""
    if metric in sweep.variables:
        values = sweep.series(metric)
        return values, {name: sweep.axes[name] for name in values.index.names}
    if metric == RECOVERY:
        raise ValueError(
            f"{RECOVERY} needs overlaps, and stop_at or a level (--level); "
            f"the sweep has {', '.join(sweep.variables)}"
        )
    names = [name for name in sweep.variables if name.startswith(f"{metric}.")]
    if metric == ONSET and not names:
        raise ValueError(
            f"{ONSET} needs tests that are the equivalents of order 0, 1, …, named "
            f"{', '.join(RUNGS[:5])}, with none left out"
        )
    members = {name.removeprefix(f"{metric}."): sweep.series(name) for name in names}
    layouts = {tuple(values.index.names) for values in members.values()}
    if len(layouts) != 1:
        one_of("metric", metric, sweep.variables)
    axes = {name: sweep.axes[name] for name in layouts.pop()}
    member_axis = unused_name(_MEMBER_AXES.get(metric, "of"), axes)
    return pd.concat(members, names=[member_axis]), axes | {member_axis: list(members)}
