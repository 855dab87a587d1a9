"""What the engines of ``train`` share, whatever the network and the device."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hermfast._core.backends import NotFiniteError
from hermfast._core.checks import CannotTrainError
from hermfast.io.code_changes import users_code_in
from hermfast.learners.engines.request import Replica, Request
from hermfast.learners.loop.engine import Engine, OnWork
from hermfast.learners.loop.fingerprints import described_tasks, digest
from hermfast.models.base import Task
from hermfast.models.queries import directions_of, tokens_of
from hermfast.nets.network import Network, describe_network
from hermfast.nets.weights import copy_weights, head_size, mark_diverged, row_length
from hermfast_kernels.types import Array

BAD_DATA = NotFiniteError, CannotTrainError

_TRAINING_COST = 2  # of a row, in test rows: the update costs as much as the forward pass
_BRIEF_PRODUCTS = 1 << 30  # of a weight and a sample, which take at most about half a second
_ROW_PRODUCTS = 2000  # what any row costs besides
_BRIEF_ROWS = 1024  # of a user's source, which may be slow


def in_rows(on_work: OnWork) -> OnWork:
    """The same report, for work that is counted in rows of training."""
    return lambda rows: on_work(_TRAINING_COST * rows)


def _brief_rows(replicas: list[Replica]) -> int:
    """As many as can be allowed, since each stop costs time. A source may have a dense matrix."""
    nets = (replica.net for replica in replicas)
    products = sum(
        row_length(net) * (net.width + row_length(net) // 8) + head_size(net) + _ROW_PRODUCTS
        for net in nets
    )
    rows = _BRIEF_PRODUCTS // products
    if rows > _BRIEF_ROWS and users_code_in([replica.task for replica in replicas]):
        return _BRIEF_ROWS
    return rows


def _known_by(net: Network) -> list[Array]:
    return [net._invariants(), *(own for name, own in net.parameters.items() if name != "W")]


class NetworkEngine(Engine):
    """Trains its own copies of the weights, and writes them into the networks when it stops."""

    def __init__(self, request: Request) -> None:
        self.replicas = replicas = request.replicas
        super().__init__([replica.key.replica for replica in replicas])
        self.tests = request.tests
        self.clock = clock = request.clock
        self.step = clock.first_step
        self.samples_per_step = clock.batch_size
        self.step_work = _TRAINING_COST * clock.batch_size
        self.brief_steps = max(1, _brief_rows(replicas) // clock.batch_size)
        self.test_work = sum(replica.tests.rows for replica in replicas)
        self._planted = [
            self._directions_of(each.task) if tokens_of(each.task) == tokens_of(each.net) else {}
            for each in replicas
        ]
        self.directions = list(dict.fromkeys(name for named in self._planted for name in named))

    def _directions_of(self, task: Task) -> dict[str, Array]:
        return directions_of(task)

    def advance(self, step: int, on_work: OnWork) -> None:
        running = self.running()
        self._advance(step, in_rows(on_work))
        for replica in self.replicas:
            replica.net.steps_taken = replica.training.steps_before + step - self.clock.first_step
        for r in set(running) - set(self.running()):
            mark_diverged(self.replicas[r].net)

    @abstractmethod
    def _advance(self, step: int, on_rows: OnWork) -> None:
        """Train, and fill the networks, or let ``settle``. Weights not finite are a divergence."""

    @contextmanager
    def write_back_weights(self) -> Iterator[None]:
        """Around a run. Bad data leave the user's networks as they were before it."""
        starts = [replica.net.copy() for replica in self.replicas]
        try:
            yield
        except BAD_DATA:
            for replica, start in zip(self.replicas, starts, strict=True):
                copy_weights(replica.net, start)
            raise

    def samples_at(self, steps: Array) -> Array:
        return self.clock.row(steps)

    def state(self) -> list[dict[str, Any]]:
        pairs = zip(self.replicas, self._saved(), strict=True)
        return [own | {"steps_before": replica.training.steps_before} for replica, own in pairs]

    def restore(self, state: list[dict[str, Any]]) -> None:
        for replica, entries in zip(self.replicas, state, strict=True):
            # The call may bring the networks that the run left, which have counted its steps.
            replica.training = replica.training._replace(steps_before=entries["steps_before"])
        self._load(state)
        self.advance(self.step, lambda _: None)
        for r in np.flatnonzero(self.diverged_at >= 0).tolist():
            mark_diverged(self.replicas[r].net)

    @abstractmethod
    def _saved(self) -> list[dict[str, Any]]:
        """Host copies of each replica's weights and optimiser's state."""

    @abstractmethod
    def _load(self, state: list[dict[str, Any]]) -> None:
        """Take what ``_saved`` gave as the engine's own."""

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
        nets = (replica.net for replica in self.replicas)
        return np.concatenate([digest(values) for net in nets for values in _known_by(net)])

    @contextmanager
    def lend(self, row: int) -> Iterator[Network]:
        """The user's own network, which a callback may know by its identity."""
        net = self.replicas[row].net
        before = net.copy()
        try:
            yield net
        finally:
            copy_weights(net, before)

    def overlaps(self) -> Array:
        """The cosine of the unit that is best aligned with each direction, sign included."""
        best = np.full((len(self.replicas), len(self.directions)), np.nan)
        for r in self.running():
            if planted := self._planted[r]:
                cosines = self.replicas[r].net._cosines(np.array(list(planted.values())))
                for name, column in zip(planted, cosines.T, strict=True):
                    best[r, self.directions.index(name)] = column[np.abs(column).argmax()]
        return best
