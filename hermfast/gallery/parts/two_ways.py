"""The figure of training on clones and testing on real data, beside the reverse."""

from matplotlib.figure import Figure

from hermfast.plotting import figures
from hermfast.result import Result

REAL = "real"


def both_ways(result: Result) -> Figure:
    """Its rows are labelled by ``trained_on``, with the names of its tests."""
    figure, (left, right) = figures.panels(2, sharey=True)
    samples = result.samples[1:]
    real = result.select(trained_on=REAL)
    for i, name in enumerate(result.error):
        shade = "0.1" if name == REAL else figures.colour(i)
        figures.band(left, samples, result.select(trained_on=name).error[REAL][:, 1:], shade, name)
        figures.band(right, samples, real.error[name][:, 1:], shade)
    for axes, text in (
        (left, "(a) trained on each, tested on real data"),
        (right, "(b) trained on real data, tested on each"),
    ):
        axes.set(xscale="log", xlabel="training samples", ylim=(0, None))
        figures.title(axes, text)
    left.set_ylabel("test error")
    figures.legend(figure, 5)
    return figure
