"""A sweep's figures. An average that includes a diverged replica is left blank."""

import math
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from hermfast._core.checks import as_list, flag, one_of
from hermfast.experiments.sweeps import scaling
from hermfast.experiments.sweeps.dataset import read_cube
from hermfast.experiments.sweeps.grid import describe
from hermfast.experiments.sweeps.selection import Selection, default_metric
from hermfast.io.files import PathLike
from hermfast.learners.sphere.recovery import PowerLaw
from hermfast.plotting import figures
from hermfast_kernels.types import Array

_MAX_PANELS = 24
_MAX_LEGEND = 24
_MAX_NUMBERS = 100  # written on a heat map
_MAX_TICKS = 10
_DASHES = ("-", "--", ":", "-.")
_MARK_POINTS = 9  # between the marks of two curves at the top of a panel


class Drawing(NamedTuple):
    figure: Figure
    name: str  # for its file
    fits: list[str]  # a line of text for each curve that was to be fitted


def plot_sweep(
    path: PathLike,
    metric: str | None = None,
    *,
    against: str | None = None,
    where: Mapping[str, Any] | None = None,
    fit: bool = False,
    logx: bool | None = None,
    logy: bool | None = None,
    heatmap: bool | Sequence[str] = False,
    level: float | None = None,
    reference: str | None = None,
) -> Figure:
    """A figure of a sweep's folder, as ``hermfast plot`` draws it.

    Times are medians between quartiles, and other numbers are means with their standard error.
    Runs that never got there, diverged or failed are counted at the top of the panel.

    Args:
        metric: any variable of ``load_sweep`` but an array, or a prefix such as "onset_time".
        against: the key along x, for a curve's last value. By default the step, or the first key.
        where: axis → a value, or a list of them.
        fit: draw each curve's power law, as from ``sweep_exponent``.
        logx, logy: force or forbid a log axis. By default one is used for a wide range.
        heatmap: instead, last values over two keys; True for the first two.
        level, reference: as in ``load_sweep``.

    >>> import tempfile, hermfast as hf
    >>> with tempfile.TemporaryDirectory() as out:
    ...     report = hf.sweep(lambda rng, d: {"time": d**3}, {"d": [2, 4]}, out=out, workers=1)
    ...     plot_sweep(out, "time", fit=True).axes[0].get_yscale()
    'log'
    """
    return draw(path, metric, against, where, fit, logx, logy, heatmap, level, reference).figure


def draw(
    path: PathLike,
    metric: str | None,
    against: str | None,
    where: Mapping[str, Any] | None,
    fit: bool,
    logx: bool | None,
    logy: bool | None,
    heatmap: bool | Sequence[str],
    level: float | None,
    reference: str | None,
) -> Drawing:
    cube = read_cube(path, level, reference)
    if metric is None:
        wants_time = flag("fit", fit) or level is not None
        metric = scaling.default_time(cube) if wants_time else default_metric(cube)
    data = Selection(cube, metric, where or {})
    if heatmap:
        if fit or against or logx is not None or logy is not None:
            raise ValueError("a heat map takes no --fit, --against, --logx or --logy")
        keys = None if heatmap is True else as_list(heatmap)
        return Drawing(heat_map(data, keys), f"{metric}-heatmap", [])
    if len(data.steps) > 1 and against in (None, cube.step_axis) and not fit:
        return Drawing(curves(data, logx, logy), f"{metric}-curves", [])
    key = scaling.key_across(data, against)
    figure, fits = against_key(data, key, fit, logx, logy)
    name = f"{metric}-curves" if against is None else f"{metric}-against-{key}"
    return Drawing(figure, f"{name}-fit" if fit else name, fits)


def curves(data: Selection, logx: bool | None = None, logy: bool | None = None) -> Figure:
    """A line for each point of the grid, against the step."""
    figure, panels = _panels(data, data.swept)
    points = data.points(data.swept)
    looks = _looks(data, data.swept)
    middles = []
    for (axes, panel), (point, look) in product(panels, zip(points, looks, strict=True)):
        steps, values = data.curves(panel | point)
        shown = steps >= (0 if logx is False else 1)
        low, middle, high = data.band(values[:, shown])
        axes.plot(steps[shown], middle, **look, label=figures.entry(describe(point) or None))
        axes.fill_between(steps[shown], low, high, color=look["color"], alpha=0.2, linewidth=0)
        axes.set_xscale("linear" if logx is False else "log")
        figures.axis_label(axes.xaxis, "step")
        figures.axis_label(axes.yaxis, f"{data.name.removeprefix('final ')}\n{_spread(data)}")
        middles += middle.tolist()
    if _is_log("logy", logy, middles, _wide(middles)):
        panels[0][0].set_yscale("log")
    if data.swept and len(points) <= _MAX_LEGEND:
        _legend(figure, len(panels), narrow=len(data.swept) == 1)
    return figure


