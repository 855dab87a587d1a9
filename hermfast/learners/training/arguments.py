"""Checking the networks and tasks that ``train`` is given, and how they go together."""

from collections.abc import Iterable
from typing import Any

from hermfast._core.backends import Backend
from hermfast._core.checks import agreed_size, as_list, per_replica
from hermfast.learners.engines.base import Replica
from hermfast.learners.loop.tasks import is_training_set, some_labels
from hermfast.models.base import Task, checked_task, class_names, in_batches
from hermfast.models.narrowing import check_narrowing
from hermfast.models.tasks.classes import Classes, check_same_classes
from hermfast.models.tasks.padded import unpadded
from hermfast.nets.two_layer import TwoLayerNet


def check_labels(replicas: list[Replica], tests: Iterable[str], backend: Backend) -> None:
    """Before any training: all labels where they are known, and else the first few."""
    seen = set()
    for replica in replicas:
        loss = replica.tests.loss
        for owner, source in _named_sources(replica, tests):
            if not loss.takes_any_label and (id(source), loss) not in seen:
                seen.add((id(source), loss))
                labels = some_labels(unpadded(source), replica.key, replica.net.dtype, backend)
                loss.check_labels(owner, labels)


def check_dtypes(replicas: list[Replica], tests: Iterable[str]) -> None:
    """For an engine that draws the rows in each network's dtype."""
    seen = set()
    for replica in replicas:
        dtype = replica.net.dtype
        for owner, source in _named_sources(replica, tests):
            if (id(source), dtype) not in seen:
                seen.add((id(source), dtype))
                check_narrowing(owner, source, dtype, 'give the network dtype="float64"')


def agreed_classes(replica: Replica, tests: Iterable[str]) -> Classes:
    named = {"the network": replica.net.classes}
    named |= {owner: class_names(source) for owner, source in _named_sources(replica, tests)}
    check_same_classes(named)
    return named["task"] or named["the network"]


def _named_sources(replica: Replica, tests: Iterable[str]) -> list[tuple[str, Task]]:
    """The task and the tests, each with the argument that gave it."""
    owners = ["task", *(f"tests[{name!r}]" for name in tests)]
    return list(zip(owners, [replica.task, *replica.tests.sources], strict=True))


def tests_on_training_rows(tests: Iterable[str], replicas: list[Replica]) -> list[str]:
    """The tests that are the very data set that is trained on."""
    return [
        name
        for t, name in enumerate(tests)
        if all(is_training_set(r.tests.sources[t], r.task) for r in replicas)
    ]


def checked_networks(nets: Any) -> list[TwoLayerNet]:
    networks = as_list(nets)
    if not networks:
        raise ValueError("nets must hold at least one network, got none")
    for net in networks:
        if not isinstance(net, TwoLayerNet):
            raise TypeError(
                f"nets must be a TwoLayerNet or a list of them, got {type(net).__name__}"
            )
    if len({id(net.b) for net in networks}) < len(networks):
        raise ValueError("nets holds the same network twice; give each replica its own copy()")
    return networks


def checked_tasks(
    name: str, value: Any, networks: list[TwoLayerNet], batch_size: int
) -> list[Task]:
    tasks = [checked_task(name, task) for task in per_replica(name, value, len(networks))]
    for task, net in zip(tasks, networks, strict=True):
        agreed_size("the dimension", {name: task.dim, "nets": net.dim})
    batched = {id(task): in_batches(task, batch_size) for task in tasks}  # replicas go on sharing
    return [batched[id(task)] for task in tasks]
