"""Remembering the arguments with which each instance of a user's class was built."""

import functools
import inspect
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from hermfast._core.gpu import on_gpu

_RECORD = "_hermfast_arguments"  # an instance's attribute, so that pickles and copies keep it
_SHARED = "_hermfast_shared"  # the names of its attributes that are its caller's arrays or lists
# On the recording constructor, which travels with a class pickled by value: the one it replaced.
_MARK = "_records_arguments"


def record_arguments(cls: type[Any]) -> None:
    """Wrap the constructor of ``cls``, unless that is done already."""
    if records_arguments(cls):
        return
    own_init = vars(cls).get("__init__")
    was_dataclass = _is_own_dataclass(cls)

    @functools.wraps(_no_arguments if cls.__init__ is object.__init__ else cls.__init__)
    def recording_init(self: Any, /, *args: Any, **kwargs: Any) -> None:
        if own_init is None and not was_dataclass and _is_own_dataclass(cls):
            raise TypeError(f"put @hermfast.register above @dataclass on {cls.__name__}")
        # First, since a constructor may change its arguments. A subclass has others.
        record = _bound(cls, args, kwargs) if type(self) is cls else None
        if own_init is None:
            super(cls, self).__init__(*args, **kwargs)
        else:
            own_init(self, *args, **kwargs)
        if record is not None:
            given = list(_mutable_parts([*args, *kwargs.values()]))
            shared = [name for name, value in vars(self).items() if _is_among(value, given)]
            vars(self).update({_RECORD: record, _SHARED: shared})

    setattr(recording_init, _MARK, own_init)
    cls.__init__ = recording_init


def records_arguments(cls: type) -> bool:
    """Whether this very class, and not just a parent, was registered here or in another process."""
    return hasattr(vars(cls).get("__init__"), _MARK)


def without_recording(cls: type) -> dict[str, Any]:
    """The members of a class as its author wrote them."""
    members = dict(vars(cls))
    if records_arguments(cls) and (own_init := getattr(members.pop("__init__"), _MARK)):
        members["__init__"] = own_init
    return members


def arguments_of(obj: Any) -> dict[str, Any] | None:
    """By name, as they were when it was built. None unless its class was registered by then."""
    return getattr(obj, "__dict__", {}).get(_RECORD)


def own_attributes(obj: Any) -> dict[str, Any]:
    """Those that its constructor made, and not the arrays and lists that it was handed."""
    others = {_RECORD, _SHARED, *vars(obj)[_SHARED]}
    return {name: value for name, value in vars(obj).items() if name not in others}


def plain_defaults(cls: type) -> dict[str, Any]:
    """The defaults that a record holds."""
    parameters = _signature(cls).parameters.values()
    return {each.name: each.default for each in parameters if _is_plain(each.default)}


def construct(cls: type, arguments: dict[str, Any]) -> Any:
    """The instance for which ``arguments_of`` gives these."""
    named = _snapshot(arguments)
    parameters = _signature(cls).parameters.values()
    has_rest = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
    positional = []
    for parameter in parameters:
        kind = parameter.kind
        if kind is parameter.VAR_POSITIONAL:
            positional.extend(named.pop(parameter.name, ()))
        elif kind is parameter.POSITIONAL_ONLY or (
            has_rest and kind is parameter.POSITIONAL_OR_KEYWORD
        ):
            if parameter.name not in named and parameter.default is parameter.empty:
                break  # the call says what is missing
            positional.append(named.pop(parameter.name, parameter.default))
    return cls(*positional, **named)


def _no_arguments(self: Any) -> None:
    """The signature of a class that has no constructor."""


def _is_own_dataclass(cls: type) -> bool:
    return "__dataclass_fields__" in vars(cls)


def _signature(cls: type[Any]) -> inspect.Signature:
    signature = inspect.signature(cls.__init__)
    return signature.replace(parameters=list(signature.parameters.values())[1:])


def _bound(cls: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Defaults are included, so that changing one later changes no saved source."""
    signature = _signature(cls)
    try:
        call = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{cls.__name__}() {error}") from None
    call.apply_defaults()
    record = {}
    for name, value in call.arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_KEYWORD:
            record.update(value)
        elif value is not parameter.default or _is_plain(value):  # a function stays in the class
            record[name] = value
    return _snapshot(record)


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def _mutable_parts(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, np.ndarray | list | dict):
            yield value
        if isinstance(value, list | tuple | dict):
            yield from _mutable_parts(value.values() if isinstance(value, dict) else value)


def _is_among(value: Any, parts: list[Any]) -> bool:
    if not isinstance(value, np.ndarray):
        return any(value is part for part in parts)
    arrays = (part for part in parts if isinstance(part, np.ndarray))
    return any(np.may_share_memory(value, array) for array in arrays)


def _snapshot(value: Any) -> Any:
    """A copy of arrays, lists and tables, which their owner may keep changing."""
    if type(value) is np.ndarray or on_gpu(value):
        return value.copy() if hasattr(value, "copy") else value
    if type(value) in (list, tuple):
        return type(value)(map(_snapshot, value))
    if type(value) is dict:
        return {name: _snapshot(item) for name, item in value.items()}
    return value
