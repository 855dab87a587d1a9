"""A PyTorch module as one replica in the training loop, whatever its batches are."""

import inspect
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hermfast._core.checks import integer
from hermfast.io.identity import mismatch
from hermfast.io.users_modules import is_users
from hermfast.key import Key
from hermfast.learners.loop.engine import Engine, OnWork
from hermfast.learners.loop.fingerprints import digest
from hermfast.learners.loop.scores import Scores
from hermfast.pytorch.learner import Learner
from hermfast.pytorch.settings import edits
from hermfast_kernels.types import Array

TEST_ROWS = 256  # in one forward pass, unless a training batch has more
_TRAINING_COST = 3  # of a row, in test rows


class ModuleEngine(Engine):
    """A subclass gives the batches, scores the tests, and describes its data."""

    def __init__(self, learner: Learner, key: Key, batch_size: int) -> None:
        super().__init__([key.replica])
        self.learner = learner
        self.key = key
        self.samples_per_step = batch_size
        self.step_work = _TRAINING_COST * batch_size
        self._first_hyperparameters = learner.hyperparameters()
        self._first_settings = learner.settings()
        self._edited: dict[str, Any] = {}  # recorded anew, if the checkpoint allows it

    @abstractmethod
    def batch_losses(self, first: int, last: int) -> Iterator[Callable[[], Tensor]]:
        """For each of these steps, a function that computes the mean loss on its batch."""

    @abstractmethod
    def scores(self, on_work: OnWork) -> Scores:
        """Of the module, which is in evaluation mode, with no replica axis."""

    def advance(self, step: int, on_work: OnWork) -> None:
        if not self.running():
            return
        with self.learner.training():
            for done, batch_loss in enumerate(self.batch_losses(self.step, step), self.step):
                if not math.isfinite(self.learner.step(batch_loss)):
                    self.diverged_at[0] = done
                    return
                on_work(self.step_work)
        if not self.learner.is_finite():
            self.diverged_at[0] = step

    def test(self, on_work: OnWork) -> Scores:
        scores = Scores.unknown((1,), len(self.tests))
        if self.tests and self.running():
            with self.learner.observed(), torch.no_grad():
                scores.put(0, self.scores(on_work))
        return scores

    def lend(self, row: int) -> AbstractContextManager[nn.Module]:
        return self.learner.observed()

    def overlaps(self) -> Array:
        return np.zeros((1, 0))

    def state(self) -> dict[str, Any]:
        return {
            "tensors": self.learner.state(),
            "first_hyperparameters": self._first_hyperparameters,
            "hyperparameters": self.learner.hyperparameters(),
            "first_settings": self._first_settings,
            "settings": self.learner.settings(),
        }

    def conflict(self, state: dict[str, Any], step: int) -> str:
        """The numbers of the optimiser and the scheduler must be as it began or stopped.

        They cannot be part of the run's identity, since training changes them.
        """
        if not mismatch(state["hyperparameters"], self._first_hyperparameters):
            return ""
        return mismatch(state["first_hyperparameters"], self._first_hyperparameters)

    def edit(self, state: dict[str, Any], is_trained: bool) -> str:
        if "settings" not in state:  # version 0.2 kept none
            return ""
        found = edits(state["first_settings"], state["settings"], self._first_settings, is_trained)
        self._edited = {name: self._first_settings.get(name) for name in found}
        return next(iter(found.values()), "")

    def restore(self, state: dict[str, Any]) -> None:
        self._first_settings = state.get("first_settings", self._first_settings) | self._edited
        self._first_hyperparameters = state["first_hyperparameters"]
        self.learner.restore(state["tensors"])

    def objects(self) -> dict[str, Any]:
        return {"layers": self.learner.layers()}

    def code(self) -> dict[str, Any]:
        schedulers = _chain(self.learner.scheduler)
        return {
            "the module's class": _users_classes(self.learner.module.modules()),
            "the optimiser's class": _users_classes([self.learner.optimizer]),
            "the scheduler's class": _users_classes(schedulers),
            "the scheduler's function": [f for each in schedulers for f in _functions_of(each)],
        }

    def weight_digest(self) -> Array:
        parameters = self.learner.module.parameters()
        return np.array([digest(on_host(parameter.real)) for parameter in parameters])


def _users_classes(objects: Iterable[Any]) -> list[type]:
    return [kind for kind in dict.fromkeys(map(type, objects)) if is_users(kind.__module__)]


def _chain(scheduler: Any) -> list[Any]:
    """It, and the schedulers that it is made of."""
    inner = (each for part in getattr(scheduler, "_schedulers", []) for each in _chain(part))
    return [] if scheduler is None else [scheduler, *inner]


def _functions_of(scheduler: Any) -> list[Any]:
    """No state dict holds them. Its own methods are known by its class."""
    held = [*getattr(scheduler, "lr_lambdas", []), *filter(callable, vars(scheduler).values())]
    return [f for f in held if not (inspect.ismethod(f) and f.__self__ is scheduler)]


def on_host(tensor: Tensor) -> Array:
    """In float32 if it was narrower, since NumPy has no bfloat16."""
    return tensor.detach().to("cpu", torch.promote_types(tensor.dtype, torch.float32)).numpy()


@contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    """None leaves PyTorch's own setting."""
    before = torch.get_num_threads()
    torch.set_num_threads(before if threads is None else integer("threads", threads, 1))
    try:
        yield
    finally:
        torch.set_num_threads(before)
