"""The head of an ``IndexNet``: a formula over small arrays, as a name, text or a function."""

import ast
import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from hermfast.formulas.arrays import HEAD_LIMIT, ArrayRecording, Entry, Variables
from hermfast.formulas.expression import Expression, FormulaError, apply, number
from hermfast.formulas.text import FUNCTIONS, Reader, printed, syntax_tree
from hermfast.formulas.tracing import expression_of, trace_on

NAMED_HEADS = {
    "attention": "softmax(h @ h.T)",
    "causal-attention": "softmax(where(tri(tokens), h @ h.T, -inf))",
    "linear-attention": "h @ h.T",
    "multi-head-attention": "mean(softmax(h.T), axis=0)",
    "two-layer-attention": (
        "z = h[:, :-1]; u = h[:, -1] + softmax(z @ z.T) @ h[:, -1]; softmax(outer(u, u))"
    ),
    "pooled-relu": "sum(relu(sum(h, axis=0) / sqrt(tokens)))",
}
CONSTANTS = ("pi", "inf", "tokens", "width")  # which a head's text has besides its variables

_OVER_AXES = {"sum": "add", "mean": "add", "prod": "multiply", "max": "max", "min": "min"}
_ARRAY_FUNCTIONS = ("softmax", *_OVER_AXES, "outer", "eye", "tri")


def checked_head(given: Any, variables: Variables) -> str:
    """Its canonical text. The first variable is h; the others are parameters, passed by name."""
    if not (isinstance(given, str) or callable(given)):
        raise TypeError(f"head must be a name, a formula in h, or a function of h, got {given!r}")
    try:
        if sum(math.prod(shape) for _, shape in variables) > HEAD_LIMIT.operations:
            raise HEAD_LIMIT.error()
        return _checked_text(_traced(given, variables) if callable(given) else given, variables)
    except FormulaError as error:
        shapes = " and ".join(f"{name} of shape {shape}" for name, shape in variables)
        raise FormulaError(f"head, on {shapes}: {error}") from error.__cause__


def _traced(function: Callable[..., Any], variables: Variables) -> str:
    def arguments(recording: ArrayRecording) -> list[Any]:
        return [recording.variable(*each) for each in variables]

    def by_name(h: Any, *parameters: Any) -> Any:
        names = (name for name, _ in variables[1:])
        return function(h, **dict(zip(names, parameters, strict=True)))

    return printed(trace_on(by_name, arguments, ArrayRecording), HEAD_LIMIT, repeats=False)


@lru_cache(maxsize=256)
def _checked_text(text: str, variables: Variables) -> str:
    head = parse_head(text, variables)
    if not any(name.startswith("h[") for name in head.variables):
        raise FormulaError("it must depend on h")
    try:
        return "; ".join(map(ast.unparse, syntax_tree(text, HEAD_LIMIT).body))
    except RecursionError:
        raise HEAD_LIMIT.error() from None


@lru_cache(maxsize=256)
def parse_head(text: str, variables: Variables) -> Expression:
    """One expression in the variables' entries, or a list of them."""
    recording = _TextRecording()
    head = recording.result(_ArrayReader(text, variables, recording).read())
    HEAD_LIMIT.check(head)
    return head


class _TextRecording(ArrayRecording):
    def value(self, expression: Expression, is_boolean: bool = False) -> Entry:
        """In text a comparison is the number 0 or 1."""
        return super().value(expression)


