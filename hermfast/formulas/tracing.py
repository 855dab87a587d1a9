"""A formula from a function written with NumPy, by calling it on values that record each step."""

import inspect
import linecache
import numbers
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from hermfast.formulas.calculus import expanded, for_outputs, values_of
from hermfast.formulas.expression import Expression, FormulaError, variable
from hermfast.formulas.operations import COMPARISONS
from hermfast.formulas.text import FORMULA_LIMIT, call, characters, checked_number, with_place

_CALLS_PER_OPERATION = 10  # since repeated parts count once
_SYNONYMS = {"fabs": "abs", "float_power": "power"}
_KEEPING_TYPE = ("multiply", "maximum", "minimum", "absolute", "where")
_NOT_THE_USERS = (
    Path(__file__).parent,
    Path(np.__file__).parent,
    Path(np.__file__).parents[1] / "scipy",
)


class Recording:
    limit = FORMULA_LIMIT

    def __init__(self, has_sums: bool = False) -> None:
        self._has_sums = has_sums
        self._calls = 0

    def check_room(self, calls: int) -> None:
        if self._calls + calls > _CALLS_PER_OPERATION * self.limit.operations:
            raise self.limit.error()

    def value(self, expression: Expression, is_boolean: bool = False) -> Any:
        return Tracer(expression, self, is_boolean)

    def result(self, returned: Any) -> Expression:
        return expression_of(returned)

    def call(self, name: str, *operands: Any) -> Any:
        self.check_room(1)
        self._calls += 1
        expressions = list(map(expression_of, operands))
        result = call(_SYNONYMS.get(name, name), expressions, self._has_sums)
        are_boolean = all(map(is_boolean, operands[name == "where" :]))
        if name == "add" and are_boolean:
            raise FormulaError("NumPy adds two comparisons as or; write |, or 1.0 * before one")
        is_test = name in COMPARISONS or name.startswith(("logical_", "bitwise_", "invert"))
        return self.value(result, is_test or (are_boolean and name in _KEEPING_TYPE))


def _is_vector(value: Any) -> bool:
    return expression_of(value).is_vector


def is_boolean(value: Any) -> bool:
    return value.is_boolean if isinstance(value, Traced) else isinstance(value, bool | np.bool_)


class Traced(NDArrayOperatorsMixin):
    """An expression in the hands of the user's function."""

    def __init__(
        self, expression: Expression, recording: Recording, is_boolean: bool = False
    ) -> None:
        self.expression = expression
        self.is_boolean = is_boolean
        self._recording = recording

    def astype(self, dtype: Any) -> Any:
        if np.dtype(dtype).kind != "f" and not self.expression.is_condition:
            raise FormulaError("a formula cannot round to whole numbers")
        return self._recording.value(self.expression, np.dtype(dtype).kind == "b")


class Tracer(Traced):
    """Stands for an array of any length."""

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        (target,) = options.pop("out", [None])
        if method != "__call__" or options:
            raise FormulaError(f"call {ufunc.__name__} plainly, with its operands alone")
        if ufunc is np.matmul:
            return np.dot(*operands)
        result = self._recording.call(ufunc.__name__, *operands)
        if target is None:
            return result
        target.expression = result.expression
        return target

    def __array_function__(self, function: Any, _: Any, given: Any, options: Any) -> Any:
        name = function.__name__
        if name in ("sum", "mean", "clip"):
            return getattr(given[0], name)(*given[1:], **options)
        if name in ("zeros_like", "ones_like"):
            return 0 * given[0] + float(name == "ones_like")
        if name == "dot":
            product = given[0] * given[1]
            return product.sum() if all(map(_is_vector, given)) else product
        if name in ("max", "min"):
            self._refuse_extreme()
        return self._recording.call(name, *given, *options.values())

    def sum(self, axis: int | None = None, keepdims: bool = False) -> "Tracer":
        return self._reduced("sum", axis)

    def mean(self, axis: int | None = None, keepdims: bool = False) -> "Tracer":
        return self._reduced("mean", axis)

    def _reduced(self, name: str, axis: int | None) -> "Tracer":
        if axis not in (None, -1):
            raise FormulaError(f"a formula sees one sample, so leave axis out of {name}")
        return self._recording.call(name, self)

    def clip(self, min: Any = None, max: Any = None, a_min: Any = None, a_max: Any = None) -> Any:
        clipped = self
        for name, bound in (("max", min), ("max", a_min), ("min", max), ("min", a_max)):
            clipped = clipped if bound is None else self._recording.call(name, clipped, bound)
        return clipped

    def copy(self) -> "Tracer":
        return Tracer(self.expression, self._recording, self.is_boolean)

    def _refuse_extreme(self, *_: Any, **__: Any) -> NoReturn:
        raise FormulaError(
            "for the larger or smaller of two values write np.maximum or np.minimum. A softmax "
            "needs no shift: log(sum(exp(f))) and exp(f) / sum(exp(f)) cannot overflow here"
        )

    max = min = _refuse_extreme

    def __bool__(self) -> NoReturn:
        raise FormulaError(
            "Python's if, and, or, max and min need a value, and this variable has none yet; "
            "write np.where(condition, a, b), &, |, np.maximum or np.minimum"
        )

    def __float__(self) -> NoReturn:
        raise FormulaError(
            "the functions of math, and float, need a value, and this variable has none yet; "
            "write NumPy's, such as np.tanh for math.tanh, or scipy.special.erf"
        )

    __int__ = __index__ = __float__

    def _refuse_array(self, *_: Any, **__: Any) -> NoReturn:
        raise FormulaError(
            "a formula's variable cannot be indexed, measured or made into an array; "
            "use NumPy's functions on it as it is, np.where to choose, and np.sum(y * f) for f[y]"
        )

    __array__ = __len__ = __iter__ = __getitem__ = __setitem__ = _refuse_array


