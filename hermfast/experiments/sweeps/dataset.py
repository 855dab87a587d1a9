"""A sweep's folder as labelled arrays."""

from typing import Any, NamedTuple

import numpy as np

from hermfast.experiments.sweeps.folder import SweepFolder
from hermfast.io.files import PathLike
from hermfast.io.tidy import EVENT_COLUMNS
from hermfast_kernels.types import Array

_MAX_VALUES = 1 << 30


class Cube(NamedTuple):
    swept: list[str]
    axes: dict[str, list[Any]]  # the swept keys, and then the experiment's own
    values: dict[str, Array]  # each with every axis; NaN where nothing was measured
    states: dict[str, Array]  # "status" and "problem", with the swept axes and "replica"


def read_cube(path: PathLike) -> Cube:
    folder = SweepFolder(path)
    swept, tables = folder.manifest().keys, list(folder.tables())
    if not tables:
        raise ValueError(f"{path} holds no finished cell yet")
    names = max((table.keys for table in tables), key=len)
    axes = {name: _axis([t.columns[name] for t in tables if name in t.columns]) for name in names}
    idle = [name for name in ("panel", "trained_on") if len(axes.get(name, [])) == 1]
    axes = {name: axis for name, axis in axes.items() if name not in idle}
    places = {name: {value: i for i, value in enumerate(axis)} for name, axis in axes.items()}
    shape, outer = tuple(map(len, axes.values())), [*swept, "replica"]
    if np.prod(shape, dtype=float) > _MAX_VALUES:
        raise ValueError(
            f"the axes {dict(zip(axes, shape, strict=True))} are too large to fill; read the CSV"
        )
    values: dict[str, Array] = {}
    states = {
        name: np.full([len(axes[n]) for n in outer], fill, object)
        for name, fill in (("status", "missing"), ("problem", ""))
    }
    for table in tables:
        index = {
            name: [places[name][v] for v in table.columns[name].tolist()]
            for name in table.keys
            if name in axes
        }
        lines = set(zip(*index.values(), strict=True))
        is_taken = states["status"][tuple(index[n][0] for n in outer)] != "missing"
        if is_taken or len(lines) < len(index["replica"]):
            raise ValueError(
                f"{path} holds different results that {list(axes)} do not tell apart; "
                "read its cells one by one, with load"
            )
        for name, column in table.columns.items():
            if name in states:
                states[name][tuple(index[n][0] for n in outer)] = str(column[0])
            elif name not in table.keys:
                if name not in values:
                    values[name] = np.full(shape, np.nan)
                never = column < 0 if name in EVENT_COLUMNS else False
                values[name][tuple(index[n] for n in axes)] = np.where(never, np.nan, column)
    return Cube(swept, axes, values, states)


def _axis(columns: list[Array]) -> list[Any]:
    """Numbers in order, and anything else as it first came."""
    seen = list(dict.fromkeys(value for column in columns for value in column.tolist()))
    return seen if any(isinstance(value, str) for value in seen) else sorted(seen)


def load_sweep(path: PathLike) -> Any:
    """A sweep's folder as one ``xarray.Dataset``; this needs the ``sweep`` extra.

    Its dimensions are the swept keys, "replica", and the experiment's own, such as "step" and
    "test", with "panel" and "trained_on" if there are several.
    The variables are the CSV's other columns, with NaN where nothing was measured.
    "status" is "done", "diverged", "failed" or "missing". Use ``mean(skipna=False)``, or xarray
    will leave diverged replicas out of an average without a word.

    >>> loss = load_sweep("results/skewness").loss  # doctest: +SKIP
    >>> loss.isel(step=-1).mean("replica", skipna=False)  # doctest: +SKIP
    """
    try:
        import xarray
    except ImportError as error:
        raise ImportError("load_sweep needs xarray; run pip install xarray") from error
    swept, axes, values, states = read_cube(path)
    variables = {name: (list(axes), array) for name, array in values.items()}
    variables |= {name: ([*swept, "replica"], array.astype(str)) for name, array in states.items()}
    return xarray.Dataset(variables, axes)
