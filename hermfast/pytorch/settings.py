"""The settings and the code by which a checkpoint recognises a module and its optimiser."""

import inspect
import re
from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from hermfast.io.code_digest import code_digest
from hermfast.io.descriptions import ArraySketch, Description, describe
from hermfast.io.identity import mismatch
from hermfast.io.users_modules import is_users
from hermfast.pytorch.randomness import is_generator
from hermfast.pytorch.reachable import HOOKS, Reachable
from hermfast.pytorch.states import is_dense


def layers_of(module: nn.Module) -> dict[str, str]:
    """Each layer's class and arguments, by its name, without the addresses of objects."""
    described = {}
    for name, layer in module.named_modules():
        # An observer of quantisation shows the values that it has seen so far.
        is_observer = type(layer).__module__.startswith("torch.ao.quantization.")
        arguments = "" if is_observer else re.sub(r" at 0x\w+", "", layer.extra_repr())
        described[name] = f"{type(layer).__name__}({arguments})"
    return described


def hyperparameters_of(optimizer: Optimizer, scheduler: Any) -> dict[str, Any]:
    """Each is its own default, so that a key which PyTorch adds later refuses no checkpoint."""
    groups = [
        describe({name: value for name, value in group.items() if name != "params"})
        for group in optimizer.param_groups
    ]
    schedule = {} if scheduler is None else describe(scheduler.state_dict())
    parts = {
        "optimizer": [Description(group, defaults=group) for group in groups],
        "scheduler": Description(schedule, defaults=schedule),
    }
    return Description(parts, defaults=parts)


def code_of(module: nn.Module, optimizer: Optimizer, scheduler: Any) -> dict[str, Any]:
    schedulers = _chain(scheduler)
    return {
        "the module's class": _users_classes(module.modules()),
        "the optimiser's class": _users_classes([optimizer]),
        "the scheduler's class": _users_classes(schedulers),
        "the scheduler's function": [f for each in schedulers for f in _functions_of(each)],
    }


def settings_of(module: nn.Module, optimizer: Optimizer, scope: Reachable) -> dict[str, Any]:
    """By dotted name: a number as it is, a sketch of a tensor, and a digest of anything else."""
    return {
        name: _described(value)
        for name, value in _named_values(module, optimizer, scope)
        if not (is_generator(value) or isinstance(value, RemovableHandle))
    }


def edits(
    first: dict[str, Any], latest: dict[str, Any], now: dict[str, Any], is_trained: bool
) -> dict[str, str]:
    """What differs, by name, in each setting that is neither as a run began nor as it stopped."""
    found = {}
    for name in first | now:
        began, stopped, value = (table.get(name) for table in (first, latest, now))
        # Such as batch statistics, which any use of the module moves, and a checkpoint restores.
        is_running = is_trained and isinstance(value, ArraySketch) and began != stopped
        if not is_running and mismatch({name: stopped}, {name: value}):
            why = mismatch({name: began}, {name: value})
            is_digest = isinstance(began, str) or isinstance(value, str)
            if why:
                found[name] = f"{name} has changed" if is_digest else why
    return found


def _named_values(
    module: nn.Module, optimizer: Optimizer, scope: Reachable
) -> Iterator[tuple[str, Any]]:
    layers = dict(module.named_modules(prefix="module"))
    for path, owner in (layers | {"optimizer": optimizer}).items():
        for name, value in scope.attributes(owner).items():
            if isinstance(value, nn.Parameter):
                yield f"{path}.{name}.requires_grad", value.requires_grad
            elif not (isinstance(value, nn.Module) or scope.is_log(name, value)):
                yield f"{path}.{name}", _unbound(value)
    for path, layer in layers.items():
        yield f"{path}.training", layer.training or not module.training
        for kind in HOOKS:  # without their keys, which count the hooks of the whole process
            hooks = getattr(layer, f"_{kind}").values()
            yield f"{path}.{kind}", list(map(_unbound, hooks)) or None


def _unbound(value: Any) -> Any:
    """A layer's method without the layer, whose weights change; a function uncompiled."""
    if inspect.isfunction(value):
        value = getattr(value, "_torchdynamo_orig_callable", value)
    is_of_layer = inspect.ismethod(value) and isinstance(value.__self__, nn.Module)
    return value.__func__ if is_of_layer else value


def _described(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return describe(value)
    if is_dense(value):
        value = value.detach().to("cpu", copy=True)  # once NumPy sees a tensor, it cannot grow
        if value.numel() and not value.is_complex() and value.isfinite().all():
            return ArraySketch(value.double().numpy())  # it allows for another machine's rounding
    # In a tuple, a library's function such as relu counts by its name, and not as the user's code.
    return code_digest((value,))["digest"]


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
