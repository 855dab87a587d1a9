"""Formulas from text and back. Python's parser gives a tree, which is only read and never run."""

import ast
import copy
import math
import textwrap
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache, reduce
from itertools import count, pairwise
from typing import Any, NamedTuple

from hermfast._core.checks import suggestion
from hermfast._core.limits import MAX_FORMULA_LENGTH, MAX_FORMULA_OPERATIONS
from hermfast.formulas.expression import (
    OUTPUTS,
    ZERO,
    Expression,
    FormulaError,
    apply,
    in_order,
    number,
    substituted,
    variable,
)
from hermfast.formulas.operations import (
    ALL_OPERATIONS,
    LIST,
    OPERANDS,
    OPERATIONS,
    REDUCTIONS,
    SHORTHANDS,
)

_BINARY = {
    "add": ast.Add,
    "subtract": ast.Sub,
    "multiply": ast.Mult,
    "divide": ast.Div,
    "power": ast.Pow,
}
_COMPARISONS = {
    "less": ast.Lt,
    "less_equal": ast.LtE,
    "greater": ast.Gt,
    "greater_equal": ast.GtE,
    "equal": ast.Eq,
    "not_equal": ast.NotEq,
}
_OF_SYNTAX: dict[type, str] = {
    **{kind: name for name, kind in (_BINARY | _COMPARISONS).items()},
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.And: "logical_and",
    ast.Or: "logical_or",
    ast.Not: "logical_not",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.Invert: "invert",
}
_LOGICAL = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "invert": "logical_not"}
_WRITTEN_AS = {
    **dict.fromkeys(("pow", "bitwise_xor"), "a power is written **"),
    "ln": "write log",
    "leaky_relu": "write max(h, 0.01 * h)",
    "elu": "write where(h > 0, h, expm1(h))",
    "logsumexp": "write log(sum(exp(f)))",
    "softmax": "write exp(f) / sum(exp(f))",
}
FUNCTIONS = (*(name for name in OPERATIONS if name not in _OF_SYNTAX.values()), "relu", "clip")
_LONGEST_STATEMENT = 40  # nodes; written out in full, a recurrence would double at each term


class Limit(NamedTuple):
    operations: int
    characters: int
    advice: str

    def error(self) -> FormulaError:
        return FormulaError(
            f"the formula is above the limit of {self.operations:,} operations or "
            f"{self.characters:,} characters; {self.advice}"
        )

    def check(self, root: Expression) -> None:
        if sum(bool(node.operands) for node in in_order(root)) > self.operations:
            raise self.error()


FORMULA_LIMIT = Limit(MAX_FORMULA_OPERATIONS, MAX_FORMULA_LENGTH, "write a shorter one")


def call(name: str, operands: Sequence[Expression], has_sums: bool) -> Expression:
    """One operation that a user has written, in either form."""
    name = _LOGICAL.get(name, name)
    if name in _LOGICAL.values() and not all(each.is_condition for each in operands):
        raise FormulaError(
            "and, or, not, &, | and ~ take comparisons, in brackets, as in (h > 0) & (h < 1)"
        )
    if name not in OPERATIONS and name not in SHORTHANDS:
        advice = _WRITTEN_AS.get(name) or suggestion(name, FUNCTIONS)
        raise FormulaError(f"a formula has no function {name!r}; {advice}")
    if name in REDUCTIONS and not has_sums:
        raise FormulaError(f"only a loss can use {name}, which runs over the network's outputs")
    if name in ("max", "min") and len(operands) > 2:
        return reduce(lambda first, second: apply(name, first, second), operands)
    needed = len(OPERATIONS[name].slopes if name in OPERATIONS else _shorthand(name).variables)
    if len(operands) != needed:
        raise FormulaError(f"{name} takes {needed} argument(s), got {len(operands)}")
    if name == "where":  # so that every choice is a comparison, which quadrature can find
        operands = [apply("not_equal", operands[0], ZERO), *operands[1:]]
    if name in OPERATIONS:
        result = apply(name, *operands)
    else:
        result = substituted(_shorthand(name), **dict(zip(OPERANDS, operands, strict=False)))
    is_finite = all(math.isfinite(each.value) for each in operands)
    if result.is_number and (math.isnan(result.value) or (is_finite and math.isinf(result.value))):
        raise FormulaError(f"this part is {result.value}, and must be a finite number")
    return result


def checked_number(value: float) -> Expression:
    """It may be infinite, as a bound."""
    try:
        checked = number(value)
    except OverflowError:
        raise FormulaError("this number is too large") from None
    if math.isnan(checked.value):
        raise FormulaError("a number in it is NaN")
    return checked


