"""``minimise``: checks a request, and hands it to the loop."""

from __future__ import annotations  # so that help() shows the types by their short names

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import agreed_size, as_list, flag, integer, number, one_of, per_replica
from hermfast._core.limits import MAX_REPLICAS, check_memory
from hermfast._core.threads import thread_count
from hermfast.formulas.losses import checked_loss
from hermfast.io.descriptions import Description, defaults_of
from hermfast.key import Key, Rng, Role
from hermfast.learners.loop.checkpoint import CheckpointLike
from hermfast.learners.loop.recording import Callback, checked_callbacks
from hermfast.learners.loop.run import run_loop
from hermfast.learners.loop.scores import TestPlan, plan_tests
from hermfast.learners.loop.tasks import check_tests, is_training_set, named_tests
from hermfast.learners.minimiser.engine import HeldOut, MinimiserEngine, Problem
from hermfast.learners.training.variants import network_column, source_columns
from hermfast.models.base import Task, label_dim_of
from hermfast.models.queries import (
    checked_task,
    class_labels,
    class_names,
    fixed_rows_in,
    population_of,
    unwrapped,
)
from hermfast.models.tasks.classes import check_same_classes
from hermfast.models.tasks.denoising import Denoising
from hermfast.models.tasks.labelled import Labelled
from hermfast.models.tasks.repeated import repeats_in
from hermfast.nets.fit import check_inputs
from hermfast.nets.full_network import FullNetwork
from hermfast.nets.readout import (
    check_interpolation,
    checked_sizes,
    hidden_widths,
    regression_bytes,
)
from hermfast.nets.weights import check_finite
from hermfast.result import Result
from hermfast_kernels.types import Array


def minimise(
    task: Task | Sequence[Task],
    n: ArrayLike,
    *,
    ridge: float,
    loss: str = "squared",
    features: FullNetwork | Sequence[FullNetwork] | None = None,
    intercept: bool = False,
    outputs: int | None = None,
    replicas: int | None = None,
    tests: Mapping[str, Task | Sequence[Task]] | None = None,
    test_size: int = 10_000,
    rng: Rng = None,
    callback: Callback | Sequence[Callback] | None = None,
    checkpoint: CheckpointLike = None,
    progress: bool | None = None,
    threads: int | None = None,
) -> Result:
    """For each n, test the f = w·x + c that minimises mean loss + ridge |w|² on n rows.

    A replica fits the first n rows of its stream, so a larger set includes a smaller one.

    Args:
        task: one for all replicas, or one for each; likewise each test.
        n: the numbers of rows; for a ``Dataset``, at most as many as it has.
        ridge: with 0, w is the shortest of the best fits. The squared loss then refuses an n
            within 1 of the features' rank, the logistic loss refuses separable rows, and the
            hinge is refused.
        loss: "squared"; or "logistic" or "hinge", for labels ±1.
        features: a network, or one for each replica. x is then its last hidden layer, σ(W x + b),
            without the network's ``scale``. It is not changed.
        intercept: whether c is fitted, with no penalty. Otherwise it is 0.
        outputs: the number of classes, for the squared loss against one-hot targets. By default
            it is the length of a label, the number of a task's named classes or of its teacher's
            if that is above 2, or the ``outputs`` of ``features``.
        replicas: the number of draws; by default 1, or as many as there are tasks or networks.
        tests: name → task; by default the task, named "test". A ``Dataset`` that is the task
            itself is tested on the rows that the largest n leaves out, and a ``FixedSet`` on its
            source.
        callback: ``callback((w, c), n, row)``, with w as (features,) or (features, outputs).

    The other arguments are as in ``train``. The Result's ``samples`` and ``steps`` are the n, in
    order, and ``measured`` has "train_loss", without the penalty, and "train_error". All is in
    float64 on the CPU. A solver that does not reach the minimum raises ValueError.

    >>> import hermfast as hf
    >>> task = hf.Teacher(20, [[0, 1]], noise=0.5, rng=0)
    >>> result = minimise(task, [10, 20, 80], ridge=1e-4, replicas=3, test_size=500, rng=0)
    >>> result.samples[result.loss["test"].argmax(axis=1)]  # the peak of double descent
    array([20, 20, 20])
    """
    sizes = np.unique(checked_sizes(n))
    largest = int(sizes[-1])
    ridge = number("ridge", ridge, 0)
    if one_of("loss", loss, ("squared", "logistic", "hinge")) == "hinge" and not ridge:
        raise ValueError("with ridge=0 the hinge loss has no one minimiser; use a ridge above 0")
    count = max(len(as_list(task)), len(as_list(features))) if replicas is None else replicas
    count = integer("replicas", count, 1, MAX_REPLICAS)
    tasks = [checked_task("task", each) for each in per_replica("task", task, count)]
    agreed_size("the dimension", {f"task {r}": each.dim for r, each in enumerate(tasks)})
    task = tasks[0]
    nets = _checked_features(features, count, task)
    first = nets[0]
    width = task.dim if first is None else hidden_widths(first)[-1]
    if outputs is None:
        outputs = _default_outputs(task, first)
    if isinstance(inner := unwrapped(task), Denoising) and inner.target == "hidden":
        raise ValueError('target="hidden" needs the masked loss; use train, or another target')
    outputs = None if outputs is None else integer("outputs", outputs, 1)
    named_loss = checked_loss(loss, outputs, label_dim_of(task), "task")
    tests_of = _checked_tests(tests, tasks)
    test_size = integer("test_size", test_size, 1)
    threads = min(thread_count(threads), len(nets))
    widest = max(width, task.dim)
    size = regression_bytes(largest, widest) if loss == "squared" else 64 * largest * widest
    check_memory(f"n = {largest:,} rows of {widest:,} features", threads * (size + 64 * largest))
    key = Key.from_rng(rng)
    intercept = flag("intercept", intercept)
    problems = []
    for r, (own, net) in enumerate(zip(tasks, nets, strict=True)):
        checked_loss(loss, outputs, label_dim_of(own), "task")
        plan = plan_tests([each[r] for each in tests_of.values()], test_size, own, named_loss)
        plan = _within_rows(plan, own, largest)
        own_key = key.for_replica(key.replica + r)
        problems.append(Problem(own, net, width, own_key, plan, ridge, intercept))
    if loss == "squared" and not ridge:
        check_interpolation(sizes, _rank(problems[0], largest))
    engine = MinimiserEngine(problems, list(tests_of), threads)
    settings = {
        "learner": "minimise",
        "steps": largest,
        "n": sizes.tolist(),
        "loss": loss,
        "ridge": ridge,
        "intercept": intercept,
        "outputs": outputs,
        "features": width,
        "test_size": test_size,
    }
    return run_loop(
        engine,
        steps=largest,
        times=sizes,
        key=key,
        settings=Description(settings, defaults_of(minimise)),
        callbacks=[engine.training_scores, *checked_callbacks(callback)],
        progress=progress,
        checkpoint=checkpoint,
        finish=lambda result: replace(result, labels=_labels(problems)),
    )


