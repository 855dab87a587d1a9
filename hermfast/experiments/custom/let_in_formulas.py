"""The names of ``[let]`` within formulas, such as the slope in "max(h, slope * h)"."""

import ast
import re
from collections.abc import Mapping
from typing import Any

from hermfast.experiments.custom import catalogue
from hermfast.experiments.settings.schema import at_key
from hermfast.formulas import FormulaError, is_name, rules
from hermfast.formulas.arrays import HEAD_LIMIT
from hermfast.formulas.heads import CONSTANTS
from hermfast.formulas.links import highest_index, index_names
from hermfast.formulas.text import printed, read_with_numbers, syntax_tree
from hermfast.io.registry import users_classes

_VARIABLES = {
    "activation": ["h"],
    "loss": ["f", "y"],
    "rescale": ["norm", "total"],
    "schedule": ["t"],
}


def with_numbers(
    table: Mapping[str, Any], name: str, key: str, let: Mapping[str, float]
) -> tuple[str, set[str]] | None:
    """The formula ``name`` of the table at ``key``, with numbers for those names; and the names.

    None if it is no formula.
    """
    text = table[name]
    is_head = name == "head" and "IndexNet" in (table.get("type"), table.get("of"))
    if is_head and isinstance(text, str) and not is_name(text, ["h"]):
        with at_key(f"{key}.{name}"):
            return _head_with_numbers(text.removeprefix("="), table, let)
    variables = _variables(table, name, key) if isinstance(text, str) else []
    if not variables:
        return None
    if text.startswith("="):  # arithmetic, unless it has a variable
        if set(re.findall(r"\w+", text)).isdisjoint(variables):
            return None
    elif is_name(text.removeprefix("schedules."), variables) and table.get("type") != "Rule":
        return None
    with at_key(f"{key}.{name}"):
        try:
            expression, used = read_with_numbers(text.removeprefix("="), variables, let)
        except FormulaError:
            if table.get("type") in list(users_classes()):  # whose text may mean something else
                return None
            raise
        for both in sorted(expression.variables & let.keys()):
            raise ValueError(f"{both} is a variable of this formula, so rename let.{both}")
        return (printed(expression) if used else text.removeprefix("=")), used


def _head_with_numbers(
    text: str, table: Mapping[str, Any], let: Mapping[str, float]
) -> tuple[str, set[str]]:
    """Its arrays have no shapes yet, so the names become its first statements."""
    parameters = table.get("parameters")
    own = {"h", *CONSTANTS, *(parameters if isinstance(parameters, dict) else ())}
    tree = syntax_tree(text, HEAD_LIMIT)
    used = {part.id for part in ast.walk(tree) if isinstance(part, ast.Name)} & let.keys() - own
    definitions = [f"{name} = {let[name]!r}" for name in sorted(used)]
    return "; ".join([*definitions, *map(ast.unparse, tree.body)]), used


def _variables(table: Mapping[str, Any], name: str, key: str) -> list[str]:
    if table.get("type") == "Rule" and name not in ("type", "weight_decay"):
        return [*rules.VARIABLES, *catalogue.states_of(table)]
    if name == "link":
        return [*index_names(max(highest_index(table[name]), 1)), "h"]
    is_by_parameter = key.endswith(".schedule") and "type" not in table
    return _VARIABLES.get("schedule" if is_by_parameter else name, [])