def against_key(
    data: Selection, key: str, fit: bool, logx: bool | None, logy: bool | None
) -> tuple[Figure, list[str]]:
    """Last values along a key, with a line for each value of the other swept keys; and the fits."""
    data.uses_medians |= fit  # to which the law is fitted
    others = [name for name in data.varying if name != key]
    line_keys = [name for name in data.swept if name != key] or others[-1:]
    figure, panels = _panels(data, [key, *line_keys])
    points = data.points(line_keys)
    looks = _looks(data, line_keys)
    has_law = False
    fits = []
    for axes, panel in panels:
        for line, (point, look) in enumerate(zip(points, looks, strict=True)):
            _draw_along(axes, data, key, panel | point, look, describe(point), line)
            if fit and scaling.has_cells(data, key, panel | point):
                try:
                    law = scaling.fitted_law(data, key, panel | point)
                except ValueError as error:
                    fits.append(str(error))
                    continue
                has_law = True
                fits.append(_draw_law(axes, data, key, panel | point, look, law))
        figures.axis_label(axes.xaxis, key)
        figures.axis_label(axes.yaxis, f"{data.name}\n{_spread(data)}")
        axes.margins(x=0.08, y=0.2)
    if fit and not has_law:
        raise ValueError(fits[0])

    xs = data.axes[key] if scaling.are_numbers(data.axes[key]) else []
    ys = np.concatenate([data.finals(point) for point in data.points(data.varying)])
    is_power_law = data.uses_medians and _are_positive(xs) and _are_positive(ys)
    middles = [data.final(point) for point in data.points(data.varying)]
    if _is_log("logx", logx, xs, fit or _wide(xs) or (is_power_law and _wide(xs, 3))):
        for axes, _ in panels:
            axes.set_xscale("log")
            if len(xs) <= _MAX_TICKS:
                axes.set_xticks(xs, [f"{x:.4g}" for x in xs])
                axes.xaxis.set_minor_locator(ticker.NullLocator())
    if _is_log("logy", logy, ys, fit or _wide(middles) or (data.uses_medians and _wide(ys, 3))):
        panels[0][0].set_yscale("log")
    if len(points) <= _MAX_LEGEND and figures.labelled(figure):
        _legend(figure, len(panels), narrow=len(line_keys) == 1 and not fit)
    return figure, fits


def _draw_along(
    axes: Axes,
    data: Selection,
    key: str,
    curve: dict[str, Any],
    look: dict[str, Any],
    label: str,
    line: int,
) -> None:
    """One curve, with a dot for each replica, and marks for the replicas that have no number."""
    xs = _places(axes, data.axes[key])
    points = [curve | {key: value} for value in data.axes[key]]
    has_cells = [bool(len(data.finals(point)) or data.lacking(point)) for point in points]
    if not any(has_cells):
        return
    xs = xs[has_cells]
    points = [point for point, is_run in zip(points, has_cells, strict=True) if is_run]
    replicas = [data.finals(point) for point in points]
    low, middle, high = np.array([data.band(values) for values in replicas]).T
    shade = look["color"]
    axes.plot(xs, middle, marker="o", markersize=4, **look, label=figures.entry(label or None))
    highest = [values[np.isfinite(values)].max(initial=-np.inf) for values in replicas]
    high = np.where(np.isposinf(high), highest, high)  # the marks say that it goes on
    axes.fill_between(xs, low, high, color=shade, alpha=0.2, linewidth=0)
    axes.update_datalim(np.column_stack([xs, xs]), updatey=False)  # even where no run finished
    for x, point, values in zip(xs, points, replicas, strict=True):
        finite = values[np.isfinite(values)]
        axes.scatter(np.full(len(finite), x), finite, s=5, color=shade, alpha=0.4, linewidths=0)
        total = len(values) + data.lacking(point)
        counts = {
            ("▲", "never got there"): np.isposinf(values).sum(),
            ("✕", "diverged, or NaN"): np.isnan(values).sum(),
            ("○", "failed, or short"): data.lacking(point),
        }
        marks = [f"{sign}{count}/{total}" for (sign, _), count in counts.items() if count]
        if marks:
            place: dict[str, Any] = {
                "xycoords": ("data", "axes fraction"),
                "textcoords": "offset points",
            }
            style: dict[str, Any] = {"ha": "center", "va": "top", "fontsize": 7, "color": shade}
            axes.annotate(" ".join(marks), (x, 1), (0, -_MARK_POINTS * line), **place | style)
        for (sign, meaning), count in counts.items():
            if count:
                axes.plot([], [], linestyle="", label=f"{sign} {meaning}")


