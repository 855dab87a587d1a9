"""The kurtosis of image patches along first-layer filters: pretrained, and during training."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pydantic import Field, model_validator

import hermfast as hf
from hermfast.experiments.experiment import Findings, Outcome
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Index, Points, Positive, Table
from hermfast.gallery.parts.classifiers import CLASSES, Images, SgdTable
from hermfast.gallery.parts.deep import loop_options, require_torch
from hermfast.gallery.parts.photographs import Photographs
from hermfast.gallery.parts.recipe import Lines, Recipe, groups
from hermfast.plotting import figures
from hermfast_kernels.types import Array

_DEFAULT_MODEL = "timm/resnet18.a1_in1k"
_SAMPLES = "astronaut", "chelsea", "coffee", "rocket"
_PRETRAINED = "pretrained"
_SMALL = "small"
_SHOWN = 64
_PATCHED_IMAGES = 2000
_MEASURES = {
    "kurtosis": "trained filters",
    "matched_kurtosis": "same power, random signs",
    "random_kurtosis": "random filters",
    "clone_kurtosis": "on a Gaussian clone",
}


class Weights(Table):
    name: str | None = None
    file: str | None = None
    layer: str | None = None
    # What the network's inputs are divided by, for red, green and blue. A shift changes nothing.
    std: Annotated[list[Positive], Field(min_length=3, max_length=3)] = [0.229, 0.224, 0.225]

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.name is not None and self.file is not None:
            raise ValueError("it takes a name or a file, not both")
        return self

    @property
    def origin(self) -> str | Path:
        return Path(self.file) if self.file is not None else self.name or _DEFAULT_MODEL


class Training(SgdTable):
    steps: Index = 2500  # 0 leaves this part out
    points: Points = 16


class Settings(Recipe):
    patches: Annotated[Count, Field(ge=4)] = 30_000
    weights: Weights = Weights()
    images: Photographs = Photographs()
    data: Images = Images()
    training: Training = Training()

    def run(self, context: Context) -> Outcome:
        require_torch(self.kind, self.device)
        filters = self._filters()
        images = self._photographs(channels=filters.shape[1])
        task = hf.Dataset(*self.data.split("train")) if self.training.steps else None
        found = [
            context.checkpointed([r], partial(self._of_pretrained, filters, images, r))
            for r in self.replica_ids
        ]
        blocks = [
            _block(_PRETRAINED, r, 0, measured, diverged_at=-1)
            for r, measured in zip(self.replica_ids, found, strict=True)
        ]
        if task is not None:
            blocks += [self._through_training(context, task, r) for r in self.replica_ids]
        per_filter = {name: np.array([each[name] for each in found]) for name in _MEASURES}
        keys = ["network", "replica", "step"]
        return self.tabulate(keys, blocks, filters=filters, per_filter=per_filter)

    def _filters(self) -> Array:
        from hermfast.pytorch import first_layer

        try:
            filters = first_layer(self.weights.origin, self.weights.layer)
        except ImportError as error:
            raise ValueError(str(error)) from None
        if filters.shape[1] not in (1, 3) or not np.isfinite(filters).all() or not filters.any():
            raise ValueError(
                "the filters must be finite, not all zero, and of 1 or 3 channels, got shape "
                f"{filters.shape}; name the first layer in weights.layer"
            )
        return filters

    def _photographs(self, channels: int) -> list[Array]:
        if channels == 1:
            return [image[None] for image in self.images.load(_SAMPLES)]
        std = np.reshape(self.weights.std, (3, 1, 1))
        return [image / std for image in self.images.load(_SAMPLES, colour=True)]

    def _of_pretrained(self, filters: Array, images: list[Array], replica: int) -> Any:
        """Replicas differ in their patches and controls."""
        from hermfast.pytorch import filter_kurtosis

        key = self.key(replica=replica)
        return filter_kurtosis(images, n=self.patches, rng=key)(filters, 0, 0)

    def _through_training(self, context: Context, task: hf.Dataset, replica: int) -> dict[str, Any]:
        from hermfast.pytorch import densenet, filter_kurtosis

        key = self.key(1, replica=replica)
        shape = self.data.shape
        images = task.x[:_PATCHED_IMAGES].reshape(-1, *shape)
        run = self.training.train(
            partial(densenet, shape[0], CLASSES, blocks=(2, 2), growth=16),
            task,
            key,
            self.device,
            input_shape=shape,
            tests={},
            at=hf.log_steps(self.training.steps, self.training.points),
            callback=filter_kurtosis(images, n=self.patches, rng=key),
            **loop_options(context, "training", replica),
        )
        return _block(_SMALL, replica, run.steps, run.measured, run.diverged_at[0])

    def draw(self, result: Findings) -> Figure:
        tables = dict(groups(result, "network"))
        figure, (sheet, spread, *curves) = figures.panels(1 + len(tables))
        order = np.argsort(-result["per_filter"]["kurtosis"][0])
        alive = order[np.isfinite(result["per_filter"]["kurtosis"][0][order])]
        shown = alive[np.linspace(0, len(alive) - 1, min(len(alive), _SHOWN)).astype(int)]
        figures.filter_sheet(sheet, result["filters"][shown].mean(axis=1))
        figures.title(sheet, f"(a) {Path(self.weights.origin).name},\nin grey, by falling kurtosis")
        _draw_spread(spread, result["per_filter"])
        if curves:
            _draw_training(curves[0], tables[_SMALL], self.replicas)
        figures.legend(figure)
        return figure

    def lines(self, result: Findings) -> Lines:
        yield "network", "step", *_MEASURES.values()
        for network, columns in groups(result, "network"):
            steps = columns["step"]
            for step in sorted({steps.min(), steps.max()}):
                medians = (f"{np.median(columns[name][steps == step]):.2f}" for name in _MEASURES)
                yield network, "" if network == _PRETRAINED else step, *medians
        dead = np.isnan(result["per_filter"]["kurtosis"][0])
        yield "Excess kurtosis of a filter's response: the median over filters, then over replicas."
        yield f"Left out as dead: {dead.sum()} of the {len(dead)} filters of {self.weights.origin}"


def _block(
    network: str, replica: int, steps: Any, measured: dict[str, Any], diverged_at: int
) -> dict[str, Any]:
    medians = {name: measured[f"median_{name}"] for name in _MEASURES}
    place = {"network": network, "replica": replica, "step": steps}
    return place | medians | {"diverged_at": diverged_at}


def _draw_spread(axes: Axes, per_filter: dict[str, Array]) -> None:
    for i, (name, label) in enumerate(_MEASURES.items()):
        alive = np.isfinite(per_filter[name]).all(axis=0)
        ranked = np.sort(per_filter[name][:, alive], axis=1)[:, ::-1]
        figures.band(axes, np.arange(1, alive.sum() + 1), ranked, figures.colour(i), label)
    axes.set(xlabel="filters, ranked", ylabel="excess kurtosis")
    figures.title(axes, "(b) on patches of photographs")


def _draw_training(axes: Axes, columns: dict[str, Array], replicas: int) -> None:
    steps = columns["step"].reshape(replicas, -1)[0]
    for i, name in enumerate(_MEASURES):
        figures.band(axes, steps[1:], columns[name].reshape(replicas, -1)[:, 1:], figures.colour(i))
    axes.set(xscale="log", xlabel="steps", ylabel="median excess kurtosis")
    figures.title(axes, "(c) a small DenseNet, as it trains")
