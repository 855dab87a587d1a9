"""How an experiment calls a learner: with its context's checkpoint, threads and progress."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hermfast import Result, Task, train
from hermfast._core.limits import check_memory
from hermfast.experiments.experiment import Experiment
from hermfast.experiments.runs.context import Context
from hermfast.learners.loop.recording import Callback, reading_as
from hermfast.nets.network import Network

Name = tuple[object, ...]  # of a calculation within its experiment, and so of its checkpoint


class Run(NamedTuple):
    """One network's training."""

    labels: dict[str, str]
    replica: int
    net: Network
    task: Task
    tests: dict[str, Task]
    callbacks: Sequence[Callback] = ()


def train_runs(runs: Sequence[Run], context: Context, name: Name, **arguments: Any) -> Result:
    """One call to ``train`` for all the runs, so that they share the cores or a GPU launch."""

    def measure(net: Network, step: int, row: int) -> dict[str, Any]:
        measured: dict[str, Any] = {}
        for callback in runs[row].callbacks:
            measured.update(callback(net, step, row) or {})
        return measured

    result = train(
        [run.net for run in runs],
        [run.task for run in runs],
        tests={test: [run.tests[test] for run in runs] for test in runs[0].tests},
        replica_ids=[run.replica for run in runs],
        callback=reading_as([each for run in runs for each in run.callbacks], measure),
        **arguments,
        **context.options(*name),
    )
    return labelled(result, [run.labels for run in runs])


def train_vectors(
    experiment: Experiment,
    context: Context,
    name: Name,
    learner: Callable[..., Result],
    source: Any,
    **arguments: Any,
) -> Result:
    """Call a learner of one vector: by default for all of the experiment's replicas."""
    defaults: dict[str, Any] = {"replicas": experiment.replicas, "rng": experiment.key()}
    if "device" in inspect.signature(learner).parameters:
        defaults["device"] = experiment.device
    else:
        experiment.require_cpu(learner.__name__)
    return learner(source, **defaults | arguments, **context.options(*name))


def labelled(result: Result, rows: Sequence[Mapping[str, str]]) -> Result:
    """With these labels for its rows, in place of the learner's."""
    return replace(result, labels={name: np.array([row[name] for row in rows]) for name in rows[0]})


def check_network_memory(experiment: Experiment, width: int, dim: int, dtype: Any) -> None:
    """For all replicas, before the first is made. Training keeps three copies of each."""
    if experiment.device == "cpu":
        sizes = f"replicas {experiment.replicas:,} of network.width {width:,} at dim {dim:,}"
        weights = experiment.replicas * width * (dim + 2)
        check_memory(sizes, 3 * weights * np.dtype(dtype).itemsize)