def _draw_law(
    axes: Axes,
    data: Selection,
    key: str,
    curve: dict[str, Any],
    look: dict[str, Any],
    law: PowerLaw,
) -> str:
    """Returns the law in words."""
    values = np.array(data.axes[key])
    fitted = values[[len(data.finals(curve | {key: value})) > 0 for value in data.axes[key]]]
    xs = np.geomspace(fitted.min(), fitted.max())
    place = f"{describe(curve)}: " if curve else ""
    label = f"{place}exponent {scaling.exponent_text(law)}"
    ys = law.prefactor * xs**law.exponent
    axes.plot(xs, ys, "--", color=look["color"], linewidth=1, label=figures.entry(label))
    return f"{label}; median {data.name} = {law.prefactor:.3g} * {key}^{law.exponent:.2f}"


def _panels(data: Selection, used: list[str]) -> tuple[Figure, list[tuple[Axes, dict[str, Any]]]]:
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


def _legend(figure: Figure, panels: int, narrow: bool) -> None:
    """Under the panels, in a figure made taller for it. ``narrow`` labels go two to a panel."""
    columns = min(panels, 4) * (2 if narrow else 1)
    figures.legend(figure, columns)
    rows = math.ceil(len(figures.labelled(figure)) / columns)
    figure.set_figheight(figure.get_figheight() + 0.2 * rows)


def _spread(data: Selection) -> str:
    return "median, quartiles" if data.uses_medians else "mean ± standard error"


def _finite(values: Any) -> Array:
    return np.asarray(values, float)[np.isfinite(values)]


def _are_positive(values: Any) -> bool:
    return len(_finite(values)) > 0 and bool(_finite(values).min() > 0)


def _wide(values: Any, ratio: float = 20) -> bool:
    """Whether a log scale suits."""
    return _are_positive(values) and bool(_finite(values).max() > ratio * _finite(values).min())


def _is_log(name: str, asked: bool | None, values: Any, suits: bool) -> bool:
    is_log = suits if asked is None else flag(name, asked)
    hidden = int((_finite(values) <= 0).sum())
    if is_log and hidden == len(_finite(values)):
        raise ValueError(f"{name} needs positive numbers along that axis, and there are none")
    if is_log and hidden:
        warnings.warn(f"{name} hides {hidden} values that are not positive", stacklevel=5)
    return is_log


def _looks(data: Selection, keys: list[str]) -> list[dict[str, Any]]:
    """One for each point. Dashes tell the last key's values apart, if it has few."""
    last_count = len(data.axes[keys[-1]]) if len(keys) > 1 else 1
    dashes = _DASHES[: last_count if last_count <= len(_DASHES) else 1]
    shades = colormaps["viridis"](np.linspace(0, 0.85, len(data.points(keys)) // len(dashes)))
    return [{"color": shade, "linestyle": dash} for shade, dash in product(shades, dashes)]


def _places(axes: Axes, values: list[Any]) -> Array:
    """Where a key's values go along x: numbers as they are, and words side by side."""
    if scaling.are_numbers(values):
        return np.array(values)
    figures.named_ticks(axes.xaxis, range(len(values)), values)
    return np.arange(len(values))


def heat_map(data: Selection, keys: list[str] | None = None) -> Figure:
    """The last measurement over two keys: by default the grid's first two."""
    keys = data.swept[:2] if keys is None else [one_of("axis", key, data.axes) for key in keys]
    if len(set(keys)) != 2 or len(keys) != 2:
        raise ValueError(f"a heat map needs two keys with several values, got {keys}")
    figure, panels = _panels(data, keys)
    xs, ys = (data.axes[key] for key in keys)
    maps = np.array(
        [[data.final(panel | point) for point in data.points(keys)] for _, panel in panels]
    )
    finite = _finite(maps)
    limits = (finite.min(), finite.max()) if len(finite) else (0, 1)
    norm = LogNorm(*limits) if _wide(maps) else Normalize(*limits)
    for (axes, _), values in zip(panels, maps.reshape(-1, len(xs), len(ys)), strict=True):
        image = axes.imshow(
            values.T,
            colormaps["viridis"].with_extremes(bad="0.85"),
            norm,
            aspect="auto",
            origin="lower",
        )
        for axis, key, ticks in (axes.xaxis, keys[0], xs), (axes.yaxis, keys[1], ys):
            shown = range(0, len(ticks), math.ceil(len(ticks) / _MAX_TICKS))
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
