"""What a sweep's figures share: their panels, and the choice of scales."""

import math
import textwrap
import warnings
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hermfast._core.checks import flag
from hermfast.experiments.sweeps.selection import Selection
from hermfast.plotting import figures
from hermfast_kernels.types import Array

_MAX_PANELS = 24
MAX_TICKS = 10


def panels_for(
    data: Selection, used: list[str]
) -> tuple[Figure, list[tuple[Axes, dict[str, Any]]]]:
    """One for each point of the axes that are not ``used`` within a panel."""
    rest = [name for name in data.varying if name not in used]
    points = [
        point
        for point in data.points(rest)
        if any(len(data.finals(point | inner)) for inner in data.points(used))
    ]
    if not points:
        raise ValueError(f"no cell has {data.metric} there. {data.note}".strip())
    if len(points) > _MAX_PANELS:
        raise ValueError(
            f"that would be {len(points)} panels; fix some of {rest} with --where KEY=VALUE"
        )
    columns = min(len(points), 4)
    figure, grid = figures.panels(columns, math.ceil(len(points) / columns), sharey=True)
    for axes in grid[len(points) :]:
        axes.remove()
    for axes, point in zip(grid, points, strict=False):
        figures.title(axes, "\n".join(textwrap.fill(f"{k}: {v}", 38) for k, v in point.items()))
    if data.note:
        figure.suptitle(data.note, color="firebrick", fontsize=9)
    return figure, list(zip(grid, points, strict=False))


def finite_values(values: Any) -> Array:
    return np.asarray(values, float)[np.isfinite(values)]


def are_positive(values: Any) -> bool:
    return len(finite_values(values)) > 0 and bool(finite_values(values).min() > 0)


def is_wide(values: Any, ratio: float = 20) -> bool:
    """Whether a log scale suits."""
    return are_positive(values) and bool(
        finite_values(values).max() > ratio * finite_values(values).min()
    )


def uses_log(name: str, asked: bool | None, values: Any, suits: bool) -> bool:
    is_log = suits if asked is None else flag(name, asked)
    hidden = int((finite_values(values) <= 0).sum())
    if is_log and hidden == len(finite_values(values)):
        raise ValueError(f"{name} needs positive numbers along that axis, and there are none")
    if is_log and hidden:
        warnings.warn(f"{name} hides the values that are not positive ({hidden})", stacklevel=5)
    return is_log
