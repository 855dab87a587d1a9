"""One replica on the CPU, with a first layer of either kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from hermfast._core.threads import Job
from hermfast.key import Role, with_role
from hermfast.learners.engines.clock import Clock
from hermfast.learners.engines.request import Replica
from hermfast.learners.engines.views import fill
from hermfast.learners.loop.cpu_feed import tiles
from hermfast.learners.loop.scores import ScoredRows
from hermfast.models.base import Task
from hermfast_kernels.cpu.packed import PackedNetwork
from hermfast_kernels.cpu.state import State
from hermfast_kernels.types import Array

Steps = Generator[int, None, int]  # a Job that returns the step at which it diverged, or −1


class Stepper(NamedTuple):
    task: Task  # whose rows it takes
    tile: int
    sgd: Callable[[Array, Array, int, Array], int]  # (x, y, first row, factors) → rows done


class Trainer(ABC):
    packed: PackedNetwork
    state: State

    def __init__(self, replica: Replica, clock: Clock) -> None:
        self.replica = replica
        self.clock = clock
        self.key = with_role(replica.key, Role.DATA)

    def anchor(self, step: int) -> int:
        """The row at which its own weights stop, when the run stops at this step."""
        return self.clock.row(step)

    def fits_lockstep(self) -> bool:
        return False

    def train(self, first: int, last: int) -> Steps:
        """On these rows."""
        clock = self.clock
        dtype = self.replica.net.dtype
        task, tile, sgd = self._stepper(last)
        for span, x, y in tiles("task", task, self.key, dtype, first, last, tile):
            factors = self.replica.schedule.between(clock.step(span.start), clock.step(span.stop))
            done = sgd(x, y, span.start, factors)
            if done < len(x):
                return clock.step(span.start + done)
            yield done
        return -1

    def load(self, saved: dict[str, Any], step: int) -> None:
        """Take a copy of ``views`` from that step."""
        for values in self._padded():  # in which a divergence may have left NaN
            values[...] = 0
        fill(self.views(), saved)
        self.state.step[0] = self.clock.step(self.anchor(step)) - self.clock.first_step

    def _padded(self) -> list[Array]:
        state = self.state
        return [self.packed.W, self.packed.weights, state.matrix_moments, state.head_moments]

    @abstractmethod
    def _stepper(self, last: int) -> Stepper:
        """For one call of ``train``, up to that row."""

    @abstractmethod
    def views(self) -> dict[str, Any]:
        """All that training changes, as from ``state_views``."""

    @abstractmethod
    def publish(self, step: int) -> Steps:
        """Give the replica's network the weights of this step."""

    @abstractmethod
    def predict(self, piece: Task, kept: ScoredRows) -> Job:
        """Put into ``kept`` the first rows of a piece of a test."""
