"""Every object that a training step can reach, and so may change.

The search starts at a few roots, such as the module. It follows attributes, the items of
containers, hooks, and the globals and closures of the user's code. It stops at other libraries.
"""

import importlib
import inspect
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.distributions import Distribution
from torch.nn.modules.lazy import LazyModuleMixin
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from hermfast.io import bytecode
from hermfast.io.users_modules import is_users

CONTAINERS = dict, list, tuple, deque, set, frozenset
NAMESPACES = FunctionType, type, ModuleType
WRAPPERS = MethodType, BuiltinMethodType, partial, property, cached_property
HOOKS = "forward_pre_hooks", "forward_hooks", "backward_pre_hooks", "backward_hooks"

_CONSTANTS = {NoneType, bool, int, float, str}
_WRAPPED = "__wrapped__", "__func__", "__self__", "fget", "func", "args", "keywords"
_INTERNAL = {*vars(nn.Module()), "qconfig", "_compiled_call_impl"}
_NOT_STATE = "_abc_impl", "__init__"  # a constructor has done its work before the training
_OF_EVERY_OPTIMIZER = "defaults", "state", "param_groups", "step", "_opt_called"
_STORES = "STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"
_KEYS = "LOAD_CONST", "LOAD_FAST", "LOAD_DEREF"
_APPEND = bytecode.Instruction("LOAD_ATTR", "append")

_is_users = cache(is_users)


class Reachable:
    """``assigned`` are the names that the code binds anew, as with ``global`` or ``self.x = …``."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self._roots = roots
        listing: list[bytecode.Instruction] = []
        self._names: set[str] = set()
        self._logs: set[str] = set()
        read: set[CodeType] = set()
        # The code that is found names further objects, which may hold more code.
        while found := {f.__code__ for f in self.objects().values() if _is_own_code(f)} - read:
            read |= found
            listing += [each for code in found for each in _instructions(code)]
            self._names = {name for _, name in listing if isinstance(name, str)}
            self._logs = _never_read(listing)
        self.assigned = {name for operation, name in listing if operation in _STORES}

    def objects(self, with_logs: bool = False) -> dict[str, Any]:
        """Each object under its shortest path, such as "module.0.stats['mean']"."""
        found: dict[str, Any] = {}
        seen = set()
        queue = deque(self._roots.items())
        while queue:
            path, value = queue.popleft()
            if is_constant(value) or id(value) in seen or is_lazy(value):
                continue
            seen.add(id(value))
            while path in found:  # two files may each have a global of this name
                path += "'"
            found[path] = value
            queue.extend(self._children(path, value, with_logs))
        return found

    def attributes(self, value: Any) -> dict[str, Any]:
        """Those that can be assigned. A function's are its globals and closed-over variables."""
        if isinstance(value, nn.Module):
            return _of_layer(value)
        if _is_own_code(value):
            return _variables(value)
        if isinstance(value, ModuleType) and _is_users(value.__name__):
            return {name: each for name, each in _members(value).items() if name in self._names}
        if isinstance(value, NAMESPACES):
            is_own_class = isinstance(value, type) and _is_users(value.__module__)
            return _members(value) if is_own_class else {}
        if isinstance(value, Optimizer):
            names = _members(value).keys() - _OF_EVERY_OPTIMIZER
            return {name: vars(value)[name] for name in names if not name.startswith("_optimizer_")}
        return _members(value) if is_record(value) else {}

    def is_log(self, name: str, value: Any) -> bool:
        """Whether the code only writes to it, so that it cannot affect the training."""
        return name in self._logs and isinstance(value, list | dict | deque | set)

    def _children(self, path: str, value: Any, with_logs: bool) -> Iterator[tuple[str, Any]]:
        if isinstance(value, dict):
            for place, (key, item) in enumerate(value.items()):
                yield f"{path}.keys[{place}]", key
                yield f"{path}[{key if is_constant(key) else place!r}]", item
        elif isinstance(value, CONTAINERS):
            yield from ((f"{path}[{place}]", item) for place, item in enumerate(value))
        for name, child in sorted((self.attributes(value) | _links(value)).items()):
            is_global = isinstance(value, FunctionType) and name in value.__code__.co_names
            if with_logs or not self.is_log(name, child):
                yield f"the global {name}" if is_global else f"{path}.{name}", child


def is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(is_constant, value))
    return type(value) in _CONSTANTS or isinstance(value, np.number | np.bool_)


def is_lazy(value: Any) -> bool:
    """A lazy layer learns its sizes in its first pass, which cannot be undone."""
    return isinstance(value, LazyModuleMixin) and value.has_uninitialized_params()


