"""What all figures share: colours, panels, bands, picture sheets, and saving."""

import math
import textwrap
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from matplotlib import get_backend, rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from hermfast._core.checks import one_of
from hermfast._core.text import printable
from hermfast.io.files import atomic_writer
from hermfast.result import Result
from hermfast_kernels.types import Array

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
LINE_STYLES = ("-", "--", "-.", ":")
THEORY_COLOUR = "0.1"
FORMATS = ("png", "pdf", "svg")
MAX_LEGEND = 24
MAX_COLUMNS = 4
_PANEL_INCHES = 2.5
_LONGEST_TICK, _LONGEST_ENTRY = 30, 64  # characters in a line of a tick's label, and of a legend's
_LETTERS_PER_INCH = 15  # in a legend
_SHOWN = "\u200b"  # a space of no width


class _FigureShownOnce(Figure):
    def _repr_html_(self) -> Any:
        """A notebook shows a cell's value, and would then show every open figure again."""
        from matplotlib import pyplot

        if "inline" in get_backend():
            pyplot.close(self)
        return super()._repr_html_()


def added_to_pyplot(figure: Figure) -> Figure:
    """For a notebook and ``plt.show()``. It comes last, so that an error leaves no figure open."""
    if threading.current_thread() is not threading.main_thread():  # which alone may open a window
        return figure
    from matplotlib import pyplot

    return pyplot.figure(FigureClass=cast(Any, lambda **_: figure))  # it only calls the class


def finite(values: Any) -> Array:
    return np.asarray(values, float)[np.isfinite(values)]


