"""Writing a default and leaving it out are one setting, so a sweep can later vary that key."""

import copy
from collections.abc import Callable
from typing import Any

from hermfast.experiments.custom import catalogue
from hermfast.experiments.custom.arithmetic import is_expression
from hermfast.experiments.settings.inputs import PATH_KEYS
from hermfast.io.descriptions import Description, defaults_of

_Change = Callable[[dict[str, Any], dict[str, Any]], dict[str, Any]]  # of a table, by its defaults

_WITH_CALLS = ("sources", "task", "train_on", "learner", "tests")
_RUNNERS_OWN = ("rng", "replicas", "device")


def with_defaults(document: dict[str, Any]) -> dict[str, Any]:
    return _changed(document, lambda table, defaults: Description(defaults | table, defaults))


def without_defaults(document: dict[str, Any]) -> dict[str, Any]:
    def pruned(table: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
        return {k: value for k, value in table.items() if k not in defaults or defaults[k] != value}

    return _changed(document, pruned)


def with_order_of_states(node: Any) -> Any:
    """Tables are compared whatever the order of their keys, but a Rule's states act in theirs."""
    if isinstance(node, list):
        return list(map(with_order_of_states, node))
    if not isinstance(node, dict):
        return node
    table = copy.copy(node)  # which keeps a Description's defaults
    table.update({name: with_order_of_states(child) for name, child in node.items()})
    if node.get("type") == "Rule":
        table["order of states"] = ", ".join(catalogue.states_of(node))
    return table


def _changed(document: dict[str, Any], change: _Change) -> dict[str, Any]:
    """Variants and phases are left alone, since in them a default undoes the file's own value."""
    functions = {**catalogue.OPTIMIZERS, **catalogue.RATE_SCHEDULES, **catalogue.sources()}
    functions |= {**catalogue.LEARNERS, **catalogue.SCHEDULES}

    def walked(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(walked, node))
        if not isinstance(node, dict):
            return node
        table = {name: walked(child) for name, child in node.items()}
        if catalogue.is_call(node) and node["type"] in functions:
            return change(table, _plain_defaults(functions[node["type"]]))
        return table

    changed = copy.copy(document)
    changed.update({key: walked(document[key]) for key in _WITH_CALLS if key in document})
    if "network" in document and "file" not in document["network"]:
        network = catalogue.network_of(document["network"])
        unused = ["dtype"] if "of" in document["network"] else []
        defaults = catalogue.without(_plain_defaults(network), *unused)
        changed["network"] = change(document["network"], defaults)
    return changed


def _plain_defaults(function: Callable[..., Any]) -> dict[str, Any]:
    """Those that a file could hold, and would read back as they are."""
    return {
        name: value
        for name, value in defaults_of(function).items()
        if type(value) in (bool, int, float, str)
        and name in catalogue.parameters(function).keys() - {*_RUNNERS_OWN, *PATH_KEYS}
        and not is_expression(value)
    }
