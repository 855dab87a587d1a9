"""A sweep's figures: curves, last values against a key, and heat maps."""

import math
import warnings
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from hermfast._core.checks import as_list, flag, one_of
from hermfast.experiments.sweeps import scaling
from hermfast.experiments.sweeps.dataset import SweepData
from hermfast.experiments.sweeps.grid import describe
from hermfast.experiments.sweeps.selection import Selection, default_metric, status_note
from hermfast.io.files import PathLike
from hermfast.learners.sphere.recovery import PowerLaw
from hermfast.plotting import figures
from hermfast.plotting.figures import LINE_STYLES, is_wide
from hermfast_kernels.types import Array

_MAX_PANELS = 24
_MAX_TICKS = 10
_MAX_NUMBERS = 100  # written on a heat map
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
    """A figure of a sweep's folder, as ``hermfast plot`` draws it. It is pyplot's, as in ``plot``.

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
    drawing = draw(path, metric, against, where, fit, logx, logy, heatmap, level, reference)
    return figures.added_to_pyplot(drawing.figure)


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
    sweep = SweepData(path, level, reference)
    if metric is None:
        wants_time = flag("fit", fit) or level is not None
        metric = scaling.default_time(sweep) if wants_time else default_metric(sweep)
    data = Selection(sweep, metric, where or {})
    if heatmap:
        if fit or against or logx is not None or logy is not None:
            raise ValueError("a heat map takes no --fit, --against, --logx or --logy")
        keys = None if heatmap is True else as_list(heatmap)
        return Drawing(_heat_map(data, keys), f"{metric}-heatmap", [])
    if len(data.steps) > 1 and against in (None, sweep.step_axis) and not fit:
        return Drawing(_curves(data, logx, logy), f"{metric}-curves", [])
    key = scaling.key_across(data, against)
    figure, fits = _against_key(data, key, fit, logx, logy)
    name = f"{metric}-curves" if against is None else f"{metric}-against-{key}"
    return Drawing(figure, f"{name}-fit" if fit else name, fits)


def _panels_for(
    data: Selection, used: list[str]
) -> tuple[Figure, list[tuple[Axes, dict[str, Any]]]]:
    """One for each point of the axes that are not ``used`` within a panel."""
    rest = [name for name in data.varying if name not in used]
    points = [point for point in data.points(rest) if data.has_runs(point, used)]
    note = status_note(data.sweep)
    if not points:
        raise ValueError(f"no cell has {data.metric} there. {note}".strip())
    if len(points) > _MAX_PANELS:
        raise ValueError(
            f"that would be {len(points)} panels; fix some of {rest} with --where KEY=VALUE"
        )
    titles = ["\n".join(f"{data.key_label(k)}: {v}" for k, v in each.items()) for each in points]
    figure, (grid,) = figures.titled_panels(titles)
    figure.set_figheight(figure.get_figheight() + 0.5)  # for the longer labels, and the note
    if note:
        figure.suptitle(note, color="firebrick", fontsize=9)
    return figure, list(zip(grid, points, strict=True))


def _heat_map(data: Selection, keys: list[str] | None) -> Figure:
    """The last measurement over two keys: by default the grid's first two."""
    keys = data.swept[:2] if keys is None else [one_of("axis", key, data.axes) for key in keys]
    if len(set(keys)) != 2 or len(keys) != 2:
        raise ValueError(f"a heat map needs two keys with several values, got {keys}")
    figure, panels = _panels_for(data, keys)
    xs, ys = (data.axes[key] for key in keys)
    maps = np.array(
        [[data.final(panel | point) for point in data.points(keys)] for _, panel in panels]
    )
    finite = figures.finite(maps)
    limits = (finite.min(), finite.max()) if len(finite) else (0, 1)
    norm = LogNorm(*limits) if is_wide(maps) else Normalize(*limits)
    colours = colormaps["viridis"].with_extremes(bad="0.85")
    for (axes, _), values in zip(panels, maps.reshape(-1, len(xs), len(ys)), strict=True):
        image = axes.imshow(values.T, colours, norm, aspect="auto", origin="lower")
        for axis, key, ticks in (axes.xaxis, keys[0], xs), (axes.yaxis, keys[1], ys):
            shown = range(0, len(ticks), math.ceil(len(ticks) / _MAX_TICKS))
            figures.named_ticks(axis, shown, [ticks[i] for i in shown])
            figures.axis_label(axis, data.key_label(key))
        axes.grid(False)
        if values.size <= _MAX_NUMBERS:
            _write_numbers(axes, values, norm)
    bar = figure.colorbar(image, ax=[axes for axes, _ in panels])
    figures.axis_label(bar.ax.yaxis, data.label())
    return figure