def expression_of(value: Any) -> Expression:
    if isinstance(value, Expression):
        return value
    if isinstance(value, Traced):
        return value.expression
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    if not isinstance(value, numbers.Real | np.bool_):
        raise FormulaError(f"a formula works with single numbers, got a {type(value).__name__}")
    return checked_number(value)  # type: ignore[arg-type]


def trace(function: Callable[..., Any], variables: Sequence[str], has_sums: bool) -> Expression:
    """The function takes its variables by their names, wherever their order could be mistaken."""

    def traced(names: Sequence[str]) -> Expression:
        return trace_on(function, partial(_tracers, names), partial(Recording, has_sums))

    required = required_arguments(function)
    if isinstance(function, np.ufunc):
        return traced(variables[: function.nin])
    if required is not None and set(required) <= set(variables):
        return traced(required)
    names = required or ["_"] * len(variables)
    unknown = [name for name, own in zip(names, variables, strict=False) if name != own]
    if len(names) == len(variables) and set(unknown).isdisjoint(variables):
        expression = traced(variables)
        is_numbered = all(name[-1].isdecimal() for name in variables)  # which gives their order
        if len(unknown) == 1 or is_numbered or _is_symmetric(expression, variables):
            return expression
    raise FormulaError(
        f"name the function's arguments from {', '.join(variables)}, and give any other a "
        f"default; got {', '.join(names)}"
    )


def _is_symmetric(expression: Expression, variables: Sequence[str]) -> bool:
    """In its two variables, as most losses are."""
    if len(variables) != 2:
        return False
    points = np.random.default_rng(0).normal(size=(2, 64)) * np.geomspace(0.1, 10, 64)
    one_output = for_outputs(expanded(expression, for_arrays=True), None)
    orders = (dict(zip(variables, each, strict=True)) for each in (points, points[::-1]))
    straight, swapped = (values_of(one_output, order) for order in orders)
    return np.allclose(straight, swapped, equal_nan=True)


def _tracers(names: Sequence[str], recording: Recording) -> Iterator[Tracer]:
    return (Tracer(variable(name), recording) for name in names)


def trace_on(
    function: Callable[..., Any], arguments: Callable[[Any], Any], start: Callable[[], Recording]
) -> Expression:
    try:
        first, second = (each.result(function(*arguments(each))) for each in (start(), start()))
    except FormulaError as error:
        raise FormulaError(_placed(str(error), error)) from None
    except Exception as error:
        reason = f"write it with NumPy's operations; it raised {type(error).__name__}: {error}"
        raise FormulaError(_placed(reason, error)) from error
    if first is not second:
        raise FormulaError("it gives another formula at each call; it cannot draw or count")
    return first


def required_arguments(function: Callable[..., Any]) -> list[str] | None:
    """None if it does not tell."""
    if isinstance(function, np.ufunc):
        return [f"x{i}" for i in range(function.nin)]
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return None
    by_place = [each for each in parameters if each.kind < each.VAR_POSITIONAL]
    return [each.name for each in by_place if each.default is each.empty]


def _placed(reason: str, error: Exception) -> str:
    """With the last line of the user's that the error passed through."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not any(map(Path(frame.filename).is_relative_to, _NOT_THE_USERS)):
            reason += f" (line {frame.lineno} of {frame.filename})"
            line = linecache.getline(frame.filename, frame.lineno or 0).rstrip()
            if not line or frame.colno is None:
                return reason
            is_one_line = frame.end_lineno == frame.lineno
            end = characters(line, frame.end_colno or 0) if is_one_line else len(line)
            return with_place(reason, line, characters(line, frame.colno), end)
    return reason
