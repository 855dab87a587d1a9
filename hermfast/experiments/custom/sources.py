"""From a file's tables to the sources that they name."""

from collections.abc import Callable, Mapping
from typing import Any

import hermfast as hf
from hermfast._core.checks import suggestion
from hermfast.experiments.custom import catalogue
from hermfast.experiments.custom.catalogue import is_call, without
from hermfast.experiments.custom.files import FileTable, is_file_table, read_file
from hermfast.experiments.custom.networks import check_init, teacher, token_length
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings.inputs import by_content
from hermfast.experiments.settings.schema import at_key
from hermfast.io.registry import RESERVED_NAMES, users_classes
from hermfast.models.tasks.labelled import seen_by_teacher

_SIZED_TEACHERS = (*catalogue.WHOLE_NETWORKS, "MultiIndex.random")
_IN_PLACE_OF_RNG = {"spike", "basis"}


class Sources:
    """The task and the ``[sources]`` of a file, which any table may refer to by name.

    Without a context it only checks: it reads no file, makes no call, and gives None for each.
    """

    def __init__(
        self, task: Mapping[str, Any], others: Mapping[str, Any], seed: int, context: Context | None
    ) -> None:
        for name in others:
            if name in ("task", "fit_gan", *RESERVED_NAMES, *users_classes()) or "." in name:
                raise ValueError(f"rename sources.{name}: a name cannot hold a dot, or be a type")
        self.seed = seed
        self.only_checks = context is None
        self.built: dict[str, Any] = {}  # those that something has referred to, by name
        self._context = context or Context()
        self._functions = catalogue.sources()
        self._tables = {"task": task, **others}
        self._begun: set[str] = set()

    def named(self, name: str) -> Any:
        if name not in self.built:
            self._begun.add(name)
            key = name if name == "task" else f"sources.{name}"
            self.built[name] = self.source(self._tables[name], key)
        return self.built[name]

    def source(self, table: Any, key: str) -> Any:
        if not is_call(table) and not is_file_table(table):
            raise ValueError(f"{key} must be a table with a type, or with a file")
        return self.value(table, key)

    def value(self, node: Any, key: str) -> Any:
        """With an object for each call, reference and file in it."""
        if is_file_table(node):
            with at_key(key):
                table = FileTable.parse(node)
            return self._made(key, read_file, table, key.rpartition(".")[2])
        if is_call(node):
            is_reference = node["type"].partition(".")[0] in self._tables
            return self._reference(node, key) if is_reference else self._call(node, key)
        if isinstance(node, dict):
            return {name: self.value(child, f"{key}.{name}") for name, child in node.items()}
        if isinstance(node, list):
            return [self.value(child, f"{key}.{i}") for i, child in enumerate(node)]
        return node

    def _made(self, key: str, function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
        with at_key(key):
            return None if self.only_checks else function(*args, **named)

    def _arguments(self, table: dict[str, Any], key: str) -> dict[str, Any]:
        names = without(table, "type")
        arguments = {name: self.value(table[name], f"{key}.{name}") for name in names}
        if isinstance(arguments.get("overrides"), dict):
            arguments["overrides"] = by_degree(arguments["overrides"])
        return arguments

    def _call(self, table: dict[str, Any], key: str) -> Any:
        if (function := self._functions.get(table["type"])) is None:
            near = suggestion(table["type"], [*self._functions, *self._tables])
            raise ValueError(
                f"{key}.type: unknown {table['type']!r}; {near}. A class of your own needs "
                "@hermfast.register, and its module imported, as by --import"
            )
        if function in catalogue.WHOLE_NETWORKS.values():
            check_init(table.get("init", {}), f"{key}.init")
            catalogue.check_keys(without(table, "init"), key, function, reserved=["device"])
            return self._made(key, teacher, function, self.seed, **self._arguments(table, key))
        reserved = ("checkpoint", "progress") if function is hf.fit_gan else ()
        catalogue.check_keys(table, key, function, ["rng"], reserved)
        if function is hf.Labelled:
            table = self._with_teachers_dim(table, key)
        arguments = self._arguments(table, key)
        if "rng" in catalogue.parameters(function) and not table.keys() & _IN_PLACE_OF_RNG:
            arguments.setdefault("rng", self.seed)
        if function is hf.fit_gan and not self.only_checks:
            arguments["checkpoint"] = self._context.checkpoint("generator", by_content(table))
            arguments["progress"] = self._context.progress
        return self._made(key, function, **arguments)

    def _with_teachers_dim(self, table: dict[str, Any], key: str) -> dict[str, Any]:
        """A teacher's ``dim`` is by default that of what it sees. The inputs come back built."""
        given = table["teacher"]
        if not is_call(given) or given["type"] not in _SIZED_TEACHERS or "dim" in given:
            return table
        inputs = self.value(table["inputs"], f"{key}.inputs")
        on = table.get("on", "inputs")
        dim = self._made(key, lambda: token_length(given, seen_by_teacher(inputs, on).dim))
        return table | {"inputs": inputs, "teacher": given | {"dim": dim}}

    def _reference(self, table: dict[str, Any], key: str) -> Any:
        name, *members = table["type"].split(".")
        known = [*catalogue.METHODS, *catalogue.ATTRIBUTES]
        for i, member in enumerate(members, 1):
            if member not in (known if i == len(members) else catalogue.ATTRIBUTES):
                near = suggestion(member, known)
                raise ValueError(f"{key}.type: {name} has no {member!r}; {near}")
        method = catalogue.METHODS.get(members[-1]) if members else None
        catalogue.check_keys(table, key, method or (lambda: None))
        if name in self._begun and name not in self.built:
            raise ValueError(
                f"{key}.type defines {name} in terms of itself; put the original in [sources], "
                "or use train_on to train on other data than the task"
            )
        return self._made(key, _member, self.named(name), members, self._arguments(table, key))


def by_degree(overrides: Mapping[str, Any]) -> dict[Any, Any]:
    """TOML's keys are text, and degrees are numbers."""
    return {int(k) if k.isdecimal() else k: c for k, c in overrides.items()}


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
