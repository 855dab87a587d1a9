"""A student learns a teacher's directions one after another, on fresh or on repeated batches."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hermfast import theory
from hermfast._core.checks import integer
from hermfast._core.limits import MAX_REPEATS
from hermfast._core.text import aligned, step_text
from hermfast.experiments.networks import NetworkExperiment
from hermfast.experiments.runner import Run
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Counts, Positive, Table
from hermfast.models.tasks.repeated import Repeated
from hermfast.models.tasks.teacher import Teacher
from hermfast.plotting import figures
from hermfast.result import Result


class Data(Table):
    dim: Count
    links: dict[str, list[float]]
    noise: float = 0.0


class Settings(NetworkExperiment):
    data: Data
    repeats: Counts = [1, 2]  # noqa: RUF012 (pydantic copies defaults)
    level: Positive = 0.7

    def _name(self, times: int) -> str:
        return "fresh batches" if times == 1 else f"each batch {times} times"

    def runs(self, context: Context) -> list[Run]:
        teacher = Teacher(**self.data.model_dump(), rng=self.seed)
        runs = []
        for times in self.repeats:
            integer("each of repeats", times, 1, MAX_REPEATS)
            task = (
                teacher
                if times == 1
                else Repeated(teacher, times=times, batch_size=self.batch_size)
            )
            for replica in self.replica_ids:
                net = self.new_network(teacher.dim, replica)
                runs.append(
                    Run({"batches": self._name(times)}, replica, net, task, {"test": teacher})
                )
        return runs

    def _exponents(self, direction: str) -> tuple[Any, Any]:
        link = self.data.links[direction]
        if not any(link[1:]):
            return "none", "none"
        return theory.information_exponent(link), theory.generative_exponent(link)

    def draw(self, result: Result) -> Figure:
        figure, grid = figures.panels(len(self.repeats), 2, sharex=True, sharey="row")
        exponents = "{}: information exponent {}, generative exponent {}"
        labels = [exponents.format(name, *self._exponents(name)) for name in result.directions]
        for top, bottom, times in zip(grid, grid[len(self.repeats) :], self.repeats, strict=False):
            rows = result.select(batches=self._name(times))
            figures.band(top, rows.samples[1:], rows.loss["test"][:, 1:], "0.15")
            figures.overlap_bands(bottom, rows, labels=labels)
            figures.title(top, self._name(times))
            bottom.set_xlabel("training samples, repeats included")
        grid[0].set(ylabel="test loss", ylim=(0, None))
        grid[len(self.repeats)].set_ylabel("|cosine| of the best unit")
        figures.legend(figure, 1)
        return figure

    def summary(self, result: Result) -> str:
        names = list(map(self._name, self.repeats))
        lines: list[list[Any]] = [["direction", "information", "generative", *names]]
        for direction in result.directions:
            times = (
                result.select(batches=name).recovery_time(self.level, direction) for name in names
            )
            lines.append(
                [direction, *self._exponents(direction), *(step_text(np.median(t)) for t in times)]
            )
        note = f"Exponents, and the median step at which a unit's cosine reaches {self.level:g}"
        return f"{aligned(lines)}\n{note}"
