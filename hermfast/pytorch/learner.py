"""A module with its optimiser and scheduler: one step, one state, and looking without touching."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from hermfast.io.descriptions import Description, describe
from hermfast.pytorch.holdings import holdings, load, unchanged
from hermfast.pytorch.randomness import random_state, set_random_state
from hermfast.pytorch.settings import settings_of
from hermfast.pytorch.states import from_plain, to_plain


class Learner:
    def __init__(
        self, module: Any, optimizer: Any, scheduler: Any = None, has_checkpoint: bool = False
    ) -> None:
        _check_parts(module, optimizer, scheduler)
        self.module = module
        self.optimizer = optimizer
        self.scheduler = scheduler
        self._has_checkpoint = has_checkpoint
        first = next(module.parameters())
        self.device = first.device
        self.dtype = first.real.dtype if first.is_complex() else first.dtype
        closure = inspect.signature(type(optimizer).step).parameters.get("closure")
        self._needs_closure = closure is not None and closure.default is closure.empty  # L-BFGS
        self._masked = self._count_infinite()

    def step(self, batch_loss: Callable[[], Tensor]) -> float:
        """One update. Returns the loss before it."""
        if self._needs_closure:
            loss = self.optimizer.step(partial(self._differentiate, batch_loss))
        else:
            loss = self._differentiate(batch_loss)
            self.optimizer.step()
        if self.scheduler is not None:
            self.scheduler.step()
        return loss.item()

    def _differentiate(self, batch_loss: Callable[[], Tensor]) -> Tensor:
        torch.clear_autocast_cache()  # within a caller's autocast, it would hold stale weights
        self.optimizer.zero_grad()
        loss = batch_loss()
        loss.backward()
        return loss

    @contextmanager
    def training(self) -> Iterator[None]:
        """If it is in training mode already, layers that the user froze with eval() stay so."""
        with self._keeping_modes(), torch.enable_grad():
            if not self.module.training:
                self.module.train()
            yield

    @contextmanager
    def observed(self) -> Iterator[nn.Module]:
        """The module in evaluation mode. What it holds and the random state are put back after."""
        generators = random_state(self.device)
        torch.clear_autocast_cache()
        try:
            with unchanged(self.module), self._keeping_modes():
                self.module.eval()
                yield self.module
        finally:
            set_random_state(generators, self.device)

    @contextmanager
    def _keeping_modes(self) -> Iterator[None]:
        modes = {layer: layer.training for layer in self.module.modules()}
        try:
            yield
        finally:
            for layer, mode in modes.items():  # parents first, since train() sets their children
                if layer.training != mode:
                    layer.train(mode)

    def is_finite(self) -> bool:
        """Apart from infinities that it began with, which may mask classes."""
        has_nan = any(parameter.isnan().any() for parameter in self.module.parameters())
        return not has_nan and self._count_infinite() <= self._masked

    def _count_infinite(self) -> int:
        ready = [each for each in self.module.parameters() if not nn.parameter.is_lazy(each)]
        return sum(int(parameter.isinf().sum()) for parameter in ready)

    def state(self) -> Any:
        states = {name: part.state_dict() for name, part in self._parts().items()}
        held = holdings(self.module)
        states["module"] = _without(states["module"], held)
        return to_plain(states | {"holdings": held, "random": random_state(self.device)})

    def restore(self, state: Any) -> None:
        states = from_plain(state)
        # Into the module's own dict, which carries its layers' versions.
        weights = self.module.state_dict()
        weights.update(states["module"])
        held = states.get("holdings", {})  # version 0.2 kept only the state_dict
        load(self.module, _without(weights, held), held, self.device)
        self.optimizer.load_state_dict(states["optimizer"])
        if self.scheduler is not None:
            self.scheduler.load_state_dict(states["scheduler"])
        set_random_state(states["random"], self.device)

    def _parts(self) -> dict[str, Any]:
        parts = {"module": self.module, "optimizer": self.optimizer, "scheduler": self.scheduler}
        return {name: part for name, part in parts.items() if part is not None}

    def classes(self) -> dict[str, str]:
        return {name: type(part).__name__ for name, part in self._parts().items()}

    def layers(self) -> dict[str, str]:
        """Each layer's class and arguments, by its name, without the addresses of objects."""
        return {
            name: re.sub(r" at 0x\w+", "", f"{type(layer).__name__}({_arguments(layer)})")
            for name, layer in self.module.named_modules()
        }

    def settings(self) -> dict[str, Any]:
        """As they stand. Only a checkpoint needs them, and a layer may hold much to digest."""
        return settings_of(self.module, self.optimizer) if self._has_checkpoint else {}

    def hyperparameters(self) -> dict[str, Any]:
        """As they stand, since a scheduler changes them."""
        groups = [
            describe({name: value for name, value in group.items() if name != "params"})
            for group in self.optimizer.param_groups
        ]
        schedule = {} if self.scheduler is None else describe(self.scheduler.state_dict())
        # Each is its own default, so that a key which a later version adds refuses no checkpoint.
        parts = {
            "optimizer": [Description(group, defaults=group) for group in groups],
            "scheduler": Description(schedule, defaults=schedule),
        }
        return Description(parts, defaults=parts)


def _without(state: dict[str, Any], names: dict[str, Any]) -> dict[str, Any]:
    """In place, which keeps the versions that a module's state_dict carries."""
    for name in names:
        state.pop(name, None)
    return state


def _arguments(layer: nn.Module) -> str:
    """None for the observers of quantisation, which show what they have seen so far."""
    is_observer = type(layer).__module__.startswith("torch.ao.quantization.")
    return "" if is_observer else layer.extra_repr()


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
