"""``plot``: lays out a result's curves, in a figure of their own or on the user's axes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hermfast import ladder
from hermfast._core.text import printable
from hermfast.plotting import figures
from hermfast.plotting.drawing import draw, limit_blow_up, use_log_scale, use_signed_scale
from hermfast.plotting.floors import with_floors
from hermfast.plotting.metrics import SCORES, chosen_metrics, curves_of, is_along, is_excess
from hermfast.plotting.names import Group, panel_groups, setting_groups
from hermfast.plotting.phases import is_theory
from hermfast.plotting.predictions import Prediction, Theory, checked_predictions
from hermfast.result import Result
from hermfast.theory.bayes_limit import Bayes
from hermfast.theory.linear_limit import BestLinear

_MAX_SIDE_LEGEND = 11  # what fits beside one row of panels


def plot(
    result: Result,
    *,
    metric: str | Sequence[str] | None = None,
    ax: Axes | Sequence[Axes] | None = None,
    label: str = "",
    theory: Theory | Mapping[str, Theory] | None = None,
    bayes: Bayes | Mapping[str, Bayes] | None = None,
    linear: BestLinear | Mapping[str, BestLinear] | None = None,
) -> Figure:
    """A Matplotlib figure of a result's curves: the mean and the range over replicas.

    Args:
        metric: "loss", "error", "overlap" or a name in ``result.measured``; or a list, for a row
            of panels each. By default the loss if there are tests, or else the overlaps, or else
            every measurement. An array has a line for each of up to 7 components, and otherwise
            their median and extremes. A measurement that is itself called loss is "measured.loss".
        ax: your own axes, to draw on. Give one for each metric, on which its panels are overlaid,
            or one for each metric and panel. Curves that are there already keep their colours.
        label: put before each curve's name, to tell apart the results on one pair of axes.
        theory: curves to draw over these, thin and dashed: another result, as from
            ``engine="ode"``; what ``hermfast.theory.ridge`` returns; your own (samples, values),
            each (points,), for the first metric; or name → any of those. The rows of ``result``
            itself that come from the ODE are drawn so too.
        bayes: what ``hermfast.theory.bayes`` returns, or test → that, to draw as a floor under the
            loss, the error and "loss_along".
        linear: likewise, what ``hermfast.theory.best_linear`` returns.

    The order parameters "R" and "Q" of up to 8 units have a line for each entry, with the units of
    each replica renumbered to match the others'. A loss other than the squared one is named on
    its axis.

    Rows that differ in any of ``result.labels`` get curves of their own. A mean that includes a
    diverged replica stops there. A new figure is pyplot's: a notebook or ``plt.show()`` shows it,
    and ``plt.close(figure)`` frees it.

    >>> import hermfast as hf
    >>> net, task = hf.TwoLayerNet(2, 4), hf.Teacher(2, [[0, 1]])
    >>> result = hf.train(net, task, steps=99, lr=0.01, callback=hf.measure.ipr)
    >>> [axes.get_ylabel() for axes in plot(result, metric=["loss", "mean_ipr"]).axes]
    ['test loss', 'mean_ipr']
    """
    if not isinstance(result, Result):
        raise TypeError(f"result must be a Result, got {type(result).__name__}")
    if not isinstance(label, str):
        raise TypeError(f"label must be a string, got {label!r}")
    metrics = chosen_metrics(result, metric)
    floors = {"bayes": bayes, "linear": linear}
    if given := {name: floor for name, floor in floors.items() if floor is not None}:
        if not any((name in SCORES and result.loss) or is_along(name) for name in metrics):
            raise ValueError(
                f'{next(iter(given))} is drawn under "loss" or "error", or under "loss_along", and '
                "metric has neither"
            )
        result = with_floors(result, given)
    predictions = checked_predictions(theory, result, metrics)
    if ax is None:
        return figures.added_to_pyplot(_new_figure(result, metrics, label, predictions))
    panels = panel_groups(result)
    grid = _checked_axes(ax, len(metrics), len(panels))
    for quantity, row in zip(metrics, grid, strict=True):
        if len(row) < len(panels):
            _draw_on_users_axes(row[0], result, quantity, panels, label, predictions)
            continue
        for axes, panel in zip(row, panels, strict=True):
            _draw_on_users_axes(axes, result, quantity, [Group("", panel.rows)], label, predictions)
            if panel.name:
                figures.title(axes, figures.wrapped(panel.name))
    return grid[0, 0].figure.figure  # the first may be a subfigure


def figure_of(result: Result, metric: str | Sequence[str] | None = None) -> Figure:
    """``plot`` for a figure that is only saved, which needs neither pyplot nor a display."""
    return _new_figure(result, chosen_metrics(result, metric))


def _new_figure(
    result: Result, metrics: list[str], label: str = "", theory: Sequence[Prediction] = ()
) -> Figure:
    panels = panel_groups(result)
    figure, blocks = figures.titled_panels([p.name for p in panels], len(metrics))
    legends = []
    for metric, block in zip(metrics, blocks, strict=True):
        curves = curves_of(result, metric)
        for axes, panel in zip(block, panels, strict=True):
            draw(axes, metric, [Group("", panel.rows)], label, theory)
            axes.margins(x=0)
            figures.axis_label(axes.yaxis, curves.axis_label)
        if curves.is_logarithmic():
            use_log_scale(block[0])
        elif is_excess(metric):
            use_signed_scale(block[0], curves.shown_values())
        if metric == "loss":
            limit_blow_up(block[0], result)
        legends.append(_legend_handles(block, result, metric, panels))
    if len(metrics) == 1:
        figures.fitted_legend(figure, legends[0])
    else:  # a colour means something else for each metric
        _legends_beside(figure, legends, [block[: figures.MAX_COLUMNS][-1] for block in blocks])
    return figure


def _legend_handles(
    block: list[Axes], result: Result, metric: str, panels: list[Group]
) -> list[Any]:
    """One for each label on these axes, then those that explain the marks and the bands."""
    handles = figures.labelled(block, figures.MAX_LEGEND)
    if ladder.rungs(result) and metric == "loss":
        handles.append(Line2D([], [], color="0.4", linestyle=":", label="below the rung before"))
    settings = [rows for panel in panels for _, rows in setting_groups(panel.rows)]
    with_bands = [rows for rows in settings if not is_theory(rows)] or settings
    counts = {len(rows.replica) for rows in with_bands}
    if max(counts) > 1:
        text = f"range of {max(counts)} replicas" if len(counts) == 1 else "range of replicas"
        handles.append(Line2D([], [], color="0.85", linewidth=7, label=text))
    return handles


def _legends_beside(figure: Figure, legends: list[list[Any]], row_ends: list[Axes]) -> None:
    widths = []
    for handles, axes in zip(legends, row_ends, strict=True):
        columns = math.ceil(len(handles) / _MAX_SIDE_LEGEND)
        widths.append(columns * figures.legend_inches(handles))
        place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": columns}
        figures.show_literally(axes.legend(handles=handles, frameon=False, fontsize=9, **place))
    figure.set_figwidth(figure.get_figwidth() + max(widths))


def _checked_axes(ax: Any, metrics: int, panels: int) -> Any:
    """As an array (metric, panel), or (metric, 1) if the panels are to be overlaid."""
    flat = np.array(ax, dtype=object).reshape(-1)
    if not all(isinstance(axes, Axes) for axes in flat):
        raise TypeError(f"ax must be Matplotlib axes, or a sequence of them, got {ax!r}")
    if len(flat) not in (metrics, metrics * panels):
        wanted = f"{metrics} axes, one for each metric"
        if panels > 1:
            wanted += f", or {metrics * panels}, one for each metric and panel"
        raise ValueError(f"ax must hold {wanted}; got {len(flat)}")
    return flat.reshape(metrics, -1)


def _draw_on_users_axes(
    axes: Axes,
    result: Result,
    metric: str,
    panels: list[Group],
    label: str,
    theory: list[Prediction],
) -> None:
    """What is there already stays in view, and in the legend."""
    was_empty = not axes.has_data()
    holds_negatives = axes.dataLim.ymin < 0
    old_labels = set(axes.get_legend_handles_labels()[1])
    for line in draw(axes, metric, panels, label, theory):
        line.set_label(_new_label(str(line.get_label()), old_labels))
    curves = curves_of(result, metric)
    if curves.is_logarithmic() and not holds_negatives:
        use_log_scale(axes)
    elif is_excess(metric):
        use_signed_scale(axes, curves.shown_values())
    elif axes.get_yscale() == "log" and (curves.shown_values() < 0).any():
        axes.set_yscale("linear")
    if was_empty and metric == "loss" and axes.get_autoscaley_on():
        limit_blow_up(axes, result)
    figures.axis_label(axes.yaxis, curves.axis_label)
    axes.legend(handles=figures.labelled([axes], figures.MAX_LEGEND), fontsize=9)


def _new_label(name: str, taken: set[str]) -> str:
    """Numbered if it is taken, and escaped, since the user's own labels may be mathematics."""
    name = printable(name).replace("$", r"\$")
    label = name
    number = 1
    while label in taken:
        number += 1
        label = f"{name} ({number})"
    return label
