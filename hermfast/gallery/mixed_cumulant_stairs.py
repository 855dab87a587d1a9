"""A network on the mixed cumulant model, tested on tasks that keep more and more of it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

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
    dim: Count = 128
    mean_norm: float = 1.0
    cov_snr: float = 5.0
    cumulant_snr: float = 10.0
    latent: Any = "sign"


class Settings(NetworkRecipe):
    data: Data = Data()

    def runs(self, context: Context) -> Iterator[Run]:
        noise = hf.Gaussian(dim=self.data.dim)
        for name, correlated in ("independent", False), ("correlated", True):
            whole = self.data.model_dump()
            mixed = partial(hf.MixedCumulant, **whole, correlated=correlated, rng=self.seed)
            model = mixed()
            models = {
                "mean": mixed(cov_snr=0.0, cumulant_snr=0.0),
                "mean and covariance spike": mixed(cumulant_snr=0.0),
                "Gaussian equivalent": model.gaussian_equivalent(),
                "full model": model,
            }
            tests = {test: hf.Classification(noise, positive) for test, positive in models.items()}
            yield from self.runs_on(tests["full model"], tests, latents=name)

    def draw(self, result: hf.Result) -> Figure:
        figure, grid = figures.panels(2, 2, sharex=True, sharey="row")
        widths = 1.5, 4.2, 2.6, 1.1  # so that equal curves all show
        for top, bottom, name in zip(grid, grid[2:], result.values("latents"), strict=False):
            rows = result.select(latents=name)
            for i, (test, error) in enumerate(rows.error.items()):
                curve(top, rows, error, figures.colour(i), f"tested on {test}", width=widths[i])
            figures.overlap_bands(bottom, rows, first_colour=len(rows.error))
            figures.title(top, f"{name} latents")
            top.set_xlabel("")
        grid[0].set_ylabel("test error")
        grid[2].set_ylabel("|cosine| of the best unit")
        figures.legend(figure, 2)
        return figure

    def lines(self, result: hf.Result) -> Lines:
        yield "latents", *result.error, "overlap with v"
        for name in result.values("latents"):
            rows = result.select(latents=name)
            accuracies = [1 - error[:, -1].mean() for error in rows.error.values()]
            yield name, *accuracies, abs(rows.overlap[:, -1, -1]).mean()
        yield "Final accuracy on each test, and the best unit's cosine with v"
