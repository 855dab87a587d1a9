"""What ``hermfast info`` says of a sweep."""

from collections import defaultdict
from typing import Any

import numpy as np

from hermfast._core.text import aligned, step_text
from hermfast.experiments.sweeps.cell_tables import FINAL
from hermfast.experiments.sweeps.dataset import SweepData
from hermfast.experiments.sweeps.selection import Selection, default_metric, status_note
from hermfast.experiments.sweeps.times import is_time
from hermfast.experiments.sweeps.work import DIVERGED
from hermfast.io.files import PathLike
from hermfast.io.tidy import EVENT_COLUMNS

_LEFT_TO_THE_FILES = (f"{FINAL}.loss.", f"{FINAL}.error.")


def overview(path: PathLike, level: float | None, reference: str | None) -> str:
    """The main metric's last means, and then a table for each kind of time and of number."""
    data = SweepData(path, level, reference)
    main = default_metric(data)
    groups: dict[tuple[Any, ...], list[Selection]] = defaultdict(list)
    for name, columns in data.variables.items():
        dims = data.dims(columns)
        repeats_main = name == f"{FINAL}.{main}" or name.startswith(_LEFT_TO_THE_FILES)
        if name == main or not (data.step_axis in dims or repeats_main or name in EVENT_COLUMNS):
            selection = Selection(data, name, {})
            family = name.partition(".")[0] if is_time(name) else ""
            groups[family, selection.uses_medians, *dims].append(selection)
    tables = "\n\n".join(map(_table, groups.values()))
    return f"{tables}\n{status_note(data)}".rstrip()


def _table(columns: list[Selection]) -> str:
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
    if is_time(family) and family not in first.sweep.variables:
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
        any_diverged = any(cell.status == DIVERGED for cell in data.sweep.cells.values())
        return f"{unknown} of {len(values)} {'diverged' if any_diverged else 'NaN'}"
    text = f"{middle:.3g}" if middle < 100 else step_text(middle)
    unfinished = np.isposinf(values).sum()
    return f"{text} ({unfinished} of {len(values)} never)" if 0 < unfinished < len(values) else text
