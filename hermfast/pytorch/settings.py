"""What a module and its optimiser hold beside the weights, for a checkpoint to compare."""

import inspect
from collections.abc import Iterator
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from hermfast.io.code_digest import code_digest
from hermfast.io.descriptions import Numbers, describe
from hermfast.io.identity import mismatch
from hermfast.pytorch.holdings import attributes_of, is_dense
from hermfast.pytorch.randomness import GENERATORS

_HOOKS = "forward_pre_hooks", "forward_hooks", "backward_pre_hooks", "backward_hooks"
_MACHINERY = "qconfig", "_compiled_call_impl"  # which quantising and compiling leave on a layer
_OF_EVERY_OPTIMIZER = "defaults", "state", "param_groups", "step"


def settings_of(module: nn.Module, optimizer: Optimizer) -> dict[str, Any]:
    """By dotted name: a number as it is, a sketch of a tensor, and a digest of anything else."""
    return {
        name: _described(value)
        for name, value in _named_values(module, optimizer)
        if not (isinstance(value, GENERATORS) or nn.parameter.is_lazy(value))
    }


def edits(
    first: dict[str, Any], latest: dict[str, Any], now: dict[str, Any], is_trained: bool
) -> dict[str, str]:
    """What differs, by name, in each setting that is neither as a run began nor as it stopped."""
    found = {}
    for name in first | now:
        began, stopped, value = (table.get(name) for table in (first, latest, now))
        # Such as batch statistics, which any use of the module moves, and a checkpoint restores.
        is_running = is_trained and isinstance(value, Numbers) and began != stopped
        if not is_running and mismatch({name: stopped}, {name: value}):
            why = mismatch({name: began}, {name: value})
            is_digest = isinstance(began, str) or isinstance(value, str)
            if why:
                found[name] = f"{name} has changed" if is_digest else why
    return found


def _named_values(module: nn.Module, optimizer: Optimizer) -> Iterator[tuple[str, Any]]:
    for path, layer in module.named_modules(prefix="module"):
        if type(layer).__module__.startswith("torch._dynamo."):  # torch.compile's wrapper
            continue
        yield f"{path}.training", layer.training or not module.training
        for name, value in attributes_of(layer).items():
            if name not in _MACHINERY and not isinstance(value, RemovableHandle):
                yield f"{path}.{name}", _unbound(value)
        for kind in _HOOKS:  # without their keys, which count the hooks of the whole process
            hooks = getattr(layer, f"_{kind}").values()
            yield f"{path}.{kind}", list(map(_unbound, hooks)) or None
    for name, parameter in module.named_parameters(prefix="module"):
        yield f"{name}.requires_grad", parameter.requires_grad
    for name, value in vars(optimizer).items():
        if not (name.startswith("_") or name in _OF_EVERY_OPTIMIZER):
            yield f"optimizer.{name}", value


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
            return Numbers(value.double().numpy())  # which allows for another machine's rounding
    return code_digest(value)["digest"]