def _write_numbers(axes: Axes, values: Array, norm: Normalize) -> None:
    digits = 2 if is_wide(values, 3) else 3  # so that close values differ
    for (i, j), value in np.ndenumerate(values):
        is_dark = np.isfinite(value) and norm(value) < 0.6
        text = "never" if value == np.inf else f"{value:.{digits}g}"
        axes.text(i, j, text, ha="center", va="center", fontsize=7, color="w" if is_dark else "k")


def _curves(data: Selection, logx: bool | None, logy: bool | None) -> Figure:
    """A line for each point of the grid, against the step. It is blank after a divergence."""
    figure, panels = _panels_for(data, data.swept)
    lines = _lines(data, data.swept)
    middles = []
    for (axes, panel), (point, look) in product(panels, lines):
        steps, values = data.curves(panel | point)
        shown = steps >= (0 if logx is False else 1)
        low, middle, high = data.band(values[:, shown])
        figures.line(axes, steps[shown], middle, (low, high), **look)
        axes.set_xscale("linear" if logx is False else "log")
        middles += middle.tolist()
    if _uses_log("logy", logy, middles, is_wide(middles)):
        figure.axes[0].set_yscale("log")
    _annotate(figure, data, "step", data.label(is_last=False), len(lines))
    return figure


def _against_key(
    data: Selection, key: str, fit: bool, logx: bool | None, logy: bool | None
) -> tuple[Figure, list[str]]:
    """Last values along a key, with a line for each value of the other swept keys; and the fits."""
    data.uses_medians |= fit  # to which the law is fitted
    others = [name for name in data.varying if name != key]
    line_keys = [name for name in data.swept if name != key] or others[-1:]
    figure, panels = _panels_for(data, [key, *line_keys])
    lines = _lines(data, line_keys)
    has_law = False
    fits = []
    for (axes, panel), (number, (point, look)) in product(panels, enumerate(lines)):
        curve = panel | point
        _draw_along(axes, data, key, curve, look, number)
        if fit and data.has_runs(curve, [key]):
            try:
                law = scaling.fitted_law(data, key, curve)
            except ValueError as error:
                fits.append(str(error))
                axes.plot([], [], linestyle="", label=_entry(data, curve, "no fit"))
            else:
                has_law = True
                fits.append(_draw_law(axes, data, key, curve, look["color"], law))
        axes.margins(x=0.08, y=0.2)
    if fit and not has_law:
        raise ValueError(fits[0])

    xs = data.axes[key] if scaling.are_numbers(data.axes[key]) else []
    ys = np.concatenate([data.finals(point) for point in data.points(data.varying)])
    middles = [data.final(point) for point in data.points(data.varying)]
    ratio = 3 if data.uses_medians else 20  # times often follow a power law
    if _uses_log("logx", logx, xs, fit or is_wide(xs, ratio)):
        for axes in figure.axes:
            axes.set_xscale("log")
            if len(xs) <= _MAX_TICKS:
                figures.only_ticks(axes.xaxis, xs)
    if _uses_log("logy", logy, ys, fit or is_wide(ys if data.uses_medians else middles, ratio)):
        figure.axes[0].set_yscale("log")
    _annotate(figure, data, data.key_label(key), data.label(), len(lines))
    return figure, fits


