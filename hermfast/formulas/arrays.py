"""Arrays of a known shape whose entries record each step. NumPy itself does the indexing."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeAlias

import numpy as np

from hermfast._core.limits import MAX_HEAD_LENGTH, MAX_HEAD_OPERATIONS
from hermfast.formulas.expression import Expression, FormulaError, apply, variable
from hermfast.formulas.operations import LIST, OPERATIONS
from hermfast.formulas.text import Limit
from hermfast.formulas.tracing import Recording, Traced, expression_of, is_boolean
from hermfast_kernels.types import Shape

Variables: TypeAlias = tuple[tuple[str, Shape], ...]  # names and shapes

HEAD_LIMIT = Limit(
    MAX_HEAD_OPERATIONS,
    MAX_HEAD_LENGTH,
    "each entry of an array counts, so use fewer tokens or units, or else hermfast.pytorch",
)


def entry_names(name: str, shape: Shape) -> list[str]:
    """Row by row. Each is also the text that picks that entry."""
    return [f"{name}{list(index) or ''}" for index in np.ndindex(shape)]


class ArrayRecording(Recording):
    limit = HEAD_LIMIT

    def value(self, expression: Expression, is_boolean: bool = False) -> "Entry":
        return Entry(expression, self, is_boolean)

    def variable(self, name: str, shape: Shape) -> Any:
        entries = [self.value(variable(entry)) for entry in entry_names(name, shape)]
        return self.wrapped(np.array(entries).reshape(shape))

    def wrapped(self, result: Any) -> Any:
        """NumPy's result as ``Entries``, or as the one value of an array with no axes."""
        if type(result) in (list, tuple):
            return type(result)(map(self.wrapped, result))
        if not isinstance(result, np.ndarray) or result.dtype != object:
            return result
        entries = result.view(Entries)
        entries._recording = self
        return entries if entries.ndim else entries.item()

    def result(self, returned: Any) -> Expression:
        """One expression, or the list of an array's, row by row."""
        array = _plain(returned)
        if not array.size:
            raise FormulaError(f"it must give at least one number, got shape {array.shape}")
        if array.size > self.limit.operations:
            raise self.limit.error()
        entries = list(map(expression_of, array.flat))
        return apply(LIST, *entries) if array.ndim else entries[0]

    def each(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Entry by entry, with NumPy's broadcasting."""
        arrays = list(map(_plain, operands))
        self.check_room(math.prod(np.broadcast_shapes(*(array.shape for array in arrays))))
        return self.wrapped(np.frompyfunc(function, len(arrays), 1)(*arrays))

    def product(self, left: Any, right: Any) -> Any:
        """left @ right."""
        left, right = (self.each(self.entry, operand) for operand in (left, right))
        if not (left.ndim and right.ndim and left.shape[-1] == right.shape[-2:][0]):
            raise FormulaError(f"@ cannot multiply the shapes {left.shape} and {right.shape}")
        return self.wrapped(_plain(left) @ _plain(right))

    def reduced(self, name: str, array: Any, method: str = "reduce", **options: Any) -> Any:
        """As ``np.add.reduce`` and the like."""
        entries = self.each(self.entry, array)
        if name == "add":  # which counts comparisons
            entries = entries.astype(float)
        ufunc = np.frompyfunc(partial(self.call, name), 2, 1, identity=None)
        return self.wrapped(getattr(ufunc, method)(_plain(entries), **options))

    def entry(self, value: Any) -> "Entry":
        return self.value(expression_of(value), is_boolean(value))


def _plain(value: Any) -> Any:
    """An array on which NumPy does not call us back."""
    return np.asarray(value, object)


class _Overrides:
    """How NumPy's functions treat both an entry and an array of them."""

    _recording: Any

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        (target,) = options.pop("out", [None])
        if options.pop("where", True) is not True:
            raise FormulaError(f"call {ufunc.__name__} without where=; choose with np.where")
        dtype = np.dtype(options.pop("dtype", None))
        if dtype.kind not in "fO" and ufunc not in (np.logical_and, np.logical_or):
            raise FormulaError("a formula cannot round to whole numbers")
        result = self._by_ufunc(ufunc, method, operands, options)
        if not isinstance(target, np.ndarray):  # a number does not change in place
            return result
        if target.dtype != object:
            _refuse_number()
        target[...] = result
        return target

    def _by_ufunc(self, ufunc: Any, method: str, operands: Any, options: Any) -> Any:
        name = "positive" if ufunc is np.conjugate else ufunc.__name__
        if ufunc is np.matmul and not options:
            return self._recording.product(*operands)
        if method == "outer":
            operands = _plain(operands[0])[..., *[None] * np.ndim(operands[1])], operands[1]
        elif method != "__call__":
            return self._recording.reduced(name, *operands, method, **options)
        return self._recording.each(partial(self._recording.call, name), *operands)

    def __array_function__(self, function: Any, _: Any, given: Any, options: Any) -> Any:
        if function is np.where:
            return self._recording.each(partial(self._recording.call, "where"), *given)
        result = np.empty(0).__array_function__(function, (np.ndarray,), given, options)
        return self._recording.wrapped(result)


class Entry(_Overrides, Traced):
    """Stands for one number."""

    def __getattr__(self, name: str) -> Any:
        """In an array from ``np.array``, NumPy asks each entry for a method such as exp."""
        if name.startswith("_"):
            raise AttributeError(name)
        if name in OPERATIONS and not hasattr(np.ndarray, name):
            return partial(self._recording.call, name, self)
        if name in ("conj", "conjugate"):
            return lambda: self
        return getattr(self._recording.wrapped(_plain([self])).reshape(()), name)

    def __bool__(self) -> NoReturn:
        raise FormulaError(
            "this needs the value of a comparison, which has none yet. Write np.where for if, "
            "np.maximum for max, and np.stack for np.array. Nothing can be sorted or inverted. "
            "For SciPy's softmax write e / e.sum(), with e = np.exp(s - s.max())"
        )

    def __float__(self) -> NoReturn:
        _refuse_number()

    __int__ = __index__ = __float__


class Entries(_Overrides, np.ndarray):
    """An array of entries, and of plain numbers."""

    def __array_finalize__(self, source: Any) -> None:
        self._recording = getattr(source, "_recording", None)

    def astype(self, dtype: Any, **_: Any) -> Any:  # type: ignore[override]
        return self._recording.each(lambda each: self._recording.entry(each).astype(dtype), self)


def _refuse_number() -> NoReturn:
    raise FormulaError(
        "this needs a plain number, and h and the parameters have no values yet. Use NumPy's "
        "functions and not those of math, np.stack to build an array, and a = a + b for a += b"
    )
