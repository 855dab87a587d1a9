"""A checked call to ``train``, as the engines take it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from hermfast._core.backends import Backend
from hermfast.key import Key
from hermfast.learners.engines.clock import Clock
from hermfast.learners.engines.scheduling import Scheduling
from hermfast.learners.loop.scores import TestPlan
from hermfast.models.base import Task
from hermfast.nets.network import Network
from hermfast.nets.optimisers import PLAIN_SGD, Optimizer
from hermfast_kernels.scalar.training import Training


@dataclass
class Replica:
    """One network's run."""

    net: Network
    task: Task
    key: Key
    tests: TestPlan  # which also has the loss
    optimizer: Optimizer
    schedule: Scheduling
    training: Training  # the loss, the optimiser and the rates, as the kernels take them
    repeats: dict[str, Any]  # settings that say how its task repeats rows, if it does

    @property
    def rates(self) -> dict[str, float]:
        return dict(zip(self.net._weights, self.training.rates, strict=True))

    def settings(self) -> dict[str, Any]:
        """As a Result records them."""
        settings: dict[str, Any] = {"network": repr(self.net), "lr": self.rates}
        if self.optimizer != PLAIN_SGD:
            settings["optimizer"] = self.optimizer._text()
        if self.schedule:
            settings["schedule"] = self.schedule.text()
        return settings


class Request(NamedTuple):
    replicas: list[Replica]
    key: Key
    clock: Clock
    last_step: int
    tests: list[str]
    test_size: int
    backend: Backend
    threads: int
    held_rows: list[object]  # of any FixedSet, which last as long as this does
