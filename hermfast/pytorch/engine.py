"""A PyTorch module with its optimiser and scheduler, as one replica in the training loop."""

import inspect
import math
import random
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from hermfast._core.checks import integer
from hermfast.io.identity import mismatch
from hermfast.io.migrations import with_module_settings
from hermfast.key import Key
from hermfast.learners.loop.engine import Engine, OnWork
from hermfast.learners.loop.fingerprints import digest
from hermfast.learners.loop.scores import Scores
from hermfast.pytorch.randomness import random_state, set_random_state
from hermfast.pytorch.reachable import Reachable
from hermfast.pytorch.settings import code_of, edits, hyperparameters_of, layers_of, settings_of
from hermfast.pytorch.snapshot import Snapshot
from hermfast.pytorch.states import from_plain, to_plain
from hermfast_kernels.types import Array

TEST_ROWS = 256  # in one forward pass, unless a training batch has more
_TRAINING_COST = 3  # of a row, in test rows
_GLOBAL_GENERATORS = {"numpy.random": np.random.random, "random": random.random}  # bound methods


class ModuleEngine(Engine):
    """A subclass gives the batches, scores the tests, and describes its data."""

    def __init__(
        self, module: Any, optimizer: Any, scheduler: Any, loss: Any, key: Key, batch_size: int
    ) -> None:
        _check_parts(module, optimizer, scheduler)
        super().__init__([key.replica])
        self.module = module
        self.optimizer = optimizer
        self.scheduler = scheduler
        self.key = key
        self.samples_per_step = batch_size
        self.step_work = _TRAINING_COST * batch_size
        first = next(module.parameters())
        self.device = first.device
        self.dtype = first.real.dtype if first.is_complex() else first.dtype
        parts = {"module": module, "optimizer": optimizer, "scheduler": scheduler}
        self.parts = {name: part for name, part in parts.items() if part is not None}
        self.scope = Reachable(self.parts | {"loss": loss} | _GLOBAL_GENERATORS)
        self._start: Snapshot | None = None
        self._first_hyperparameters = hyperparameters_of(optimizer, scheduler)
        self._edited: dict[str, Any] = {}  # recorded anew, if the checkpoint allows it
        self._masked = self._count_infinite()  # infinities at the start may mask classes
        closure = inspect.signature(type(optimizer).step).parameters.get("closure")
        self._needs_closure = closure is not None and closure.default is closure.empty  # L-BFGS

    @abstractmethod
    def batch_losses(self, first: int, last: int) -> Iterator[Callable[[], Tensor]]:
        """For each of these steps, a function that computes the mean loss on its batch."""

    @abstractmethod
    def scores(self, on_work: OnWork) -> Scores:
        """Of the module, which is in evaluation mode, with no replica axis."""

    def advance(self, step: int, on_work: OnWork) -> None:
        if not self.running():
            return
        with _keeping_modes(self.module), torch.enable_grad():
            if not self.module.training:  # otherwise layers that the user froze stay frozen
                self.module.train()
            for done, batch_loss in enumerate(self.batch_losses(self.step, step), self.step):
                if not math.isfinite(self._update(batch_loss)):
                    self.diverged_at[0] = done
                    return
                on_work(self.step_work)
        has_nan = any(parameter.isnan().any() for parameter in self.module.parameters())
        if has_nan or self._count_infinite() > self._masked:
            self.diverged_at[0] = step

    def _update(self, batch_loss: Callable[[], Tensor]) -> float:
        """One step. Returns the loss before it."""
        if self._needs_closure:
            loss = self.optimizer.step(partial(self._backward, batch_loss))
        else:
            loss = self._backward(batch_loss)
            self.optimizer.step()
        if self.scheduler is not None:
            self.scheduler.step()
        return loss.item()

    def _backward(self, batch_loss: Callable[[], Tensor]) -> Tensor:
        torch.clear_autocast_cache()  # within a caller's autocast, it would hold stale weights
        self.optimizer.zero_grad()
        loss = batch_loss()
        loss.backward()
        return loss

    def _count_infinite(self) -> int:
        ready = [each for each in self.module.parameters() if not nn.parameter.is_lazy(each)]
        return sum(int(parameter.isinf().sum()) for parameter in ready)

    def test(self, on_work: OnWork) -> Scores:
        scores = Scores.unknown((1,), len(self.tests))
        if self.tests and self.running():
            with self.lend(), torch.no_grad():
                scores.put(0, self.scores(on_work))
        return scores

    @contextmanager
    def lend(self, row: int = 0) -> Iterator[nn.Module]:
        """The module in evaluation mode. All state is restored afterwards."""
        generators = random_state(self.device)
        torch.clear_autocast_cache()
        try:
            with Snapshot(self.scope).restoring(), _keeping_modes(self.module):
                self.module.eval()
                yield self.module
        finally:
            set_random_state(generators, self.device)

    def overlaps(self) -> Array:
        return np.zeros((1, 0))

    @cached_property
    def _first_settings(self) -> dict[str, Any]:
        """Only a checkpoint asks for them, and it does so before the first step."""
        return settings_of(self.module, self.optimizer, self.scope)

    def state(self) -> dict[str, Any]:
        now = Snapshot(self.scope)
        self._start = self._start or now
        states = {name: part.state_dict() for name, part in self.parts.items()}
        tensors = self.module.state_dict(keep_vars=True)
        for name in filter(lambda name: now.holds(tensors[name]), tensors):
            del states["module"][name]  # a state dict cannot load a buffer that has grown
        return {
            "objects": to_plain(now.saved(self._start)),
            "tensors": to_plain(states | {"random": random_state(self.device)}),
            "first_hyperparameters": self._first_hyperparameters,
            "hyperparameters": hyperparameters_of(self.optimizer, self.scheduler),
            "first_settings": self._first_settings,
            "settings": settings_of(self.module, self.optimizer, self.scope),
        }

    def conflict(self, state: dict[str, Any], step: int) -> str:
        """The numbers of the optimiser and the scheduler must be as the run began or stopped.

        They cannot be part of the run's identity, since training changes them.
        """
        if not mismatch(state["hyperparameters"], self._first_hyperparameters):
            return ""
        return mismatch(state["first_hyperparameters"], self._first_hyperparameters)

    def edit(self, state: dict[str, Any], is_trained: bool) -> str:
        state = with_module_settings(state, self._first_settings)
        found = edits(state["first_settings"], state["settings"], self._first_settings, is_trained)
        self._edited = {name: self._first_settings.get(name) for name in found}
        return next(iter(found.values()), "")

    def restore(self, state: dict[str, Any]) -> None:
        state = with_module_settings(state, self._first_settings)
        self._first_settings = state["first_settings"] | self._edited
        self._first_hyperparameters = state["first_hyperparameters"]
        if self._start:  # which removes the attributes that training has added since the state
            self._start.restore()
        Snapshot(self.scope).load(from_plain(state["objects"]), self.device)
        states = from_plain(state["tensors"])
        if states["module"]:
            entries = self.module.state_dict()  # which carries the versions of its layers
            entries.clear()
            entries.update(states["module"])
            self.module.load_state_dict(entries, strict=False)
        self.optimizer.load_state_dict(states["optimizer"])
        if self.scheduler is not None:
            self.scheduler.load_state_dict(states["scheduler"])
        set_random_state(states["random"], self.device)
        self._start = None

    def objects(self) -> dict[str, Any]:
        return {"layers": layers_of(self.module)}

    def code(self) -> dict[str, Any]:
        return code_of(self.module, self.optimizer, self.scheduler)

    def weight_digest(self) -> Array:
        return np.array([digest(on_host(parameter.real)) for parameter in self.module.parameters()])


