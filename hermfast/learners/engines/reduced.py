"""What the overlap engine and the ODE share: the frame of directions, and the way back to W."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from hermfast._core.gpu import to_host
from hermfast.key import OWN_SUBSTREAMS, Key, Role, numbered_key, with_role
from hermfast.learners.engines.base import BAD_DATA, NetworkEngine
from hermfast.learners.engines.request import Replica, Request
from hermfast.models.base import Task
from hermfast.models.queries import tokens_of
from hermfast.models.reductions.frames import dots, orthonormal, stacked
from hermfast.models.reductions.task import (
    NoReductionError,
    ReducedTask,
    named_directions,
    reduced_task,
)
from hermfast.nets.network import Network
from hermfast.nets.overlap_net import OverlapNet, seen_from
from hermfast.nets.remainder import frame_outside, whole_weights
from hermfast.nets.weights import assign_weights, is_finite, mark_diverged, split_rows
from hermfast_kernels.types import Array

_REMAINDER = OWN_SUBSTREAMS + 5  # the sub-stream that rotates a trained W


def remainder_key(replica: Replica) -> Key:
    return with_role(replica.key, Role.WEIGHTS).substream(_REMAINDER)


def write_back_head(user: Network, trained: OverlapNet, has_trained: bool) -> bool:
    """False if it has diverged, which leaves no W to write either."""
    if not is_finite(trained):
        mark_diverged(user)
        return False
    if has_trained:
        assign_weights(user, trained.parameters)
    return True


class StandIn:
    """An ``OverlapNet`` that is trained in place of the user's network.

    It knows the directions of its task first, and then those of its tests. W stands here for all
    rows that lie along the inputs.

    The engine keeps ``along_start`` up to date: W's overlaps with ``frame``, the orthonormal rows
    that span the start's W outside those directions. They have no effect on training. They are
    (width, width), of which columns beyond the frame's rank mean nothing; or (width, 0), where no
    W will be filled. An OverlapNet needs none, since all that it ever knew is among the directions.
    """

    def __init__(self, replica: Replica, basis: Array, tasks: dict[int, ReducedTask]) -> None:
        self._user = replica.net
        self._key = remainder_key(replica)
        self._tasks = tasks
        self._filled = _filled_parameters(replica)
        self.net = seen_from(self._user, basis)
        self.frame = np.zeros((0, 0))
        self.along_start = np.zeros((len(self.net._layer.inside), 0))
        if self._filled:
            W = self._user._stacked_rows()
            self.frame = frame_outside(basis, W)
            self.along_start = np.pad(dots(W, self.frame), ((0, 0), (0, len(W) - len(self.frame))))

    def reduced(self, task: Task) -> ReducedTask:
        """That of the replica's task, or of a piece of its tests."""
        return self._tasks[id(task)]

    def write_back(self, step: int, has_trained: bool) -> None:
        user = self._user
        if not write_back_head(user, self.net, has_trained):
            return
        if isinstance(user, OverlapNet):
            user._take(self.net._layer)
        elif has_trained and self._filled:
            along = self.along_start[:, : len(self.frame)]
            key = numbered_key(self._key, step)
            parts = split_rows(user, whole_weights(self.net._layer, self.frame, along, key))
            for name in self._filled:
                user.parameters[name] = parts[name]


def _filled_parameters(replica: Replica) -> list[str]:
    """Those along the inputs that are trained, if the user's network holds all their weights."""
    if isinstance(replica.net, OverlapNet):
        return []
    return [name for name in replica.net._along_inputs() if replica.rates[name] > 0]


def _own_directions(replica: Replica) -> list[Array]:
    """Those that must stay where they are: what an OverlapNet knows, or frozen rows."""
    net = replica.net
    if isinstance(net, OverlapNet):
        return [net._basis]
    filled = _filled_parameters(replica)
    frozen = (to_host(net._weights[name]) for name in net._along_inputs() if name not in filled)
    return [np.atleast_2d(rows).astype(float) for rows in frozen] if filled else []


