"""``train``: checks a request for online SGD, and hands it to the loop."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from hermfast._core.backends import Backend, NotFiniteError, choose_backend
from hermfast._core.checks import agreed_size, as_list, integer, per_replica
from hermfast._core.limits import MAX_STEPS
from hermfast._core.threads import thread_count
from hermfast.io.descriptions import Description, defaults_of
from hermfast.key import Key, Rng
from hermfast.learners.loop.checkpoint import CheckpointLike
from hermfast.learners.loop.recording import Callback, checked_callbacks
from hermfast.learners.loop.run import run_loop
from hermfast.learners.loop.schedule import measuring_steps
from hermfast.learners.loop.scores import plan_tests
from hermfast.learners.network.arguments import (
    agreed_classes,
    checked_networks,
    checked_tasks,
    tests_on_training_rows,
)
from hermfast.learners.network.cpu_engine import CpuEngine
from hermfast.learners.network.cuda_engine import CudaEngine
from hermfast.learners.network.engine import NetworkEngine, Replica
from hermfast.learners.network.learning_rates import LearningRate, rates, warn_of_absent_c
from hermfast.learners.network.memory import check_training_room
from hermfast.learners.network.rounding import losing_in_run, warn_of_losing
from hermfast.learners.network.two_layer import TwoLayerNet
from hermfast.learners.network.variants import replica_labels
from hermfast.learners.network.weights import PARAMETERS, copy_weights
from hermfast.models.base import Task
from hermfast.models.dataset import Dataset
from hermfast.result import Result


def train(
    nets: TwoLayerNet | Sequence[TwoLayerNet],
    task: Task | Sequence[Task],
    *,
    steps: int,
    lr: LearningRate | Sequence[LearningRate],
    batch_size: int = 1,
    tests: Mapping[str, Task | Sequence[Task]] | None = None,
    test_size: int = 10_000,
    at: ArrayLike | None = None,
    rng: Rng = None,
    replica_ids: Sequence[int] | None = None,
    callback: Callback | Sequence[Callback] | None = None,
    checkpoint: CheckpointLike = None,
    progress: bool | None = None,
    threads: int | None = None,
    device: str | None = None,
) -> Result:
    """Online SGD on fresh samples, in place: θ ← θ − lr ∇ mean (f(x) − y)² for each batch.

    Args:
        nets: one network, or a sequence of replicas. ``task``, ``lr`` and each test are one for
            all of them, or a sequence with one for each.
        steps: the number of updates, each on ``batch_size`` new rows.
        lr: a number, or a mapping from "W", "b", "a" and "c" to rates; 0 or absence freezes one.
        tests: name → task. A replica draws all of them with one key, fixed over time and apart
            from its training data, so their rows are paired. The default is the training task,
            named "test", or "train" if it is a ``Dataset``.
        test_size: rows per class, or in all for a task without classes. A Dataset is used whole.
        at: the steps at which to measure; ``log_steps(steps)`` by default. It has no effect on
            the training itself.
        rng: the data's randomness. Replica r reads ``key.for_replica(r)``, however many run.
        replica_ids: each network's replica number; by default they count up from the key's.
            Networks with the same number see the same random numbers.
        callback: ``callback(net, step, row)``, or several, called in the caller's thread for each
            network at each measurement. Changes to the weights are undone when it returns. If it
            returns a mapping from names to numbers or arrays, ``Result.measured`` gathers them.
        checkpoint: a path or a ``Checkpoint``, to keep the run's state in and to go on from.
        progress: False for silence. Otherwise a terminal gets a bar with the time left, and a log
            gets a plain line every half minute.
        threads: by default the HERMFAST_THREADS variable, or every core. No result depends on it.
        device: "cpu" or "cuda"; by default the GPU if a network or a Dataset is there. The
            networks stay where they are.

    Where replicas differ in ``lr``, network, task or tests, ``Result.labels`` has a column of
    that name, and they are never averaged. Tasks that differ only in their random directions count
    as the same.

    A replica that diverges warns, and holds NaN from then on while the others continue.
    A RuntimeWarning names the parameters whose steps are too small for float32.
    Data that are not finite raise ValueError, and leave every network as it was before the call.

    >>> import hermfast as hf
    >>> task = hf.Classification(hf.Gaussian(dim=8), hf.HermiteModel([0.4, 0.5, 0.3], dim=8))
    >>> nets = [hf.TwoLayerNet(8, 32, rng=seed) for seed in range(3)]
    >>> train(nets, task, steps=1000, lr=0.1, at=[0, 1000], rng=0).loss["test"].shape
    (3, 2)
    """
    networks = checked_networks(nets)
    count = len(networks)
    batch_size = integer("batch_size", batch_size, 1)
    test_size = integer("test_size", test_size, 1)
    steps = integer("steps", steps, 0, MAX_STEPS)
    integer("steps × batch_size", steps * batch_size, 0, MAX_STEPS)
    times = measuring_steps(at, steps)
    tasks = checked_tasks("task", task, networks)
    if tests is None:
        tests = {"train" if isinstance(tasks[0], Dataset) else "test": tasks}
    if not isinstance(tests, Mapping) or not all(isinstance(name, str) for name in tests):
        raise TypeError(f"tests must be a mapping from names to tasks, got {tests!r}")
    test_tasks = [checked_tasks(f"tests[{name!r}]", test, networks) for name, test in tests.items()]
    lrs = per_replica("lr", lr, count)
    callbacks = checked_callbacks(callback)
    key = Key.from_rng(rng)
    ids = range(key.replica, key.replica + count) if replica_ids is None else as_list(replica_ids)
    agreed_size("the number of replicas", {"nets": count, "replica_ids": len(ids)})
    replicas = [
        Replica(
            net,
            tasks[r],
            rates(net, lrs[r]),
            key.for_replica(ids[r]),
            plan_tests([test[r] for test in test_tasks], test_size, tasks[r]),
        )
        for r, net in enumerate(networks)
    ]
    classes = [agreed_classes(replica, tests) for replica in replicas]
    labels = replica_labels(replicas)
    warn_of_absent_c(networks, lrs)
    settings: dict[str, Any] = {
        "learner": "train",
        "steps": steps,
        "batch_size": batch_size,
        "test_size": test_size,
        "replicas": [
            {"network": repr(r.net), "lr": dict(zip(PARAMETERS, r.rates, strict=True))}
            for r in replicas
        ],
    }
    sources = [source for replica in replicas for source in (replica.task, *replica.tests.sources)]
    held_rows = [source.x for source in sources if isinstance(source, Dataset)]
    backend = choose_backend(device, *(net.W for net in networks), *held_rows)
    settings["device"] = backend.name
    engine = _engine(backend, replicas, batch_size, list(tests), test_size, thread_count(threads))
    starts = [net.copy() for net in networks]
    try:
        result = run_loop(
            engine,
            steps=steps,
            times=times,
            key=key,
            settings=Description(settings, defaults_of(train)),
            callbacks=callbacks,
            progress=progress,
            checkpoint=checkpoint,
        )
    except NotFiniteError:
        for net, start in zip(networks, starts, strict=True):
            copy_weights(net, start)
        raise
    for net, names in zip(networks, classes, strict=True):
        net.classes = names
    # One replica speaks for its setting, so that many short runs pay for one look.
    by_setting = {tuple(column[r] for column in labels.values()): r for r in engine.running()}
    losing: set[str] = set()
    for r in by_setting.values():
        losing.update(_losing(starts[r], replicas[r], steps, batch_size, backend))
    warn_of_losing([name for name in PARAMETERS if name in losing])
    if on_training_rows := tests_on_training_rows(tests, replicas):
        result.settings["on_training_rows"] = on_training_rows
    return replace(result, labels=labels)


def _engine(
    backend: Backend,
    replicas: list[Replica],
    batch_size: int,
    tests: list[str],
    test_size: int,
    threads: int,
) -> NetworkEngine:
    if backend.stacks_replicas:
        return CudaEngine(replicas, batch_size, tests)
    check_training_room(replicas, batch_size, test_size)
    return CpuEngine(replicas, batch_size, tests, threads)


def _losing(
    start: TwoLayerNet, replica: Replica, steps: int, batch_size: int, backend: Backend
) -> list[str]:
    """The parameters of one replica that rounding held back."""
    net, task, step_sizes, key, _ = replica
    return losing_in_run(start, net, task, step_sizes, key, steps, batch_size, backend)
