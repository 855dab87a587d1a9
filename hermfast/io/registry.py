"""The classes that files may name: hermfast's own, and those that the user has registered."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, TypeVar

from hermfast.io.arguments import record_arguments

_Constructor = TypeVar("_Constructor", bound=Callable[..., Any])

_users_classes: dict[str, type] = {}
_our_constructors: dict[str, Callable[..., Any]] = {}


def users_classes() -> Mapping[str, type]:
    """name → each class that the user has registered in this process."""
    return MappingProxyType(_users_classes)


def add_users_class(cls: type) -> None:
    """It replaces any earlier class of its name, whose instances can still be saved."""
    record_arguments(cls)
    _users_classes[cls.__name__] = cls


def nameable() -> dict[str, Callable[..., Any]]:
    """name → constructor, for every source that an experiment file may name."""
    return _our_constructors | _users_classes


def constructor(function: _Constructor) -> _Constructor:
    """Let experiment files name this public class or function, which builds a source."""
    _our_constructors[function.__qualname__] = function
    return function
