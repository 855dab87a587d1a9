"""Saving and loading."""

import inspect
import os
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import IO, Any, TypeVar

from hermfast._core.backends import choose_backend
from hermfast.io import migrations
from hermfast.io.archive import read_archive, write_archive
from hermfast.io.files import PathLike, writing
from hermfast.io.registry import (
    RESERVED_NAMES,
    add_users_class,
    add_users_function,
    declare,
    is_declared,
)
from hermfast.learners.loop.checkpoint import is_checkpoint
from hermfast.models.base import Model, Task
from hermfast.models.functions import NAMED
from hermfast.nets.network import Network
from hermfast.result import Result

_Registered = TypeVar("_Registered", bound=Callable[..., Any])


def _build_result(**saved: Any) -> Result:
    return Result(**migrations.result(saved))


declare(*(field.name for field in fields(Result)), build=_build_result)(Result)


def register(cls: _Registered) -> _Registered:
    """Let a subclass of ``Model`` or ``Task`` be saved, named in experiment files, and swept.

    An instance is described by its class's name and its constructor's arguments, which must
    determine it. They may be numbers, strings, arrays, keys, sources, networks, and lists and
    dicts of those. A later class of the same name replaces this one, and a subclass needs
    registering itself.

    It also takes a function, whose name can then stand for it as the link of a ``MultiIndex`` or
    the activation of a ``HiddenManifold``. A file holds that name and a few of its values, and is
    refused once they change. The name can also be the head of an ``IndexNet``.

    >>> @register
    ... class Wide(Model):
    ...     def __init__(self, dim, spread=2.0):
    ...         self.dim = dim
    ...         self.spread = spread
    ...     def fill(self, x, key, start):
    ...         key.fill_normal(x, start)
    ...         x *= self.spread
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/wide.npz", Wide(3, spread=5))
    ...     load(f"{folder}/wide.npz")
    Wide(dim=3, spread=5)
    """
    if inspect.isfunction(cls):
        _register_function(cls)
        return cls
    if not (isinstance(cls, type) and issubclass(cls, Model | Task)):
        raise TypeError(
            f"register takes a subclass of hermfast.Model or Task, or a function, got {cls!r}"
        )
    if cls.__name__ in RESERVED_NAMES:
        raise ValueError(f"{cls.__name__} is the name of one of hermfast's classes; choose another")
    add_users_class(cls)
    return cls


def _register_function(function: Callable[..., Any]) -> None:
    name = function.__name__
    if not name.isidentifier():
        raise ValueError("register needs a function that has a name; write the lambda with def")
    if name in NAMED:
        raise ValueError(f"{name} is the name of one of hermfast's activations; choose another")
    add_users_function(function)


def save(path: PathLike | IO[bytes], obj: object) -> None:
    """Write a model, task, network, key or Result, or a list or dict of them, to one file.

    The file is an ``.npz`` without pickles, under exactly the name given. An earlier file of that
    name is replaced only once the new one is complete. ``path`` may also be an open binary file.

    >>> import tempfile, hermfast as hf
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/model.npz", hf.Gaussian(dim=3))
    ...     load(f"{folder}/model.npz")
    Gaussian(dim=3)
    """
    if isinstance(path, Model | Task) or is_declared(type(path)):
        raise TypeError(f"path must come first, as in save(path, obj), got {type(path).__name__}")
    with writing(path) as file:
        write_archive(file, obj)


def load(path: PathLike | IO[bytes], *, device: str = "cpu") -> Any:
    """Read what ``save`` wrote. A damaged, foreign or too new file raises ValueError.

    A file belongs to no device: the networks in it are placed on ``device``. A learner's
    checkpoint gives its Result so far. ``save`` has an example.
    """
    on_cpu = choose_backend(device).uses_host_memory
    if isinstance(path, str | os.PathLike) and Path(path).is_dir():
        raise ValueError(
            f"{path} is a folder, and load reads one file. For a run, load "
            f"{Path(path, 'result.npz')}; for a sweep, call load_sweep"
        )
    obj = read_archive(path)
    if is_checkpoint(obj):
        return obj.get("result", obj)
    return obj if on_cpu else _placed(obj, device)


def _placed(obj: Any, device: str) -> Any:
    if isinstance(obj, list):
        return [_placed(item, device) for item in obj]
    if isinstance(obj, dict):
        return {name: _placed(item, device) for name, item in obj.items()}
    return obj.to(device) if isinstance(obj, Network) else obj
