"""Drawing one metric on one pair of axes: means over replicas, their ranges, and events."""

from collections.abc import Sequence
from itertools import chain, cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter

from hermfast import ladder
from hermfast.plotting import figures
from hermfast.plotting.floors import Floor, floors_of
from hermfast.plotting.metrics import (
    SCORES,
    curves_of,
    directions_drawn,
    is_along,
    is_excess,
    mean_of,
    positions,
)
from hermfast.plotting.names import Group, joined, setting_groups
from hermfast.plotting.phases import is_theory, phases_of
from hermfast.plotting.predictions import Prediction, kept_predictions
from hermfast.result import Result, varying_labels
from hermfast_kernels.types import Array

_DASHES = ((4, 2), (8, 2), (4, 2, 1, 2), (2, 2))  # for predictions
_RAMPS = ("viridis", "plasma", "copper", "cool", "autumn")  # for more curves than colours
_RATIO = "n / d"
_WIDEST_GAP = 0.53  # decades between 0.6 and 2, in which Matplotlib would label only 1
_LEAST_DEPTH = 0.01  # of a negative excess that gets a decade of its own


class _PlainLog(LogFormatter):
    """Labels the same minor ticks as Matplotlib, as 0.4 and not 4 × 10⁻¹."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def draw(
    axes: Axes, metric: str, panels: list[Group], label: str = "", theory: Sequence[Prediction] = ()
) -> list[Line2D]:
    """Overlay the panels, in colours that the axes do not hold yet. Returns the new lines."""
    old_lines = list(axes.get_lines())
    settings = [
        Group(joined(label, panel.name, setting.name), setting.rows)
        for panel in panels
        for setting in setting_groups(panel.rows)
    ]
    simulations = [setting for setting in settings if not is_theory(setting.rows)]
    limits = [setting for setting in settings if is_theory(setting.rows)]
    if not simulations and not old_lines:  # with nothing to lie over, they get the colours
        simulations, limits = limits, []
    predictions = [Prediction.of(*setting, metric) for setting in limits]
    for given in chain(*(kept_predictions(panel.rows) for panel in panels), theory):
        if given.metric == metric:
            predictions.append(given._replace(name=joined(label, given.name)))
    colours = _draw_simulations(axes, metric, simulations, old_lines)
    _draw_predictions(axes, predictions)
    _draw_floors(axes, metric, simulations, colours)
    if is_excess(metric):
        axes.axhline(0, color="0.4", linewidth=0.8, zorder=1)
    results = [panel.rows for panel in panels]
    _mark_phases(axes, results[0], is_named=not old_lines)
    if any(result.diverged.any() for result in results):
        _note_divergence(axes, results)
    elif metric == "loss" and len(results) == 1 and simulations:
        # Beside another result's mark, only colour can say whose this one is.
        look = {
            "color": colours[0][0] if old_lines else "0.4",
            "label": joined(label, "curves part"),
        }
        _mark_partings(axes, results[0], colours[0], look)
    axes.set(xscale="log", xlabel="training samples" if results[0].samples.any() else "steps")
    _set_ratio_axis(axes, results[0].settings.get("features"), is_first=not old_lines)
    return [line for line in axes.get_lines() if line not in old_lines]


def _draw_simulations(
    axes: Axes, metric: str, settings: list[Group], old_lines: list[Line2D]
) -> list[list[str]]:
    """Returns the colour of each curve of each setting."""
    curves = [curves_of(rows, metric) for _, rows in settings]
    curve_count = max((len(each.by_name) for each in curves), default=0)
    # Line styles are few, so they go to whichever there are few of.
    is_coloured_by_setting = curve_count == 1 or len(settings) > len(figures.LINE_STYLES)
    palette = _palette(old_lines, len(settings) if is_coloured_by_setting else curve_count)
    colours: list[list[str]] = [[] for _ in settings]
    for s, (setting, rows) in enumerate(settings):
        x = positions(rows)[curves[s].is_shown]
        for c, (name, values) in enumerate(curves[s].by_name):
            colour_index, style_index = (s, c) if is_coloured_by_setting else (c, s)
            colours[s].append(palette[colour_index])
            is_implied = setting and name == curves[s].implied_name
            label = figures.entry(joined(setting, "" if is_implied else name) or " ")
            look: dict[str, Any] = {
                "color": palette[colour_index],
                "linestyle": figures.LINE_STYLES[style_index % len(figures.LINE_STYLES)],
                "linewidth": 2.2 if c == 0 else 1.2,  # so that equal curves both show
            }
            for i, line in enumerate(curves[s].lines(values)):
                extremes = line.min(axis=0), line.max(axis=0)
                figures.line(axes, x, mean_of(line), extremes, label=None if i else label, **look)
    return colours


def _draw_predictions(axes: Axes, predictions: list[Prediction]) -> None:
    """Thin and dark, over the simulation. Each name has its dashes, and one entry in the legend."""
    dashes = dict(zip(dict.fromkeys(each.name for each in predictions), cycle(_DASHES)))
    labels = {name: name if "theory" in name.lower() else joined("theory", name) for name in dashes}
    look: dict[str, Any] = {"color": figures.THEORY_COLOUR, "linewidth": 1, "zorder": 3}
    for name, _, samples, lines in predictions:
        for line in lines:
            label = figures.entry(labels.pop(name, None))
            figures.line(axes, samples, line, label=label, dashes=dashes[name], **look)


def _draw_floors(axes: Axes, metric: str, settings: list[Group], colours: list[list[str]]) -> None:
    """In the colour of the one curve that each lies under, or else in grey."""
    owners: dict[tuple[Floor, str, float], dict[str, Result]] = {}
    for (_, rows), shades in zip(settings, colours, strict=True):
        for floor in floors_of(rows):
            for curve, quantity, height in _heights(floor, rows, metric):
                owners.setdefault((floor, quantity, height), {})[shades[curve]] = rows
    for (floor, quantity, height), by_shade in owners.items():
        shade, rows = next(iter(by_shade.items()))
        steps = np.clip([floor.first_step, floor.last_step], rows.steps[rows.steps > 0][0], None)
        ends = np.interp(steps, rows.steps, positions(rows))
        is_named = floor.test is not None and len(rows.loss) > 1
        place = f" on {floor.test}" if is_named else ""
        shade = shade if len(by_shade) == 1 else "0.4"
        label = f"{floor.kind} {quantity}{place}"
        figures.floor(axes, ends, height, shade, label, is_linear=floor.kind != "Bayes")


def _heights(floor: Floor, rows: Result, metric: str) -> list[tuple[int, str, float]]:
    """For each curve that it lies under: its number, the quantity's name, and the floor's value."""
    if is_along(metric):
        along = dict(floor.along)
        drawn = enumerate(directions_drawn(rows, metric))
        return [(c, f"along {name}", along[name]) for c, name in drawn if name in along]
    if metric not in SCORES or (height := getattr(floor, metric)) is None:
        return []
    return [(c, metric, height) for c, test in enumerate(rows.loss) if floor.test in (test, None)]


def _set_ratio_axis(axes: Axes, width: int | None, *, is_first: bool) -> None:
    """For a minimiser, whose curves depend on the rows per feature; only while all share one."""
    name = f"{_RATIO}: {width}"
    for child in list(axes.child_axes):
        if (own := child.get_gid() or "").startswith(_RATIO) and own != name:
            child.remove()
    if is_first and width:
        both_ways: Any = (lambda n: n / width), (lambda ratio: ratio * width)
        top = axes.secondary_xaxis("top", functions=both_ways, gid=name)
        top.set_xlabel(_RATIO)
        top.set_ticks([size * 10.0**power for power in range(-6, 7) for size in (1, 3)])
        top.xaxis.set_major_formatter("{x:g}")
        top.xaxis.set_minor_formatter("")


def _mark_phases(axes: Axes, result: Result, *, is_named: bool) -> None:
    for sample in {phase.first_sample for phase in phases_of(result)} - {0}:
        label = "next phase" if is_named else None
        axes.axvline(sample, color="0.7", linewidth=1, zorder=1, label=label)


def use_log_scale(axes: Axes) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(_PlainLog(minor_thresholds=(1, _WIDEST_GAP)))


def use_signed_scale(axes: Axes, values: Array) -> None:
    """Linear around 0 and logarithmic beyond, so that a small negative excess shows."""
    known = figures.finite(values)
    if len(known) and known.min() < 0:
        depth = 10 ** np.ceil(np.log10(max(-known.min(), _LEAST_DEPTH)))
        axes.set_yscale("symlog", linthresh=depth)
        axes.update_datalim([(1, -depth)], updatex=False)  # so that a negative tick shows
        axes.autoscale_view()
        axes.yaxis.set_major_formatter("{x:g}")


def limit_blow_up(axes: Axes, result: Result) -> None:
    """Let a diverging loss leave the frame instead of flattening every other curve."""
    losses = np.array(list(result.loss.values()))
    finite = losses[np.isfinite(losses) & (losses > 0)]
    if result.diverged.any() and len(finite):
        top = min(1.5 * finite.max(), 100 * np.median(finite))
        axes.set_ylim(finite.min() / 1.5, top, auto=None)


def _palette(old_lines: list[Line2D], count: int) -> list[str]:
    taken = {to_hex(line.get_color()) for line in old_lines}
    unused = [shade for shade in figures.COLOURS if to_hex(shade) not in taken]
    if count <= len(unused):
        return unused
    ramps = [[to_hex(colormaps[name](0.85 * i / count)) for i in range(count)] for name in _RAMPS]
    return min(ramps, key=lambda ramp: len(taken.intersection(ramp)))


def _note_divergence(axes: Axes, results: list[Result]) -> None:
    diverged_at = np.concatenate([result.diverged_at for result in results])
    steps = diverged_at[diverged_at >= 0]
    note = f"{len(steps)} of {len(diverged_at)} runs diverged,\nthe first at step {steps.min():,}"
    height = 0.08 + 0.16 * len(axes.texts)  # above the note of an earlier call
    look: dict[str, Any] = {"color": "firebrick", "fontsize": 9, "backgroundcolor": "white"}
    axes.text(0.06, height, note, transform=axes.transAxes, **look)


def _mark_partings(axes: Axes, panel: Result, palette: list[str], look: dict[str, str]) -> None:
    # A mark must belong to one setting: the only one, or the one beside its control.
    main = setting_groups(panel)[0].rows
    if set(varying_labels(panel)) - {"trained_on"} or len(set(main.replica)) < len(main.replica):
        return
    tests = list(main.loss)
    if ladder.rungs(main):
        for rung, step in ladder.onsets(main):
            _mark(axes, main, step, color=palette[tests.index(rung)], label="_onset")
    elif len(tests) == 2:
        _mark(axes, main, main.parting_step(tests[0], tests[1], pooled=True)[0], **look)


def _mark(axes: Axes, result: Result, step: float, **look: Any) -> None:
    left_edge = result.samples[result.samples > 0].min()  # step 0 has no place on a log axis
    for samples in result.samples[result.steps == step]:  # none if the step is NaN
        axes.axvline(max(samples, left_edge), linestyle=":", linewidth=1.2, **look)
