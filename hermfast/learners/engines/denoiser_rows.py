"""Test rows of a denoising task that are drawn once, for a network of any engine."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from hermfast._core.checks import agreed_size
from hermfast._core.limits import check_memory
from hermfast.key import Key
from hermfast.learners.engines.reduced_trainer import SmallTest
from hermfast.models.base import Task, label_shape
from hermfast.models.reductions.task import NoReductionError, ReducedTask, reduced_task
from hermfast.models.sampling import fill_in_place
from hermfast.models.tasks.denoising import Denoising
from hermfast.nets.network import Network
from hermfast.nets.overlap_net import OverlapNet
from hermfast.nets.weights import row_length
from hermfast_kernels.types import Array

_Kept = TypeVar("_Kept")
_COPIES = 8  # of the rows, while they are prepared


class DenoiserRows(Generic[_Kept]):
    """``prepare(x, y, is_reduced)`` gives what a measurement keeps of the rows.

    An autoencoder on a task with a reduction is tested in few coordinates, on any engine. Those
    start with the coordinates along the reduction's basis.
    """

    def __init__(
        self, task: Denoising, n: int, key: Key, prepare: Callable[[Array, Array, bool], _Kept]
    ) -> None:
        self._task = task
        self._n = n
        self._key = key
        self._prepare = prepare
        self._kept: dict[object, tuple[Array, _Kept]] = {}  # by the layout of the coordinates
        self._reduced: ReducedTask | None = None
        try:
            reduced = reduced_task(task)
        except NoReductionError:
            return
        self._reduced = None if reduced.elliptical else reduced

    def outputs(self, net: Any) -> tuple[Array, _Kept]:
        """f, and what was kept of the same rows."""
        if not isinstance(net, Network):
            raise TypeError(f"this measurement needs a hermfast network, got {type(net).__name__}")
        sizes = {"the network's inputs": row_length(net), "its outputs": net.outputs or 1}
        agreed_size("the dimension", {"the measurement's task": self._task.dim, **sizes})
        reduced = self._reduced if net._head.along_inputs() else None
        if isinstance(net, OverlapNet) and not (reduced and net._layer.knows(reduced.basis)):
            raise ValueError(
                "the overlap engine knows the network only along the directions of the tasks that "
                "are trained or tested on; add the measurement's task to tests"
            )
        return self._in_few_coordinates(net, reduced) if reduced else self._whole(net)

    def _whole(self, net: Any) -> tuple[Array, _Kept]:
        if None not in self._kept:
            x, y = self._drawn(self._task, self._task.dim)
            self._kept[None] = x, self._prepare(x, y, False)
        x, kept = self._kept[None]
        return net.predict(x).reshape(x.shape), kept

    def _in_few_coordinates(self, net: Network, reduced: ReducedTask) -> tuple[Array, _Kept]:
        test = SmallTest(net, reduced)
        if test.layout not in self._kept:
            x, y, _ = test.rows(*self._drawn(reduced.task, test.layout.most), self._key, 0)
            self._kept[test.layout] = x, self._prepare(x, y, True)
        x, kept = self._kept[test.layout]
        return test.predict(x), kept

    def _drawn(self, task: Task, coordinates: int) -> tuple[Array, Array]:
        check_memory(f"n = {self._n:,} rows", 8 * _COPIES * self._n * coordinates)
        x = np.empty((self._n, task.dim))
        y = np.empty(label_shape(task, self._n))
        fill_in_place(task, x, y, self._key, 0)
        return x, y
