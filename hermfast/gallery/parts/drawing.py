"""The lines and figures that several recipes draw."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hermfast import Result
from hermfast.plotting import figures
from hermfast_kernels.types import Array

REAL = "real"
INK = "0.15"


def curve(
    axes: Axes, rows: Result, values: Array, shade: str, label: str | None = None, **look: Any
) -> None:
    """Values, (replica, time), against the samples seen. Step 0 has no place on the log axis."""
    figures.band(axes, rows.samples[1:], values[:, 1:], shade, label, **look)
    axes.set(xscale="log", xlabel="training samples")


def dashed(axes: Axes, x: Any, y: Any, shade: str = INK, label: str | None = None) -> None:
    """A theory's curve, or a control's. With no points, it is only an entry in the legend."""
    axes.plot(x, y, "--", color=shade, linewidth=1, label=label)


def clone_errors(result: Result) -> Figure:
    """Training on clones and testing on real data, beside the reverse.

    The rows are labelled by ``trained_on``, with the names of the tests.
    """
    figure, (left, right) = figures.panels(2, sharey=True)
    real = result.select(trained_on=REAL)
    for i, name in enumerate(result.error):
        shade = "0.1" if name == REAL else figures.colour(i)
        curve(left, result, result.select(trained_on=name).error[REAL], shade, name)
        curve(right, result, real.error[name], shade)
    figures.title(left, "(a) trained on each, tested on real data")
    figures.title(right, "(b) trained on real data, tested on each")
    left.set(ylabel="test error", ylim=(0, None))
    figures.legend(figure, 5)
    return figure
