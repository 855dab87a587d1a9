"""The one runner. An experiment says what to call, as plans; this makes the calls."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hermfast._core.limits import check_memory
from hermfast.experiments.experiment import Experiment
from hermfast.experiments.runs.context import Context
from hermfast.learners.loop.recording import Callback, reading_as
from hermfast.learners.training.train import train
from hermfast.models.base import Task
from hermfast.nets.learning_rates import LearningRate
from hermfast.nets.two_layer import TwoLayerNet
from hermfast.result import Result


class Plan(NamedTuple):
    """One call to a learner."""

    name: tuple[object, ...]  # within its experiment; it names the checkpoint
    learner: Callable[..., Result]
    source: Any  # the learner's first argument
    arguments: Mapping[str, Any]
    labels: Sequence[Mapping[str, str]] = ()  # for each row of the result


class Run(NamedTuple):
    """One network's training."""

    labels: dict[str, str]
    replica: int
    net: TwoLayerNet
    task: Task
    tests: Mapping[str, Task]
    callbacks: Sequence[Callback] = ()


def execute(plan: Plan, context: Context) -> Result:
    """With the context's checkpoint, threads and progress."""
    result = plan.learner(plan.source, **plan.arguments, **context.options(*plan.name))
    if not plan.labels:
        return result
    columns = {name: np.array([row[name] for row in plan.labels]) for name in plan.labels[0]}
    return replace(result, labels=columns)


def network_plan(runs: Sequence[Run], rates: Sequence[LearningRate], **arguments: Any) -> Plan:
    """One call to ``train`` for all the runs, so that they share the cores or a GPU launch."""

    def measure(net: TwoLayerNet, step: int, row: int) -> dict[str, Any]:
        measured: dict[str, Any] = {}
        for callback in runs[row].callbacks:
            measured.update(callback(net, step, row) or {})
        return measured

    arguments |= {
        "task": [run.task for run in runs],
        "lr": list(rates),
        "tests": {name: [run.tests[name] for run in runs] for name in runs[0].tests},
        "replica_ids": [run.replica for run in runs],
        "callback": reading_as([each for run in runs for each in run.callbacks], measure),
    }
    networks = [run.net for run in runs]
    return Plan(("networks",), train, networks, arguments, [run.labels for run in runs])


def vector_plan(
    experiment: Experiment,
    name: tuple[object, ...],
    learner: Callable[..., Result],
    source: Any,
    **arguments: Any,
) -> Plan:
    """For a learner of one unit vector: by default all the replicas, on the experiment's device."""
    shared: dict[str, Any] = {"replicas": experiment.replicas, "rng": experiment.key()}
    if "device" in inspect.signature(learner).parameters:
        shared["device"] = experiment.device
    else:
        experiment.require_cpu()
    return Plan(name, learner, source, shared | arguments)


def check_network_room(experiment: Experiment, width: int, dim: int, dtype: Any) -> None:
    """For all replicas, before the first is made. Training keeps three copies of each."""
    if experiment.device == "cpu":
        sizes = f"replicas {experiment.replicas:,} of network.width {width:,} at dim {dim:,}"
        weights = experiment.replicas * width * (dim + 2)
        check_memory(sizes, 3 * weights * np.dtype(dtype).itemsize)
