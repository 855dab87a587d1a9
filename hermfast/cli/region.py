"""A figure of the skewness and kurtosis that each degree reaches."""

import numpy as np
from matplotlib.figure import Figure

from hermfast.cumulants import kurtosis_range
from hermfast.plotting.figures import COLOURS

_DEGREES = (3, 4, 5, 7, 9)
_POINTS = 17


def draw(skewness: float, kurtosis: float) -> Figure:
    """The lowest kurtosis by degree near the Gaussian, degree 3's whole region, and the target."""
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    near, whole = figure.subplots(1, 2)
    sizes = np.linspace(0, 2, _POINTS)
    for degree, colour in zip(_DEGREES, COLOURS, strict=False):
        lowest = [kurtosis_range(size, degree=degree)[0] for size in sizes]
        near.plot(sizes, lowest, color=colour, label=f"degree {degree}")
    near.set(title="The lowest kurtosis of each degree", xlim=(0, 2), ylim=(-2.3, 6))

    # Denser toward the largest skewness, where the two edges meet.
    sizes = 6.4824 * np.sin(np.linspace(0, np.pi / 2, 2 * _POINTS))
    low, high = np.transpose([kurtosis_range(size) for size in sizes])
    whole.fill_between(sizes, low, high, color=COLOURS[0], alpha=0.35, linewidth=0)
    whole.set(title="All that degree 3 reaches", xlim=(0, max(7, 1.1 * abs(skewness))))
    whole.set_ylim(min(-6, kurtosis - 3), max(106, 1.05 * kurtosis))

    angles = np.linspace(0, np.pi / 2, 50)  # c1 = cos, √2 c2 = sin
    share = np.sin(angles) ** 2
    for axes in (near, whole):
        quadratic = np.sqrt(2 * share) * (3 - share), 12 * share * (2 - share)
        axes.plot(
            *quadratic, color="0.2", linestyle="--", linewidth=1, label="degree 2 (this line only)"
        )
        edge = np.linspace(*axes.get_xlim())
        floor = axes.get_ylim()[0]
        axes.fill_between(edge, floor, edge**2 - 2, color="0.88", label="no distribution")
        axes.plot(abs(skewness), kurtosis, "k*", markersize=10, label="target")
        axes.set(xlabel="|skewness|", ylabel="excess kurtosis")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*near.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
