"""Training a stack of two-layer networks: the choice between ``resident.py`` and ``wide.py``."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hermfast_kernels.cuda.constants import Settings
from hermfast_kernels.cuda.network import NetworkStack
from hermfast_kernels.cuda.resident import Resident, fits
from hermfast_kernels.cuda.runtime import xp
from hermfast_kernels.cuda.state import State, Strategy, form_of
from hermfast_kernels.cuda.state import fresh_state as fresh_state
from hermfast_kernels.cuda.state import map_state as map_state
from hermfast_kernels.cuda.state import one_state as one_state
from hermfast_kernels.cuda.state import unpack_moments as unpack_moments
from hermfast_kernels.cuda.wide import Wide
from hermfast_kernels.scalar.training import Training
from hermfast_kernels.types import Array


class Workspace(NamedTuple):
    """Scratch for ``sgd``."""

    trainer: Resident | Wide
    settings: Settings


def strategy_of(training: Training) -> Strategy:
    """Equal for trainings that can share a launch."""
    return Strategy.of(training)


def is_resident(dim: int, width: int, outputs: int, dtype: np.dtype, training: Training) -> bool:
    return fits(dim, width, outputs, dtype, Strategy.of(training))


def stacked_workspace(
    net: NetworkStack, trainings: Sequence[Training], schedule_of: Sequence[int]
) -> Workspace:
    """For a stack with a training for each replica, and the number of each one's schedule."""
    strategy = Strategy.of(trainings[0])
    form = form_of(net, trainings[0])
    settings = Settings.of(trainings, schedule_of)
    if fits(net.W.shape[1], net.W.shape[2], net.outputs, net.W.dtype, strategy):
        return Workspace(Resident(strategy, form), settings)
    return Workspace(Wide(net, strategy, form, settings.rates), settings)


def workspace(net: NetworkStack, training: Training) -> Workspace:
    """For a stack of one."""
    return stacked_workspace(net, [training], [0])


def sgd_replicas(
    net: NetworkStack, state: State, x: Array, y: Array, factors: Array, work: Workspace,
    failed: Array, start: int,
) -> None:  # fmt: skip
    """One pass for each replica over x (replicas, rows, dim) and y (replicas, rows).

    ``factors``, on the host, is (schedules, steps or 1, 4). A replica that diverges at row i gets
    ``start + i`` in ``failed``, unless its entry there is no longer −1.
    """
    trainer = work.trainer
    steps = -(-x.shape[1] // trainer.strategy.batch_size)
    table = work.settings.table(factors, int(state.step[0]), steps, trainer.form.constants)
    trainer.descend(net, state, x, y, table, failed, start)
    state.step[0] += steps


def sgd(
    net: NetworkStack, state: State, x: Array, y: Array, training: Training, factors: Array,
    work: Workspace,
) -> int:  # fmt: skip
    """One pass for one network. Returns the row at which training diverged, or else ``rows``."""
    failed = xp.full(1, -1, np.int64)
    sgd_replicas(net, state, x[None], y[None], factors[None], work, failed, 0)
    row = int(failed[0])
    return len(x) if row < 0 else row
