"""Recipes that are one call to ``train``, so that several can share a GPU launch."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

import hermfast as hf
from hermfast.experiments.experiment import Experiment, JointExperiment, Outcome
from hermfast.experiments.runner import Run, check_network_memory, train_runs
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Points, Table
from hermfast.gallery.parts.recipe import SteppedRecipe
from hermfast.models.queries import directions_of
from hermfast.result import rows_of
from hermfast_kernels.types import Array


class NetworkTable(Table):
    width: Count = 512
    activation: str = "relu"
    parametrization: str = "mean-field"

    def replicas(
        self, experiment: Experiment, dim: int, *part: int, dtype: str = "float32"
    ) -> Iterator[tuple[int, hf.TwoLayerNet]]:
        """Each replica's number and network, for that part of the experiment."""
        check_network_memory(experiment, self.width, dim, dtype)
        options = self.model_dump(include=set(NetworkTable.model_fields))
        for r in experiment.replica_ids:
            key = experiment.key(*part, replica=r)
            yield r, hf.TwoLayerNet(dim, **options, dtype=dtype, device=experiment.device, rng=key)


class Measure(Table):
    test_size: Count = 10_000
    points: Points = 32
    first: Count = 100

    def times(self, steps: int) -> Array:
        return hf.log_steps(steps, self.points, first=self.first if self.first < steps else 1)


class NetworkRecipe(SteppedRecipe, JointExperiment):
    """Replica r starts from the same weights, and reads the same random numbers, in every run."""

    lr: Any  # ``train`` checks it
    batch_size: Count = 1
    dtype: Literal["float32", "float64"] = "float32"
    network: NetworkTable = NetworkTable()
    measure: Measure = Measure()

    @abstractmethod
    def runs(self, context: Context) -> Iterator[Run]: ...

    def runs_on(
        self, task: hf.Task, tests: Mapping[str, hf.Task], *callbacks: Any, **labels: str
    ) -> Iterator[Run]:
        """One for each replica, with a new network."""
        for replica, net in self.network.replicas(self, task.dim, dtype=self.dtype):
            yield Run(labels, replica, net, task, dict(tests), callbacks)

    def launch(self) -> tuple[Any, ...]:
        shared = self.kind, self.seed, self.device, self.steps, self.batch_size
        return *shared, self.measure, self.network

    @classmethod
    def run_together(cls, experiments: Sequence[Self], context: Context) -> list[Outcome]:
        for experiment in experiments:
            if isinstance(experiment.lr, list):
                raise ValueError(f"lr must be a number or a table of rates, got {experiment.lr}")
        groups = [list(experiment.runs(context)) for experiment in experiments]
        if len({(*group[0].tests, "/", *directions_of(group[0].task)) for group in groups}) > 1:
            raise ValueError("experiments with different tests or directions cannot share a launch")
        owners = np.repeat(range(len(groups)), [len(group) for group in groups])
        first = experiments[0]
        result = train_runs(
            [run for group in groups for run in group],
            context,
            ("networks",),
            lr=[experiments[owner].lr for owner in owners],
            steps=first.steps,
            batch_size=first.batch_size,
            test_size=first.measure.test_size,
            at=first.measure.times(first.steps),
            rng=first.seed,
        )
        return [
            experiment.outcome(rows_of(result, owners == owner), [run.net for run in groups[owner]])
            for owner, experiment in enumerate(experiments)
        ]
