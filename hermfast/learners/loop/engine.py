"""What the training loop asks of a learner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from hermfast.learners.loop.scores import Scores
from hermfast_kernels.types import Array

OnWork = Callable[[int], object]  # told how much work was just done, in the engine's own unit


class Engine(ABC):
    """Holds the state of every replica of one learner, on one device."""

    tests: Sequence[str] = ()
    directions: Sequence[str] = ()
    samples_per_step = 1
    step_work = 1  # what ``advance`` reports for one step of one replica
    test_work = 0  # what ``test`` reports in all
    brief_steps = 1  # so many steps are sure to be quick; used until some have been timed
    advice = "try a smaller lr"

    def __init__(self, replica_ids: Sequence[int]) -> None:
        self.replica_ids = np.array(replica_ids, np.int64)
        self.step = 0
        # A step, or −1. Replicas that have either are skipped.
        self.diverged_at = np.full(len(replica_ids), -1)
        self.stopped_at = np.full(len(replica_ids), -1)

    def running(self) -> list[int]:
        return np.flatnonzero((self.diverged_at < 0) & (self.stopped_at < 0)).tolist()

    def prepare(self, step: int, on_work: OnWork) -> None:  # noqa: B027
        """Do any long work for ``advance`` that changes no state, so that Ctrl-C can stop it."""

    @abstractmethod
    def advance(self, step: int, on_work: OnWork) -> None:
        """Train from ``self.step`` to ``step``, which the loop then assigns.

        Stopping at a step must not change the path that training takes after it.
        """

    def settle(self) -> None:  # noqa: B027
        """Bring the learners up to date, if ``advance`` leaves that until someone looks at them."""

    @abstractmethod
    def lend(self, row: int) -> AbstractContextManager[Any]:
        """One replica's current learner, for a callback. Changes to it are undone afterwards."""

    @abstractmethod
    def overlaps(self) -> Array:
        """(replica, direction), on the host."""

    @abstractmethod
    def state(self) -> Any:
        """Host copies of all that ``restore`` needs."""

    @abstractmethod
    def restore(self, state: Any) -> None:
        """Load a state. ``step``, ``diverged_at`` and ``stopped_at`` are set already."""

    @abstractmethod
    def objects(self) -> dict[str, Any]:
        """name → the description of an input that the settings leave out, such as the task."""

    def code(self) -> dict[str, Any]:
        """name → the user's own functions and objects that the run calls, for their digests."""
        return {}

    @abstractmethod
    def weight_digest(self) -> Array:
        """A digest of the learners' current weights."""

    def conflict(self, state: Any, step: int) -> str:
        """Why a state from that step is another run's, if only the state can tell."""
        return ""

    def edit(self, state: Any, is_trained: bool) -> str:
        """A change since that state which may be harmless, so ``allow_changed_code`` permits it.

        ``is_trained`` says that the learners came with the state's weights, not their first ones.
        """
        return ""

    def samples_at(self, steps: Array) -> Array:
        return steps * self.samples_per_step

    def test(self, on_work: OnWork) -> Scores:
        """Score the replicas at the current step, with a leading replica axis."""
        return Scores.unknown((len(self.replica_ids),), 0)

    def weights(self) -> Array:
        """``Result.weights``."""
        return np.zeros((len(self.replica_ids), 0))