def _shorthand(name: str) -> Expression:
    return template(SHORTHANDS[name])


@cache
def template(text: str) -> Expression:
    """A formula from the table of operations."""
    names = {name: variable(name) for name in (*OPERANDS, "g", "v", "c")}
    return _TableReader(text, names | {"outputs": OUTPUTS}, True).read()


@lru_cache(maxsize=1024)
def parse(text: str, variables: tuple[str, ...], has_sums: bool = False) -> Expression:
    return Reader(text, {name: variable(name) for name in variables}, has_sums).read()


def read_with_numbers(
    text: str, variables: Sequence[str], numbers: Mapping[str, float]
) -> tuple[Expression, set[str]]:
    """The expression in which these names stand for numbers, and those of them that it uses."""
    names = {name: variable(name) for name in variables}
    names |= {name: number(value) for name, value in numbers.items() if name not in names}
    reader = Reader(text, names, True)
    return reader.read(), reader.used & numbers.keys()


def syntax_tree(text: str, limit: Limit) -> ast.Module:
    if len(text) > limit.characters:
        raise limit.error()
    text = _tidied(text)
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            return ast.parse(text)
    except SyntaxError as error:
        line = text.split("\n")[min((error.lineno or 1) - 1, text.count("\n"))]
        column = error.offset - 1 if error.offset else len(line)
        reason = f"{error.msg}; write it as in Python, with * for each product and ** for a power"
        raise FormulaError(with_place(reason, line, column, column + 1)) from None
    except ValueError as error:
        raise FormulaError(str(error)) from None
    except (RecursionError, MemoryError):
        raise limit.error() from None


def _tidied(text: str) -> str:
    return textwrap.dedent(text.replace("\r\n", "\n")).strip()


def with_place(reason: str, line: str, start: int, end: int) -> str:
    """A message that ends in these characters and their line. It must fit on one line itself."""
    first = max(start - 60, 0)
    shown = line[first : start + 60].strip()
    part = line[start : min(end, start + 60)]
    place = f"`{part}`, character {start + 1}" if part else "the end"
    return f"{reason}. See {place} of `{shown}`"


def characters(line: str, offset: int) -> int:
    """Python gives places in bytes."""
    return len(line.encode()[:offset].decode(errors="ignore"))


class Reader:
    """Reads statements such as ``u = h * h``, and then one expression."""

    _limit = FORMULA_LIMIT

    def __init__(self, text: str, variables: Mapping[str, Any], has_sums: bool) -> None:
        self._text = text
        self._variables = list(variables)
        self._names = {"pi": number(math.pi), **variables}
        self._has_sums = has_sums
        self.used: set[str] = set()

    def read(self) -> Expression:
        statements = syntax_tree(self._text, self._limit).body
        if not statements:
            raise FormulaError(f"it is empty; write a formula in {', '.join(self._variables)}")
        *assignments, last = statements
        try:
            for statement in assignments:
                match statement:
                    case ast.Assign([ast.Name(name)], value) if name not in self._names:
                        self._names[name] = self._expression(value)
                    case ast.Assign([ast.Name(name)]):
                        raise self._error(statement, f"the name {name} is taken; choose another")
                    case _:
                        raise self._error(statement, "only `new_name = …` may stand before the end")
            if not isinstance(last, ast.Expr):
                raise self._error(last, "a formula must end in an expression, with no = before it")
            return self._expression(last.value)
        except RecursionError:
            raise self._limit.error() from None

    def _expression(self, node: ast.expr) -> Expression:
        match node:
            case ast.Name(name) if name in self._names:
                self.used.add(name)
                return self._names[name]
            case ast.Constant(int(value) | float(value)):
                return self._placed(node, checked_number, value)
            case ast.BinOp(left, op, right) if type(op) in _OF_SYNTAX:
                name, operands = _OF_SYNTAX[type(op)], [left, right]
            case ast.UnaryOp(op, operand):
                name, operands = _OF_SYNTAX[type(op)], [operand]
            case ast.Call(ast.Name(name), operands, []):
                pass
            case ast.IfExp(test, body, orelse):
                name, operands = "where", [test, body, orelse]
            case ast.BoolOp(op, values):
                return self._joined(node, _OF_SYNTAX[type(op)], map(self._expression, values))
            case ast.Compare(left, ops, others) if all(type(op) in _OF_SYNTAX for op in ops):
                sides = pairwise(map(self._expression, [left, *others]))
                pairs = zip(ops, sides, strict=True)
                tests = [self._call(node, _OF_SYNTAX[type(op)], list(pair)) for op, pair in pairs]
                return self._joined(node, "logical_and", tests)
            case _:
                raise self._error(node, self._advice(node))
        if name not in ALL_OPERATIONS | SHORTHANDS | _LOGICAL:
            operands = []  # so that the error names the function, whatever it was given
        return self._call(node, name, list(map(self._expression, operands)))

    def _call(self, node: ast.expr, name: str, operands: list[Expression]) -> Expression:
        return self._placed(node, call, name, operands, self._has_sums)

    def _joined(self, node: ast.expr, name: str, parts: Iterable[Expression]) -> Expression:
        return reduce(lambda first, second: self._call(node, name, [first, second]), parts)

    def _advice(self, node: ast.expr) -> str:
        variables = ", ".join(self._variables)
        match node:
            case ast.Name(name) if name in FUNCTIONS:
                return f"{name} is a function; write {name}({self._variables[0]})"
            case ast.Name(name):
                return f"unknown name {name!r}; the formula is in {variables}"
            case ast.BinOp(op=ast.BitXor()):
                return "a power is written **"
            case ast.Call(ast.Attribute(attr=name)) | ast.Attribute(attr=name):
                known = name in OPERATIONS or name in SHORTHANDS or name == "pi"
                return f"write {name} alone" if known else f"it has only {', '.join(FUNCTIONS)}"
            case ast.Call(ast.Name()):
                return "give the arguments in order, without names"
            case ast.Call():
                return "write * for a product"
            case ast.Lambda():
                return f"leave out the lambda, and write the formula in {variables}"
        return (
            f"a formula has only numbers, {variables}, + - * / **, comparisons, "
            f"and {', '.join(FUNCTIONS)}"
        )

    def _placed(self, node: ast.expr, make: Callable[..., Expression], *given: Any) -> Expression:
        try:
            return make(*given)
        except FormulaError as error:
            raise self._error(node, str(error)) from None

    def _error(self, node: ast.expr | ast.stmt, reason: str) -> FormulaError:
        line = _tidied(self._text).replace("\r", "\n").split("\n")[node.lineno - 1]
        is_one_line = node.end_lineno == node.lineno
        end = characters(line, node.end_col_offset or 0) if is_one_line else len(line)
        return FormulaError(with_place(reason, line, characters(line, node.col_offset), end))


