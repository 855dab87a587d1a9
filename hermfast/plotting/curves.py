"""Learning curves as a figure: a panel per setting, the mean over replicas, and their range."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter

from hermfast import ladder
from hermfast._core.checks import one_of
from hermfast._core.text import printable
from hermfast.ladder import EQUIVALENT, NON_GAUSSIAN
from hermfast.plotting import figures
from hermfast.plotting.figures import colour, style
from hermfast.plotting.panels import typeset
from hermfast.result import Result, rows_of, training_tests, varying_labels
from hermfast_kernels.types import Array

_LINE_STYLES = ("-", "--", "-.", ":")
_NAMES = {NON_GAUSSIAN: "non-Gaussian data", EQUIVALENT: "Gaussian equivalent"}
_NAMES |= {rung: f"+ {rung}" for rung in ladder.RUNGS} | {"noise": "N(0, I)"}
_METRICS = ("loss", "error", "overlap")
_MAX_COLUMNS = 4
_MAX_LEGEND = 24
_LETTERS_PER_INCH = 15  # in a legend


class _PlainLog(LogFormatter):
    """Labels the same minor ticks as Matplotlib, as 0.4 and not 4 × 10⁻¹."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def plot(result: Result, *, metric: str = "loss") -> Figure:
    """A Matplotlib figure of "loss", "error" or "overlap": the mean and range over replicas.

    Rows that differ in any of ``result.labels`` get curves of their own. A mean that includes a
    diverged replica stops there. Use the figure's ``savefig``.

    >>> import hermfast as hf
    >>> result = hf.train(hf.TwoLayerNet(2, 4), hf.Teacher(2, [[0, 1]]), steps=99, lr=0.01)
    >>> plot(result).axes[0].get_ylabel()
    'test loss'
    """
    if not isinstance(result, Result):
        raise TypeError(f"result must be a Result, got {type(result).__name__}")
    one_of("metric", metric, _METRICS)
    if metric == "overlap":  # drawn as if each direction were a test
        if not result.directions:
            raise ValueError("the result has no overlaps, so nothing to plot")
        sizes = {name: np.abs(result.overlap[:, :, i]) for i, name in enumerate(result.directions)}
        unpaired = np.zeros((*result.overlap.shape, len(sizes)))
        result = replace(result, loss=sizes, loss_se=sizes, error=sizes, gap_se=unpaired)
    if not result.loss or not (result.samples > 0).any():
        raise ValueError("the result has no test measured after step 0, so nothing to plot")
    panels = list(_panels(result))
    columns = min(len(panels), _MAX_COLUMNS)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(max(5.5, 0.6 + 2.5 * columns), 0.7 + 2.5 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False)
    for axes, (title, panel) in zip(grid.flat, panels, strict=False):
        _draw_panel(axes, panel, metric)
        figures.title(axes, _wrapped(title))
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    for axes in grid[:, 0]:
        axes.set_ylabel(_quantity(result, metric))
    handles = figures.labelled(figure)
    if len(handles) > _MAX_LEGEND:
        rest = f"and {len(handles) - _MAX_LEGEND} more"
        handles[_MAX_LEGEND:] = [Line2D([], [], linestyle="none", label=rest)]
    if ladder.rungs(result) and metric == "loss":
        handles.append(Line2D([], [], color="0.4", linestyle=":", label="below the rung before"))
    counts = {len(group.replica) for _, panel in panels for _, group in _settings(panel)}
    if max(counts) > 1:
        label = f"range of {max(counts)} replicas" if len(counts) == 1 else "range of replicas"
        handles.append(Line2D([], [], color="0.85", linewidth=7, label=label))
    per_row = min(len(handles), max(2, columns)) if len(handles) <= 4 else max(1, columns - 1)
    if ladder.rungs(result):
        per_row = max(2, 2 * columns - 4)
    longest = max(len(handle.get_label()) for handle in handles)
    per_row = max(1, min(per_row, int(_LETTERS_PER_INCH * figure.get_figwidth() / (longest + 8))))
    figures.legend(figure, per_row, handles)
    extra_lines = max(0, math.ceil(len(handles) / per_row) - 2)
    figure.set_figheight(figure.get_figheight() + 0.19 * extra_lines)
    if metric == "loss" and result.diverged.any():
        _keep_scale(grid[0, 0], result)
    return figure


def _keep_scale(axes: Axes, result: Result) -> None:
    """Let a blow-up leave the frame instead of flattening every other curve."""
    losses = np.array(list(result.loss.values()))
    if len(finite := losses[np.isfinite(losses) & (losses > 0)]):
        axes.set_ylim(finite.min() / 1.5, min(1.5 * finite.max(), 100 * np.median(finite)))


def _wrapped(title: str) -> str:
    """To a panel's width, without splitting an equation."""
    lines = title.replace(" = ", "\xa0=\xa0").split("\n")
    return "\n".join(textwrap.fill(printable(line), 31) for line in lines)


def _panels(result: Result) -> Iterator[tuple[str, Result]]:
    """Each panel's title and rows."""
    document = result.settings.get("experiment")
    for panel, rows in _split(result, ["panel"] if "panel" in result.labels else []):
        title = str(panel.get("panel", ""))
        if document is not None:
            title = typeset(title, document)
        if not ladder.rungs(result) or not set(result.labels) - {"panel"}:
            yield title, rows
            continue
        # A ladder has too many curves to overlay its settings.
        for setting, group in _split(rows, [name for name in result.labels if name != "panel"]):
            yield f"{title}\n{_setting_text(setting)}".lstrip("\n"), group


