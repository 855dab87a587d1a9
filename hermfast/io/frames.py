"""Handing numbers to pandas and xarray, which are imported only when asked for."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from hermfast.io.tidy import EVENT_COLUMNS, Tidy
from hermfast_kernels.types import Array

Variable: TypeAlias = tuple[tuple[str, ...], Array]  # the names of its axes, and its values


def data_frame(table: Tidy) -> Any:
    """A ``pandas.DataFrame``, in which an event that never came is missing."""
    import pandas

    frame = pandas.DataFrame(table.columns)
    for name in EVENT_COLUMNS:
        if name in frame:
            frame[name] = frame[name].astype("Int64").mask(frame[name] < 0)
    return frame


def dataset(variables: Mapping[str, Variable], coordinates: Mapping[str, Variable]) -> Any:
    """An ``xarray.Dataset`` of copies."""
    try:
        import xarray
    except ImportError as error:
        raise ImportError("to_xarray needs xarray; run pip install xarray") from error
    return xarray.Dataset(variables, coordinates).copy(deep=True)


def event_steps(steps: Array) -> Array:
    """As floats, with NaN in place of the −1 that means never."""
    return np.where(steps < 0, np.nan, steps)


def unused_name(name: str, prefix: str, taken: set[str]) -> str:
    """``name``, with ``prefix`` in front if it is taken. It is then added to ``taken``."""
    while name in taken:
        name = f"{prefix}.{name}"
    taken.add(name)
    return name
