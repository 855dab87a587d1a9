"""A student learns a teacher's directions one after another, on fresh or on repeated batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import hermfast as hf
from hermfast._core.text import step_text
from hermfast.experiments.runner import Run
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Counts, Positive, Table, at_key
from hermfast.gallery.parts.drawing import INK
from hermfast.gallery.parts.networks import NetworkRecipe
from hermfast.gallery.parts.recipe import Lines
from hermfast.plotting import figures


class Data(Table):
    dim: Count
    links: dict[str, list[float]]
    noise: float = 0.0


class Settings(NetworkRecipe):
    data: Data
    repeats: Counts = [1, 2]
    level: Positive = 0.7

    def runs(self, context: Context) -> Iterator[Run]:
        teacher = hf.Teacher(**self.data.model_dump(), rng=self.seed)
        for times in self.repeats:
            task: hf.Task = teacher
            name = "fresh batches"
            if times > 1:
                with at_key("repeats"):
                    task = hf.Repeated(teacher, times=times, batch_size=self.batch_size)
                name = f"each batch {times} times"
            yield from self.runs_on(task, {"test": teacher}, batches=name)

    def _exponents(self, direction: str) -> tuple[Any, Any]:
        link = self.data.links[direction]
        if not any(link[1:]):
            return "none", "none"
        return hf.theory.information_exponent(link), hf.theory.generative_exponent(link)

    def draw(self, result: hf.Result) -> Figure:
        names = result.values("batches")
        figure, grid = figures.panels(len(names), 2, sharex=True, sharey="row")
        exponents = "{}: information exponent {}, generative exponent {}"
        labels = [exponents.format(name, *self._exponents(name)) for name in result.directions]
        for top, bottom, name in zip(grid, grid[len(names) :], names, strict=False):
            rows = result.select(batches=name)
            figures.band(top, rows.samples[1:], rows.loss["test"][:, 1:], INK)
            figures.overlap_bands(bottom, rows, labels=labels)
            figures.title(top, name)
            bottom.set_xlabel("training samples, repeats included")
        grid[0].set(ylabel="test loss", ylim=(0, None))
        grid[len(names)].set_ylabel("|cosine| of the best unit")
        figures.legend(figure, 1)
        return figure

    def lines(self, result: hf.Result) -> Lines:
        runs = {name: result.select(batches=name) for name in result.values("batches")}
        yield "direction", "information", "generative", *runs
        for name in result.directions:
            times = (np.median(rows.recovery_time(self.level, name)) for rows in runs.values())
            yield name, *self._exponents(name), *map(step_text, times)
        yield f"Exponents, and the median step at which a unit's cosine reaches {self.level:g}"
