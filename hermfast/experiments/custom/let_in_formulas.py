"""The names of ``[let]`` within formulas, such as the slope in "max(h, slope * h)"."""

import ast
from collections.abc import Collection, Mapping
from typing import Any

from hermfast.experiments.custom import catalogue
from hermfast.formulas import FormulaError, rules
from hermfast.formulas.links import highest_index, index_names
from hermfast.formulas.text import number_tree, syntax_tree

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

    None if it is no formula, or cannot be read, which those who take it will say.
    """
    text = table[name]
    variables = _variables(table, name, key) if isinstance(text, str) else []
    if not variables:
        return None
    try:
        tree = syntax_tree(text.removeprefix("="))
    except FormulaError:
        return None
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called]
    names = {node.id for node in nodes}
    if text.startswith("="):  # arithmetic, unless it has a variable
        if names.isdisjoint(set(variables) - let.keys()):
            return None
    elif names.isdisjoint(variables) and table.get("type") != "Rule":
        return None
    assigned = {node.id for node in nodes if isinstance(node.ctx, ast.Store)}
    used = names & let.keys()
    for both in sorted(used & {*variables, *assigned}):
        raise ValueError(f"{key}.{name}: {both} is a variable of this formula; rename let.{both}")
    if not used:
        return text.removeprefix("="), used
    values = {node: let[node.id] for node in nodes if node.id in used}
    try:
        return ast.unparse(_Numbers(values).visit(tree)), used
    except RecursionError:
        return None


def _variables(table: Mapping[str, Any], name: str, key: str) -> Collection[str]:
    if table.get("type") == "Rule" and name not in ("type", "weight_decay"):
        return [*rules.VARIABLES, *catalogue.states_of(table)]
    if name == "link":
        return ["h", *index_names(highest_index(table[name]))]
    is_by_parameter = key.endswith(".schedule") and "type" not in table
    return _VARIABLES.get("schedule" if is_by_parameter else name, [])


class _Numbers(ast.NodeTransformer):
    def __init__(self, values: Mapping[ast.Name, float]) -> None:
        self._values = values

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return number_tree(self._values[node]) if node in self._values else node