def _checked_features(features: Any, replicas: int, task: Task) -> list[Any]:
    nets = per_replica("features", features, replicas)
    if features is None:
        return nets
    for net in nets:
        if not (isinstance(net, FullNetwork) and hasattr(net, "activation")):
            raise TypeError(
                f"features must be a TwoLayerNet, MLP or Autoencoder, got {type(net).__name__}"
            )
        check_inputs(net, task, "task")
        check_finite(net)
    if len({repr((net.width, net._head)) for net in nets}) > 1:
        raise ValueError("features must differ only in their weights; make a call for each kind")
    return [net if net.device == "cpu" else net.to("cpu") for net in nets]


def _default_outputs(task: Task, net: FullNetwork | None) -> int | None:
    """Whole numbers as labels may be a regression's, so only classes that say so count."""
    is_named = class_names(task) or isinstance(unwrapped(task), Labelled)
    classes = class_labels(task) if is_named else None
    if classes is not None and len(classes) > 2:
        return len(classes)
    has_classes = net is not None and net._head.predicts_classes
    return label_dim_of(task) or (net.outputs if net is not None and has_classes else None)


def _checked_tests(tests: Any, tasks: list[Task]) -> dict[str, list[Task]]:
    """Each replica's. A FixedSet would share its random numbers with the rows that are fitted."""
    given = {"test": tasks} if tests is None else named_tests(tests, tasks)
    if "train" in given:
        raise ValueError('no test has the fitted rows; their loss is in measured["train_loss"]')
    named = {}
    for name, test in given.items():
        owner = f"tests[{name!r}]"
        sources = [checked_task(owner, each) for each in per_replica(owner, test, len(tasks))]
        unseen = {id(source): population_of(source) for source in sources}  # still shared
        named[name] = [unseen[id(source)] for source in sources]
        for task, source in zip(tasks, named[name], strict=True):
            agreed_size("the dimension", {"task": task.dim, owner: source.dim})
            check_tests(task, {name: source})
            check_same_classes({"task": class_names(task), owner: class_names(source)})
    return named


def _labels(problems: list[Problem]) -> dict[str, Array]:
    labels = source_columns([[each.task, *each.plan.sources] for each in problems])
    nets = [each.net for each in problems if each.net is not None]
    networks = network_column(nets) if nets else None
    return labels if networks is None else labels | {"network": networks}


def _row_count(task: Task) -> float:
    """How many rows it gives before one comes again."""
    rows = fixed_rows_in(task) or fixed_rows_in(unwrapped(task))
    return np.inf if rows is None else len(rows)


def _within_rows(plan: TestPlan, task: Task, largest: int) -> TestPlan:
    """No row is fitted twice, and none is both fitted and tested."""
    if repeats_in(task):
        raise ValueError("a Repeated task would fit rows twice; give the task inside it")
    if largest > (count := _row_count(task)):
        raise ValueError(f"n must be at most the task's {count:,} rows, got {largest:,}")
    pieces: list[Any] = list(plan.pieces)
    for test, places in zip(plan.sources, plan.tests, strict=True):
        if count < np.inf and (test is task or is_training_set(test, task)):
            if largest == count:
                raise ValueError(
                    f"n = {largest:,} leaves none of the task's rows to test on; give other tests"
                )
            pieces[places[0]] = HeldOut(largest), int(count) - largest
    return plan._replace(pieces=pieces)


def _rank(problem: Problem, largest: int) -> int:
    """That of the features, with any intercept; or their number, if it is beyond these rows."""
    rows = int(min(largest + 2, _row_count(problem.task), 4 * problem.width + 100))
    x, _ = problem.rows_at(problem.task, Role.DATA, slice(0, rows))
    x = np.hstack([x, np.ones((rows, int(problem.intercept)))])
    rank = int(np.linalg.matrix_rank(x))
    return rank if rank < rows else x.shape[1]
