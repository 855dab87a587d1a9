"""Learning curves as a figure: a panel per setting, the mean over replicas, and their range."""

import math
import re
import textwrap
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter

from hermfast._checks import one_of
from hermfast.experiments import figures, ladder
from hermfast.experiments.figures import colour, style
from hermfast.experiments.ladder import EQUIVALENT, NON_GAUSSIAN
from hermfast.result import Result
from hermfast_kernels.types import Array

_LINE_STYLES = ("-", "--", "-.", ":")
_NAMES = {NON_GAUSSIAN: "non-Gaussian data", EQUIVALENT: "Gaussian equivalent"}
_NAMES |= {rung: f"+ {rung}" for rung in ladder.RUNGS} | {"noise": "N(0, I)"}
_AXES = {"loss": "test loss", "error": "test error", "overlap": "|overlap|"}
_MAX_COLUMNS = 4


class _PlainLog(LogFormatter):
    """Labels the same minor ticks as Matplotlib, as 0.4 and not 4 × 10⁻¹."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def plot(result: Result, *, metric: str = "loss") -> Figure:
    """A Matplotlib figure of "loss", "error" or "overlap": the mean and range over replicas.

    A mean that includes a diverged replica stops there. Use the figure's ``savefig``.

    >>> import hermfast as hf
    >>> result = hf.train(hf.TwoLayerNet(2, 4), hf.Teacher(2, [[0, 1]]), steps=99, lr=0.01)
    >>> plot(result).axes[0].get_ylabel()
    'test loss'
    """
    if not isinstance(result, Result):
        raise TypeError(f"result must be a Result, got {type(result).__name__}")
    one_of("metric", metric, _AXES)
    if metric == "overlap":  # drawn as if each direction were a test
        if not result.directions:
            raise ValueError("the result has no overlaps, so nothing to plot")
        sizes = {name: np.abs(result.overlap[:, :, i]) for i, name in enumerate(result.directions)}
        unpaired = np.zeros((*result.overlap.shape, len(sizes)))
        result = replace(result, loss=sizes, loss_se=sizes, error=sizes, gap_se=unpaired)
    if not result.loss or not (result.samples > 0).any():
        raise ValueError("the result has no test measured after step 0, so nothing to plot")
    panels = list(_split(result, "panel"))
    if ladder.rungs(result) and "trained_on" in result.labels:  # too many curves to overlay
        panels = [
            (f"{title}\ntrained on {_NAMES.get(data, data)}", group)
            for title, panel in panels
            for data, group in _split(panel, "trained_on")
        ]
    columns = min(len(panels), _MAX_COLUMNS)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(max(5.5, 0.6 + 2.5 * columns), 0.7 + 2.5 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False)
    for axes, (title, panel) in zip(grid.flat, panels, strict=False):
        _draw_panel(axes, panel, metric)
        figures.title(axes, _typeset(title))
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    for axes in grid[:, 0]:
        axes.set_ylabel(_AXES[metric])
    handles = figures.labelled(figure)
    if ladder.rungs(result) and metric == "loss":
        handles.append(Line2D([], [], color="0.4", linestyle=":", label="below the rung before"))
    if (replicas := len(np.unique(result.replica))) > 1:
        label = f"range of {replicas} replicas"
        handles.append(Line2D([], [], color="0.85", linewidth=7, label=label))
    per_row = min(len(handles), max(2, columns)) if len(handles) <= 4 else max(1, columns - 1)
    if ladder.rungs(result):
        per_row = max(2, 2 * columns - 4)
    figures.legend(figure, per_row, handles)
    if metric == "loss" and result.diverged.any():
        _keep_scale(grid[0, 0], result)
    return figure


def _keep_scale(axes: Axes, result: Result) -> None:
    """Let a blow-up leave the frame instead of flattening every other curve."""
    losses = np.array(list(result.loss.values()))
    if len(finite := losses[np.isfinite(losses) & (losses > 0)]):
        axes.set_ylim(finite.min() / 1.5, min(1.5 * finite.max(), 100 * np.median(finite)))


def _typeset(title: str) -> str:
    """Write c2 as c₂, and wrap to a panel's width without splitting an equation."""
    digits = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
    title = re.sub(r"\bc\d+(?= =)", lambda match: match[0].translate(digits), title)
    lines = title.replace(" = ", "\xa0=\xa0").splitlines()
    return "\n".join(textwrap.fill(line, 31) for line in lines)


def _split(result: Result, label: str) -> Iterator[tuple[str, Result]]:
    if label not in result.labels:
        return iter([("", result)])
    return ((str(value), result.select(**{label: value})) for value in result.values(label))


def _values(result: Result, metric: str) -> dict[str, Array]:
    return result.error if metric == "error" else result.loss


def _draw_panel(axes: Axes, panel: Result, metric: str) -> None:
    shown = panel.samples > 0
    samples, groups = panel.samples[shown], list(_split(panel, "trained_on"))
    for g, (data, group) in enumerate(groups):
        for t, (test, all_curves) in enumerate(_values(group, metric).items()):
            curves, shade = all_curves[:, shown], colour(t)
            label = _NAMES.get(test, test)
            if test in _NAMES and (t == 0 or not ladder.rungs(group)):
                label = f"tested on {label}"
            if len(groups) > 1:
                label = f"trained on {_NAMES.get(data, data)}, {label}"
            axes.plot(
                samples,
                curves.mean(axis=0),
                color=shade,
                linestyle=_LINE_STYLES[g % len(_LINE_STYLES)],
                linewidth=2.2 if t == 0 else 1.2,  # so that equal curves both show
                marker="o" if len(samples) == 1 else None,
                label=label,
            )
            low, high = curves.min(axis=0), curves.max(axis=0)
            axes.fill_between(samples, low, high, color=shade, alpha=0.2, linewidth=0)
    _mark_events(axes, panel, groups[0][1] if metric == "loss" else None)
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
