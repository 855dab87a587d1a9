"""What a module's forward pass can change: its layers' buffers, and their own plain attributes.

A ``state_dict`` lacks the attributes and the non-persistent buffers, and cannot be loaded into a
buffer that has grown, or that came from ``expand``.
"""

import copy
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from hermfast.pytorch.randomness import GENERATORS, generator_state, set_generator_state

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_NUMBERS = int, float, np.integer, np.floating, np.bool_


def holdings(module: nn.Module) -> dict[str, Any]:
    """By dotted name, with its state in place of a generator. Tensors are not copied."""
    return {
        prefix + name: generator_state(value) if isinstance(value, GENERATORS) else value
        for prefix, layer in _layers(module).items()
        for name, value in _held_by(layer).items()
    }


def load(
    module: nn.Module, weights: dict[str, Any], saved: dict[str, Any], device: torch.device
) -> None:
    """Restore a ``state_dict`` without the holdings, and the holdings.

    Tensors may share memory, so they are filled in place. One that then has the wrong values has
    stopped sharing in training, or has another shape, and is replaced.
    """
    for name, tensor in holdings(module).items():
        _fill(tensor, saved.get(name))
    module.load_state_dict(weights, strict=False)
    layers = _layers(module)
    for dotted, value in saved.items():
        path, dot, name = dotted.rpartition(".")
        layer = layers[path + dot]
        held: Any = _held_by(layer).get(name)
        if isinstance(held, GENERATORS):
            set_generator_state(held, value)
        elif not (_fits(held, value) and torch.equal(held.cpu(), value)):
            setattr(layer, name, _moved(value, getattr(held, "device", device)))


@contextmanager
def unchanged(module: nn.Module) -> Iterator[None]:
    """Put back the parameters and the holdings after a block."""
    with ExitStack() as undo:
        for parameter in module.parameters():
            _keep_value(parameter, undo)
        for layer in module.modules():
            if not isinstance(layer, LazyModuleMixin):  # which learns its sizes in its first pass
                _keep_layer(layer, undo)
        yield


def _layers(module: nn.Module) -> dict[str, nn.Module]:
    """By the prefix of their entries in a ``state_dict``."""
    named = module.named_modules(remove_duplicate=False)
    return {f"{name}." if name else "": layer for name, layer in named}


def attributes_of(layer: nn.Module) -> dict[str, Any]:
    """With its buffers. The private ones of PyTorch's layers describe a process, so stay out."""
    is_builtin = type(layer).__module__.startswith("torch.")
    attributes = {
        name: value
        for name, value in vars(layer).items()
        if name not in _OF_EVERY_MODULE and not (is_builtin and name.startswith("_"))
    }
    return attributes | dict(layer._buffers.items())


def _held_by(layer: nn.Module) -> dict[str, Any]:
    held = attributes_of(layer)
    return {name: value for name, value in held.items() if _is_generator(value) or _is_plain(value)}


def _is_generator(value: Any) -> bool:
    return isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom)


def _is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf"
    return value is None or isinstance(value, _NUMBERS) or is_dense(value)


def is_dense(value: Any) -> bool:
    is_tensor = type(value) is Tensor  # so neither a parameter nor a lazy buffer
    return is_tensor and value.layout == torch.strided and not value.is_quantized


def _keep_layer(layer: nn.Module, undo: ExitStack) -> None:
    held = _held_by(layer)
    undo.callback(_rebind, layer, held)
    for value in held.values():
        _keep_value(value, undo)
    if type(layer).get_extra_state is not nn.Module.get_extra_state:
        undo.callback(layer.set_extra_state, copy.deepcopy(layer.get_extra_state()))


def _rebind(layer: nn.Module, held: dict[str, Any]) -> None:
    now = _held_by(layer)
    for name in now.keys() - held:
        delattr(layer, name)
    for name, value in held.items():
        if name not in now or now[name] is not value:
            setattr(layer, name, value)


def _keep_value(value: Any, undo: ExitStack) -> None:
    """Against changes in place."""
    if isinstance(value, GENERATORS):
        undo.callback(set_generator_state, value, generator_state(value))
    elif isinstance(value, np.ndarray) and value.flags.writeable:
        undo.callback(np.copyto, value, value.copy())
    elif isinstance(value, Tensor) and not nn.parameter.is_lazy(value):
        undo.callback(setattr, value, "data", value.data)  # which also undoes resize_
        stored = _stored(value)
        undo.callback(stored.copy_, stored.clone())


def _stored(tensor: Tensor) -> Tensor:
    """A view without the repeats that ``expand`` makes, so that it can be written to."""
    if tensor.layout != torch.strided:
        return tensor.detach()
    return tensor.data[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def _fits(held: Any, value: Any) -> bool:
    are_tensors = is_dense(held) and is_dense(value)
    return are_tensors and held.shape == value.shape and held.dtype == value.dtype


def _fill(held: Any, value: Any) -> None:
    if _fits(held, value):
        stored = _stored(held)
        stored.copy_(value[tuple(map(slice, stored.shape))])


def _moved(value: Any, device: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_moved(item, device) for item in value)
    return value.to(device) if isinstance(value, Tensor) else value
