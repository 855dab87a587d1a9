"""The registered classes and functions that an experiment's settings call for."""

from collections.abc import Iterable
from typing import Any

from hermfast.io.archive import saved_content
from hermfast.io.descriptions import leaves
from hermfast.io.registry import users_classes, users_functions


def registered() -> dict[str, Any]:
    return {**users_classes(), **users_functions()}


def named_code(documents: list[dict[str, Any]], paths: Iterable[str]) -> dict[str, Any]:
    """name → each of those that these settings name, or a saved source among these input files."""
    names = {
        value.partition(".")[0]  # it may name a class's method
        for _, value in leaves([*documents, *map(saved_content, paths)])
        if isinstance(value, str)
    }
    return {name: code for name, code in registered().items() if name in names}