def _settings(panel: Result) -> list[tuple[dict[str, Any], Result]]:
    """The different experiments in a panel, each with its replicas."""
    return list(_split(panel, varying_labels(panel)))


def _split(result: Result, labels: list[str]) -> Iterator[tuple[dict[str, Any], Result]]:
    columns = [result.labels[name].tolist() for name in labels]
    rows = [tuple(column[r] for column in columns) for r in range(len(result.replica))]
    for values in dict.fromkeys(rows):
        own = np.array([row == values for row in rows])
        yield dict(zip(labels, values, strict=True)), rows_of(result, own)


def _setting_text(setting: dict[str, Any]) -> str:
    terms = []
    for name, value in setting.items():
        if name == "trained_on":
            terms.append(f"trained on {_NAMES.get(value, value)}")
        elif str(value).startswith(f"{name} "):
            terms.append(value)
        elif isinstance(value, float):
            terms.append(f"{name}: {value:g}")
        else:
            terms.append(f"{name}: {value}")
    return ", ".join(terms)


def _on_training_rows(result: Result) -> set[str]:
    """Version 0.1.0 recorded none, but named the default test on a data set "train"."""
    return {*training_tests(result), "train"} & set(result.loss)


def _quantity(result: Result, metric: str) -> str:
    if metric == "overlap":
        return "|overlap|"
    seen = _on_training_rows(result)
    if not seen:
        return f"test {metric}"
    return f"training {metric}" if len(seen) == len(result.loss) else metric


def _test_text(result: Result, test: str) -> str:
    """Only the names that an experiment gave are spelt out; a user's stay as they are."""
    if test in training_tests(result) and test != "train":
        return "training rows" if len(result.loss) == 1 else f"{test} (training rows)"
    if test not in _NAMES or "experiment" not in result.settings:
        return test
    if ladder.rungs(result) and test != next(iter(result.loss)):
        return _NAMES[test]
    return f"tested on {_NAMES[test]}"


def _values(result: Result, metric: str) -> dict[str, Array]:
    return result.error if metric == "error" else result.loss


def _look(setting: int, settings: int, test: int, tests: int) -> tuple[str, str]:
    """A colour and a line style. Styles are few, so they go to whichever there are few of."""
    if tests == 1 or settings > len(_LINE_STYLES):
        many = settings > len(figures.COLOURS)
        shade = to_hex(colormaps["viridis"](0.85 * setting / settings)) if many else colour(setting)
        return shade, _LINE_STYLES[test % len(_LINE_STYLES)]
    return colour(test), _LINE_STYLES[setting]


def _draw_panel(axes: Axes, panel: Result, metric: str) -> None:
    shown = panel.samples > 0
    samples = panel.samples[shown]
    groups = _settings(panel)
    for g, (setting, group) in enumerate(groups):
        for t, (test, all_curves) in enumerate(_values(group, metric).items()):
            curves = all_curves[:, shown]
            shade, line_style = _look(g, len(groups), t, len(panel.loss))
            label = test if metric == "overlap" else _test_text(panel, test)
            if setting and list(panel.loss) == ["test"]:
                label = _setting_text(setting)
            elif setting:
                label = f"{_setting_text(setting)}, {label}"
            axes.plot(
                samples,
                curves.mean(axis=0),
                color=shade,
                linestyle=line_style,
                linewidth=2.2 if t == 0 else 1.2,  # so that equal curves both show
                marker="o" if len(samples) == 1 else None,
                label=figures.entry(label or " "),
            )
            low, high = curves.min(axis=0), curves.max(axis=0)
            axes.fill_between(samples, low, high, color=shade, alpha=0.2, linewidth=0)
    # A mark must belong to one setting: the only one, or the one beside its control.
    has_main = metric == "loss" and set(groups[0][0]) <= {"trained_on"}
    _mark_events(axes, panel, groups[0][1] if has_main else None)
    axes.set(xscale="log", xlabel="training samples")
    if any((curves[:, shown] > 0).any() for curves in _values(panel, metric).values()):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(_PlainLog())
    if len(samples) > 1:
        axes.set_xlim(samples[0], samples[-1])
    style(axes)


def _mark_events(axes: Axes, panel: Result, main: Result | None) -> None:
    if panel.diverged.any():
        note = (
            f"{panel.diverged.sum()} of {len(panel.replica)} runs diverged,\n"
            f"the first at step {panel.diverged_at[panel.diverged].min():,}"
        )
        axes.text(
            0.06,
            0.08,
            note,
            transform=axes.transAxes,
            color="firebrick",
            fontsize=9,
            backgroundcolor="white",
        )
    elif main is not None and len(set(main.replica)) == len(main.replica):
        for step, shade, label in _partings(main):
            for samples in main.samples[main.steps == step]:
                axes.axvline(
                    max(samples, 1), color=shade, linestyle=":", linewidth=1.2, label=label
                )


def _partings(result: Result) -> Iterator[tuple[float, str, str]]:
    """Steps to mark, each with a colour and a label."""
    names = list(result.loss)
    if ladder.rungs(result):
        for rung, step in ladder.onsets(result):
            yield step, colour(names.index(rung)), "_onset"
    elif len(names) == 2:
        yield result.parting_step(names[0], names[1], pooled=True)[0], "0.4", "curves part"