def _draw_along(
    axes: Axes, data: Selection, key: str, curve: dict[str, Any], look: dict[str, Any], number: int
) -> None:
    """One curve, with a dot for each replica, and marks for the replicas that have no number."""
    places = data.axes[key]
    if not scaling.are_numbers(places):
        places = list(range(len(places)))
        figures.named_ticks(axes.xaxis, places, data.axes[key])
    shade = look["color"]
    bands = []
    notes: dict[str, str] = {}
    for x, value in zip(places, data.axes[key], strict=True):
        values = data.finals(curve | {key: value})
        lacking = data.lacking(curve | {key: value})
        if not len(values) and not lacking:
            continue
        finite = figures.finite(values)
        low, middle, high = data.band(values)
        bands.append((x, low, middle, finite.max(initial=-np.inf) if high == np.inf else high))
        axes.scatter(np.full(len(finite), x), finite, s=5, color=shade, alpha=0.4, linewidths=0)
        counts = {
            "▲ never got there": np.isposinf(values).sum(),
            "✕ diverged, or NaN": np.isnan(values).sum(),
            "○ failed, or short": lacking,
        }
        marks = {note: f"{note[0]}{n}/{len(values) + lacking}" for note, n in counts.items() if n}
        notes |= marks
        if marks:
            place = (x, 1), (0, -_MARK_POINTS * number), ("data", "axes fraction"), "offset points"
            style: dict[str, Any] = {"ha": "center", "va": "top", "fontsize": 7, "color": shade}
            axes.annotate(" ".join(marks.values()), *place, **style)
    if bands:
        xs, low, middle, high = np.array(bands).T
        figures.line(axes, xs, middle, (low, high), marker="o", markersize=4, **look)
    for note in notes:
        axes.plot([], [], linestyle="", label=note)


def _draw_law(
    axes: Axes, data: Selection, key: str, curve: dict[str, Any], shade: Any, law: PowerLaw
) -> str:
    """Returns the law in words."""
    fitted = [value for value in data.axes[key] if len(data.finals(curve | {key: value}))]
    xs = np.geomspace(min(fitted), max(fitted))
    error = "(no error from one replica)" if np.isnan(law.se) else f"± {law.se:.2f}"
    text = f"exponent {law.exponent:.2f} {error}"
    ys = law.prefactor * xs**law.exponent
    axes.plot(xs, ys, "--", color=shade, linewidth=1, label=_entry(data, curve, text))
    place = f"{describe(curve)}: " if curve else ""
    return f"{place}{text}; median {data.name} = {law.prefactor:.3g} * {key}^{law.exponent:.2f}"


def _lines(data: Selection, keys: list[str]) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Each point, and its line's style. Dashes tell the last key's values apart, if it has few."""
    points = data.points(keys)
    last_count = len(data.axes[keys[-1]]) if len(keys) > 1 else 1
    dashes = LINE_STYLES[: last_count if last_count <= len(LINE_STYLES) else 1]
    shades = colormaps["viridis"](np.linspace(0, 0.85, len(points) // len(dashes)))
    return [
        (point, {"color": shade, "linestyle": dash, "label": _entry(data, point)})
        for point, (shade, dash) in zip(points, product(shades, dashes), strict=True)
    ]


def _entry(data: Selection, point: dict[str, Any], note: str = "") -> str | None:
    """For the legend."""
    place = describe({data.key_label(key): value for key, value in point.items()})
    return figures.entry(": ".join(filter(None, [place, note])) or None)


def _annotate(figure: Figure, data: Selection, x: str, y: str, lines: int) -> None:
    """Label the axes, and add a legend unless there are too many lines."""
    spread = "median, quartiles" if data.uses_medians else "mean ± standard error"
    for axes in figure.axes:
        figures.axis_label(axes.xaxis, x)
        figures.axis_label(axes.yaxis, f"{y}\n{spread}")
    handles = figures.labelled(figure.axes)
    handles.sort(key=lambda handle: handle.get_linestyle() == "None")  # notes follow the curves
    if handles and lines <= figures.MAX_LEGEND:
        figures.fitted_legend(figure, handles)


def _uses_log(name: str, asked: bool | None, values: Any, suits: bool) -> bool:
    is_log = suits if asked is None else flag(name, asked)
    is_hidden = figures.finite(values) <= 0
    if is_log and is_hidden.all():
        raise ValueError(f"{name} needs positive numbers along that axis, and there are none")
    if is_log and is_hidden.any():
        problem = f"{name} hides the values that are not positive ({is_hidden.sum()})"
        warnings.warn(problem, stacklevel=5)
    return is_log
