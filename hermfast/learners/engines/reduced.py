"""What the overlap engine and the ODE share: the frame of directions, and the way back to W."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from hermfast._core.backends import CPU, Backend
from hermfast._core.gpu import to_host
from hermfast.key import OWN_SUBSTREAMS, Role, with_role
from hermfast.learners.engines.base import BAD_DATA, NetworkEngine, Replica
from hermfast.learners.engines.clock import Clock
from hermfast.learners.loop.fingerprints import digest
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
from hermfast.nets.two_layer import TwoLayerNet
from hermfast.nets.weights import (
    PARAMETERS,
    assign_weights,
    is_finite,
    mark_diverged,
    unit_cosines,
)
from hermfast_kernels.scalar.training import OF_W
from hermfast_kernels.types import Array

_REMAINDER = OWN_SUBSTREAMS + len(PARAMETERS) + 1  # the sub-stream that turns a trained W


class ReducedEngine(NetworkEngine):
    """Its replicas hold stand-ins for the user's networks, which are filled only at the end.

    A stand-in knows the directions of its task first, and then those of its tests.

    Beside each stand-in a subclass keeps ``along_start`` up to date: W's overlaps with an
    orthonormal frame of the start's rows outside those directions. They have no effect on training.
    They are (width, width), of which columns beyond the frame's rank mean nothing; or (width, 0),
    where no W will be filled.
    """

    backend: Backend = CPU
    name: str

    def __init__(self, replicas: list[Replica], clock: Clock, tests: Sequence[str]) -> None:
        self._users = [replica.net for replica in replicas]
        self._reduced: dict[int, ReducedTask] = {}
        frames: dict[tuple[int, ...], Array] = {}
        self.nets: list[OverlapNet] = []
        for replica in replicas:
            bases = [reduced.basis for reduced in self._reduce(replica, tests)]
            if isinstance(replica.net, OverlapNet):
                bases.append(replica.net._basis)
            same = tuple(map(id, bases))
            if same not in frames:
                frames[same] = orthonormal(stacked(*bases))
            self.nets.append(seen_from(replica.net, frames[same]))
        self._frames: list[Array] = []
        self.along_start: list[Array] = []
        for replica, net in zip(replicas, self.nets, strict=True):
            self._note_start(replica, net._basis)
        pairs = zip(replicas, self.nets, strict=True)
        super().__init__([replica._replace(net=net) for replica, net in pairs], clock, tests)

    def _note_start(self, replica: Replica, basis: Array) -> None:
        """An OverlapNet needs no frame, since all that it ever knew is among the directions."""
        if isinstance(replica.net, OverlapNet) or not replica.rates[OF_W]:
            self._frames.append(np.zeros((0, 0)))
            self.along_start.append(np.zeros((replica.net.width, 0)))
            return
        W = to_host(replica.net.W).astype(float)
        frame = frame_outside(basis, W)
        self._frames.append(frame)
        self.along_start.append(np.pad(dots(W, frame), ((0, 0), (0, len(W) - len(frame)))))

    def _reduce(self, replica: Replica, tests: Sequence[str]) -> list[ReducedTask]:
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
        return [self.reduced(task) for _, task in owners]

    def _reduction(self, task: Task) -> ReducedTask:
        return reduced_task(task)

    def reduced(self, task: Task) -> ReducedTask:
        """That of a replica's task, or of a piece of its tests."""
        return self._reduced[id(task)]

    @contextmanager
    def leaving_trained(self, starts: list[TwoLayerNet]) -> Iterator[None]:
        """Only once, since it takes time in proportion to the dimension."""
        try:
            yield
        except BAD_DATA:
            raise
        except BaseException:
            self._write_back()
            raise
        self._write_back()

    def _write_back(self) -> None:
        for r, (user, net) in enumerate(zip(self._users, self.nets, strict=True)):
            if not is_finite(net):
                mark_diverged(user)
            elif self.step > self.clock.first_step or isinstance(user, OverlapNet):
                assign_weights(user, {name: net._weights[name] for name in PARAMETERS[1:]})
                self._write_layer(r)

    def _write_layer(self, r: int) -> None:
        user = self._users[r]
        layer = self.nets[r]._layer
        replica = self.replicas[r]
        if isinstance(user, OverlapNet):
            user._take(layer)
        elif replica.rates[OF_W]:
            key = with_role(replica.key, Role.WEIGHTS).substream(_REMAINDER)
            key = numbered_key(key, self.step)
            frame = self._frames[r]
            user.W = whole_weights(layer, frame, self.along_start[r][:, : len(frame)], key)

    def state(self) -> list[dict[str, Any]]:
        """With the frames, since a run can go on with the networks that it left."""
        state = super().state()
        for entries, frame in zip(state, self._frames, strict=True):
            entries["start frame"] = frame
        return state

    def _load(self, state: list[dict[str, Any]]) -> None:
        for r, entries in enumerate(state):
            self._frames[r] = entries["start frame"]
        self._repack(state)  # which holds no W

    def _directions_of(self, task: Task) -> dict[str, Array]:
        return named_directions(task)

    def _cosines(self, r: int) -> Array:
        layer = self.nets[r]._layer
        inside = dots(np.array(list(self._planted[r].values())), layer.basis)
        directions = np.pad(inside, ((0, 0), (0, layer.outside.shape[1])))
        return unit_cosines(
            layer.coordinates(), dict(zip(self._planted[r], directions, strict=True))
        )

    def _layer_digest(self, r: int) -> Array:
        """No rotation changes it, so that the networks that a run leaves can go on with it."""
        layer = self.nets[r]._layer
        return digest(np.hstack([layer.inside, layer.gram()]))