def is_wide(values: Any, ratio: float = 20) -> bool:
    """Whether the finite values are positive and span this ratio, so that a log scale suits."""
    values = finite(values)
    is_positive = len(values) > 0 and bool(values.min() > 0)
    return is_positive and float(values.max()) > ratio * float(values.min())


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def style(axes: Axes) -> None:
    axes.grid(color="0.92", linewidth=0.6)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def panels(columns: int, rows: int = 1, **sharing: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(1 + 3.4 * columns, 0.8 + 2.7 * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for axes in grid:
        style(axes)
    return figure, grid


def titled_panels(titles: list[str], blocks: int = 1) -> tuple[Figure, list[list[Axes]]]:
    """Blocks under each other, each with a panel for each title and with one vertical scale."""
    columns = min(len(titles), MAX_COLUMNS)
    rows = blocks * math.ceil(len(titles) / columns)
    size = max(5.5, 0.6 + _PANEL_INCHES * columns), 0.7 + _PANEL_INCHES * rows
    figure = _FigureShownOnce(figsize=size, layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False).reshape(blocks, -1)
    for axes in grid[:, len(titles) :].flat:
        axes.remove()
    for block in grid:
        for i, (axes, text) in enumerate(zip(block, titles, strict=False)):
            style(axes)
            title(axes, wrapped(text))
            axes.sharey(block[0])
            axes.tick_params(which="both", labelleft=i % columns == 0)
            axes.yaxis.label.set_visible(i % columns == 0)
    return figure, grid[:, : len(titles)].tolist()


def wrapped(text: str) -> str:
    """To a panel's width, without splitting an equation."""
    lines = text.replace(" = ", "\xa0=\xa0").split("\n")
    return "\n".join(textwrap.fill(printable(line), 31) for line in lines)


def title(axes: Axes, text: str) -> None:
    axes.set_title(printable(text), fontsize=10, parse_math=False)


def axis_label(axis: Axis, text: str) -> None:
    axis.set_label_text(printable(text), parse_math=False)


def named_ticks(axis: Axis, places: Sequence[int], values: Sequence[Any]) -> None:
    texts = [f"{v:.4g}" if isinstance(v, float) else printable(str(v)) for v in values]
    if max(map(len, texts), default=0) > _LONGEST_TICK:  # as formulas are
        width = _LONGEST_TICK if axis is axis.axes.yaxis else max(60 // len(texts), 8)
        texts = [textwrap.fill(text, width) for text in texts]
        axis.set_tick_params(labelsize=7)
    axis.set_ticks(places, texts, parse_math=False)


def only_ticks(axis: Axis, values: Sequence[Any]) -> None:
    """At these few values, and nowhere between."""
    named_ticks(axis, values, values)
    axis.set_ticks([], minor=True)


def entry(label: str | None) -> str | None:
    """A label for ``legend`` that holds a user's name. Matplotlib hides one that starts with _."""
    return _SHOWN + label if label and label.startswith("_") else label


def line(axes: Axes, x: Array, y: Array, band: Sequence[Array] = (), **look: Any) -> None:
    """With a shaded ``band`` (low, high). A value without neighbours gets a dot."""
    is_known = np.pad(np.isfinite(y), 1)
    is_alone = is_known[1:-1] & ~is_known[:-2] & ~is_known[2:]
    dots = {"marker": "o", "markevery": is_alone.tolist()} if is_alone.any() else {}
    axes.plot(x, y, **(look if "marker" in look else look | dots))
    axes.update_datalim(np.column_stack([x, x]), updatey=False)  # even if every run diverged
    if band:
        axes.fill_between(x, band[0], band[1], color=look["color"], alpha=0.2, linewidth=0)


def band(
    axes: Axes, x: Array, curves: Array, shade: str, label: str | None = None, width: float = 1.5
) -> None:
    """The median of curves, (replica, time), between their quartiles."""
    low, middle, high = np.quantile(curves, [0.25, 0.5, 0.75], axis=0)
    line(axes, x, middle, (low, high), color=shade, linewidth=width, label=entry(label))


def medians(
    axes: Axes, x: Array, times: Array, caps: Array, shade: str, style: str, **look: Any
) -> None:
    """The median of times, (x, replica), with its 68% interval from order statistics.

    Infinity is a run that was unfinished at its cap, (x,).
    """
    spread = min(0.5, 0.5 / np.sqrt(times.shape[1]))
    low, middle, high = np.quantile(
        times, 0.5 + spread * np.array([-1, 0, 1]), axis=1, method="nearest"
    )
    axes.plot(x, middle, style, markersize=4, color=shade, **look)
    axes.vlines(x, np.minimum(low, caps), np.minimum(high, caps), color=shade)


def floor(
    axes: Axes, ends: Array, height: float, shade: str, label: str, *, is_linear: bool = False
) -> None:
    """A line that no curve can stay under, between two places on the horizontal axis."""
    look: dict[str, Any] = {"dashes": (6, 2), "linewidth": 0.9} if is_linear else {"dashes": (1, 1)}
    axes.plot(ends, [height] * 2, color=shade, label=entry(label), **look)


def overlap_bands(
    axes: Axes, result: Result, first_colour: int = 0, labels: list[str] | None = None
) -> None:
    """|overlap| with each direction, against the samples seen."""
    sizes = np.abs(result.overlap[:, 1:])
    for i, name in enumerate(labels or [f"overlap with {name}" for name in result.directions]):
        band(axes, result.samples[1:], sizes[:, :, i], colour(first_colour + i), name)
    axes.set(xscale="log", xlabel="training samples", ylim=(0, 1.02))


def legend(figure: Figure, columns: int = 4, handles: list[Any] | None = None) -> None:
    """One legend under the panels: of ``handles``, or else of every label once."""
    handles = labelled(figure.axes) if handles is None else handles
    place: dict[str, Any] = {"loc": "outside lower center", "ncols": columns}
    show_literally(figure.legend(handles=handles, frameon=False, fontsize=9, **place))


def fitted_legend(figure: Figure, handles: list[Any]) -> None:
    """Under the panels, in as many columns as fit, and in a figure made taller for it."""
    most_columns = max(1, int(figure.get_figwidth() / legend_inches(handles)))
    rows = math.ceil(len(handles) / most_columns)
    legend(figure, math.ceil(len(handles) / rows), handles)
    wrapped_lines = sum(len(handle.get_label()) // _LONGEST_ENTRY for handle in handles)
    figure.set_figheight(figure.get_figheight() + 0.19 * max(0, rows + wrapped_lines - 2))


def legend_inches(handles: list[Any]) -> float:
    """The width of one column."""
    longest = max(len(handle.get_label()) for handle in handles)
    return (min(longest, _LONGEST_ENTRY) + 10) / _LETTERS_PER_INCH


def show_literally(box: Legend) -> None:
    """Users' names are not mathematics."""
    for text in box.get_texts():
        label = printable(text.get_text().removeprefix(_SHOWN))
        if len(label) > _LONGEST_ENTRY:
            label = textwrap.fill(label, _LONGEST_ENTRY)
        text.set(text=label, parse_math=False)


def labelled(panels: Sequence[Axes], most: int | None = None) -> list[Any]:
    """One artist for each label on these axes. Those after ``most`` are only counted."""
    artists = (handle for axes in panels for handle in axes.get_legend_handles_labels()[0])
    handles = list({handle.get_label(): handle for handle in artists}.values())
    if most is None or len(handles) <= most:
        return handles
    rest = Line2D([], [], linestyle="none", label=f"and {len(handles) - most} more")
    return [*handles[:most], rest]


def filter_sheet(axes: Axes, filters: Array, columns: int = 8) -> None:
    """Show (count, height, width) filters in a grid, each on its own scale with zero as grey."""
    sizes = np.abs(filters).max(axis=(1, 2), keepdims=True)
    rows = math.ceil(len(filters) / columns)
    scaled = filters / np.where(sizes > 0, sizes, 1)
    gaps = (0, rows * columns - len(filters)), (1, 1), (1, 1)
    framed = np.pad(scaled, gaps, constant_values=np.nan)
    sheet = np.vstack([np.hstack(list(row)) for row in np.split(framed, rows)])
    axes.imshow(sheet, cmap="gray", vmin=-1, vmax=1, interpolation="nearest")
    axes.set_axis_off()


def write(figure: Figure, path: Path) -> None:
    """Save in the format that the name's ending gives."""
    kind = one_of("figure format", path.suffix[1:].lower(), FORMATS)
    with rc_context({"pdf.fonttype": 42}), atomic_writer(path) as file:  # journals refuse Type 3
        figure.savefig(file, format=kind, dpi=200)
