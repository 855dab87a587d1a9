"""Training on clones and testing on real data, and the reverse."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
from matplotlib.figure import Figure
from pydantic import Field

import hermfast as hf
from hermfast._core.samples import host_samples
from hermfast.experiments.runner import Run
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.file_reading import FileReading
from hermfast.experiments.settings.schema import Count, Share, Table, distinct
from hermfast.gallery.parts.drawing import REAL, clone_errors
from hermfast.gallery.parts.networks import NetworkRecipe
from hermfast.gallery.parts.recipe import Lines
from hermfast.io.readers.labelled import read_samples, rows_of_class, some_classes
from hermfast.io.readers.scales import column_units
from hermfast.models.tasks.clones import CLONE_KINDS
from hermfast_kernels.types import Array

_KEEPS = {
    "isotropic": "its total variance",
    "marginal": "each column's distribution",
    "gaussian": "its covariance",
    "hermite": "roughly its covariance and each column's distribution",
}


class Labels(Table):
    file: str


class Data(FileReading):
    """Fashion-MNIST, or the rows of ``file`` with their ``labels`` or ``label_column``."""

    classes: Annotated[list[float | str], Field(min_length=2, max_length=2)]
    folder: str | None = None
    labels: Labels | None = None
    label_column: str | int | None = None
    test_share: Share = 0.2
    scale_columns: bool | None = None  # unset is true for a table, and false for images


class Settings(NetworkRecipe):
    data: Data
    clones: list[str] = list(CLONE_KINDS)
    clip: bool = False
    degree: Count = 3

    def runs(self, context: Context) -> Iterator[Run]:
        seen, unseen = self._splits()
        clones: dict[str, hf.Task] = {
            kind: hf.clone(*seen, kind=kind, clip=self.clip, degree=self.degree)
            for kind in distinct("clones", self.clones)
        }
        tasks = clones | {REAL: hf.Dataset(*seen)}
        tests = clones | {REAL: hf.Dataset(*unseen)}
        for name, task in tasks.items():
            yield from self.runs_on(task, tests, trained_on=name)

    def _splits(self) -> list[tuple[Array, Array]]:
        """Training and test rows of the two classes, labelled −1 and +1."""
        data = self.data
        sources = sum(source is not None for source in (data.labels, data.label_column))
        if sources != (0 if data.file is None else 1):
            raise ValueError(
                "data.file must be given together with one of data.labels.file and "
                "data.label_column"
            )
        if data.file is None:
            if data.scale_columns:
                raise ValueError("data.scale_columns needs data.file")
            splits = (hf.fashion_mnist(split, folder=data.folder) for split in ("train", "test"))
            return [self._pair(x, y) for x, y in splits]
        options = data.read_options()._replace(labels=data.label_column)
        label_file = None if data.labels is None else Path(data.labels.file)
        values, _, classes = read_samples(data.file, options, label_file)
        assert classes is not None
        x, y = self._pair(host_samples(values.reshape(len(values), -1)), classes)
        order = np.random.default_rng(self.seed).permutation(len(x))
        held, training = np.split(order, [max(1, round(data.test_share * len(x)))])
        is_table = values.ndim == 2  # an image's pixels share their unit
        scales_each = is_table if data.scale_columns is None else data.scale_columns
        # Shifted and scaled, so that lr need not follow the data's units.
        if scales_each:
            offset, scale = column_units(x[training])
            x = (x - offset) / scale
        else:
            x = (x - x[training].mean()) / (x[training].std() or 1)
        return [(x[training], y[training]), (x[held], y[held])]

    def _pair(self, x: Array, y: Array) -> tuple[Array, Array]:
        first, second = (rows_of_class(y, label) for label in self.data.classes)
        if not first.any() or not second.any() or (first & second).any():
            raise ValueError(
                f"data.classes must be two of the labels {some_classes(y)}, got {self.data.classes}"
            )
        return x[first | second], np.where(second[first | second], 1, -1)

    def draw(self, result: hf.Result) -> Figure:
        return clone_errors(result)

    def lines(self, result: hf.Result) -> Lines:
        yield "trained on", *result.error
        for name in result.error:
            errors = result.select(trained_on=name).error.values()
            yield name, *(f"{error[:, -1].mean():.3f}" for error in errors)
        yield "Mean final error, with a column for each test. Each clone keeps a class's mean, and:"
        yield from ((f"  {kind}", _KEEPS[kind]) for kind in self.clones)
        yield "The last column is on n held-out real rows, and good to about sqrt(error / n)."
        yield "A clone that does as well there as real data holds all that the network gains from."
