"""How many samples FastICA needs on the spiked cumulant model: in one step, and in many."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import hermfast as hf
from hermfast.contrast import Objective
from hermfast.experiments.experiment import Findings, Outcome
from hermfast.experiments.runner import train_vectors
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Counts, Positive, Table, distinct
from hermfast.gallery.parts.drawing import dashed
from hermfast.gallery.parts.recipe import Lines, groups
from hermfast.gallery.parts.spiked import SpikedRecipe
from hermfast.plotting import figures

_ONE_STEP = "one step"
_ITERATED = "iterated"


class OneStep(Table):
    contrast: Any = "he4"
    thetas: list[Positive]


class Iterated(OneStep):
    contrast: Any = "logcosh"
    steps: Count = 100
    whiten: bool = True


class Settings(SpikedRecipe):
    dims: Counts
    max_samples: Count = 20_000_000
    one_step: OneStep
    iterated: Iterated

    def check(self) -> None:
        for key, table in ("one_step", self.one_step), ("iterated", self.iterated):
            Objective(table.contrast)
            if table.thetas:
                distinct(f"{key}.thetas", table.thetas)

    def run(self, context: Context) -> Outcome:
        many = {"steps": self.iterated.steps, "whiten": self.iterated.whiten}
        blocks: list[dict[str, Any]] = []
        for dim in self.dims:
            single = {"steps": 1, "engine": "overlap", "init_overlap": dim**-0.5}
            blocks += self._blocks(context, _ONE_STEP, self.one_step, dim, single)
            blocks += self._blocks(context, _ITERATED, self.iterated, dim, many)
        if not blocks:
            raise ValueError("no dim^theta is within max_samples, so there is nothing to run")
        return self.tabulate(["part", "dim", "theta", "replica"], blocks)

    def _blocks(
        self, context: Context, part: str, table: OneStep, dim: int, options: dict[str, Any]
    ) -> Iterator[dict[str, Any]]:
        for theta in table.thetas:
            if theta * np.log(dim) > np.log(self.max_samples + 0.5):
                continue
            n = round(dim**theta)
            arguments = options | {"n": n, "contrast": table.contrast, "rng": self.key(dim, n)}
            name = part, dim, theta
            run = train_vectors(self, context, name, hf.one_unit_ica, self.model(dim), **arguments)
            place = {"part": part, "dim": dim, "theta": theta, "replica": run.replica, "n": n}
            squares = run.overlap[:, -1, 0] ** 2
            yield place | {"squared_overlap": squares, "diverged_at": run.diverged_at}

    def _points(self, result: Findings) -> Iterator[tuple[str, int, float, float, float]]:
        """The mean squared overlap, or the share of runs that found the spike, with its error."""
        for (part, dim, theta), columns in groups(result, "part", "dim", "theta"):
            squares = columns["squared_overlap"]
            values = squares if part == _ONE_STEP else squares > 0.5
            yield part, dim, theta, values.mean(), values.std() / np.sqrt(max(len(values) - 1, 1))

    def _formula(self, dim: int, theta: Any) -> Any:
        return hf.theory.fastica_overlap(
            self.model(dim), self.one_step.contrast, float(dim) ** theta
        )

    def draw(self, result: Findings) -> Figure:
        figure, (left, right) = figures.panels(2)
        points = list(self._points(result))
        for i, dim in enumerate(self.dims):
            for axes, part, line in (left, _ONE_STEP, "o"), (right, _ITERATED, "o-"):
                x, y, se = np.reshape([p[2:] for p in points if p[:2] == (part, dim)], (-1, 3)).T
                axes.errorbar(x, y, se, fmt=line, ms=4, color=figures.colour(i), label=f"d = {dim}")
            if self.one_step.thetas:
                grid = np.linspace(min(self.one_step.thetas), max(self.one_step.thetas), 100)
                dashed(left, grid, self._formula(dim, grid), figures.colour(i))
        dashed(left, [], [], "0.3", "theory, (q + 1) / (q + d)")
        left.set(xlabel="θ, for n = d^θ samples", ylabel="mean squared overlap", ylim=(-0.03, 1.03))
        right.set(xlabel="θ", ylabel="share with squared overlap > ½", ylim=(-0.03, 1.03))
        figures.title(left, "(a) one step, from overlap 1/√d")
        whitened = "whitened " if self.iterated.whiten else ""
        figures.title(right, f"(b) {self.iterated.steps} steps on the same {whitened}rows")
        figures.legend(figure)
        return figure

    def lines(self, result: Findings) -> Lines:
        yield "part", "d", "theta", "value", "error", "theory"
        for part, dim, theta, *rest in self._points(result):
            yield part, dim, theta, *rest, self._formula(dim, theta) if part == _ONE_STEP else ""
        yield "value: the mean squared overlap after one step; iterated, the share above 1/2"
