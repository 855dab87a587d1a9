"""A network on the mixed cumulant model, tested on tasks that keep more and more of it."""

from typing import Any

from matplotlib.figure import Figure

from hermfast._core.text import aligned
from hermfast.experiments.networks import NetworkExperiment
from hermfast.experiments.runner import Run
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Table
from hermfast.models.inputs.gaussian import Gaussian
from hermfast.models.inputs.mixed import MixedCumulant
from hermfast.models.tasks.classification import Classification
from hermfast.plotting import figures
from hermfast.result import Result


class Data(Table):
    dim: Count = 128
    mean_norm: float = 1.0
    cov_snr: float = 5.0
    cumulant_snr: float = 10.0
    latent: Any = "sign"


class Settings(NetworkExperiment):
    data: Data = Data()

    def runs(self, context: Context) -> list[Run]:
        noise = Gaussian(dim=self.data.dim)
        runs = []
        for name, correlated in ("independent", False), ("correlated", True):
            whole: dict[str, Any] = self.data.model_dump() | {
                "correlated": correlated,
                "rng": self.seed,
            }
            model = MixedCumulant(**whole)
            models = {
                "mean": MixedCumulant(**dict(whole, cov_snr=0.0, cumulant_snr=0.0)),
                "mean and covariance spike": MixedCumulant(**dict(whole, cumulant_snr=0.0)),
                "Gaussian equivalent": model.gaussian_equivalent(),
                "full model": model,
            }
            tests = {test: Classification(noise, positive) for test, positive in models.items()}
            for replica in self.replica_ids:
                net = self.new_network(noise.dim, replica)
                runs.append(Run({"latents": name}, replica, net, tests["full model"], tests))
        return runs

    def draw(self, result: Result) -> Figure:
        figure, grid = figures.panels(2, 2, sharex=True, sharey="row")
        for top, bottom, name in zip(grid, grid[2:], result.values("latents"), strict=False):
            rows = result.select(latents=name)
            # The widths differ so that equal curves all show.
            for i, (test, error) in enumerate(rows.error.items()):
                figures.band(
                    top,
                    rows.samples[1:],
                    error[:, 1:],
                    figures.colour(i),
                    f"tested on {test}",
                    (1.5, 4.2, 2.6, 1.1)[i],
                )
            figures.overlap_bands(bottom, rows, first_colour=len(rows.error))
            figures.title(top, f"{name} latents")
        grid[0].set_ylabel("test error")
        grid[2].set_ylabel("|cosine| of the best unit")
        figures.legend(figure, 2)
        return figure

    def summary(self, result: Result) -> str:
        lines: list[list[Any]] = [["latents", *result.error, "overlap with v"]]
        for name in result.values("latents"):
            rows = result.select(latents=name)
            accuracies = [1 - error[:, -1].mean() for error in rows.error.values()]
            lines.append([name, *accuracies, abs(rows.overlap[:, -1, -1]).mean()])
        return f"{aligned(lines)}\nFinal accuracy on each test, and the best unit's cosine with v"
