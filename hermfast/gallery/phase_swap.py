"""Two photographs with their Fourier phases exchanged, and with random ones."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

import hermfast as hf
from hermfast.cumulants.estimation import excess_kurtosis
from hermfast.experiments.experiment import Findings, Outcome
from hermfast.experiments.runs.context import Context
from hermfast.gallery.parts.photographs import Photographs
from hermfast.gallery.parts.recipe import Lines, Recipe, groups
from hermfast.plotting import figures
from hermfast_kernels.types import Array

_SCORES = "correlation_a", "correlation_b", "edge_kurtosis", "spectrum_error"


class Settings(Recipe):
    images: Photographs = Photographs()

    def run(self, context: Context) -> Outcome:
        self.require_cpu("its Fourier transform")
        images = self.images.load(("camera", "astronaut"))
        if len(images) < 2 or min(shape := np.minimum(images[0].shape, images[1].shape)) < 4:
            raise ValueError("images must name two photographs, of at least 4 × 4 pixels")
        a, b = (_centre(image, shape) for image in images[:2])
        lines: list[dict[str, Any]] = []
        shown: dict[str, Array] = {}
        for replica in self.replica_ids:
            random_a, random_b = hf.fourier.surrogate([a, b], rng=self.key(replica=replica))
            for label, picture, amplitudes in (
                ("A", a, a),
                ("amplitudes of A, phases of B", hf.fourier.swap(a, b), a),
                ("amplitudes of A, random phases", random_a, a),
                ("B", b, b),
                ("amplitudes of B, phases of A", hf.fourier.swap(b, a), b),
                ("amplitudes of B, random phases", random_b, b),
            ):
                shown.setdefault(label, picture.astype(np.float32))
                scores = _scores(picture, amplitudes, a, b)
                lines.append({"picture": label, "replica": replica} | scores)
        return self.tabulate(["picture", "replica"], lines, pictures=shown)

    def draw(self, result: Findings) -> Figure:
        figure, grid = figures.panels(3, 2)
        figure.set_size_inches(8, 5.7)
        for axes, (label, picture) in zip(grid, result["pictures"].items(), strict=False):
            low, high = np.quantile(picture, [0.005, 0.995])
            axes.imshow(picture, cmap="gray", vmin=low, vmax=high)
            axes.set_axis_off()
            figures.title(axes, label)
        return figure

    def lines(self, result: Findings) -> Lines:
        yield "picture", *(name.replace("_", " ") for name in _SCORES)
        for label, columns in groups(result, "picture"):
            yield label, *(columns[name].mean() for name in _SCORES)


def _centre(image: Array, shape: Array) -> Array:
    top, left = (image.shape - shape) // 2
    return image[top : top + shape[0], left : left + shape[1]]


@np.errstate(all="ignore")  # a blank picture has no correlation
def _scores(picture: Array, amplitudes: Array, a: Array, b: Array) -> dict[str, Any]:
    correlations = np.corrcoef([picture.ravel(), a.ravel(), b.ravel()])[0, 1:]
    edges = excess_kurtosis(np.diff(picture).ravel())
    ours, theirs = np.abs(np.fft.fft2([picture, amplitudes]))
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    return dict(zip(_SCORES, (*correlations, edges, error), strict=True))