class _ArrayReader(Reader):
    """Its values are also arrays, on which the functions of formulas act entry by entry."""

    _limit = HEAD_LIMIT

    def __init__(self, text: str, variables: Variables, recording: ArrayRecording) -> None:
        super().__init__(text, {each[0]: recording.variable(*each) for each in variables}, False)
        values = math.pi, math.inf, *variables[0][1]
        self._names |= dict(zip(CONSTANTS, map(number, values), strict=True))
        self._recording = recording

    def _expression(self, node: ast.expr) -> Any:
        options: dict[str, Any] = {}
        operands: list[Any]
        match node:
            case ast.List(items):
                make, operands = self._stacked, list(map(self._expression, items))
            case ast.Attribute(array, "T"):
                make, operands = np.transpose, [self._expression(array)]
            case ast.Subscript(array, index):
                make, operands = self._picked, [self._expression(array), self._index(index)]
            case ast.BinOp(left, ast.MatMult(), right):
                make, operands = self._recording.product, list(map(self._expression, [left, right]))
            case ast.Call(ast.Name("max" | "min"), [_, _, *_]):
                return super()._expression(node)
            case ast.Call(ast.Name(name), given, keywords) if name in _ARRAY_FUNCTIONS:
                make, operands = partial(self._function, name), list(map(self._expression, given))
                options = {str(each.arg): self._index(each.value) for each in keywords}
            case _:
                return super()._expression(node)
        return self._on_arrays(node, partial(make, **options), operands)

    def _call(self, node: ast.expr, name: str, operands: list[Any]) -> Any:
        function = partial(self._recording.call, name)
        return self._on_arrays(
            node, partial(self._recording.each, function) if operands else function, operands
        )

    def _on_arrays(self, node: ast.expr, make: Callable[..., Any], operands: list[Any]) -> Any:
        """NumPy's own errors say which shapes or indices do not fit."""
        try:
            return self._recording.wrapped(make(*operands))
        except (ValueError, IndexError, TypeError, ArithmeticError) as error:
            raise self._error(node, str(error).strip().rstrip(".")) from None

    def _index(self, node: ast.expr | None) -> Any:
        """What may stand in square brackets, or as an axis."""
        match node:
            case None:
                return None
            case ast.Constant(value) if value is None or value is ...:
                return value
            case ast.Slice(start, stop, step):
                return slice(*map(self._index, (start, stop, step)))
            case ast.Tuple(items):
                return tuple(map(self._index, items))
        return self._placed(node, _whole_number, self._expression(node))

    def _stacked(self, *items: Any) -> Any:
        shapes = list(dict.fromkeys(map(np.shape, items)))
        if len(shapes) > 1:
            raise FormulaError(f"a list's items must have one shape, got {shapes[0]}, {shapes[1]}")
        self._recording.check_room(sum(map(np.size, items)))
        return np.array(items, object)

    def _picked(self, array: Any, index: Any) -> Any:
        return np.asarray(array, object)[index]

    def _function(self, name: str, /, *operands: Any, **options: Any) -> Any:
        allowed = ["axis", "keepdims"] if name in _OVER_AXES else ["axis"] * (name == "softmax")
        if len(operands) != 1 + (name == "outer") or options.keys() - allowed:
            usage = ["x", "y"] if name == "outer" else ["x", *(f"{each}=…" for each in allowed)]
            raise FormulaError(f"write {name}({', '.join(usage)})")
        first = operands[0]
        if name == "outer":
            return self._recording.product(np.reshape(first, (-1, 1)), np.ravel(operands[1])[None])
        if name in ("eye", "tri"):
            size = _whole_number(first)
            self._recording.check_room(size**2)
            return (np.eye(size) if name == "eye" else np.tri(size)).astype(object)
        if name == "softmax":
            return self._softmax(first, options.get("axis", -1))
        options.setdefault("axis", None)
        result = self._recording.reduced(_OVER_AXES[name], first, **options)
        return result / (np.size(first) / np.size(result)) if name == "mean" else result

    def _softmax(self, scores: Any, axis: Any) -> Any:
        """The shift changes no result, so its slope need not be worked out."""
        recording = self._recording
        largest = recording.reduced("max", scores, axis=axis, keepdims=True)
        if np.size(largest) == np.size(scores):
            raise FormulaError("a softmax over one entry is always 1; give the network tokens=")
        shift = recording.each(lambda x: recording.value(apply("held", x.expression)), largest)
        weights = np.exp(scores - shift)
        return weights * (1 / recording.reduced("add", weights, axis=axis, keepdims=True))

    def _advice(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name) if name not in (*FUNCTIONS, *_ARRAY_FUNCTIONS):
                return f"{super()._advice(node)}, so list any other name in parameters"
            case ast.Name(name):
                return f"{name} is a function; write {name}(h)"
            case ast.Attribute() | ast.Call(ast.Attribute()):
                return "only .T may follow a dot; write sum(h) for h.sum(), and tanh for np.tanh"
            case ast.Tuple():
                return "write an array in square brackets"
        return super()._advice(node)


def _whole_number(value: Any) -> Any:
    given = expression_of(value).value if np.ndim(value) == 0 else math.nan
    if not given.is_integer():
        raise FormulaError("an index, an axis or a size must be a fixed whole number")
    return int(given)
