"""A sweep's curves and heat maps. A mean that includes a diverged replica is left blank."""

import math
import textwrap
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from hermfast._core.checks import one_of
from hermfast.experiments.sweeps.dataset import Cube
from hermfast.experiments.sweeps.grid import describe
from hermfast.experiments.sweeps.means import Means
from hermfast.plotting import figures
from hermfast_kernels.types import Array

_MAX_PANELS, _MAX_LEGEND, _MAX_NUMBERS = 24, 24, 100
_DASHES = ("-", "--", ":", "-.")


def _panels(data: Means, used: list[str]) -> tuple[Figure, list[tuple[Axes, dict[str, Any]]]]:
    rest = [
        name for name, axis in data.axes.items() if len(axis) > 1 and name not in (*used, "step")
    ]
    points = [
        point
        for point in data.points(rest)
        if any(len(data.at(point | own)[0]) for own in data.points(used))
    ]
    if not 0 < len(points) <= _MAX_PANELS:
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


def _wide(values: Any) -> bool:
    """Whether a log scale suits."""
    finite = np.asarray(values, float)[np.isfinite(values)]
    return bool(len(finite)) and finite.min() > 0 and finite.max() > 20 * finite.min()


def _looks(data: Means, keys: list[str]) -> list[dict[str, Any]]:
    """One for each point. Dashes tell the last key's values apart, if it has few."""
    count, last = len(data.points(keys)), len(data.axes[keys[-1]]) if len(keys) > 1 else 1
    dashes = _DASHES[: last if last <= len(_DASHES) else 1]
    shades = colormaps["viridis"](np.linspace(0, 0.85, count // len(dashes)))
    return [{"color": shade, "linestyle": dash} for shade, dash in product(shades, dashes)]


def _places(axes: Axes, values: list[Any]) -> Array:
    """Where a key's values go along x: numbers as they are, and words side by side."""
    if not any(isinstance(value, str) for value in values):
        return np.array(values)
    figures.named_ticks(axes.xaxis, range(len(values)), values)
    return np.arange(len(values))


def curves(cube: Cube, metric: str, where: Mapping[str, Any]) -> Figure:
    """A line for each point of the grid against the step; without steps, against the first key."""
    data = Means(cube, metric, where)
    timed = len(data.axes.get("step", [])) > 1
    if not timed and not data.swept:
        raise ValueError(
            "the sweep has neither steps nor a key with several values to plot against"
        )
    across, lines = (None, data.swept) if timed else (data.swept[0], data.swept[1:])
    (figure, panels), points = _panels(data, data.swept), data.points(lines)
    for (axes, panel), (point, look) in product(
        panels, zip(points, _looks(data, lines), strict=True)
    ):
        if across is None:
            x, y = data.at(panel | point)
            x, y = x[x > 0], y[x > 0]
        else:
            x = _places(axes, data.axes[across])
            y = np.array([data.final(panel | point | {across: v}) for v in data.axes[across]])
        axes.plot(x, y, marker=None if timed else "o", **look, label=describe(point) or None)
        figures.axis_label(axes.xaxis, across or "step")
        figures.axis_label(axes.yaxis, metric)
        if timed or (x.dtype.kind in "if" and _wide(x)):
            axes.set_xscale("log")
    if _wide(data.means):
        panels[0][0].set_yscale("log")
    if lines and len(points) <= _MAX_LEGEND:
        figures.legend(figure, max(1, min(len(panels), 4) * (2 if len(lines) == 1 else 1)))
        figure.set_figheight(figure.get_figheight() + 0.15 * len(points) / min(len(panels), 4))
    return figure


def heat_map(
    cube: Cube, metric: str, where: Mapping[str, Any], keys: list[str] | None = None
) -> Figure:
    """The last measurement over two keys: by default the grid's first two."""
    data = Means(cube, metric, where)
    keys = data.swept[:2] if keys is None else [one_of("axis", key, data.axes) for key in keys]
    if len(set(keys) - {"step"}) != 2 or len(keys) != 2:
        raise ValueError(f"a heat map needs two keys with several values, got {keys}")
    (figure, panels), (xs, ys) = _panels(data, keys), (data.axes[key] for key in keys)
    maps = np.array(
        [[data.final(panel | point) for point in data.points(keys)] for _, panel in panels]
    )
    finite = maps[np.isfinite(maps)]
    norm = (LogNorm if _wide(maps) else Normalize)(
        *((finite.min(), finite.max()) if len(finite) else (0, 1))
    )
    for (axes, _), values in zip(panels, maps.reshape(-1, len(xs), len(ys)), strict=True):
        image = axes.imshow(
            values.T,
            colormaps["viridis"].with_extremes(bad="0.85"),
            norm,
            aspect="auto",
            origin="lower",
        )
        for axis, key, ticks in (axes.xaxis, keys[0], xs), (axes.yaxis, keys[1], ys):
            shown = range(0, len(ticks), math.ceil(len(ticks) / 10))
            figures.named_ticks(axis, shown, [ticks[i] for i in shown])
            figures.axis_label(axis, key)
        axes.grid(False)
        for (i, j), value in np.ndenumerate(values) if values.size <= _MAX_NUMBERS else ():
            dark = np.isfinite(value) and norm(value) < 0.6
            axes.text(
                i,
                j,
                f"{value:.2g}",
                ha="center",
                va="center",
                fontsize=7,
                color="w" if dark else "k",
            )
    bar = figure.colorbar(image, ax=[axes for axes, _ in panels])
    figures.axis_label(bar.ax.yaxis, f"final {metric}" if "step" in data.axes else metric)
    return figure
