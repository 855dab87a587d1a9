"""One cell's numbers, as lines of the sweep's tables."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from hermfast.experiments.experiment import table_of
from hermfast.experiments.sweeps.functions import is_call
from hermfast.experiments.sweeps.manifest import Manifest
from hermfast.experiments.sweeps.times import recovery_in_table, times_of
from hermfast.io.tidy import EVENT_COLUMNS, Tidy
from hermfast.plotting.panels import stable_name
from hermfast.result import Result
from hermfast_kernels.types import Array

STATES = ("status", "problem")
FINAL = "final"
ROW = "row"  # tells apart those rows of a function's Result that no label does


class Record(NamedTuple):
    """A cell's file, without its networks."""

    experiment: dict[str, Any]
    status: str
    problem: str
    result: Any


def unused_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name = f"run.{name}"
    return name


class CellTables:
    """Each table begins with the swept keys. A cell with no result has one line, of keys alone."""

    def __init__(
        self,
        record: Record,
        manifest: Manifest,
        level: float | None = None,
        reference: str | None = None,
    ) -> None:
        self.record = record
        self.replica = record.experiment["first_replica"]
        self.point = manifest.point_of(record.experiment)
        self._level = level
        self._reference = reference
        self._is_call = is_call(record.experiment)

    def curves(self) -> Tidy:
        """The experiment's own table."""
        return self._in_sweep(self._own_table())

    def summary(self) -> Tidy:
        """A line for each run, with its times and its last measurements."""
        return self._in_sweep(self._per_run() or self._own_table())

    def derived(self) -> list[Tidy]:
        """The summary, if it is more than the experiment's own table."""
        table = self._per_run()
        return [] if table is None else [self._in_sweep(table)]

    def arrays(self) -> Iterator[Tidy]:
        """The measurements that are not single numbers, in columns of shape (line, ...)."""
        result = self.record.result
        if isinstance(result, Result):
            rows, times = np.indices((len(result.replica), len(result.steps))).reshape(2, -1)
            keys = {name: column[rows] for name, column in self._row_keys(result).items()}
            keys["step"] = result.steps[times]
            for name, values in result.measured.items():
                if values.ndim > 2:
                    column = {unused_name(name, keys): values[rows, times]}
                    yield self._in_sweep(Tidy(list(keys), keys | column))
        elif self._is_call and result is not None:
            yield self._in_sweep(self._one_line({k: v for k, v in result.items() if np.ndim(v)}))

    def _own_table(self) -> Tidy:
        result = self.record.result
        if result is None:
            return self._one_line({})
        if not self._is_call:
            return table_of(result)
        if not isinstance(result, Result):
            return self._one_line({k: v for k, v in result.items() if np.ndim(v) == 0})
        table = table_of(result)
        lines_per_row = len(table.columns["replica"]) // len(result.replica)
        keys = {k: np.repeat(v, lines_per_row) for k, v in self._row_keys(result).items()}
        others = {name: column for name, column in table.columns.items() if name not in keys}
        return Tidy(list(dict.fromkeys([*keys, *table.keys])), keys | others)

    def _one_line(self, numbers: dict[str, Any]) -> Tidy:
        columns = {"replica": np.array([self.replica])}
        for name, value in numbers.items():
            # Such names mean more than a number elsewhere.
            columns[unused_name(name, [*columns, *EVENT_COLUMNS])] = np.array([value])
        return Tidy(["replica"], columns)

    def _row_keys(self, result: Result) -> dict[str, Array]:
        """Every row is of this cell's replica, whatever a function did with its key."""
        keys = dict(result.labels)
        if self._is_call:
            seen: Counter[tuple[Any, ...]] = Counter()
            positions = []
            for row in range(len(result.replica)):
                labels = tuple(column[row] for column in result.labels.values())
                positions.append(seen[labels])
                seen[labels] += 1
            keys[unused_name(ROW, [*keys, *result.measured])] = np.array(positions)
        return keys | {"replica": np.full(len(result.replica), self.replica)}

    def _per_run(self) -> Tidy | None:
        """None if the experiment's own table has a line for each run already."""
        result = self.record.result
        if isinstance(result, Result):
            keys = self._row_keys(result)
            times = times_of(result, self._level, self._reference)
            times = {unused_name(name, result.measured): times[name] for name in times}
            return Tidy(list(keys), keys | times | _finals(result))
        table = self._own_table()
        if "step" not in table.keys:
            return None
        names = [name for name in table.keys if name != "step"]
        level = self.record.experiment.get("level") if self._level is None else self._level
        lines = []
        for _, run in table.groups(*names):
            line = {name: run.columns[name][0] for name in names}
            if level is not None and "diverged_at" in run.columns:
                line |= recovery_in_table(run.columns, level)
            for name, column in run.columns.items():
                if name not in (*table.keys, *EVENT_COLUMNS):
                    line[f"{FINAL}.{name}"] = column[-1]
            lines.append(line)
        return Tidy.of(names, lines)

    def _in_sweep(self, table: Tidy) -> Tidy:
        """With the swept keys and the states. A column with one of their names is renamed."""
        columns = dict(table.columns)
        if not self._is_call and "panel" in columns and any("coef" in key for key in self.point):
            # A panel is named for its coefficients, but must keep one name across the sweep.
            panels = columns["panel"].tolist()
            columns["panel"] = np.array([stable_name(p, self.record.experiment) for p in panels])
        ours = [*self.point, *STATES]
        names = {
            name: unused_name(name, [*ours, *columns]) if name in ours else name for name in columns
        }
        count = len(columns["replica"])
        point = {key: np.full(count, value, object) for key, value in self.point.items()}
        renamed = {names[name]: column for name, column in columns.items()}
        states = {name: np.full(count, getattr(self.record, name)) for name in STATES}
        return Tidy([*self.point, *(names[key] for key in table.keys)], point | renamed | states)


def _finals(result: Result) -> dict[str, Array]:
    if not len(result.steps):
        return {}
    curves = {f"loss.{test}": values for test, values in result.loss.items()}
    curves |= {f"error.{test}": values for test, values in result.error.items()}
    curves |= {f"overlap.{v}": result.overlap[:, :, i] for i, v in enumerate(result.directions)}
    for name, values in result.measured.items():
        if values.ndim == 2:
            curves[unused_name(name, curves)] = values
    return {f"{FINAL}.{name}": values[:, -1] for name, values in curves.items()}
