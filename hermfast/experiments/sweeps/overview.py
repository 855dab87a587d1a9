"""What ``hermfast info`` says of a sweep."""

from collections import defaultdict
from typing import Any

import numpy as np

from hermfast._core.text import aligned, step_text
from hermfast.experiments.sweeps.cell_tables import FINAL
from hermfast.experiments.sweeps.dataset import Cube, read_cube
from hermfast.experiments.sweeps.selection import Selection, default_metric, trouble
from hermfast.experiments.sweeps.times import is_time
from hermfast.io.files import PathLike
from hermfast.io.tidy import EVENT_COLUMNS

_LEFT_TO_THE_FILES = (f"{FINAL}.loss.", f"{FINAL}.error.")


def overview(path: PathLike, level: float | None = None, reference: str | None = None) -> str:
    """The main metric's last means, and then a table for each kind of time and of number."""
    cube = read_cube(path, level, reference)
    main = default_metric(cube)
    groups: dict[tuple[Any, ...], list[Selection]] = defaultdict(list)
    for name, variable in cube.variables.items():
        is_shown = name in (f"{FINAL}.{main}", *EVENT_COLUMNS) or name.startswith(
            _LEFT_TO_THE_FILES
        )
        if name == main or (cube.step_axis not in variable.dims and not is_shown):
            data = Selection(cube, name, {})
            family = name.partition(".")[0] if is_time(name) else ""
            groups[family, data.uses_medians, *variable.dims].append(data)
    tables = "\n\n".join(_table(cube, columns) for columns in groups.values())
    return f"{tables}\n{trouble(cube)}".rstrip()


def _table(cube: Cube, columns: list[Selection]) -> str:
    first = columns[0]
    average = f"{'median' if first.uses_medians else 'mean'} over replicas"
    lines = [
        [*map(str, point.values()), *(_entry(data, point) for data in columns)]
        for point in first.points(first.varying)
        if any(len(data.finals(point)) for data in columns)
    ]
    if len(columns) == 1:
        return aligned([[*first.varying, f"{first.name}, {average}"], *lines])
    family = first.metric.partition(".")[0]
    if is_time(family) and family not in cube.variables:
        names = [data.name.removeprefix(f"{family}.") for data in columns]
        return f"{family}, {average}\n{aligned([[*first.varying, *names], *lines])}"
    names = [data.name for data in columns]
    return f"{average.capitalize()}\n{aligned([[*first.varying, *names], *lines])}"


def _entry(data: Selection, point: dict[str, Any]) -> Any:
    values = data.finals(point)
    if not len(values):
        return "-"
    middle = data.final(point)
    if not data.uses_medians:
        return middle
    unknown = np.isnan(values).sum()
    if unknown:
        return f"{unknown} of {len(values)} {'diverged' if data.any_diverged else 'NaN'}"
    text = f"{middle:.3g}" if middle < 100 else step_text(middle)
    unfinished = np.isposinf(values).sum()
    return f"{text} ({unfinished} of {len(values)} never)" if 0 < unfinished < len(values) else text
