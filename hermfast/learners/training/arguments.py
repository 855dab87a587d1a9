"""From the arguments of ``train`` to one checked request."""

from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from hermfast._core.backends import DEVICES, Backend, backend_of, choose_backend
from hermfast._core.checks import agreed_size, as_list, integer, one_of, per_replica
from hermfast._core.limits import MAX_STEPS
from hermfast._core.threads import thread_count
from hermfast.key import Key
from hermfast.learners.engines.choice import ENGINES, check_engine
from hermfast.learners.engines.clock import Clock
from hermfast.learners.engines.request import Replica, Request
from hermfast.learners.engines.scheduling import Scheduling
from hermfast.learners.loop.scores import plan_tests
from hermfast.learners.loop.tasks import (
    check_tests,
    checked_steps,
    epoch_rows,
    from_epoch_start,
    named_tests,
    some_labels,
)
from hermfast.learners.training.phases import clock_after, repeats_after
from hermfast.models.base import Task, label_dim_of
from hermfast.models.narrowing import check_narrowing
from hermfast.models.queries import checked_task, class_names, fresh_form, in_batches
from hermfast.models.tasks.classes import Classes, check_same_classes
from hermfast.models.tasks.dataset import Dataset
from hermfast.models.tasks.fixed_set import hold_rows
from hermfast.models.tasks.padded import unpadded
from hermfast.models.tasks.repeated import repeating_from
from hermfast.nets.fit import check_inputs, loss_for
from hermfast.nets.learning_rates import rates
from hermfast.nets.network import Network
from hermfast.nets.optimisers import checked_optimizer, training_of
from hermfast.nets.weights import check_finite


def checked_request(given: SimpleNamespace) -> Request:
    nets = _checked_networks(given.nets)
    after = given.after
    clock = clock_after(after, integer("batch_size", given.batch_size, 1), len(nets))
    for r, net in enumerate(nets):
        if after is None or not after.diverged[r]:
            check_finite(net)
    test_size = integer("test_size", given.test_size, 1)
    key = after.key if after is not None and given.rng is None else Key.from_rng(given.rng)
    tasks = _checked_tasks("task", given.task, nets, clock)
    steps = checked_steps(given.steps, given.epochs, clock.batch_size, map(epoch_rows, tasks))
    last_step = clock.first_step + steps
    integer("steps × batch_size", clock.row(last_step), 0, MAX_STEPS)
    tests = {
        name: _checked_tasks(f"tests[{name!r}]", test, nets, clock)
        for name, test in named_tests(given.tests, tasks).items()
    }
    replicas = _replicas(given, nets, tasks, tests, test_size, key, clock)
    for replica in replicas:
        replica.schedule.check_trains(replica.training.rates, range(clock.first_step, last_step))
    backend = _checked_backend(given.engine, given.device, replicas)
    threads = thread_count(given.threads)
    keeps_weights = ENGINES[given.engine].keeps_weights  # the others refuse fixed rows
    readers = [
        (source, replica.key, replica.net.dtype)
        for replica in replicas
        for source in _named_sources(replica, tests).values()
    ]
    held = hold_rows(backend, readers) if keeps_weights else []
    request = Request(
        replicas, key, clock, last_step, list(tests), test_size, backend, threads, held
    )
    _check_sources(request, keeps_weights)
    return request


def _replicas(
    given: SimpleNamespace,
    nets: list[Network],
    tasks: list[Task],
    tests: Mapping[str, list[Task]],
    test_size: int,
    key: Key,
    clock: Clock,
) -> list[Replica]:
    lrs = per_replica("lr", given.lr, len(nets))
    optimizers = per_replica("optimizer", given.optimizer, len(nets))
    schedules = per_replica("schedule", given.schedule, len(nets))
    numbers = _replica_numbers(given, key, len(nets))
    replicas = []
    for r, net in enumerate(nets):
        repeats = repeats_after(given.after, r, tasks[r], clock)
        task = repeating_from(tasks[r], repeats.get("repeats_from", 0))
        if given.epochs is not None:
            task = from_epoch_start(task, clock.first_row)
        loss = loss_for(net, given.loss, label_dim_of(task), "task")
        check_tests(task, {name: test[r] for name, test in tests.items()})
        plan = plan_tests([test[r] for test in tests.values()], test_size, task, loss)
        optimizer = checked_optimizer(optimizers[r])
        schedule = Scheduling(schedules[r], net._weights)
        training = training_of(net, loss, optimizer, rates(net, lrs[r]), clock.batch_size)
        own_key = key.for_replica(numbers[r])
        replicas.append(Replica(net, task, own_key, plan, optimizer, schedule, training, repeats))
    return replicas


