"""A sweep's last values over two of its keys."""

import math

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from hermfast._core.checks import one_of
from hermfast.experiments.sweeps.plot_parts import MAX_TICKS, finite_values, is_wide, panels_for
from hermfast.experiments.sweeps.selection import Selection
from hermfast.plotting import figures
from hermfast_kernels.types import Array

_MAX_NUMBERS = 100  # written on a heat map


def heat_map(data: Selection, keys: list[str] | None = None) -> Figure:
    """The last measurement over two keys: by default the grid's first two."""
    keys = data.swept[:2] if keys is None else [one_of("axis", key, data.axes) for key in keys]
    if len(set(keys)) != 2 or len(keys) != 2:
        raise ValueError(f"a heat map needs two keys with several values, got {keys}")
    figure, panels = panels_for(data, keys)
    xs, ys = (data.axes[key] for key in keys)
    maps = np.array(
        [[data.final(panel | point) for point in data.points(keys)] for _, panel in panels]
    )
    finite = finite_values(maps)
    limits = (finite.min(), finite.max()) if len(finite) else (0, 1)
    norm = LogNorm(*limits) if is_wide(maps) else Normalize(*limits)
    for (axes, _), values in zip(panels, maps.reshape(-1, len(xs), len(ys)), strict=True):
        image = axes.imshow(
            values.T,
            colormaps["viridis"].with_extremes(bad="0.85"),
            norm,
            aspect="auto",
            origin="lower",
        )
        for axis, key, ticks in (axes.xaxis, keys[0], xs), (axes.yaxis, keys[1], ys):
            shown = range(0, len(ticks), math.ceil(len(ticks) / MAX_TICKS))
            figures.named_ticks(axis, shown, [ticks[i] for i in shown])
            figures.axis_label(axis, key)
        axes.grid(False)
        if values.size <= _MAX_NUMBERS:
            _write_numbers(axes, values, norm)
    bar = figure.colorbar(image, ax=[axes for axes, _ in panels])
    figures.axis_label(bar.ax.yaxis, data.name)
    return figure


def _write_numbers(axes: Axes, values: Array, norm: Normalize) -> None:
    for (i, j), value in np.ndenumerate(values):
        is_dark = np.isfinite(value) and norm(value) < 0.6
        text = "never" if value == np.inf else f"{value:.2g}"
        axes.text(i, j, text, ha="center", va="center", fontsize=7, color="w" if is_dark else "k")
