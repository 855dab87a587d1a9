"""A user's function in the place of an experiment."""

import copy
import functools
import hashlib
import inspect
import json
import reprlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hermfast._core.checks import real_array
from hermfast.experiments.settings.inputs import paths_in
from hermfast.experiments.settings.schema import Index, Replicas, Table
from hermfast.experiments.sweeps.values import form_of, plain, whole_numbers
from hermfast.key import Key
from hermfast.result import Result

KIND = "function"
ARGUMENTS = "arguments"  # the table that holds them in a cell's settings
FUNCTION = "the function"  # its name among the digests of the user's code
_PLAIN = "plain lists, tables or text"
_RESERVED = ("rng", "replica", "status", "problem")  # the sweep's own argument and columns


class Randomness(Table):
    """The settings that a function's sweep shares with an experiment's."""

    seed: Index = 0
    replicas: Replicas = 1
    first_replica: Index = 0


@dataclass(frozen=True)
class Call:
    """A function at one point of the grid. It offers what a sweep asks of an ``Experiment``."""

    function_name: str
    arguments: dict[str, Any]
    randomness: Randomness
    given: dict[str, Any]  # the same with their tuples, arrays and paths, for the function itself
    device: ClassVar[str] = "cpu"

    @classmethod
    def of(
        cls, function: Callable[..., Any], given: dict[str, Any], randomness: Randomness
    ) -> "Call":
        """Defaults that are numbers or text count as given, so that a grid can take them up."""
        name = _name_of(function)
        arguments = plain(given)
        _check_keys(given, "")
        for key in _RESERVED:
            if key in arguments:
                raise ValueError(f"a sweep uses the name {key} itself; rename that argument")
        signature = _signature(function)
        try:
            signature.bind(rng=None, **arguments)
        except TypeError as error:
            listed = ", ".join(f"{key}=…" for key in ("rng", *arguments))
            raise TypeError(f"the sweep cannot call {name}({listed}): {error}") from None
        defaults = {
            key: parameter.default
            for key, parameter in signature.parameters.items()
            if isinstance(parameter.default, str | int | float | None)
            and parameter.kind is not parameter.POSITIONAL_ONLY
            and key not in _RESERVED
        }
        return cls(name, defaults | arguments, randomness, given)

    @property
    def replicas(self) -> int:
        return self.randomness.replicas

    @property
    def replica_ids(self) -> range:
        first = self.randomness.first_replica
        return range(first, first + self.replicas)

    def identity(self) -> dict[str, Any]:
        return {
            "kind": KIND,
            "function": self.function_name,
            "seed": self.randomness.seed,
            ARGUMENTS: self.arguments,
        }

    def document(self) -> dict[str, Any]:
        return self.identity()

    def length_keys(self) -> list[str]:
        return []


def forms_of(arguments: dict[str, Any], given: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """For each argument but a number, its name with a digest of its value, and its given types."""
    for key, setting in arguments.items():
        if not isinstance(setting, int | float | None):
            text = json.dumps(whole_numbers(setting), sort_keys=True)
            name = f"{key}={hashlib.sha256(text.encode()).hexdigest()[:20]}"
            form = form_of(given.get(key, setting))
            yield name, _PLAIN if form == form_of(setting) else form


def _check_keys(value: Any, place: str) -> None:
    """A cell's file and its name hold keys as text, in which 1 and "1" would be one."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            if not isinstance(key, str):
                raise TypeError(
                    f"the keys of {place or 'overrides'} must be text, got {key!r}; write them as "
                    "text, or give the function that table with functools.partial"
                )
            _check_keys(item, place or key)
    elif isinstance(value, list | tuple):
        for item in value:
            _check_keys(item, place)


def parameter_names(function: Callable[..., Any]) -> list[str]:
    return list(_signature(function).parameters)


def is_call(document: Mapping[str, Any]) -> bool:
    return document.get("kind") == KIND


def input_paths(document: dict[str, Any]) -> list[str]:
    """The files that a cell reads. A function's arguments mean nothing to the sweep."""
    return [] if is_call(document) else paths_in(document)


def call(
    function: Callable[..., Any], document: dict[str, Any], given: dict[str, Any]
) -> Result | dict[str, Any]:
    """Run a cell. A mapping comes back with a float, or an array of floats, for each name."""
    key = Key.from_rng(document["seed"]).for_replica(document["first_replica"])
    returned = function(rng=key, **copy.deepcopy(given))
    if isinstance(returned, Result):
        return returned
    has_names = isinstance(returned, Mapping) and all(isinstance(name, str) for name in returned)
    if not has_names or not returned:
        raise TypeError(
            f"{document['function']} must return a Result, or a mapping from names to numbers "
            f'such as {{"loss": 0.5}}, got {reprlib.repr(returned)}'
        )
    return {name: _numbers(name, value) for name, value in returned.items()}


def _numbers(name: str, value: Any) -> Any:
    """A Result of one replica gives its times with shape (1,), and those count as numbers."""
    values = real_array(f"the function's {name!r}", value).astype(np.float64)
    return values.item() if values.shape in ((), (1,)) else values


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function, follow_wrapped=False)  # a decorator may supply arguments


def _name_of(function: Callable[..., Any]) -> str:
    """Without its module, which differs between a script and the same file imported."""
    if isinstance(function, functools.partial):
        return _name_of(function.func)
    return getattr(function, "__name__", type(function).__name__)
