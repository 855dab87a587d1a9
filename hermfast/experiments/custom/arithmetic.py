"""Strings such as "= 3 / d": arithmetic on the names in ``[let]``."""

import ast
import math
import operator
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from simpleeval import InvalidExpression, SimpleEval

from hermfast._core.checks import number, suggestion

MAX_LETTERS = 200
_LARGEST_EXACT = 2**53
# What stands under these keys is a name, a title or a path, whatever it starts with.
_TEXT_KEYS = (
    *("type", "name", "title", "classes", "columns", "label_column"),
    *("file", "files", "folder", "path"),
)

_FUNCTIONS = {"abs": abs, "min": min, "max": max, "round": lambda value: round(value)} | {
    name: getattr(math, name) for name in ("sqrt", "exp", "log", "log2", "log10", "floor", "ceil")
}
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,  # in floats, which overflow where integers would take hours
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_SYNTAX = (ast.Expression, ast.BinOp, ast.UnaryOp, ast.Call, ast.Name, ast.Load, *_OPERATORS)
_ALLOWED = f"numbers, names from [let], + - * / // % ** and {', '.join(_FUNCTIONS)}"


def is_expression(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("=")


def let_values(let: Mapping[str, Any]) -> dict[str, float]:
    """Each name's number. One may be defined by others, in any order."""
    for name in let:
        if not name.isidentifier() or name in _FUNCTIONS:
            raise ValueError(f"let.{name} needs a plain name that is no function's, such as d")
    needs = {name: names_in(value, f"let.{name}") & let.keys() for name, value in let.items()}
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise ValueError(f"let defines {' from '.join(error.args[1])}, in a circle") from None
    values = dict.fromkeys(let, math.nan)  # so that a mistake is told every name
    for name in order:
        values[name] = evaluated(let[name], values, f"let.{name}")
        if isinstance(values[name], bool) or not isinstance(values[name], int | float):
            raise ValueError(f'let.{name} must be a number, or as in "= 2 * d", got {let[name]!r}')
    return values


def evaluated(node: Any, values: Mapping[str, float], key: str) -> Any:
    """A copy of the settings at ``key``, with a number for each expression."""
    if isinstance(node, dict):
        return {
            name: child if _is_text(name, child) else evaluated(child, values, f"{key}.{name}")
            for name, child in node.items()
        }
    if isinstance(node, list):
        return [evaluated(child, values, f"{key}.{i}") for i, child in enumerate(node)]
    return _value(node, values, key) if is_expression(node) else node


def names_in(node: Any, key: str) -> set[str]:
    """Those that the expressions in the settings at ``key`` use."""
    trees = (_parsed(text, place) for place, text in _expressions(node, key))
    names = {part.id for tree in trees for part in ast.walk(tree) if isinstance(part, ast.Name)}
    return names - _FUNCTIONS.keys()


def _is_text(name: str, value: Any) -> bool:
    return name in _TEXT_KEYS and not isinstance(value, dict)


def _expressions(node: Any, key: str) -> Iterator[tuple[str, str]]:
    if is_expression(node):
        yield key, node
    elif isinstance(node, dict | list):
        for name, child in node.items() if isinstance(node, dict) else enumerate(node):
            if not _is_text(str(name), child):
                yield from _expressions(child, f"{key}.{name}")


def _parsed(text: str, key: str) -> ast.Expression:
    if len(text) > MAX_LETTERS:
        raise ValueError(f"{key} is longer than the limit of {MAX_LETTERS} letters; use [let]")
    try:
        tree = ast.parse(text[1:].strip(), mode="eval")
    except (SyntaxError, ValueError):
        tree = None
    if tree is None or not all(map(_is_arithmetic, ast.walk(tree))):
        hint = "; a power is written **" if "^" in text else ""
        raise ValueError(f"{key}: {text!r} must be arithmetic, with only {_ALLOWED}{hint}")
    return tree


def _is_arithmetic(part: ast.AST) -> bool:
    if isinstance(part, ast.Constant):
        return type(part.value) in (int, float)
    if isinstance(part, ast.Call):
        return isinstance(part.func, ast.Name) and part.func.id in _FUNCTIONS
    return isinstance(part, _SYNTAX)


def _value(text: str, values: Mapping[str, float], key: str) -> float:
    if unknown := sorted(names_in(text, key) - values.keys()):
        known = suggestion(unknown[0], values) if values else "the file has none"
        raise ValueError(f"{key}: {unknown[0]!r} is not a name in [let]; {known}")
    evaluator = SimpleEval(operators=_OPERATORS, functions=_FUNCTIONS, names=dict(values))
    try:
        value = evaluator.eval(text, previously_parsed=_parsed(text, key).body)
        number("it", value)
    except (InvalidExpression, ArithmeticError, ValueError, TypeError) as error:
        raise ValueError(f"{key}: {text!r} has no value: {error}") from None
    is_whole = value == int(value) and abs(value) < _LARGEST_EXACT
    return int(value) if is_whole else value  # so that "= d / 2" can be a size