@contextmanager
def _keeping_modes(module: nn.Module) -> Iterator[None]:
    modes = {layer: layer.training for layer in module.modules()}
    try:
        yield
    finally:
        for layer, mode in modes.items():  # parents first, since train() sets their children
            if layer.training != mode:
                layer.train(mode)


def _check_parts(module: Any, optimizer: Any, scheduler: Any) -> None:
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(
            "optimizer must be one of PyTorch's, as in torch.optim.SGD(module.parameters(), "
            f"lr=0.1), got {optimizer!r}"
        )
    optimized = {parameter for group in optimizer.param_groups for parameter in group["params"]}
    if not optimized <= set(module.parameters()):
        raise ValueError(
            "optimizer holds parameters that are not the module's; build it from "
            "module.parameters(), after any copy of the module"
        )
    if not any(parameter.requires_grad for parameter in optimized):
        raise ValueError("optimizer has nothing to train: none of its parameters requires_grad")
    if scheduler is not None and getattr(scheduler, "optimizer", None) is not optimizer:
        raise ValueError(
            "scheduler must be one of torch.optim.lr_scheduler, built on this very optimizer, "
            f"got {type(scheduler).__name__}"
        )
    if isinstance(scheduler, ReduceLROnPlateau):
        raise ValueError(
            "scheduler is stepped after each batch with no metric, which ReduceLROnPlateau needs; "
            "use one that follows the step number"
        )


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
