"""What the overlap engine and the ODE share: the frame of directions, and the way back to W."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from hermfast._core.gpu import to_host
from hermfast.key import OWN_SUBSTREAMS, Role, with_role
from hermfast.learners.engines.base import BAD_DATA, NetworkEngine
from hermfast.learners.engines.request import Replica, Request
from hermfast.models.base import Task
from hermfast.models.reductions.frames import dots, orthonormal, stacked
from hermfast.models.reductions.task import (
    NoReductionError,
    ReducedTask,
    named_directions,
    reduced_task,
)
from hermfast.nets.overlap_net import OverlapNet, seen_from
from hermfast.nets.reduced_layer import numbered_key
from hermfast.nets.remainder import frame_outside, whole_weights
from hermfast.nets.weights import assign_weights, is_finite, mark_diverged
from hermfast_kernels.types import Array

_REMAINDER = OWN_SUBSTREAMS + 5  # the sub-stream that rotates a trained W


class StandIn:
    """An ``OverlapNet`` that is trained in place of the user's network.

    It knows the directions of its task first, and then those of its tests.

    The engine keeps ``along_start`` up to date: W's overlaps with ``frame``, the orthonormal rows
    that span the start's W outside those directions. They have no effect on training. They are
    (width, width), of which columns beyond the frame's rank mean nothing; or (width, 0), where no
    W will be filled. An OverlapNet needs none, since all that it ever knew is among the directions.
    """

    def __init__(self, replica: Replica, basis: Array, tasks: dict[int, ReducedTask]) -> None:
        self._user = replica.net
        self._key = with_role(replica.key, Role.WEIGHTS).substream(_REMAINDER)
        self._tasks = tasks
        self._fills_W = not isinstance(self._user, OverlapNet) and replica.rates["W"] > 0
        self.net = seen_from(self._user, basis)
        self.frame = np.zeros((0, 0))
        self.along_start = np.zeros((self.net.width, 0))
        if self._fills_W:
            W = to_host(self._user.W).astype(float)
            self.frame = frame_outside(basis, W)
            self.along_start = np.pad(dots(W, self.frame), ((0, 0), (0, len(W) - len(self.frame))))

    def reduced(self, task: Task) -> ReducedTask:
        """That of the replica's task, or of a piece of its tests."""
        return self._tasks[id(task)]

    def write_back(self, step: int, has_trained: bool) -> None:
        user = self._user
        if not is_finite(self.net):
            mark_diverged(user)
            return
        if has_trained:
            assign_weights(user, self.net.parameters)
        if isinstance(user, OverlapNet):
            user._take(self.net._layer)
        elif has_trained and self._fills_W:
            along = self.along_start[:, : len(self.frame)]
            user.W = whole_weights(
                self.net._layer, self.frame, along, numbered_key(self._key, step)
            )


class ReducedEngine(NetworkEngine):
    """Its replicas hold stand-ins for the user's networks, which are filled only at the end."""

    name: str

    def __init__(self, request: Request) -> None:
        self._reduced: dict[int, ReducedTask] = {}
        shared_bases: dict[tuple[int, ...], Array] = {}
        self.stand_ins = []
        for replica in request.replicas:
            bases = [reduced.basis for reduced in self._reduce(replica, request.tests)]
            if isinstance(replica.net, OverlapNet):
                bases.append(replica.net._basis)
            same = tuple(map(id, bases))
            if same not in shared_bases:
                shared_bases[same] = orthonormal(stacked(*bases))
            self.stand_ins.append(StandIn(replica, shared_bases[same], self._reduced))
        pairs = zip(request.replicas, self.stand_ins, strict=True)
        replicas = [replace(replica, net=stand_in.net) for replica, stand_in in pairs]
        super().__init__(request._replace(replicas=replicas))

    def _reduce(self, replica: Replica, tests: list[str]) -> list[ReducedTask]:
        plan = replica.tests
        owners = [("the task", replica.task)]
        for name, pieces in zip(tests, plan.tests, strict=True):
            owners += [(f"the test {name!r}", plan.pieces[p][0]) for p in pieces]
        for owner, task in owners:
            try:
                if id(task) not in self._reduced:
                    self._reduced[id(task)] = self._reduction(task)
            except NoReductionError as reason:
                raise TypeError(
                    f'engine="{self.name}" does not apply to {owner}: {reason}. It takes teachers '
                    "on white inputs, planted models and mixtures of isotropic Gaussians; "
                    'use engine="full"'
                ) from None
        return [self._reduced[id(task)] for _, task in owners]

    def _reduction(self, task: Task) -> ReducedTask:
        return reduced_task(task)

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
