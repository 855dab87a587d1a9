"""Training on clones and testing on real data, and the reverse."""

from itertools import product
from typing import Annotated, Any

import numpy as np
from matplotlib.figure import Figure
from pydantic import Field

from hermfast._samples import host_samples, labels
from hermfast.data.clones import CLONE_KINDS, clone
from hermfast.data.fashion import fashion_mnist
from hermfast.data.files import read_array
from hermfast.experiments import figures
from hermfast.experiments.context import Context
from hermfast.experiments.network_runs import NetworkExperiment, Run
from hermfast.experiments.schema import Count, Table, distinct
from hermfast.experiments.text import aligned
from hermfast.models.base import Task
from hermfast.models.dataset import Dataset
from hermfast.result import Result
from hermfast_kernels.types import Array

_REAL = "real"


class Labels(Table):
    file: str


class Data(Table):
    """Fashion-MNIST, or the rows of ``file`` with their ``labels``."""

    classes: Annotated[list[float], Field(min_length=2, max_length=2)]
    folder: str | None = None
    file: str | None = None
    labels: Labels | None = None
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2


class Settings(NetworkExperiment):
    data: Data
    clones: list[str] = list(CLONE_KINDS)  # noqa: RUF012 (pydantic copies defaults)
    clip: bool = False
    degree: Count = 3

    def runs(self, context: Context) -> list[Run]:
        seen, unseen = self._splits()
        clones: dict[str, Task] = {
            kind: clone(*seen, kind=kind, clip=self.clip, degree=self.degree)
            for kind in distinct("clones", self.clones)
        }
        tasks, tests = clones | {_REAL: Dataset(*seen)}, clones | {_REAL: Dataset(*unseen)}
        return [
            Run({"trained_on": name}, r, self.new_network(tasks[name].dim, r), tasks[name], tests)
            for name, r in product(tasks, self.replica_ids)
        ]

    def _splits(self) -> list[tuple[Array, Array]]:
        """Training and test rows of the two classes, labelled −1 and +1."""
        data = self.data
        if (data.file is None) != (data.labels is None):
            raise ValueError("data.file and data.labels.file must be given together")
        if data.file is None or data.labels is None:
            return [
                self._pair(*fashion_mnist(split, folder=data.folder)) for split in ("train", "test")
            ]
        rows = np.atleast_1d(read_array(data.file))
        rows = host_samples(rows.reshape(len(rows), -1))
        x, y = self._pair(rows, labels(read_array(data.labels.file).squeeze(), len(rows)))
        order = np.random.default_rng(self.seed).permutation(len(x))
        held, kept = np.split(order, [max(1, round(data.test_share * len(x)))])
        # One shift and one scale for all columns, so that lr need not follow the data's units.
        x = (x - x[kept].mean()) / (x[kept].std() or 1)
        return [(x[kept], y[kept]), (x[held], y[held])]

    def _pair(self, x: Array, y: Array) -> tuple[Array, Array]:
        first, second = (y == label for label in self.data.classes)
        if not first.any() or not second.any() or (first & second).any():
            known = np.unique(y)[:20].tolist()
            raise ValueError(
                f"data.classes must be two of the labels {known}, got {self.data.classes}"
            )
        return x[first | second], np.where(second[first | second], 1, -1)

    def draw(self, result: Result) -> Figure:
        figure, (left, right) = figures.panels(2, sharey=True)
        samples, real = result.samples[1:], result.select(trained_on=_REAL)
        for i, name in enumerate(result.error):
            shade = "0.1" if name == _REAL else figures.colour(i)
            figures.band(
                left, samples, result.select(trained_on=name).error[_REAL][:, 1:], shade, name
            )
            figures.band(right, samples, real.error[name][:, 1:], shade)
        for axes, text in (
            (left, "(a) trained on each, tested on real data"),
            (right, "(b) trained on real data, tested on each"),
        ):
            axes.set(xscale="log", xlabel="training samples", ylim=(0, None))
            figures.title(axes, text)
        left.set_ylabel("test error")
        figures.legend(figure, 5)
        return figure

    def summary(self, result: Result) -> str:
        lines: list[list[Any]] = [["trained on", *result.error]]
        for name in result.error:
            errors = result.select(trained_on=name).error.values()
            lines.append([name, *(f"{error[:, -1].mean():.3f}" for error in errors)])
        return f"{aligned(lines)}\nMean final error, with a column for each test"
