"""Experiments that are one call to ``train``, so that several can share a GPU launch."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from hermfast._core.limits import check_memory
from hermfast.experiments.experiment import Outcome, SteppedExperiment
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.schema import Count, Points, Table
from hermfast.key import Key
from hermfast.learners.loop.recording import Callback
from hermfast.learners.loop.schedule import log_steps
from hermfast.learners.network.corrections import LOST_UPDATES, lost_updates
from hermfast.learners.network.training import train
from hermfast.learners.network.two_layer import TwoLayerNet, rates
from hermfast.models.base import Task, directions_of
from hermfast.result import rows_of


class Network(Table):
    width: Count = 512
    activation: str = "relu"
    parametrization: str = "mean-field"


class Measure(Table):
    test_size: Count = 10_000
    points: Points = 32
    first: Count = 100


class Run(NamedTuple):
    """One network's training."""

    labels: dict[str, str]
    replica: int
    net: TwoLayerNet
    task: Task
    tests: Mapping[str, Task]
    callbacks: Sequence[Callback] = ()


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
        # For all replicas, before the first is made. Training keeps three copies of each.
        sizes = f"replicas {self.replicas:,} of network.width {self.network.width:,} at dim {dim:,}"
        weights = self.replicas * self.network.width * (dim + 2)
        copies = 3 if self.device == "cpu" else 0
        check_memory(sizes, copies * weights * np.dtype(self.dtype).itemsize)
        shape = {name: getattr(self.network, name) for name in Network.model_fields}
        key = self.key().for_replica(replica)
        return TwoLayerNet(dim, **shape, dtype=self.dtype, device=self.device, rng=key)

    def corrections(self) -> list[str]:
        net = self.model_copy(update={"device": "cpu", "replicas": 1}).new_network(1, 0)
        return [LOST_UPDATES] if lost_updates(net, rates(net, self.lr), self.batch_size) else []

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
    plans, lead = [experiment.runs(context) for experiment in experiments], experiments[0]
    runs = [run for plan in plans for run in plan]
    owners = np.repeat(range(len(plans)), list(map(len, plans)))

    if len({(*run.tests, "/", *directions_of(run.task)) for plan in plans for run in plan[:1]}) > 1:
        raise ValueError("experiments with different tests or directions cannot share a launch")

    def measure(net: TwoLayerNet, step: int, row: int) -> dict[str, Any]:
        found = (callback(net, step, row) or {} for callback in runs[row].callbacks)
        return {name: value for values in found for name, value in values.items()}

    first = lead.measure.first if lead.measure.first < lead.steps else 1
    result = train(
        [run.net for run in runs],
        [run.task for run in runs],
        steps=lead.steps,
        lr=[experiments[owner].lr for owner in owners],
        batch_size=lead.batch_size,
        tests={name: [run.tests[name] for run in runs] for name in runs[0].tests},
        test_size=lead.measure.test_size,
        at=log_steps(lead.steps, lead.measure.points, first=first),
        rng=Key.from_rng(lead.seed),
        replica_ids=[run.replica for run in runs],
        callback=measure,
        **context.options("networks"),
    )
    outcomes = []
    for owner, (experiment, plan) in enumerate(zip(experiments, plans, strict=True)):
        own = rows_of(result, owners == owner)
        labels = {name: np.array([run.labels[name] for run in plan]) for name in plan[0].labels}
        settings = own.settings | {"experiment": experiment.document()}
        outcomes.append(
            Outcome(replace(own, labels=labels, settings=settings), [run.net for run in plan])
        )
    return outcomes