def _check_fit(reduced: ReducedTask, replica: Replica) -> None:
    """The network and the loss, too, must be the same after a rotation of the inputs."""
    is_autoencoder = bool(replica.net._head.along_inputs())
    if reduced.tokens != tokens_of(replica.net):
        raise NoReductionError("the networks cut its rows into different numbers of tokens")
    if is_autoencoder != (reduced.denoising is not None):
        raise NoReductionError(
            "it takes Denoising only with an Autoencoder or an OverlapNet.of one, and the reverse"
        )
    if is_autoencoder and replica.tests.loss.name != "squared":
        raise NoReductionError('a rotation changes every loss on its labels but "squared"')


class ReducedEngine(NetworkEngine):
    """Its replicas hold stand-ins for the user's networks, which are filled only at the end."""

    name: str
    takes: str

    def __init__(self, request: Request) -> None:
        self._reduced: dict[int, ReducedTask] = {}
        self._shared_bases: dict[tuple[int, ...], tuple[Array, list[Array]]] = {}
        self.stand_ins = [self._stand_in(replica, request.tests) for replica in request.replicas]
        pairs = zip(request.replicas, self.stand_ins, strict=True)
        replicas = [replace(replica, net=stand_in.net) for replica, stand_in in pairs]
        super().__init__(request._replace(replicas=replicas))

    def _stand_in(self, replica: Replica, tests: list[str]) -> Any:
        return StandIn(replica, self._basis(replica, self._reduce(replica, tests)), self._reduced)

    def _basis(self, replica: Replica, tasks: list[Task]) -> Array:
        bases = [self._reduced[id(task)].basis for task in tasks] + _own_directions(replica)
        same = tuple(map(id, bases))
        if same not in self._shared_bases:  # which holds the arrays, so no other gets their id
            self._shared_bases[same] = orthonormal(stacked(*bases)), bases
        return self._shared_bases[same][0]

    def _reduce(self, replica: Replica, tests: list[str]) -> list[Task]:
        """Its task and the pieces of its tests, which ``_reduced`` then holds."""
        plan = replica.tests
        owners = [("the task", replica.task)]
        for name, pieces in zip(tests, plan.tests, strict=True):
            owners += [(f"the test {name!r}", plan.pieces[p][0]) for p in pieces]
        for owner, task in owners:
            with self._refusing(owner):
                if id(task) not in self._reduced:
                    self._reduced[id(task)] = self._reduction(task, tokens_of(replica.net))
                _check_fit(self._reduced[id(task)], replica)
        return [task for _, task in owners]

    @contextmanager
    def _refusing(self, owner: str) -> Iterator[None]:
        try:
            yield
        except NoReductionError as reason:
            raise TypeError(
                f'engine="{self.name}" does not apply to {owner}: {reason}. It takes {self.takes}; '
                'use engine="full"'
            ) from None

    def _reduction(self, task: Task, tokens: int) -> ReducedTask:
        return reduced_task(task, tokens)

    def _directions_of(self, task: Task) -> dict[str, Array]:
        return named_directions(task)

    @contextmanager
    def write_back_weights(self) -> Iterator[None]:
        """Only once, since it takes time in proportion to the dimension."""
        is_bad_data = False
        try:
            yield
        except BAD_DATA:
            is_bad_data = True
            raise
        finally:
            for stand_in in [] if is_bad_data else self.stand_ins:
                stand_in.write_back(self.step, self.step > self.clock.first_step)

    def state(self) -> list[dict[str, Any]]:
        """With the frames, since a run can resume with the networks that it left."""
        pairs = zip(super().state(), self.stand_ins, strict=True)
        return [entries | {"start frame": stand_in.frame} for entries, stand_in in pairs]

    def restore(self, state: list[dict[str, Any]]) -> None:
        for stand_in, entries in zip(self.stand_ins, state, strict=True):
            stand_in.frame = entries["start frame"]
        super().restore(state)
