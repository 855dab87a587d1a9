"""A sweep's folder as labelled arrays."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from hermfast._core.checks import number
from hermfast.experiments.sweeps.cell_tables import ROW, STATES, Block, unused_name
from hermfast.experiments.sweeps.folder import SweepFolder
from hermfast.io.files import PathLike
from hermfast.io.tidy import EVENT_COLUMNS, Tidy
from hermfast_kernels.types import Array

MISSING = "missing"
_MAX_VALUES = 1 << 30
_MAX_ARRAY_VALUES = 1 << 28  # of a measurement that is an array, which can be done without
_DROPPED_IF_SINGLE = ("panel", "trained_on", ROW)
_NO_LABEL = ""  # on an axis that only some of a function's cells have


class Variable(NamedTuple):
    dims: list[str]
    values: Array  # NaN where nothing was measured, but also after a divergence
    measured: Array  # which tells those two apart


class Cube(NamedTuple):
    swept: list[str]
    axes: dict[str, list[Any]]  # the swept keys, and then the experiment's own
    variables: dict[str, Variable]
    states: dict[str, Array]  # "status" and "problem", with the swept axes and "replica"
    planned: int = 0  # cells, which may lie outside these axes if none there has finished

    @property
    def step_axis(self) -> str:
        return unused_name("step", self.swept)


def read_cube(
    path: PathLike,
    level: float | None = None,
    reference: str | None = None,
    with_arrays: bool = False,
) -> Cube:
    folder = SweepFolder(path)
    manifest = folder.manifest()
    folder.check_faults(manifest, function=None, adding=False)
    swept = manifest.keys
    level = None if level is None else number("level", level, 0, 1)
    tables: list[Tidy] = []
    blocks: dict[str, list[Block]] = defaultdict(list)
    records = {}
    for cell in folder.tables(level, reference):
        place = *cell.point.values(), cell.replica
        if place in records:
            raise _ambiguous(path, swept)
        records[place] = cell.record._replace(result=None)
        tables += filter(None, [cell.curves(), cell.derived()])
        for block in cell.arrays() if with_arrays else ():
            blocks[block.name].append(block)
    if not tables:
        raise ValueError(f"{path} holds no finished cell yet")

    holders: dict[str, list[Tidy]] = defaultdict(list)
    for table in tables:
        for name in table.columns:
            if name not in (*table.keys, *STATES):
                holders[name].append(table)
    layout = _Layout(path, swept, tables, holders.values())
    variables: dict[str, Variable] = {}
    for name, its_tables in holders.items():
        columns = [Block(name, table, _numbers(name, table)) for table in its_tables]
        variables[unused_name(name, [*layout.axes, *variables])] = layout.filled(columns)
    for name, its_blocks in blocks.items():
        if variable := layout.filled_with_arrays(its_blocks):
            variables[unused_name(name, [*layout.axes, *variables, *STATES])] = variable

    outer = [*swept, "replica"]
    shape = [len(layout.axes[name]) for name in outer]
    states = {"status": np.full(shape, MISSING, object), "problem": np.full(shape, "", object)}
    for place, record in records.items():
        index = tuple(layout.places[name][value] for name, value in zip(outer, place, strict=True))
        states["status"][index] = record.status
        states["problem"][index] = record.problem
    return Cube(swept, layout.axes, variables, states, manifest.planned)


def _numbers(name: str, table: Tidy) -> Array:
    column = table.columns[name]
    return np.where(column < 0, np.nan, column) if name in EVENT_COLUMNS else column


def _ambiguous(path: PathLike, keys: list[str]) -> ValueError:
    return ValueError(
        f"{path} holds different results that {keys} do not tell apart; "
        "read its cells one by one, with load"
    )


class _Layout:
    """The axes of all tables, and where each line goes on them."""

    def __init__(
        self, path: PathLike, swept: list[str], tables: list[Tidy], groups: Iterable[list[Tidy]]
    ) -> None:
        """Each of ``groups`` holds the tables that share a variable."""
        self._path = path
        fullest_first = sorted((table.keys for table in tables), key=len, reverse=True)
        names = dict.fromkeys(name for keys in fullest_first for name in keys)
        self.axes = {
            name: _axis([table.columns[name] for table in tables if name in table.keys])
            for name in names
        }
        for group in groups:
            key_sets = {frozenset(table.keys) for table in group}
            for name in frozenset.union(*key_sets) - frozenset.intersection(*key_sets):
                if _NO_LABEL not in self.axes[name]:
                    self.axes[name].append(_NO_LABEL)
        for name in _DROPPED_IF_SINGLE:
            own_name = unused_name(name, swept)
            if len(self.axes.get(own_name, [])) == 1:
                del self.axes[own_name]
        self.places = {
            name: {value: i for i, value in enumerate(axis)} for name, axis in self.axes.items()
        }
        self._indices: dict[tuple[Any, ...], tuple[Array, ...]] = {}

    def filled(self, columns: list[Block]) -> Variable:
        dims = self._dims(columns)
        shape = [len(self.axes[name]) for name in dims]
        if math.prod(shape) > _MAX_VALUES:
            sizes = dict(zip(dims, shape, strict=True))
            raise ValueError(f"the axes {sizes} are too large to fill; read the CSV")
        variable = Variable(dims, np.full(shape, np.nan), np.zeros(shape, bool))
        for column in columns:
            key = id(column.lines), *dims  # a table's columns share their index
            if key not in self._indices:
                self._indices[key] = self._index(column.lines, dims)
            variable.values[self._indices[key]] = column.values
            variable.measured[self._indices[key]] = True
        return variable

    def filled_with_arrays(self, blocks: list[Block]) -> Variable | None:
        """With further axes, NAME_0 and so on, on which smaller arrays are padded with NaN."""
        name = blocks[0].name
        dims = self._dims(blocks)
        rank = max(block.values.ndim for block in blocks)
        arrays = [np.expand_dims(b.values, tuple(range(b.values.ndim, rank))) for b in blocks]
        sizes = np.max([array.shape[1:] for array in arrays], axis=0).tolist()
        shape = [*(len(self.axes[dim]) for dim in dims), *sizes]
        if math.prod(shape) > _MAX_ARRAY_VALUES:
            warnings.warn(
                f"{name} would have the shape {shape}, and is left out; read it from the cells",
                stacklevel=4,
            )
            return None
        inner = [unused_name(f"{name}_{i}", self.axes) for i in range(len(sizes))]
        variable = Variable([*dims, *inner], np.full(shape, np.nan), np.zeros(shape, bool))
        for block, array in zip(blocks, arrays, strict=True):
            index: Any = *self._index(block.lines, dims), *map(slice, array.shape[1:])
            variable.values[index] = array
            variable.measured[index] = True
        return variable

    def _dims(self, blocks: list[Block]) -> list[str]:
        used = {name for block in blocks for name in block.lines.keys}
        return [name for name in self.axes if name in used]

    def _index(self, table: Tidy, dims: list[str]) -> tuple[Array, ...]:
        count = len(table.columns["replica"])
        index = []
        for name in dims:
            labels = table.columns[name].tolist() if name in table.keys else [_NO_LABEL] * count
            if _NO_LABEL in labels[:1] and _NO_LABEL not in self.places[name]:
                raise _ambiguous(self._path, dims)
            index.append([self.places[name][label] for label in labels])
        if len(set(zip(*index, strict=True))) < count:
            raise _ambiguous(self._path, dims)
        return tuple(np.array(index, np.intp))


def _axis(columns: list[Array]) -> list[Any]:
    """Numbers in order, and anything else as it first came."""
    seen = list(dict.fromkeys(value for column in columns for value in column.tolist()))
    return seen if any(isinstance(value, str) for value in seen) else sorted(seen)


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
    cube = read_cube(path, level, reference, with_arrays=True)
    variables = {name: (v.dims, v.values) for name, v in cube.variables.items()}
    for name, array in cube.states.items():
        variables[name] = [*cube.swept, "replica"], array.astype(str)
    return xarray.Dataset(variables, cube.axes)
