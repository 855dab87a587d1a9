"""Receptive fields on the non-linear Gaussian process, against its Gaussian clone."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hermfast import measure
from hermfast._core.text import aligned
from hermfast.experiments.networks import NetworkExperiment
from hermfast.experiments.runner import Run
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Table
from hermfast.models.inputs.nlgp import NLGP
from hermfast.models.tasks.classification import Classification
from hermfast.plotting import figures
from hermfast.result import Result

_CLONE = "Gaussian clone"


class Data(Table):
    shape: Any = 100
    xi_positive: float = 1.0
    xi_negative: float = 5.0
    gain: float = 3.0
    power: float = 2.0
    periodic: bool = True


class Settings(NetworkExperiment):
    data: Data = Data()
    init_scale: float = 0.0707
    init_bias: float = 0.707
    early: Count = 3000

    def runs(self, context: Context) -> list[Run]:
        options = self.data.model_dump(exclude={"xi_positive", "xi_negative"})
        classes = (NLGP(xi=xi, **options) for xi in (self.data.xi_negative, self.data.xi_positive))
        task = Classification(*classes)
        runs = []
        # One class of the real task, since a mixture of two Gaussians has kurtosis too.
        callbacks = measure.ipr, measure.snapshot, measure.kurtosis(task.positive, rng=self.seed)
        for name, data in {"NLGP": task, _CLONE: task.gaussian_equivalent()}.items():
            for replica in self.replica_ids:
                net = self.new_network(task.dim, replica)
                # Both classes are even in x, so an odd activation needs biases to tell them apart.
                net.W = self.init_scale * net.W
                net.a = 1
                net.b = self.init_bias * (-1) ** np.arange(net.width)
                runs.append(
                    Run({"trained_on": name}, replica, net, data, {"test": data}, callbacks)
                )
        return runs

    def draw(self, result: Result) -> Figure:
        figure, grid = figures.panels(3, 2)
        early = int(np.abs(result.steps - self.early).argmin())
        for row, name in enumerate(result.values("trained_on")):
            rows = result.select(trained_on=name)
            for axes, t in zip(grid[3 * row :], (early, -1), strict=False):
                fields = rows.measured["W"][0, t, :16]
                if np.size(self.data.shape) == 2:
                    figures.filter_sheet(axes, fields.reshape(-1, *self.data.shape), 4)
                else:
                    scaled = fields / np.abs(fields).max(axis=1, keepdims=True)
                    axes.plot(
                        0.6 * scaled.T + np.arange(len(fields)),
                        color=figures.colour(row),
                        linewidth=1,
                    )
                    axes.set(xlabel="site", ylabel="unit")
                figures.title(axes, f"{name}, step {result.steps[t]:,}")
            for axes, quantity in (grid[2], "mean_ipr"), (grid[5], "mean_kurtosis"):
                figures.band(
                    axes,
                    rows.samples[1:],
                    rows.measured[quantity][:, 1:],
                    figures.colour(row),
                    name,
                )
        grid[2].set(xscale="log", xlabel="training samples", ylabel="mean IPR", ylim=(0, None))
        grid[5].set(
            xscale="log", xlabel="training samples", ylabel="kurtosis of w·x, NLGP class +1"
        )
        figures.legend(figure)
        return figure

    def summary(self, result: Result) -> str:
        lines: list[list[Any]] = [
            ["trained on", "mean IPR", "over replicas", "best unit", "kurtosis", "accuracy"]
        ]
        for name in result.values("trained_on"):
            rows = result.select(trained_on=name)
            ipr = rows.measured["ipr"][:, -1]
            kurtosis = rows.measured["mean_kurtosis"][:, -1].mean()
            span = f"{ipr.mean(axis=1).min():.3f} to {ipr.mean(axis=1).max():.3f}"
            lines.append(
                [name, ipr.mean(), span, ipr.max(), kurtosis, 1 - rows.error["test"][:, -1].mean()]
            )
        return aligned(lines)
