"""Receptive fields on the non-linear Gaussian process, against its Gaussian clone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import hermfast as hf
from hermfast.experiments.runner import Run
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Table
from hermfast.gallery.parts.drawing import curve
from hermfast.gallery.parts.networks import NetworkRecipe
from hermfast.gallery.parts.recipe import Lines
from hermfast.plotting import figures


class Data(Table):
    shape: Any = 100
    xi_positive: float = 1.0
    xi_negative: float = 5.0
    gain: float = 3.0
    power: float = 2.0
    periodic: bool = True


class Settings(NetworkRecipe):
    data: Data = Data()
    init_scale: float = 0.0707
    init_bias: float = 0.707
    early: Count = 3000

    def runs(self, context: Context) -> Iterator[Run]:
        options = self.data.model_dump(exclude={"xi_positive", "xi_negative"})
        lengths = self.data.xi_negative, self.data.xi_positive
        task = hf.Classification(*(hf.NLGP(xi=xi, **options) for xi in lengths))
        # One class of the real task, since a mixture of two Gaussians has kurtosis too.
        kurtosis = hf.measure.kurtosis(task.positive, rng=self.seed)
        callbacks = hf.measure.ipr, hf.measure.snapshot, kurtosis
        for name, data in {"NLGP": task, "Gaussian clone": task.gaussian_equivalent()}.items():
            for run in self.runs_on(data, {"test": data}, *callbacks, trained_on=name):
                # Both classes are even in x, so an odd activation needs biases to tell them apart.
                run.net.W = self.init_scale * run.net.W
                run.net.a = 1
                run.net.b = self.init_bias * (-1) ** np.arange(run.net.width)
                yield run

    def draw(self, result: hf.Result) -> Figure:
        figure, grid = figures.panels(3, 2)
        early = int(np.abs(result.steps - self.early).argmin())
        for row, name in enumerate(result.values("trained_on")):
            rows = result.select(trained_on=name)
            shade = figures.colour(row)
            for axes, t in zip(grid[3 * row :], (early, -1), strict=False):
                fields = rows.measured["W"][0, t, :16]
                if np.size(self.data.shape) == 2:
                    figures.filter_sheet(axes, fields.reshape(-1, *self.data.shape), 4)
                else:
                    scaled = fields / np.abs(fields).max(axis=1, keepdims=True)
                    axes.plot(0.6 * scaled.T + np.arange(len(fields)), color=shade, linewidth=1)
                    axes.set(xlabel="site", ylabel="unit")
                figures.title(axes, f"{name}, step {result.steps[t]:,}")
            curve(grid[2], rows, rows.measured["mean_ipr"], shade, name)
            curve(grid[5], rows, rows.measured["mean_kurtosis"], shade, name)
        grid[2].set(ylabel="mean IPR", ylim=(0, None))
        grid[5].set_ylabel("kurtosis of w·x, NLGP class +1")
        figures.legend(figure)
        return figure

    def lines(self, result: hf.Result) -> Lines:
        yield "trained on", "mean IPR", "over replicas", "best unit", "kurtosis", "accuracy"
        for name in result.values("trained_on"):
            rows = result.select(trained_on=name)
            ipr = rows.measured["ipr"][:, -1]
            kurtosis = rows.measured["mean_kurtosis"][:, -1].mean()
            span = f"{ipr.mean(axis=1).min():.3f} to {ipr.mean(axis=1).max():.3f}"
            yield name, ipr.mean(), span, ipr.max(), kurtosis, 1 - rows.error["test"][:, -1].mean()
