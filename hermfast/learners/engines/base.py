"""What the two-layer network's engines share, whatever the device."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from hermfast._core.backends import Backend, NotFiniteError
from hermfast._core.losses import UnfitError
from hermfast.io.code_changes import users_code_in
from hermfast.key import Key
from hermfast.learners.engines.clock import Clock
from hermfast.learners.engines.scheduling import Scheduling
from hermfast.learners.loop.engine import Engine, OnWork
from hermfast.learners.loop.fingerprints import described_tasks, digest
from hermfast.learners.loop.scores import TestPlan
from hermfast.models.base import Task, directions_of
from hermfast.nets.optimisers import SGD, Optimizer, optimizer_text
from hermfast.nets.two_layer import TwoLayerNet, describe_network
from hermfast.nets.weights import (
    PARAMETERS,
    assign_weights,
    copy_weights,
    mark_diverged,
    unit_cosines,
)
from hermfast_kernels.scalar.training import Training
from hermfast_kernels.types import Array, Rates

BAD_DATA = NotFiniteError, UnfitError

_TRAINING_COST = 2  # of a row, in test rows: the update costs as much as the forward pass
_BRIEF_PRODUCTS = 1 << 30  # of a weight and a sample, which take at most about half a second
_ROW_PRODUCTS = 2000  # what any row costs besides
_BRIEF_ROWS = 1024  # of a user's source, which may be slow


def in_rows(on_work: OnWork) -> OnWork:
    """The same report, for work that is counted in rows of training."""
    return lambda rows: on_work(_TRAINING_COST * rows)


class Replica(NamedTuple):
    """One checked training run."""

    net: TwoLayerNet
    task: Task
    key: Key
    tests: TestPlan  # which also has the loss
    optimizer: Optimizer
    schedule: Scheduling
    training: Training  # the loss, the optimiser and the rates, as the kernels take them

    @property
    def rates(self) -> Rates:
        return self.training.rates

    def settings(self) -> dict[str, Any]:
        """As a Result records them."""
        rates_by_name = dict(zip(PARAMETERS, self.rates, strict=True))
        settings: dict[str, Any] = {"network": repr(self.net), "lr": rates_by_name}
        if self.optimizer != SGD():
            settings["optimizer"] = optimizer_text(self.optimizer)
        if self.schedule:
            settings["schedule"] = self.schedule.text()
        return settings


def _brief_rows(replicas: list[Replica]) -> int:
    """As many as can be allowed, since each stop costs time. A source may have a dense matrix."""
    nets = (replica.net for replica in replicas)
    products = sum(net.dim * (net.width + net.dim // 8) + _ROW_PRODUCTS for net in nets)
    rows = _BRIEF_PRODUCTS // products
    if rows > _BRIEF_ROWS and users_code_in([replica.task for replica in replicas]):
        return _BRIEF_ROWS
    return rows


class NetworkEngine(Engine):
    """Trains its own copies of the weights, and writes them into the networks when it stops."""

    backend: Backend

    def __init__(self, replicas: list[Replica], clock: Clock, tests: Sequence[str]) -> None:
        super().__init__([replica.key.replica for replica in replicas])
        self.replicas = replicas
        self.tests = tests
        self.clock = clock
        self.step = clock.first_step
        self.samples_per_step = clock.batch_size
        self.step_work = _TRAINING_COST * clock.batch_size
        self.brief_steps = max(1, _brief_rows(replicas) // clock.batch_size)
        self.test_work = sum(rows for replica in replicas for _, rows in replica.tests.pieces)
        self._planted = [self._directions_of(replica.task) for replica in replicas]
        self.directions = list(dict.fromkeys(name for named in self._planted for name in named))

    def _directions_of(self, task: Task) -> dict[str, Array]:
        return directions_of(task)

    def advance(self, step: int, on_work: OnWork) -> None:
        running = self.running()
        self._advance(step, in_rows(on_work))
        self._count_steps(step)
        for r in set(running) - set(self.running()):
            mark_diverged(self.replicas[r].net)

    def _count_steps(self, step: int) -> None:
        for replica in self.replicas:
            replica.net.steps_taken = replica.training.steps_before + step - self.clock.first_step

    @abstractmethod
    def _advance(self, step: int, on_rows: OnWork) -> None:
        """Train, and fill the networks. Weights that are not finite count as a divergence."""

    @contextmanager
    def leaving_trained(self, starts: list[TwoLayerNet]) -> Iterator[None]:
        """Around a run. Bad data leave the user's networks as their ``starts`` instead."""
        try:
            yield
        except BAD_DATA:
            for replica, start in zip(self.replicas, starts, strict=True):
                copy_weights(replica.net, start)
            raise

    def samples_at(self, steps: Array) -> Array:
        return self.clock.row(steps)

    def state(self) -> list[dict[str, Any]]:
        """For each replica, its weights and its optimiser's state at the step's anchor."""
        pairs = zip(self.replicas, self._anchored_state(), strict=True)
        return [own | {"steps_before": replica.training.steps_before} for replica, own in pairs]

    @abstractmethod
    def _anchored_state(self) -> list[dict[str, Any]]:
        """Host copies of W, b, a and c; and "moments", a list of such tables, and "lengths"."""

    def restore(self, state: list[dict[str, Any]]) -> None:
        for r, (replica, entries) in enumerate(zip(self.replicas, state, strict=True)):
            # The call may bring the networks that the run left, which have counted its steps.
            training = replica.training._replace(steps_before=entries["steps_before"])
            self.replicas[r] = replica._replace(training=training)
        self._load(state)
        self._advance(self.step, lambda _: None)
        self._count_steps(self.step)
        for r in np.flatnonzero(self.diverged_at >= 0).tolist():
            mark_diverged(self.replicas[r].net)

    def _load(self, state: list[dict[str, Any]]) -> None:
        for replica, entries in zip(self.replicas, state, strict=True):
            assign_weights(replica.net, {name: entries[name] for name in PARAMETERS})
        self._repack(state)

    @abstractmethod
    def _repack(self, state: list[dict[str, Any]]) -> None:
        """Take the networks' weights as the engine's own, and the optimisers' from the state."""

    def objects(self) -> dict[str, Any]:
        objects = {"networks": [describe_network(replica.net) for replica in self.replicas]}
        objects |= described_tasks("task", [replica.task for replica in self.replicas])
        for t, name in enumerate(self.tests):
            sources = [replica.tests.sources[t] for replica in self.replicas]
            objects |= described_tasks(f"tests.{name}", sources)
        return objects

    def code(self) -> dict[str, Any]:
        return {
            "the task": users_code_in([replica.task for replica in self.replicas]),
            "a test": users_code_in([replica.tests.sources for replica in self.replicas]),
            "the schedule": users_code_in([r.schedule.functions for r in self.replicas]),
        }

    def weight_digest(self) -> Array:
        digests = []
        for r, replica in enumerate(self.replicas):
            b, a, c = (replica.net._weights[name] for name in PARAMETERS[1:])
            digests.append([self._layer_digest(r), digest(b), digest(a) + float(c.sum())])
        return np.array(digests)

    def _layer_digest(self, r: int) -> Array:
        return digest(self.replicas[r].net.W)

    @contextmanager
    def lend(self, row: int) -> Iterator[TwoLayerNet]:
        """The user's own network, which a callback may know by its identity."""
        net = self.replicas[row].net
        before = net.copy()
        try:
            yield net
        finally:
            copy_weights(net, before)
            net.scale = before.scale
            net.activation = before.activation

    def overlaps(self) -> Array:
        """The cosine of the unit that is best aligned with each direction, sign included."""
        best = np.full((len(self.replicas), len(self.directions)), np.nan)
        for r in self.running():
            if not self._planted[r]:
                continue
            for name, column in zip(self._planted[r], self._cosines(r).T, strict=True):
                best[r, self.directions.index(name)] = column[np.abs(column).argmax()]
        return best

    def _cosines(self, r: int) -> Array:
        return unit_cosines(self.replicas[r].net.W, self._planted[r])