class _TableReader(Reader):
    def _call(self, node: ast.expr, name: str, operands: list[Expression]) -> Expression:
        return apply(name, *operands)


def printed(root: Expression, limit: Limit = FORMULA_LIMIT, *, repeats: bool = True) -> str:
    """The text that reads back as this expression. Parts of a long one get names.

    Without ``repeats``, so does each part that is used twice.
    """
    limit.check(root)
    nodes = list(in_order(root))
    uses = Counter(each for node in nodes for each in node.operands if each.operands)
    names = (name for i in count(1) if (name := f"_{i}") not in root.variables)
    trees: dict[Expression, ast.expr] = {}
    sizes: dict[Expression, int] = {}
    statements = []
    for node in nodes:
        # Copies, since the printer remembers for each tree whether it last needed brackets.
        trees[node] = _tree(node, [copy.copy(trees[each]) for each in node.operands])
        sizes[node] = 1 + sum(sizes[each] for each in node.operands)
        needs_name = sizes[node] > _LONGEST_STATEMENT or (uses[node] > 1 and not repeats)
        if needs_name and node is not root:
            name = next(names)
            statements.append(f"{name} = {ast.unparse(trees[node])}")
            trees[node] = ast.Name(name)
            sizes[node] = 1
    text = "; ".join([*statements, ast.unparse(trees[root])])
    if len(text) > limit.characters:
        raise limit.error()
    return text


def _number_tree(value: float) -> ast.expr:
    """Its sign is an operator, so that (−2) ** h keeps its brackets."""
    size = abs(value)
    tree = ast.Constant(int(size) if size < 1e15 and size == int(size) else size)
    return ast.UnaryOp(ast.USub(), tree) if value < 0 else tree


def _tree(node: Expression, operands: list[ast.expr]) -> ast.expr:
    if not operands:
        return _number_tree(node.value) if node.is_number else ast.Name(node.name)
    if node.operation in _BINARY:
        return ast.BinOp(operands[0], _BINARY[node.operation](), operands[1])
    if node.operation in _COMPARISONS:
        return ast.Compare(operands[0], [_COMPARISONS[node.operation]()], operands[1:])
    if node.operation == LIST:
        return ast.List(operands)
    if node.operation == "negative":
        return ast.UnaryOp(ast.USub(), operands[0])
    return ast.Call(ast.Name(node.operation), operands, [])
