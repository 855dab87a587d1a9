"""A sweep's folder as labelled arrays."""

import math
import warnings
from collections import defaultdict
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hermfast._core.checks import number
from hermfast.experiments.sweeps.cell_tables import ROW, STATES, Record, unused_name
from hermfast.experiments.sweeps.folder import SweepFolder
from hermfast.io.files import PathLike
from hermfast.io.frames import event_steps
from hermfast.io.tidy import EVENT_COLUMNS, Tidy
from hermfast_kernels.types import Array

MISSING = "missing"
_MAX_VALUES = 1 << 30
_MAX_ARRAY_VALUES = 1 << 28  # of a measurement that is an array, which can be left out
_DROPPED_IF_SINGLE = ("panel", "trained_on", ROW)
_NO_LABEL = ""  # on an axis that only some of a function's cells have


class Column(NamedTuple):
    """One cell's part of a variable."""

    table: Tidy
    values: Array  # (line, ...)

    def labels(self, axis: str) -> list[Any]:
        if axis in self.table.keys:
            return self.table.columns[axis].tolist()
        return [_NO_LABEL] * len(self.values)


class SweepData:
    """All cells of a folder. A variable has lines only where it was measured."""

    def __init__(
        self, path: PathLike, level: float | None, reference: str | None, with_arrays: bool = False
    ) -> None:
        folder = SweepFolder(path)
        manifest = folder.manifest()
        folder.check_faults(manifest, function=None, adding=False)
        level = None if level is None else number("level", level, 0, 1)
        self._path = path
        self.swept = manifest.keys
        self.planned = manifest.planned  # cells, some of which may have no file yet
        self.step_axis = unused_name("step", self.swept)
        self.cells: dict[tuple[Any, ...], Record] = {}  # by swept values and replica
        self.steps: dict[tuple[Any, ...], Array] = {}  # that all replicas of a point measured
        tables: list[Tidy] = []
        for cell in folder.tables(level, reference):
            point = tuple(cell.point.values())
            if (*point, cell.replica) in self.cells:
                raise self._ambiguous(self.swept)
            self.cells[*point, cell.replica] = cell.record._replace(result=None)
            curves = cell.curves()
            tables += [curves, *cell.derived(), *(cell.arrays() if with_arrays else ())]
            if self.step_axis in curves.keys:
                steps = curves.columns[self.step_axis]
                self.steps[point] = np.intersect1d(self.steps.get(point, steps), steps)
        if not tables:
            raise ValueError(f"{path} holds no finished cell yet")
        self.axes = _axes(tables)
        self.variables: dict[str, list[Column]] = {}  # those that are numbers
        self.arrays: dict[str, list[Column]] = {}
        for (is_array, name), columns in sorted(_columns(tables).items(), key=lambda c: c[0][0]):
            name = unused_name(name, [*self.axes, *self.variables, *self.arrays])
            (self.arrays if is_array else self.variables)[name] = columns
            for axis in self.dims(columns):
                is_partial = any(axis not in column.table.keys for column in columns)
                if is_partial and _NO_LABEL not in self.axes[axis]:
                    self.axes[axis].append(_NO_LABEL)
        for name in (unused_name(name, self.swept) for name in _DROPPED_IF_SINGLE):
            if len(self.axes.get(name, [])) == 1:
                del self.axes[name]

    def dims(self, columns: list[Column]) -> list[str]:
        return [axis for axis in self.axes if any(axis in each.table.keys for each in columns)]

    def index(self, columns: list[Column]) -> pd.MultiIndex:
        """Where each line of a variable lies on the axes."""
        dims = self.dims(columns)
        levels = [_exact_index(self.axes[axis]) for axis in dims]
        labels = ([label for each in columns for label in each.labels(axis)] for axis in dims)
        codes = list(map(pd.Index.get_indexer, levels, map(_exact_index, labels)))
        index = pd.MultiIndex(levels, codes, names=dims)
        if index.has_duplicates:
            raise self._ambiguous(dims)
        return index

    def series(self, name: str) -> pd.Series:
        columns = self.variables[name]
        values = np.concatenate([column.values for column in columns], dtype=float)
        return pd.Series(values, self.index(columns))

    def _ambiguous(self, keys: list[str]) -> ValueError:
        return ValueError(
            f"{self._path} holds different results that {keys} do not tell apart; "
            "read its cells one by one, with load"
        )