def _checked_networks(nets: Any) -> list[Network]:
    networks = as_list(nets)
    if not networks:
        raise ValueError("nets must hold at least one network, got none")
    for net in networks:
        if not isinstance(net, Network):
            raise TypeError(
                f"nets must be a network, such as a TwoLayerNet, or a list of them, "
                f"got {type(net).__name__}. "
                "A PyTorch module is trained by hermfast.pytorch.train"
            )
    if len({id(net._weights["W"]) for net in networks}) < len(networks):
        raise ValueError("nets holds the same network twice; give each replica its own copy()")
    return networks


def _checked_tasks(name: str, value: Any, nets: list[Network], clock: Clock) -> list[Task]:
    if isinstance(value, np.ndarray) and value.dtype != object:
        raise TypeError(f"{name} must be a task, got an array; use Dataset(x, y) or Denoising(x)")
    tasks = [checked_task(name, task) for task in per_replica(name, value, len(nets))]
    for task, net in zip(tasks, nets, strict=True):
        check_inputs(net, task, name)
    batched = {id(task): in_batches(task, clock.batch_size) for task in tasks}  # still shared
    return [batched[id(task)] for task in tasks]


def _replica_numbers(given: SimpleNamespace, key: Key, count: int) -> Sequence[int]:
    after = given.after
    if given.replica_ids is None:
        return range(key.replica, key.replica + count) if after is None else after.replica.tolist()
    numbers = as_list(given.replica_ids)
    agreed_size("the number of replicas", {"nets": count, "replica_ids": len(numbers)})
    if after is not None and numbers != after.replica.tolist():
        raise ValueError(f"replica_ids must be those of after, {after.replica}, got {numbers}")
    return numbers


def _checked_backend(engine: Any, device: Any, replicas: list[Replica]) -> Backend:
    kind = ENGINES[one_of("engine", engine, ENGINES)]
    sources = [source for replica in replicas for source in (replica.task, *replica.tests.sources)]
    held = [replica.net._weights["W"] for replica in replicas]
    held += [source.x for source in sources if isinstance(source, Dataset)]
    device = backend_of(*held).name if device is None else one_of("device", device, DEVICES)
    check_engine(engine, replicas, device)
    # The other engines work on copies, so the CPU can serve networks that are on the GPU.
    return choose_backend(device, *(held if kind.keeps_weights else []))


def _check_sources(request: Request, in_own_dtype: bool) -> None:
    """Before any training: all labels where they are known, and else the first few."""
    seen = set()
    for replica in request.replicas:
        loss = replica.tests.loss
        dtype = replica.net.dtype
        for owner, source in _named_sources(replica, request.tests).items():
            if (id(source), loss, dtype) in seen:
                continue
            seen.add((id(source), loss, dtype))
            if not loss.takes_any_label:
                probed = unpadded(fresh_form(source) or source)
                labels = some_labels(probed, replica.key, dtype, request.backend)
                loss.check_labels(owner, labels)
            if in_own_dtype:
                check_narrowing(owner, source, dtype, 'give the network dtype="float64"')


def agreed_classes(replica: Replica, tests: Iterable[str]) -> Classes:
    named = {"the network": replica.net.classes}
    for owner, source in _named_sources(replica, tests).items():
        named[owner] = class_names(source)
    check_same_classes(named)
    return named["task"] or named["the network"]


def _named_sources(replica: Replica, tests: Iterable[str]) -> dict[str, Task]:
    """The task and the tests, by the arguments that gave them."""
    owners = ["task", *(f"tests[{name!r}]" for name in tests)]
    return dict(zip(owners, [replica.task, *replica.tests.sources], strict=True))
