"""A picture of real data beside a model's samples."""

import math

import numpy as np
from matplotlib.figure import Figure

from hermfast.cli.reading import column_title
from hermfast.cli.tails import SHOWN_COLUMNS, Tails
from hermfast.models.base import Model
from hermfast.plotting import figures
from hermfast_kernels.types import Array

_IMAGES = 24
_PER_ROW = 12
_TITLE_LETTERS = 26


def draw(real: Array, model: Model, names: list[str] | None, tails: Tails | None) -> Figure:
    """Images if the rows of ``real`` are pictures, and otherwise histograms of columns."""
    shape = real.shape[1:]
    side = math.isqrt(model.dim)
    if names is None and len(shape) == 1 and side >= 8 and side**2 == model.dim:
        shape = (side, side)
    if len(shape) == 2 or (len(shape) == 3 and {shape[0], shape[2]} & {1, 3}):
        return _images(real.reshape(-1, *shape), model)
    shown = list(range(min(model.dim, SHOWN_COLUMNS))) if tails is None else tails.shown()
    figure = _histograms(real.reshape(len(real), -1), model, names, shown)
    if len(shown) < model.dim:
        which = f"first {len(shown)}" if tails is None else f"{len(shown)} worst-fitted"
        figure.suptitle(f"The {which} of {model.dim:,} columns", fontsize=11)
    return figure


def _images(real: Array, model: Model) -> Figure:
    fake = model.sample(_IMAGES, rng=0, dtype=np.float64).reshape(-1, *real.shape[1:])
    low, high = float(real.min()), float(real.max())
    outside = np.mean((fake < low) | (fake > high))
    titles = (
        "real",
        f"generated; {outside:.0%} of pixels are clipped, "
        f"from {fake.min():.3g} to {fake.max():.3g}",
    )
    figure = Figure(figsize=(9, 3.7), layout="constrained")
    for axes, images, title in zip(figure.subplots(2), (real[:_IMAGES], fake), titles, strict=True):
        scaled = np.clip((images - low) / (high - low or 1), 0, 1)
        if scaled.ndim == 4 and scaled.shape[3] not in (1, 3):
            scaled = np.moveaxis(scaled, 1, 3)
        padded = np.concatenate([scaled, np.ones((-len(scaled) % _PER_ROW, *scaled.shape[1:]))])
        sheet = np.vstack([np.hstack(row) for row in np.split(padded, len(padded) // _PER_ROW)])
        axes.imshow(sheet, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        figures.title(axes, title)
        axes.set_axis_off()
    return figure


def _histograms(real: Array, model: Model, names: list[str] | None, shown: list[int]) -> Figure:
    fake = model.sample(20_000, rng=0, dtype=np.float64)
    columns = min(len(shown), 4)
    rows = math.ceil(len(shown) / 4)
    figure = Figure(figsize=(1.5 + 2.3 * columns, 0.3 + 2 * rows), layout="constrained")
    for place, j in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, place)
        values = real[:, j].astype(float)
        edges = _edges(values, np.quantile(fake[:, j], [0.001, 0.999]))
        axes.locator_params("x", nbins=4)
        axes.hist(values, edges.tolist(), density=True, color="0.75", label="real")
        axes.hist(
            fake[:, j],
            edges.tolist(),
            density=True,
            color=figures.colour(1),
            histtype="step",
            label="generated",
        )
        figures.title(axes, _shortened(column_title(names, j)) or f"column {j}")
        axes.set_yticks([])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def _shortened(name: str) -> str:
    """Both ends stay, since either may be what tells columns apart."""
    half = _TITLE_LETTERS // 2
    return name if len(name) <= _TITLE_LETTERS else f"{name[:half]}…{name[-half:]}"


def _edges(values: Array, also: Array) -> Array:
    """Of about 40 bins. For values on a lattice, each holds equally many of its points."""
    edges = np.histogram_bin_edges([*also, *values], 40)
    gaps = np.diff(np.unique(values))
    if not len(gaps):
        return edges
    unit = gaps.min()
    if np.ptp(edges) > 1000 * unit:
        return edges
    if not np.allclose(gaps / unit, np.round(gaps / unit), atol=1e-3):
        return edges
    step = unit * np.ceil((edges[1] - edges[0]) / unit)
    first = values.min() - unit / 2 - step * np.ceil((values.min() - edges[0]) / step)
    return np.arange(first, edges[-1] + step, step)
