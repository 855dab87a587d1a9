"""Recipes that are one call to ``train``, so that several can share a GPU launch."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from hermfast.experiments.experiment import Outcome, SteppedExperiment
from hermfast.experiments.runner import Run, check_network_room, execute, network_plan
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Points, Table
from hermfast.key import Key
from hermfast.learners.loop.schedule import log_steps
from hermfast.models.base import directions_of
from hermfast.nets.two_layer import TwoLayerNet
from hermfast.result import rows_of
from hermfast_kernels.types import Array


class Network(Table):
    width: Count = 512
    activation: str = "relu"
    parametrization: str = "mean-field"


class Measure(Table):
    test_size: Count = 10_000
    points: Points = 32
    first: Count = 100

    def times(self, steps: int) -> Array:
        return log_steps(steps, self.points, first=self.first if self.first < steps else 1)


class NetworkExperiment(SteppedExperiment):
    """Replica r starts from the same weights, and reads the same random numbers, in every run."""

    lr: Any  # ``train`` checks it
    batch_size: Count = 1
    dtype: Literal["float32", "float64"] = "float32"
    network: Network = Network()
    measure: Measure = Measure()

    @abstractmethod
    def runs(self, context: Context) -> list[Run]: ...

    def new_network(self, dim: int, replica: int) -> TwoLayerNet:
        check_network_room(self, self.network.width, dim, self.dtype)
        shape = {name: getattr(self.network, name) for name in Network.model_fields}
        key = self.key().for_replica(replica)
        return TwoLayerNet(dim, **shape, dtype=self.dtype, device=self.device, rng=key)

    def launch(self) -> tuple[Any, ...]:
        """Equal for experiments that ``run_together`` accepts."""
        shared = self.kind, self.seed, self.device, self.steps, self.batch_size
        return *shared, self.measure, self.network

    def run(self, context: Context) -> Outcome:
        return run_together([self], context)[0]


def run_together(experiments: Sequence[NetworkExperiment], context: Context) -> list[Outcome]:
    """Each experiment's outcome is what it would have been alone."""
    for experiment in experiments:
        if isinstance(experiment.lr, list):
            raise ValueError(f"lr must be a number or a table of rates, got {experiment.lr}")
    groups = [experiment.runs(context) for experiment in experiments]
    if len({(*group[0].tests, "/", *directions_of(group[0].task)) for group in groups}) > 1:
        raise ValueError("experiments with different tests or directions cannot share a launch")
    owners = np.repeat(range(len(groups)), [len(group) for group in groups])
    lead = experiments[0]
    plan = network_plan(
        [run for group in groups for run in group],
        [experiments[owner].lr for owner in owners],
        steps=lead.steps,
        batch_size=lead.batch_size,
        test_size=lead.measure.test_size,
        at=lead.measure.times(lead.steps),
        rng=Key.from_rng(lead.seed),
    )
    result = execute(plan, context)
    return [
        experiment.outcome(rows_of(result, owners == owner), [run.net for run in groups[owner]])
        for owner, experiment in enumerate(experiments)
    ]
