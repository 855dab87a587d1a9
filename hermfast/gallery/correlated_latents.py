"""The spherical perceptron on the mixed cumulant model: does the covariance lead it to v?"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import hermfast as hf
from hermfast._core.checks import number
from hermfast.experiments.experiment import Findings, Outcome
from hermfast.experiments.runner import train_vectors
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Points, Positive
from hermfast.gallery.parts.drawing import INK, dashed
from hermfast.gallery.parts.recipe import Lines, SteppedRecipe, groups
from hermfast.plotting import figures
from hermfast_kernels.types import Array

_MEDIAN_NORMAL = 0.6745  # of |N(0, 1)|
# Far beyond these the drift overflows, or is too stiff for its solver.
_MAX_COV_SNR = 1e12
_MAX_DELTA = 1e6


class Settings(SteppedRecipe):
    dim: Count
    steps: Count | None = None  # type: ignore[assignment]
    delta: Positive = 0.1
    contrast: Any = "relu"
    cov_snr: float = 5.0
    cumulant_snr: float = 10.0
    level: Positive = 0.2
    points: Points = 200
    engine: str = "overlap"

    def _tasks(self) -> dict[str, hf.Classification]:
        def task(correlated: bool) -> hf.Classification:
            options = self.model_dump(include={"dim", "cov_snr", "cumulant_snr"})
            model = hf.MixedCumulant(mean_norm=0, correlated=correlated, rng=self.seed, **options)
            return hf.Classification(hf.Gaussian(dim=self.dim), model)

        clone = task(True).gaussian_equivalent()
        return {"independent": task(False), "h = sign g": task(True), "its Gaussian clone": clone}

    @property
    def _unit(self) -> float:
        return self.dim * np.log(self.dim)

    def length(self) -> int:
        return self.steps or round(80 * self._unit)

    def run(self, context: Context) -> Outcome:
        number("cov_snr", self.cov_snr, 0, _MAX_COV_SNR)
        number("delta", self.delta, 0, _MAX_DELTA)
        steps = self.length()
        arguments = {
            "contrast": self.contrast,
            "steps": steps,
            "lr": self.delta / self.dim,
            "engine": self.engine,
            "at": hf.log_steps(steps, self.points, first=max(1, steps // 500)),
        }
        blocks = []
        for name, task in self._tasks().items():
            run = train_vectors(self, context, (name,), hf.spherical_sgd, task, **arguments)
            _, u, v = np.moveaxis(run.overlap, 2, 0)
            place = {"latents": name, "replica": run.replica[:, None], "step": run.steps}
            found = {"overlap.u": u, "overlap.v": v, "diverged_at": run.diverged_at[:, None]}
            blocks.append(place | found)
        return self.tabulate(["latents", "replica", "step"], blocks)

    def _curves(self, result: Findings) -> Iterator[tuple[str, Array, Array, Array]]:
        """The steps, and |α_u| and |α_v| as (replica, time)."""
        names = "step", "overlap.u", "overlap.v"
        for name, columns in groups(result, "latents"):
            steps, u, v = (np.abs(columns[c]).reshape(self.replicas, -1) for c in names)
            yield name, steps[0], u, v

    def draw(self, result: Findings) -> Figure:
        figure, grid = figures.panels(3, sharey=True)
        start = np.array([0, 1, 1]) * _MEDIAN_NORMAL / np.sqrt(self.dim)
        lr = self.delta / self.dim
        for axes, (name, steps, u, v) in zip(grid, self._curves(result), strict=True):
            time = steps[1:] / self._unit
            task = self._tasks()[name]
            figures.band(axes, time, u[:, 1:], figures.colour(0), "|w·u|, covariance spike")
            figures.band(axes, time, v[:, 1:], figures.colour(1), "|w·v|, cumulant spike")
            path = partial(hf.theory.trajectory, task, self.contrast, start, steps[1:], lr=lr)
            dashed(axes, time, np.abs(path()[:, 1:]), label="full drift")
            if isinstance(task.positive, hf.MixedCumulant):
                small = np.abs(path(expansion=True)[:, 1:])
                axes.plot(time, small, ":", color=INK, linewidth=1, label="small-overlap expansion")
            axes.set(xscale="log", xlabel="steps / (d ln d)", ylim=(0, 1.02))
            figures.title(axes, name)
        grid[0].set_ylabel("overlap, median and quartiles")
        figures.legend(figure)
        return figure

    def lines(self, result: Findings) -> Lines:
        yield "latents", "final |w.u|", "final |w.v|", f"time to |w.v| = {self.level:g}"
        for name, steps, u, v in self._curves(result):
            time = np.median(np.where(v >= self.level, steps, np.inf).min(axis=1)) / self._unit
            reached = f"{time:.2g} d ln d" if np.isfinite(time) else "not reached"
            yield name, np.median(u[:, -1]), np.median(v[:, -1]), reached
        yield f"Medians of {self.replicas} runs"