def _exact_index(labels: list[Any]) -> pd.Index:
    """Left to itself, pandas would round a large integer that stands beside a fraction."""
    return pd.Index(labels, dtype=object)


def _columns(tables: list[Tidy]) -> dict[tuple[bool, str], list[Column]]:
    """By whether they hold arrays, and by name."""
    found = defaultdict(list)
    for table in tables:
        for name, values in table.columns.items():
            if name in EVENT_COLUMNS:
                values = event_steps(values)
            if name not in (*table.keys, *STATES):
                found[values.ndim > 1, name].append(Column(table, values))
    return found


def _axes(tables: list[Tidy]) -> dict[str, list[Any]]:
    """The swept keys, and then the experiment's own. Numbers are sorted, and text is not."""
    fullest_first = sorted((table.keys for table in tables), key=len, reverse=True)
    axes = {}
    for name in dict.fromkeys(name for keys in fullest_first for name in keys):
        columns = (table.columns[name].tolist() for table in tables if name in table.keys)
        seen = list(dict.fromkeys(value for column in columns for value in column))
        axes[name] = seen if any(isinstance(value, str) for value in seen) else sorted(seen)
    return axes


def _filled(data: SweepData, name: str, columns: list[Column]) -> tuple[list[str], Array] | None:
    """A variable's axes and values. Arrays add the axes NAME_0, …, and are padded with NaN."""
    index = data.index(columns)
    rank = max(column.values.ndim for column in columns)
    blocks = [np.expand_dims(c.values, tuple(range(c.values.ndim, rank))) for c in columns]
    sizes = np.max([block.shape for block in blocks], axis=0)[1:].tolist()
    shape = [*index.levshape, *sizes]
    if sizes and math.prod(shape) > _MAX_ARRAY_VALUES:
        problem = f"{name} would have the shape {shape}, and is left out; read it from the cells"
        warnings.warn(problem, stacklevel=3)
        return None
    if math.prod(shape) > _MAX_VALUES:
        raise ValueError(f"{name} would have the shape {shape}, which is too large; read the CSV")
    values = np.full(shape, np.nan)
    ends = np.cumsum([len(block) for block in blocks])
    for places, block in zip(np.hsplit(np.array(index.codes), ends), blocks, strict=False):
        values[*places, *map(slice, block.shape[1:])] = block
    return [*index.names, *(unused_name(f"{name}_{i}", data.axes) for i in range(rank - 1))], values


def load_sweep(path: PathLike, *, level: float | None = None, reference: str | None = None) -> Any:
    """A sweep's folder as one ``xarray.Dataset``; this needs the ``sweep`` extra.

    Its dimensions are the swept keys, "replica", and the experiment's own, such as "step" and
    "test", with "panel" and "trained_on" if there are several. The variables are the other
    columns of curves.csv and summary.csv, and the measurements that are arrays. They hold NaN
    where nothing was measured or a run diverged, and a time that never came is infinite.
    "status" is "done", "diverged", "failed", "short" or "missing". Use ``mean(skipna=False)``, or
    xarray will leave diverged replicas out of an average without a word.

    Args:
        level: the |overlap| that counts as recovery. By default the sweep's, or else ``stop_at``.
        reference: the test from which the others part. By default "non-gaussian" or "real", or
            else the first that is no rung of a ladder.

    >>> data = load_sweep("results/skewness")  # doctest: +SKIP
    >>> data["onset_time.skewness"].median("replica", skipna=False)  # doctest: +SKIP
    """
    try:
        import xarray
    except ImportError as error:
        raise ImportError("load_sweep needs xarray; run pip install xarray") from error
    data = SweepData(path, level, reference, with_arrays=True)
    variables = {}
    for name, columns in (data.variables | data.arrays).items():
        if variable := _filled(data, name, columns):
            variables[name] = variable
    dims = [*data.swept, "replica"]
    absent = Record({}, MISSING, "", None)
    cells = [data.cells.get(place, absent) for place in product(*(data.axes[d] for d in dims))]
    for name in STATES:
        states = [getattr(cell, name) for cell in cells]
        variables[name] = dims, np.reshape(states, [len(data.axes[axis]) for axis in dims])
    return xarray.Dataset(variables, data.axes)
