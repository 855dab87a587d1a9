"""A deep network trained on clones of ten classes and tested on real images, and the reverse."""

from typing import Any, Literal

import numpy as np
from matplotlib.figure import Figure

import hermfast as hf
from hermfast._core.checks import one_of
from hermfast._core.limits import check_memory
from hermfast.experiments.experiment import Outcome
from hermfast.experiments.runner import labelled
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Points, Table, distinct
from hermfast.gallery.parts.classifiers import CLASSES, Images, SgdTable
from hermfast.gallery.parts.deep import joined_on_tests, loop_options, require_torch
from hermfast.gallery.parts.drawing import REAL, clone_errors
from hermfast.gallery.parts.recipe import Lines, SteppedRecipe
from hermfast.models.tasks.clones import CLONE_KINDS

_SIDE = 32
_BLACK = -1.0
_BYTES_AN_IMAGE = {"densenet121": 2e6, "small": 1e5}  # that the backward pass needs, at least


class Measure(Table):
    test_size: Count = 2000
    points: Points = 14
    first: Count = 10


class Settings(SgdTable, SteppedRecipe):
    architecture: Literal["densenet121", "small"] = "densenet121"
    clones: list[str] = list(CLONE_KINDS)
    clip: bool = True
    degree: Count = 3
    data: Images = Images()
    measure: Measure = Measure()

    def length_keys(self) -> list[str]:
        return []  # the whole schedule depends on steps

    def check(self) -> None:
        for kind in distinct("clones", self.clones):
            one_of("clone", kind, CLONE_KINDS)

    def run(self, context: Context) -> Outcome:
        require_torch(self.kind, self.device)
        if self.device == "cpu":
            needed = self.batch_size * _BYTES_AN_IMAGE[self.architecture]
            check_memory(f"batch_size {self.batch_size:,} of {self.architecture}", needed)
        seen = self.data.split("train")
        x, y = self.data.split("test")
        options = self.model_dump(include={"clip", "degree"})
        clones = {kind: hf.clone(*seen, kind=kind, **options) for kind in self.clones}
        rows = min(self.measure.test_size, len(x))
        test_key = self.key(1, replica=0)
        tests = {
            kind: hf.Dataset(*task.sample(rows, rng=test_key)) for kind, task in clones.items()
        }
        tests[REAL] = hf.Dataset(x[:rows], y[:rows])
        results = []
        for name, task in ({REAL: hf.Dataset(*seen)} | clones).items():
            its_tests = tests if name == REAL else {REAL: tests[REAL]}
            results += [self._train(context, name, task, its_tests, r) for r in self.replica_ids]
        return self.outcome(joined_on_tests(results, list(tests)))

    def _train(
        self, context: Context, name: str, task: hf.Task, tests: dict[str, hf.Dataset], replica: int
    ) -> hf.Result:
        """Replica r starts from the same weights on every task."""
        result = self.train(
            self._network,
            task,
            self.key(replica=replica),
            self.device,
            input_shape=self.data.shape,
            tests=tests,
            at=hf.log_steps(self.steps, self.measure.points, first=self.measure.first),
            **loop_options(context, name, replica),
        )
        return labelled(result, [{"trained_on": name}])

    def _network(self) -> Any:
        """It pads the images itself, so that no clone is fitted to a constant border."""
        from torch import nn

        from hermfast.pytorch import densenet, small_convnet

        channels, side, _ = self.data.shape
        padding = nn.ConstantPad2d((_SIDE - side) // 2, _BLACK)
        if self.architecture == "small":
            return nn.Sequential(padding, small_convnet((channels, _SIDE, _SIDE), CLASSES))
        return nn.Sequential(padding, densenet(channels, CLASSES))

    def draw(self, result: hf.Result) -> Figure:
        return clone_errors(result)

    def lines(self, result: hf.Result) -> Lines:
        real = result.select(trained_on=REAL)
        yield "data", "trained on it", "tested on it", "least", "at step"
        for name in result.error:
            trained = result.select(trained_on=name).error[REAL][:, -1].mean()
            tested = real.error[name].mean(axis=0)
            errors = (f"{error:.3f}" for error in (trained, tested[-1], tested.min()))
            best = result.steps[tested.argmin()] if np.isfinite(tested).all() else "diverged"
            yield name, *errors, best
        yield "Mean final error: on real images after training on each, and on each after training"
        yield "on real images, with its least. On n images it is good to about sqrt(error / n)."
