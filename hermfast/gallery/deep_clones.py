"""A deep network trained on clones of ten classes and tested on real images, and the reverse."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from matplotlib.figure import Figure

from hermfast._core.checks import one_of
from hermfast._core.limits import check_memory
from hermfast._core.text import aligned
from hermfast.experiments.experiment import Outcome, SteppedExperiment
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Points, Table, distinct
from hermfast.gallery.parts.classifiers import CLASSES, Descent, Images
from hermfast.gallery.parts.deep import joined_on_tests, loop_options, require_torch
from hermfast.gallery.parts.two_ways import REAL, both_ways
from hermfast.key import Key
from hermfast.learners.loop.schedule import log_steps
from hermfast.models.base import Task
from hermfast.models.tasks.clones import CLONE_KINDS, clone
from hermfast.models.tasks.dataset import Dataset
from hermfast.result import Result

_SIDE = 32
_BLACK = -1.0
_BYTES_AN_IMAGE = {"densenet121": 2e6, "small": 1e5}  # that the backward pass needs, at least


class Measure(Table):
    test_size: Count = 2000
    points: Points = 14
    first: Count = 10


class Settings(Descent, SteppedExperiment):
    architecture: Literal["densenet121", "small"] = "densenet121"
    clones: list[str] = list(CLONE_KINDS)  # noqa: RUF012 (pydantic copies defaults)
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
        clones = {
            kind: clone(*seen, kind=kind, clip=self.clip, degree=self.degree)
            for kind in self.clones
        }
        rows = min(self.measure.test_size, len(x))
        test_key = Key.from_rng([self.seed, 1])
        tests = {kind: Dataset(*task.sample(rows, rng=test_key)) for kind, task in clones.items()}
        tests[REAL] = Dataset(x[:rows], y[:rows])
        results = []
        for name, task in ({REAL: Dataset(*seen)} | clones).items():
            its_tests = tests if name == REAL else {REAL: tests[REAL]}
            results += [self._train(context, name, task, its_tests, r) for r in self.replica_ids]
        return self.outcome(joined_on_tests(results, list(tests)))

    def _train(
        self, context: Context, name: str, task: Task, tests: dict[str, Dataset], replica: int
    ) -> Result:
        """Replica r starts from the same weights on every task."""
        result = self.descend(
            self._network,
            task,
            self.key().for_replica(replica),
            self.device,
            input_shape=self.data.shape,
            tests=tests,
            at=log_steps(self.steps, self.measure.points, first=self.measure.first),
            **loop_options(context, name, replica),
        )
        return replace(result, labels={"trained_on": np.array([name])})

    def _network(self) -> Any:
        """It pads the images itself, so that no clone is fitted to a constant border."""
        from torch import nn

        from hermfast.pytorch import densenet, small_convnet

        channels, side, _ = self.data.shape
        padding = nn.ConstantPad2d((_SIDE - side) // 2, _BLACK)
        if self.architecture == "small":
            return nn.Sequential(padding, small_convnet((channels, _SIDE, _SIDE), CLASSES))
        return nn.Sequential(padding, densenet(channels, CLASSES))

    def draw(self, result: Result) -> Figure:
        return both_ways(result)

    def summary(self, result: Result) -> str:
        real = result.select(trained_on=REAL)
        lines: list[list[Any]] = [["data", "trained on it", "tested on it", "least", "at step"]]
        for name in result.error:
            trained = result.select(trained_on=name).error[REAL][:, -1].mean()
            tested = real.error[name].mean(axis=0)
            errors = (f"{error:.3f}" for error in (trained, tested[-1], tested.min()))
            best = result.steps[tested.argmin()] if np.isfinite(tested).all() else "diverged"
            lines.append([name, *errors, best])
        return (
            f"{aligned(lines)}\nMean final error: on real images after training on each, and on "
            "each after training on real\nimages, with the least on the way. On n test images it "
            "is good to about sqrt(error / n)."
        )
