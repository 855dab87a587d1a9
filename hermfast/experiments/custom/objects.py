"""From tables to sources: checking them without building, and building them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from hermfast._core.checks import suggestion
from hermfast.experiments.custom import catalogue
from hermfast.experiments.custom.files import FileTable, is_file_table, read_file
from hermfast.experiments.custom.places import at_key
from hermfast.experiments.custom.teachers import build_teacher
from hermfast.experiments.custom.weights import check_init
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.inputs import by_content
from hermfast.io.registry import RESERVED_NAMES, users_classes
from hermfast.learners.gan import fit_gan
from hermfast.models.tasks.labelled import Labelled, seen_by_teacher
from hermfast.nets.two_layer import TwoLayerNet

_RUNNERS_OWN = ("checkpoint", "progress")  # arguments of fit_gan
_SIZED_TEACHERS = ("TwoLayerNet", "MultiIndex.random")
_IN_PLACE_OF_RNG = ("spike", "basis")


def is_call(node: Any) -> bool:
    return isinstance(node, dict) and isinstance(node.get("type"), str)


def arguments_of(table: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in table.items() if name != "type"}


def _children(node: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(node, dict | list):
        for name, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield f"{key}.{name}", child


class Sources:
    """The task and the ``[sources]`` of a file, which any table may refer to by name."""

    def __init__(self, task: Mapping[str, Any], others: Mapping[str, Any]) -> None:
        self._catalogue = catalogue.sources()
        for name in others:
            if name in ("task", "fit_gan", *RESERVED_NAMES, *users_classes()) or "." in name:
                raise ValueError(f"sources.{name} needs another name: with no dot, and no type's")
        self._tables = {"task": task, **others}
        self._built: dict[str, Any] = {}
        self._used: set[str] = {"task"}

    def check_source(self, table: Any, key: str, within: tuple[str, ...] = ()) -> None:
        """``within`` holds the named sources that are being defined by it."""
        if not is_call(table) and not is_file_table(table):
            raise ValueError(f"{key} must be a table with a type, or with a file")
        self.check(table, key, within)

    def check(self, node: Any, key: str, within: tuple[str, ...] = ()) -> None:
        if is_file_table(node):
            with at_key(key):
                FileTable.parse(node)
            return
        if is_call(node):
            self._check_call(node, key, within)
        for place, child in _children(node, key):
            self.check(child, place, within)

    def unused(self) -> list[str]:
        """Those that nothing checked so far refers to."""
        return [name for name in self._tables if name not in self._used]

    def build(self, node: Any, key: str, seed: int, context: Context) -> Any:
        """A checked value, with an object for each call, reference and file in it."""
        if is_file_table(node):
            with at_key(key):
                return read_file(FileTable.parse(node), key.rpartition(".")[2])
        if is_call(node) and self._catalogue.get(node["type"]) is Labelled:
            node = self._with_teachers_dim(node, key, seed, context)
        if not isinstance(node, dict | list):
            return node
        built = [self.build(child, place, seed, context) for place, child in _children(node, key)]
        if isinstance(node, list):
            return built
        table = dict(zip(node, built, strict=True))
        if not is_call(node):
            return table
        arguments = arguments_of(table)
        if isinstance(arguments.get("overrides"), dict):  # TOML's keys are text, and degrees not
            degrees = arguments["overrides"].items()
            arguments["overrides"] = {int(k) if k.isdecimal() else k: c for k, c in degrees}
        name, *members = node["type"].split(".")
        if name in self._tables:
            named = self._named(name, seed, context)
            with at_key(key):
                return _member(named, members, arguments)
        function = self._catalogue[node["type"]]
        with at_key(key):
            if function is TwoLayerNet:
                return build_teacher(arguments, seed)
            return function(**_implied(function, arguments, node, seed, context) | arguments)

    def _with_teachers_dim(
        self, table: dict[str, Any], key: str, seed: int, context: Context
    ) -> dict[str, Any]:
        """A teacher's ``dim`` is by default that of what it sees. The inputs come back built."""
        teacher: Any = table.get("teacher")
        if not is_call(teacher) or teacher["type"] not in _SIZED_TEACHERS or "dim" in teacher:
            return table
        inputs = self.build(table["inputs"], f"{key}.inputs", seed, context)
        with at_key(key):
            dim = seen_by_teacher(inputs, table.get("on", "inputs")).dim
        return table | {"inputs": inputs, "teacher": teacher | {"dim": dim}}

    def _named(self, name: str, seed: int, context: Context) -> Any:
        if name not in self._built:
            self._built[name] = self.build(self._tables[name], _key_of(name), seed, context)
        return self._built[name]

    def _check_call(self, table: dict[str, Any], key: str, within: tuple[str, ...]) -> None:
        name, *members = table["type"].split(".")
        if name in self._tables:
            self._check_reference(table, key, name, members)
            if name in within:
                raise ValueError(
                    f"{key}.type defines {name} by itself; put the original in [sources], or to "
                    "train on other data than the task, use train_on"
                )
            if name not in self._used or name == "task":
                self._used.add(name)
                self.check_source(self._tables[name], _key_of(name), (*within, name))
        elif table["type"] in self._catalogue:
            function = self._catalogue[table["type"]]
            reserved: tuple[str, ...] = _RUNNERS_OWN if function is fit_gan else ()
            is_sized = key.endswith(".teacher") and table["type"] in _SIZED_TEACHERS
            if function is TwoLayerNet:
                check_init(table.get("init", {}), f"{key}.init")
                table = {name: value for name, value in table.items() if name != "init"}
                reserved = ("device",)
            optional = ("rng", "dim") if is_sized else ("rng",)
            catalogue.check_keys(table, key, function, optional, reserved)
        else:
            near = suggestion(table["type"], [*self._catalogue, *self._tables])
            raise ValueError(
                f"{key}.type: unknown {table['type']!r}; {near}. A class of your own needs "
                "@hermfast.register, and its module imported, as by --import"
            )

    def _check_reference(
        self, table: dict[str, Any], key: str, name: str, members: list[str]
    ) -> None:
        known = [*catalogue.METHODS, *catalogue.ATTRIBUTES]
        for i, member in enumerate(members, 1):
            if member not in (known if i == len(members) else catalogue.ATTRIBUTES):
                raise ValueError(
                    f"{key}.type: {name} has no {member!r}; {suggestion(member, known)}"
                )
        method = catalogue.METHODS.get(members[-1]) if members else None
        catalogue.check_keys(table, key, method or (lambda: None))


def _key_of(name: str) -> str:
    return name if name == "task" else f"sources.{name}"


def _member(source: Any, members: list[str], arguments: dict[str, Any]) -> Any:
    for member in members:
        if not hasattr(source, member):
            raise ValueError(f"a {type(source).__name__} has no {member}")
        source = getattr(source, member)
    if not members or members[-1] not in catalogue.METHODS:
        return source
    try:
        return source(**arguments)
    except NotImplementedError as error:
        raise ValueError(str(error)) from None


def _implied(
    function: Callable[..., Any],
    given: Mapping[str, Any],
    table: dict[str, Any],
    seed: int,
    context: Context,
) -> dict[str, Any]:
    """The arguments that a file leaves to the runner."""
    implied: dict[str, Any] = {}
    is_placed = any(name in given for name in _IN_PLACE_OF_RNG)
    if "rng" in catalogue.parameters(function) and not is_placed:
        implied["rng"] = seed
    if function is fit_gan:
        implied["checkpoint"] = context.checkpoint("generator", by_content(table))
        implied["progress"] = context.progress
    return implied
