"""Strings such as "= 3 / d": arithmetic on the names in ``[let]``."""

import ast
import math
import operator
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from simpleeval import InvalidExpression, SimpleEval

from hermfast._core.checks import number, suggestion
from hermfast.experiments.custom.let_in_formulas import with_numbers

MAX_LENGTH = 200
_LARGEST_EXACT = 2**53
_ULPS = 4  # the rounding error of a few operations
_MAX_ROUNDING = 0.01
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


class Arithmetic:
    """Evaluates expressions, and records in ``uses`` the names on which each key depends."""

    def __init__(self, let: Mapping[str, Any]) -> None:
        """A name in ``let`` may be defined by others, in any order."""
        for name in let:
            if not name.isidentifier() or name in _FUNCTIONS:
                raise ValueError(f"rename let.{name}: use one word that does not name a function")
        needs = {name: _names(value, f"let.{name}") & let.keys() for name, value in let.items()}
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            cycle = " needs ".join(reversed(error.args[1]))
            raise ValueError(f"[let] has a circular definition: {cycle}") from None
        self.uses: dict[str, set[str]] = {}
        self._values = dict.fromkeys(let, math.nan)  # so that a message can list every name
        for name in order:
            value = self.evaluated(let[name], f"let.{name}")
            if isinstance(value, bool) or not isinstance(value, int | float):
                raise ValueError(f'let.{name} must be a number, or as in "= 2 * d", got {value!r}')
            self._values[name] = value

    def evaluated(self, node: Any, key: str) -> Any:
        """A copy of the settings at ``key``, with numbers for arithmetic, and within formulas."""
        if isinstance(node, dict):
            return {name: self._entry(node, name, key) for name in node}
        if key.rpartition(".")[2] in _TEXT_KEYS and not key.startswith("let."):
            return node
        if isinstance(node, list):
            return [self.evaluated(child, f"{key}.{i}") for i, child in enumerate(node)]
        return self._value(node, key) if is_expression(node) else node

    def _entry(self, table: dict[str, Any], name: str, key: str) -> Any:
        formula = None if key == "let" else with_numbers(table, name, key, self._values)
        if formula is None:
            return self.evaluated(table[name], f"{key}.{name}")
        text, names = formula
        self._record(f"{key}.{name}", names)
        return text

    def _record(self, key: str, names: set[str]) -> None:
        self.uses[key] = names.union(*(self.uses.get(f"let.{name}", ()) for name in names))

    def _value(self, text: str, key: str) -> float:
        names = _names(text, key)
        if unknown := sorted(names - self._values.keys()):
            known = suggestion(unknown[0], self._values) if self._values else "the file has none"
            raise ValueError(f"{key}: {unknown[0]!r} is not a name in [let]; {known}")
        self._record(key, names)
        evaluator = SimpleEval(operators=_OPERATORS, functions=_FUNCTIONS, names=self._values)
        try:
            value = evaluator.eval(text, previously_parsed=_parsed(text, key).body)
            number("it", value)
        except (InvalidExpression, ArithmeticError, ValueError, TypeError) as error:
            raise ValueError(f"{key}: {text!r} has no value: {error}") from None
        # So that "= d / 2" can be a size, and "= 0.07 * 1e4" is 700 despite its rounding error.
        is_whole = abs(value - round(value)) <= min(_ULPS * math.ulp(value), _MAX_ROUNDING)
        return round(value) if is_whole and abs(value) < _LARGEST_EXACT else value


def _names(value: Any, key: str) -> set[str]:
    parts = ast.walk(_parsed(value, key)) if is_expression(value) else ()
    return {part.id for part in parts if isinstance(part, ast.Name)} - _FUNCTIONS.keys()


def _parsed(text: str, key: str) -> ast.Expression:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"{key} is longer than the limit of {MAX_LENGTH} characters; use [let]")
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
