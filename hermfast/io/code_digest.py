"""One digest of a user's code and of all that it holds, which is the same in every process.

It follows defaults, closures, attributes, and the globals that the code names, through the user's
own modules. What an installed library defines counts by its name.

Hashes of pickles, as in joblib and Dask, do not serve: they know an importable function by its name
alone, and any other with its line numbers.
"""

import argparse
import hashlib
import importlib
import importlib.util
import inspect
import re
import secrets
import sys
import threading
from collections import deque
from collections.abc import Callable, Collection, Mapping, MappingView
from contextlib import suppress
from functools import cache, cached_property, partial, partialmethod, singledispatchmethod
from types import (
    CodeType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from hermfast._core.samples import is_source
from hermfast.io import bytecode
from hermfast.io.arguments import without_recording
from hermfast.io.library_objects import LIBRARIES, held_by, library_name, pickle_recipe
from hermfast.io.registry import DECLARED, RegisteredName, is_declared, users_functions
from hermfast.io.users_modules import is_ours, is_users, package_of

CODE_OF = "the code of "  # begins the name of a part that is a function's own instructions

_BOOKKEEPING = re.compile(r"_abc_impl|_hermfast_\w+|__(?!pydantic_fields__)\w+__")
# These never count, even if the code reads them, since they say only where and how it is written.
_PYTHONS_OWN = {"__name__", "__file__", "__module__", "__doc__", "__dict__", "__builtins__"}
_IMPORTERS = {"import_module", "__import__", "sys.modules"}
_DRAWN_FIELDS = ("spike", "basis")
_LOOK_UPS = {"globals", "eval", "exec"}
_MAX_PARTS = 500
_PIECE = 1 << 20  # values of an array that are copied at once


class CodeDigest(TypedDict):
    digest: str
    python: str  # whose minor versions compile the same source differently
    parts: dict[str, Any]  # name → a number or a digest; only to say what has changed
    unread: NotRequired[str]  # what it holds that could not be read


class _Attributes(NamedTuple):
    """Those that some code reads of a module."""

    owner: str
    named: dict[str, Any]


def code_digest(code: Any) -> CodeDigest:
    """Of a function, a class or an object, or of a list of them.

    >>> first, same, other = lambda x: 2 * x, lambda x: (2 * x), lambda x: 3 * x
    >>> code_digest(first) == code_digest(same), code_digest(first) == code_digest(other)
    (True, False)
    """
    digest, walk = _walked(code)
    found = CodeDigest(digest=digest, python="{}.{}".format(*sys.version_info), parts=walk.parts)
    if walk.unread:  # what cannot be read to its end is never taken for the same
        found["digest"] = secrets.token_hex(16)
        found["unread"] = walk.unread
    return found


def words_in(code: Any) -> set[str]:
    """The names and the texts that it reaches."""
    return _walked(code)[1].words


def _walked(code: Any) -> tuple[str, "_Walk"]:
    """What looks like a log or like bookkeeping counts after all if any of the code reads it."""
    roots = code if isinstance(code, list) else [code]
    packages = {package_of(module) for root in roots if (module := _module_of(root))}
    read: set[str] = set()
    while True:
        walk = _Walk(packages, read)
        try:
            digest = walk.digest(code)
        except Exception as error:  # from data nested too deep, or from any object's own methods
            walk.unread = f"an object (it raised {type(error).__name__})"
            return "", walk
        if walk.words & _IMPORTERS:
            walk.unread = "a module that it finds by name, and not by an import statement"
        if not (missed := (walk.skipped & walk.read) - _PYTHONS_OWN):
            return digest, walk
        read |= missed


def part_for(value: Any) -> Any:
    """How ``parts`` shows a number or a text. No text is kept, since it may be a password."""
    if isinstance(value, str):
        return _hashed(repr(str(value)))
    return float(value) if isinstance(value, float) else int(value)


def _hashed(*texts: str) -> str:
    return hashlib.sha256("\n".join(texts).encode(errors="backslashreplace")).hexdigest()[:32]


def _module_of(code: Any) -> str | None:
    """That of a function, a class or a source. Another object may be a library's."""
    if isinstance(code, partial | MethodType):
        return _module_of(code.func if isinstance(code, partial) else code.__func__)
    if isinstance(code, FunctionType):  # a decorator's wrapper claims another's __module__
        return code.__globals__.get("__name__")
    return code.__module__ if isinstance(code, type) or is_source(code) else None


class _Walk:
    def __init__(self, packages: set[str], counted: set[str]) -> None:
        """``packages`` are the user's even if installed. Names in ``counted`` are never skipped."""
        self.parts: dict[str, Any] = {}
        self.unread = ""
        self.words: set[str] = set()
        self.read: set[str] = set()  # the names of variables and attributes that the code reads
        self.skipped: set[str] = set()
        self._counted = counted
        libraries = LIBRARIES | sys.stdlib_module_names
        self._packages = {name for name in packages - libraries if not is_ours(name)}
        self._known: dict[int, tuple[Any, str]] = {}  # with the object, which keeps its id taken
        self._depth = 0
        self._is_users = cache(lambda name: package_of(name) in self._packages or is_users(name))
        self._logs_of: Callable[[type], set[str]] = cache(self._logs_of_class)

    def digest(self, value: Any) -> str:
        if isinstance(value, RegisteredName):
            return self.digest(value.function)
        if type(value) is str:
            self.words.add(value)
            if value in users_functions():
                return self.digest(users_functions()[value])
        if value is None or type(value) in (bool, float, complex, str, bytes):
            return _hashed(repr(value))
        if type(value) is int:
            return hex(value)
        if id(value) not in self._known:
            self._known[id(value)] = value, f"a cycle to depth {self._depth}"
            self._depth += 1
            self._known[id(value)] = value, _hashed(*self._contents(value))
            self._depth -= 1
        return self._known[id(value)][1]

    def _contents(self, value: Any) -> list[str]:
        kind = type(value)
        if kind in (list, tuple) or isinstance(value, MappingView):
            return [kind.__name__, *map(self.digest, value)]
        if kind in (set, frozenset):
            return ["set", *sorted(map(self.digest, value))]
        if kind in (dict, MappingProxyType):
            return ["dict", *map(self.digest, list(value.items()))]
        if kind in (np.ndarray, np.memmap):
            return self._array(value)
        if kind is CodeType:
            return self._code(value)
        if kind is FunctionType:
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            if not self._is_users(value.__name__):
                return [value.__name__]
            return self._named(self._without_bookkeeping(vars(value)), value.__name__)
        if kind is _Attributes:
            return self._named(value.named, value.owner)
        if is_declared(kind):
            self.words.add(kind.__name__)
            return [kind.__name__, *self._named(_fields(value), kind.__name__)]
        if isinstance(value, threading.local):  # whose attributes no pickle and no slot holds
            return [self.digest(kind), *self._named(vars(value), kind.__name__)]
        held = None if self._is_users(kind.__module__) else held_by(value)
        return [self.digest(kind), *(self._object(value) if held is None else [self.digest(held)])]

    def _named(
        self, values: Mapping[str, Any], owner: str, logs: Collection[str] = ()
    ) -> list[str]:
        digests = []
        for name, value in sorted(values.items()):
            is_log = name in logs and isinstance(value, list | set | deque | int | float)
            if is_log and self._skips(name):
                continue
            digest = self.digest(value)
            digests += [name, digest]
            if isinstance(value, int | float | str):
                self._note(f"{name} in {owner}", part_for(value))
            elif not isinstance(value, FunctionType | type | ModuleType | _Attributes):
                self._note(f"{name} in {owner}", digest)
        return digests

    def _without_bookkeeping(self, members: Mapping[str, Any]) -> dict[str, Any]:
        """Methods such as ``__call__`` stay, however they are decorated."""
        return {
            name: value
            for name, value in list(members.items())
            if _is_method(value) or not (_BOOKKEEPING.fullmatch(name) and self._skips(name))
        }

    def _skips(self, name: str) -> bool:
        if name not in self._counted:
            self.skipped.add(name)
        return name in self.skipped

    def _note(self, name: str, part: Any) -> None:
        if len(self.parts) < _MAX_PARTS:
            self.parts.setdefault(name, part)

    def _array(self, array: np.ndarray) -> list[str]:
        if array.dtype.hasobject:
            return ["objects", self.digest(array.tolist())]
        contents = hashlib.sha256()
        values = array.reshape(-1) if array.flags.c_contiguous else array.flat
        for start in range(0, array.size, _PIECE):
            contents.update(values[start : start + _PIECE].tobytes())
        return [str(array.dtype), str(array.shape), contents.hexdigest()]

    def _code(self, code: CodeType) -> list[str]:
        kinds = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        count = code.co_argcount + code.co_kwonlyargcount
        digests = [repr((kinds, code.co_argcount, code.co_varnames[:count]))]
        for operation, argument in bytecode.instructions(code):
            is_name = isinstance(argument, str)  # which must not be taken for a registered link
            digests += [operation, repr(argument) if is_name else self.digest(argument)]
        return digests

    def _function(self, function: FunctionType) -> list[str]:
        variables = _closure(function)
        has_name = function.__code__.co_name != "<lambda>"
        if has_name and not self._is_users(_module_of(function)):
            name = f"{package_of(_module_of(function))}.{function.__code__.co_qualname}"
            self.words.add(function.__name__)
            wrapped = vars(function).get("__wrapped__")
            return [name, self.digest([wrapped, *variables.values()])]
        code = self.digest(function.__code__)
        self._note(CODE_OF + function.__code__.co_qualname.rpartition("<locals>.")[2], code)
        listing = list(bytecode.with_inner_functions(function.__code__))
        variables = self._globals(function, listing) | variables
        texts = [text for text in bytecode.operands("LOAD_CONST", listing) if type(text) is str]
        variables |= {
            repr(text): users_functions()[text] for text in texts if text in users_functions()
        }
        attributes = {each.argument for each in listing if isinstance(each.argument, str)}
        logs = bytecode.only_added_to(listing)
        self.words |= attributes | bytecode.dotted_names(listing)
        self.read |= (bytecode.loaded(listing) - logs) | set(texts)  # a text may go to getattr
        whole = variables.keys() if _looks_up(listing) else bytecode.used_whole(listing)
        for name in variables.keys() - whole:
            variables[name] = self._narrowed(variables[name], attributes)
        variables |= self._without_bookkeeping(vars(function))
        variables["the defaults"] = function.__defaults__, function.__kwdefaults__
        return [code, *self._named(variables, function.__name__, logs)]

    def _globals(
        self, function: FunctionType, listing: list[bytecode.Instruction]
    ) -> dict[str, Any]:
        """Those that it names, and the user's modules that it imports when it runs."""
        names = set(bytecode.operands("LOAD_GLOBAL", listing))
        may_read_any = _looks_up(listing)
        found = {
            name: value
            for name, value in self._without_bookkeeping(function.__globals__).items()
            if name in names or may_read_any
        }
        for name in bytecode.imports(listing):
            with suppress(Exception):  # it is no module, or the function will fail likewise
                module = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
                if self._is_users(module):
                    found[f"module {name}"] = importlib.import_module(module)
        return found

    def _narrowed(self, value: Any, names: set[str]) -> Any:
        """Of a user's module, or of command-line options, only the attributes that are named."""
        if isinstance(value, ModuleType) and self._is_users(value.__name__):
            owner = value.__name__
        elif type(value) in (argparse.Namespace, SimpleNamespace):
            owner = type(value).__name__
        else:
            return value
        if names & {"getattr", "vars", "__dict__"}:
            return value
        attributes = self._without_bookkeeping(vars(value))
        named = {name: attributes[name] for name in names & set(attributes)}
        for name, attribute in named.items():
            if isinstance(attribute, ModuleType):
                named[name] = self._narrowed(attribute, names - {name})
        return _Attributes(owner, named)

    def _class(self, cls: type) -> list[str]:
        if not self._is_users(cls.__module__):
            self.words.add(cls.__name__)
            return [library_name(cls)]
        members = self._without_bookkeeping(without_recording(cls))
        named = self._named(members, cls.__name__, self._logs_of(cls))
        return [cls.__name__, self.digest([type(cls), *cls.__bases__]), *named]

    def _logs_of_class(self, cls: type) -> set[str]:
        """The attributes that its methods only add to, once the constructor has built them."""
        if not {"__call__", "fill"} & set(dir(cls)):  # it may hold data for other code to read
            return set()
        own_classes = (base for base in cls.__mro__ if self._is_users(base.__module__))
        members = (member for base in own_classes for member in vars(base).items())
        methods = (member for name, member in members if name not in ("__init__", "__post_init__"))
        functions = map(_getter_of, methods)
        codes = (function.__code__ for function in functions if isinstance(function, FunctionType))
        listing = (each for code in codes for each in bytecode.with_inner_functions(code))
        return bytecode.only_added_to(listing)

    def _object(self, value: Any) -> list[str]:
        kind = type(value)
        recipe = pickle_recipe(value)
        state = recipe.pop("state", None)
        if self._is_users(kind.__module__):
            attributes = _attributes(value)
            own = self._uncached(kind, self._without_bookkeeping(attributes))
            named = self._named(own, kind.__name__, self._logs_of(kind))
            return [self.digest([recipe, _beyond(attributes, state)]), *named]
        is_code = callable(value) or kind is GeneratorType
        if is_code and "build" not in recipe and not self._is_installed(value, recipe):
            self.unread = f"a {library_name(kind)}"
        if isinstance(state, dict):
            state = self._uncached(kind, state)
        return [self.digest([recipe, state])]

    def _uncached(self, cls: type, attributes: dict[Any, Any]) -> dict[Any, Any]:
        """Without a library's cached properties. The user may have assigned to one of their own."""

        def is_cached(name: Any) -> bool:
            member = getattr(cls, str(name), None)
            return isinstance(member, cached_property) and not self._is_users(
                _module_of(member.func)
            )

        return {name: each for name, each in attributes.items() if not is_cached(name)}

    def _is_installed(self, value: Any, recipe: dict[str, Any]) -> bool:
        """Whether a library has it under its name. Many ufuncs do not say which library."""
        if "name" in recipe and getattr(value, "__module__", None):
            return not self._is_users(value.__module__)
        name = getattr(value, "__name__", "")
        return any(
            getattr(module, "__dict__", {}).get(name) is value and not self._is_users(place)
            for place, module in list(sys.modules.items())
        )


def _is_method(member: Any) -> bool:
    is_descriptor = isinstance(member, classmethod | partialmethod | singledispatchmethod)
    return is_descriptor or (callable(member) and not isinstance(member, type))


def _looks_up(listing: list[bytecode.Instruction]) -> bool:
    return not _LOOK_UPS.isdisjoint(bytecode.operands("LOAD_GLOBAL", listing))


def _getter_of(member: Any) -> Any:
    """A property's function; any other member of a class as it is."""
    if isinstance(member, cached_property):
        return member.func
    return member.fget if isinstance(member, property) else member


def _closure(function: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a name that has no value yet
            variables[name] = cell.cell_contents
    return variables


def _attributes(value: Any) -> dict[str, Any]:
    """With its slots, whatever its own ``__getstate__`` leaves out."""
    state: Any = object.__getstate__(value)
    own, slots = state if isinstance(state, tuple) else (state, {})
    return {**(own or {}), **slots}


def _beyond(attributes: dict[str, Any], state: Any) -> Any:
    """A pickle's state without the attributes, some of which must not count."""
    if isinstance(state, tuple):
        return [_beyond(attributes, part) for part in state]
    if not isinstance(state, dict):
        return state
    return {name: each for name, each in state.items() if attributes.get(name) is not each} or None


def _fields(value: Any) -> dict[str, Any]:
    """Those of one of our classes. Directions that a key stands for may be too long to draw."""
    declaration = DECLARED[type(value).__name__]
    origin = getattr(value, "_origin", None)
    if not is_declared(type(origin)):
        return declaration.fields(value)
    drawn = sorted(declaration.getters.keys() & _DRAWN_FIELDS)
    return declaration.fields(value, drawn) | dict.fromkeys(drawn, (origin, value.dim))