def is_record(value: Any) -> bool:
    """Whether its attributes are all of its state, as in a class that is wholly the user's."""
    modules = {base.__module__ for base in type(value).__mro__[:-1]}
    is_own = all(map(_is_users, modules - {"types", "argparse", "abc", "typing"}))
    return is_own or isinstance(value, Distribution)  # which fills in its attributes lazily


def assign(owner: Any, name: str, value: Any) -> None:
    """Set one of its ``attributes``."""
    if isinstance(owner, FunctionType) and name in _cells(owner):
        _cells(owner)[name].cell_contents = value
    elif isinstance(owner, FunctionType):
        owner.__globals__[name] = value
    else:
        setattr(owner, name, value)


def delete(owner: Any, name: str) -> None:
    if isinstance(owner, FunctionType) and name in _cells(owner):
        del _cells(owner)[name].cell_contents
    elif isinstance(owner, FunctionType):
        del owner.__globals__[name]
    else:
        delattr(owner, name)


def _links(value: Any) -> dict[str, Any]:
    """What it leads to beside its attributes, and keeps for life."""
    links: dict[str, Any] = {"__class__": type(value)} if _is_users(type(value).__module__) else {}
    if isinstance(value, nn.Module):
        hooks = {kind: [*getattr(value, f"_{kind}").values()] for kind in HOOKS}
        links |= {f"{kind}[{n}]": hook for kind in HOOKS for n, hook in enumerate(hooks[kind])}
    elif isinstance(value, LRScheduler):  # whose state dict holds all of these but the functions
        links |= vars(value)
    elif isinstance(value, type):
        links |= {base.__name__: base for base in value.__bases__}
    elif isinstance(value, WRAPPERS) or is_decorated(value):
        links |= {name: getattr(value, name, None) for name in _WRAPPED}
    if _is_own_code(value):
        links |= {"__defaults__": value.__defaults__, "__kwdefaults__": value.__kwdefaults__}
        for name in bytecode.imports(_instructions(value.__code__)):
            with suppress(Exception):  # it is no module, or the function will fail likewise
                if name.startswith(".") or _is_users(name):
                    links[name] = importlib.import_module(name, value.__globals__["__package__"])
    return links


def is_decorated(value: Any) -> bool:
    is_wrapper = callable(value) or isinstance(value, classmethod)
    return is_wrapper and inspect.getattr_static(value, "__wrapped__", None) is not None


def _is_own_code(value: Any) -> bool:
    return isinstance(value, FunctionType) and _is_users(value.__globals__.get("__name__"))


@cache
def _instructions(code: CodeType) -> list[bytecode.Instruction]:
    return list(bytecode.with_inner_functions(code))


def _never_read(listing: list[bytecode.Instruction]) -> set[str]:
    """``log[key] = x`` and ``log[key].append(x)`` count as ``log.append(x)``."""
    short: list[bytecode.Instruction] = []
    for instruction in listing:
        short.append(instruction)
        match short[-3:]:
            case [_, (key, _), ("STORE_SUBSCR", _)] if key in _KEYS:
                short[-2:] = [_APPEND]
            case [(key, _), ("BINARY_SUBSCR", _), ("LOAD_ATTR", "append")] if key in _KEYS:
                short[-3:] = [_APPEND]
    texts = [text for text in bytecode.operands("LOAD_CONST", listing) if isinstance(text, str)]
    return bytecode.only_added_to(short).difference(texts)  # getattr may read those


def _cells(function: FunctionType) -> dict[str, Any]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _variables(function: FunctionType) -> dict[str, Any]:
    listing = _instructions(function.__code__)
    names = bytecode.operands("LOAD_GLOBAL", listing)
    variables = {name: function.__globals__[name] for name in function.__globals__.keys() & names}
    for name, cell in _cells(function).items():
        with suppress(ValueError):  # a name that has no value yet
            variables[name] = cell.cell_contents
    return variables


def _members(value: Any) -> dict[str, Any]:
    """With its slots, and without Python's own bookkeeping."""
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
    members = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return {
        name: member
        for name, member in (members | dict(getattr(value, "__dict__", {}))).items()
        if name not in _NOT_STATE and (isinstance(member, FunctionType) or name[:2] != "__")
    }


def _of_layer(layer: nn.Module) -> dict[str, Any]:
    """The private attributes of PyTorch's layers describe a process, so they stay out."""
    kind = type(layer).__module__
    if kind.startswith("torch._dynamo."):  # torch.compile's wrapper
        return dict(layer.named_children())
    attributes = {
        name: value
        for name, value in vars(layer).items()
        if not (name in _INTERNAL or isinstance(value, torch.ScriptMethod))
        and not (kind.startswith("torch.") and name.startswith("_"))
    }
    for registered in layer._parameters, layer._buffers, layer._modules:
        attributes.update(registered.items())
    return attributes
