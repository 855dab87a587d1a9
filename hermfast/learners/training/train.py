"""``train``: checks a request for online SGD, and hands it to the loop."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from hermfast._core.backends import Backend, choose_backend
from hermfast._core.checks import agreed_size, as_list, integer, per_replica
from hermfast._core.limits import MAX_STEPS
from hermfast._core.losses import checked_loss
from hermfast._core.threads import thread_count
from hermfast.io.descriptions import Description, defaults_of
from hermfast.key import Key, Rng
from hermfast.learners.engines.base import NetworkEngine, Replica
from hermfast.learners.engines.choice import check_engine
from hermfast.learners.engines.clock import Clock
from hermfast.learners.engines.cpu import CpuEngine
from hermfast.learners.engines.cuda import CudaEngine
from hermfast.learners.engines.cuda_overlap import CudaOverlapEngine
from hermfast.learners.engines.ode.engine import OdeEngine
from hermfast.learners.engines.overlap import OverlapEngine
from hermfast.learners.engines.scheduling import ScheduleLike, Scheduling
from hermfast.learners.loop.checkpoint import CheckpointLike
from hermfast.learners.loop.recording import Callback, checked_callbacks
from hermfast.learners.loop.run import run_loop
from hermfast.learners.loop.scores import plan_tests
from hermfast.learners.loop.tasks import named_tests
from hermfast.learners.training.arguments import (
    agreed_classes,
    check_dtypes,
    check_labels,
    checked_networks,
    checked_tasks,
    tests_on_training_rows,
)
from hermfast.learners.training.memory import check_test_room, check_training_room
from hermfast.learners.training.phases import clock_after, joined_phases, repeats_after, times_after
from hermfast.learners.training.variants import replica_labels
from hermfast.models.base import Task
from hermfast.models.tasks.dataset import Dataset
from hermfast.models.tasks.repeated import repeating_from
from hermfast.nets.learning_rates import LearningRate, rates, warn_of_absent_c
from hermfast.nets.optimisers import (
    Optimizer,
    checked_optimizer,
    training_of,
)
from hermfast.nets.two_layer import TwoLayerNet
from hermfast.nets.weights import check_finite
from hermfast.result import Result


def train(
    nets: TwoLayerNet | Sequence[TwoLayerNet],
    task: Task | Sequence[Task],
    *,
    steps: int,
    lr: LearningRate | Sequence[LearningRate],
    batch_size: int = 1,
    loss: str = "squared",
    optimizer: Optimizer | Sequence[Optimizer | None] | None = None,
    schedule: ScheduleLike | Sequence[ScheduleLike] = None,
    after: Result | None = None,
    engine: str = "full",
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
    """Train in place on fresh samples; by default θ ← θ − lr ∇ mean (f(x) − y)² for each batch.

    Args:
        nets: one network, or a sequence of replicas. ``task``, ``lr``, ``optimizer``,
            ``schedule`` and each test are one for all of them, or a sequence with one for each.
        steps: the number of updates, each on ``batch_size`` new rows.
        lr: a number, or a mapping from "W", "b", "a" and "c" to rates; 0 or absence freezes one.
        loss: "squared"; "logistic" or "hinge", for labels ±1; "correlation", 1 − y f. With several
            outputs it is "cross-entropy", or "squared" summed against one-hot targets.
        optimizer: ``SGD(…)`` or ``Adam(…)``; by default plain SGD.
        schedule: a function from an array of step numbers, counted from 0, to factors on ``lr``;
            or a mapping of them by parameter. ``hermfast.schedules`` has the usual ones.
        after: the Result of the phase before, which the new Result then includes, with NaN for
            a test that a phase lacks. ``steps`` are additional, while ``at``, ``schedule`` and
            callbacks count overall steps. The optimiser starts fresh. The stream goes on at the
            next unread row, by default under the same key and replica numbers.
        engine: "full" simulates every weight. "overlap" has the same law at a cost that is free of
            the dimension. "ode" is its deterministic limit for rates of order 1/dim, without
            momentum; its test losses are expectations. These two take SGD on teachers with white
            inputs, planted models, mixtures of isotropic Gaussians and ``Padded`` tasks. They work
            in float64, lend callbacks an ``OverlapNet``, and leave W with the right overlaps,
            those with its own start among them.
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

    Returns a Result with a row for each network: ``loss[name]`` is (replica, time) for each test.

    Where replicas differ in ``lr``, optimizer, schedule, network, task or tests,
    ``Result.labels`` has a column of that name, and they are never averaged. Tasks that differ only
    in their random directions count as the same.

    A replica that diverges warns, and holds NaN from then on while the others continue.
    On Ctrl-C the KeyboardInterrupt's ``result`` is the Result so far, which ``after`` takes.
    Data that are not finite, or labels that do not fit the loss, raise ValueError and leave every
    network as it was before the call.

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
    clock = clock_after(after, batch_size, count)
    for r, net in enumerate(networks):
        if after is None or not after.diverged[r]:
            check_finite(net)
    last_step = clock.first_step + integer("steps", steps, 0, MAX_STEPS)
    integer("steps × batch_size", clock.row(last_step), 0, MAX_STEPS)
    times = times_after(after, at, clock.first_step, last_step)
    tasks = checked_tasks("task", task, networks, batch_size)
    tests = named_tests(tests, tasks)
    test_tasks = [
        checked_tasks(f"tests[{name!r}]", test, networks, batch_size)
        for name, test in tests.items()
    ]
    repeats = [repeats_after(after, r, own, clock) for r, own in enumerate(tasks)]
    for r, own in enumerate(repeats):
        tasks[r] = repeating_from(tasks[r], own.get("repeats_from", 0))
    lrs = per_replica("lr", lr, count)
    optimizers = list(map(checked_optimizer, per_replica("optimizer", optimizer, count)))
    schedules = list(map(Scheduling, per_replica("schedule", schedule, count)))
    check_engine(engine, networks, optimizers, device)
    callbacks = checked_callbacks(callback, has_weights=engine == "full")
    key = after.key if after is not None and rng is None else Key.from_rng(rng)
    ids = _replica_numbers(replica_ids, after, key, count)
    replicas = []
    for r, net in enumerate(networks):
        named_loss = checked_loss(loss, net.outputs)
        plan = plan_tests([test[r] for test in test_tasks], test_size, tasks[r], named_loss)
        training = training_of(net, named_loss, optimizers[r], rates(net, lrs[r]), batch_size)
        schedules[r].check_trains(training.rates, range(clock.first_step, last_step))
        own_key = key.for_replica(ids[r])
        replicas.append(
            Replica(net, tasks[r], own_key, plan, optimizers[r], schedules[r], training)
        )
    classes = [agreed_classes(replica, tests) for replica in replicas]
    labels = replica_labels(replicas)
    warn_of_absent_c(networks, lrs)
    sources = [source for replica in replicas for source in (replica.task, *replica.tests.sources)]
    held_rows = [source.x for source in sources if isinstance(source, Dataset)]
    # The other engines work on copies, so the CPU can serve networks that are on the GPU.
    held = [*(net.b for net in networks), *held_rows] if engine == "full" or not device else []
    backend = choose_backend(device, *held)
    check_labels(replicas, tests, backend)
    if engine == "full":
        check_dtypes(replicas, tests)
    settings: dict[str, Any] = {
        "learner": "train",
        "steps": last_step,
        "batch_size": batch_size,
        "loss": loss,
        "engine": engine,
        "test_size": test_size,
        "replicas": [replica.settings() for replica in replicas],
        "device": backend.name,
    }
    if after is not None:
        settings |= {"first_step": clock.first_step, "first_row": clock.first_row}
    thread_limit = thread_count(threads)
    runner = _engine(
        engine, backend, replicas, clock, list(tests), test_size, last_step, thread_limit
    )
    if after is not None:
        runner.diverged_at[after.diverged] = after.diverged_at[after.diverged]

    def finish(result: Result) -> Result:
        for net, names in zip(networks, classes, strict=True):
            net.classes = names
        pairs = zip(settings["replicas"], repeats, strict=True)
        result.settings["replicas"] = [own | more for own, more in pairs]
        if on_training_rows := tests_on_training_rows(tests, replicas):
            result.settings["on_training_rows"] = on_training_rows
        result = replace(result, labels=labels)
        return result if after is None else joined_phases(after, result)

    starts = [net.copy() for net in networks]
    with runner.leaving_trained(starts):
        return run_loop(
            runner,
            steps=last_step,
            times=times,
            key=key,
            settings=Description(settings, defaults_of(train)),
            callbacks=callbacks,
            progress=progress,
            checkpoint=checkpoint,
            finish=finish,
        )


def _replica_numbers(given: Any, after: Result | None, key: Key, count: int) -> Sequence[int]:
    if given is None:
        return range(key.replica, key.replica + count) if after is None else after.replica.tolist()
    numbers = as_list(given)
    agreed_size("the number of replicas", {"nets": count, "replica_ids": len(numbers)})
    if after is not None and numbers != after.replica.tolist():
        raise ValueError(f"replica_ids must be those of after, {after.replica}, got {numbers}")
    return numbers


def _engine(
    name: str,
    backend: Backend,
    replicas: list[Replica],
    clock: Clock,
    tests: list[str],
    test_size: int,
    last_step: int,
    threads: int,
) -> NetworkEngine:
    if name == "ode":
        return OdeEngine(replicas, clock, tests, last_step)
    if name == "overlap":
        check_test_room(replicas, test_size)
        if backend.stacks_replicas:
            return CudaOverlapEngine(replicas, clock, tests)
        return OverlapEngine(replicas, clock, tests, threads)
    if backend.stacks_replicas:
        return CudaEngine(replicas, clock, tests)
    check_training_room(replicas, clock.batch_size, test_size)
    return CpuEngine(replicas, clock, tests, threads)
