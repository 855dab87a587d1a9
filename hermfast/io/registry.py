"""The classes that files may name: hermfast's own, and those that the user has registered.

Each of ours declares itself in its own file. That one declaration gives its saved form, its
part in the identity of a run, and its repr.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from operator import attrgetter
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias, TypeVar

from hermfast.io.arguments import record_arguments

_Class = TypeVar("_Class", bound=type)
_Constructor = TypeVar("_Constructor", bound=Callable[..., Any])
_Getter: TypeAlias = Callable[[Any], Any]


class UnknownFunctionError(ValueError):
    """A name stands for no function here, or for another one than it did."""


class RegisteredName(str):
    """The name of a user's function, with that function, since the name may be given to another."""

    function: Callable[..., Any]

    @classmethod
    def of(cls, name: str) -> "RegisteredName":
        registered = cls(name)
        registered.function = _users_functions[name]
        return registered


class Declaration(NamedTuple):
    """How one class becomes named fields, and how they become an instance again."""

    cls: type
    getters: Mapping[str, _Getter]
    more_fields: Callable[[Any], dict[str, Any]]
    for_files: Callable[[Any], dict[str, Any]]
    build: Callable[..., Any]
    shown: Sequence[str]

    def fields(self, obj: Any, skipped: Container[str] = ()) -> dict[str, Any]:
        named = {name: getter(obj) for name, getter in self.getters.items() if name not in skipped}
        return named | self.more_fields(obj)


_declared: dict[str, Declaration] = {}
_our_constructors: dict[str, Callable[..., Any]] = {}
_users_classes: dict[str, type] = {}
_users_functions: dict[str, Callable[..., Any]] = {}

DECLARED = MappingProxyType(_declared)  # by the name that a saved file records

# A user's class may not take these names. The list never grows, since any other name may be a
# user's already; in a file their class then goes first.
RESERVED_NAMES = (
    *("Classification", "Dataset", "Expansion", "Gaussian", "GaussianEquivalent", "HermiteModel"),
    *("Key", "Marginals", "MatrixTensor", "MixedCumulant", "Mixture", "Model", "NLGP"),
    *("PlantedEquivalent", "Repeated", "Result", "Rung", "SpikedCumulant", "TanhGenerator"),
    *("Task", "Teacher", "TwoLayerNet", "clone"),
)


def declare(
    *attributes: str,
    computed: Mapping[str, _Getter] | None = None,
    fields: Callable[[Any], dict[str, Any]] = lambda _: {},
    for_files: Callable[[Any], dict[str, Any]] = lambda _: {},
    build: Callable[..., Any] | None = None,
    shown: Sequence[str] = (),
) -> Callable[[_Class], _Class]:
    """Describe one of hermfast's classes by its fields, which are part of the file format.

    Args:
        attributes: the fields that are attributes of the same name.
        computed: name → a function of the instance, for each other field.
        fields: gives further fields by name, where these depend on the instance.
        for_files: gives what a file holds in place of some fields, such as a function's formula.
        build: makes an instance from the fields, as keywords. By default the class does.
        shown: the attributes for its repr, if the fields would say too little or cost too much.
    """

    def add(cls: _Class) -> _Class:
        getters: dict[str, _Getter] = {name: attrgetter(name) for name in attributes}
        getters.update(computed or {})
        _declared[cls.__name__] = Declaration(cls, getters, fields, for_files, build or cls, shown)
        return cls

    return add


def declaration_of(cls: type) -> Declaration | None:
    """That of the class, or else of its nearest declared base."""
    return next((_declared[base.__name__] for base in cls.__mro__ if is_declared(base)), None)


def is_declared(cls: type) -> bool:
    return cls.__name__ in _declared and _declared[cls.__name__].cls is cls


def constructor(function: _Constructor) -> _Constructor:
    """Let experiment files name this public class or function, which builds a source."""
    _our_constructors[function.__qualname__] = function
    return function


def nameable() -> dict[str, Callable[..., Any]]:
    """name → constructor, for every source that an experiment file may name."""
    return _our_constructors | _users_classes


def users_classes() -> Mapping[str, type]:
    """name → each class that the user has registered in this process."""
    return MappingProxyType(_users_classes)


def add_users_class(cls: type) -> None:
    """It replaces any earlier class of its name, whose instances can still be saved."""
    record_arguments(cls)
    _users_classes[cls.__name__] = cls


def users_functions() -> Mapping[str, Callable[..., Any]]:
    """name → each link or activation that the user has registered in this process."""
    return MappingProxyType(_users_functions)


def add_users_function(function: Callable[..., Any]) -> None:
    """It replaces any earlier function of its name."""
    _users_functions[function.__name__] = function
