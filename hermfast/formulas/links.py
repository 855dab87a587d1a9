"""Formulas in a teacher's indices z1, z2, …"""

import operator
import re
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from hermfast.formulas import checked_formula
from hermfast.formulas.expression import variable
from hermfast.formulas.text import printed
from hermfast.formulas.tracing import Recording, Tracer, required_arguments, trace_on

_INDEX = re.compile(r"\bz([1-9][0-9]{0,2})\b")


def index_names(rank: int) -> list[str]:
    return [f"z{k}" for k in range(1, rank + 1)]


def highest_index(text: str) -> int:
    """0 if it names none."""
    return max(map(int, _INDEX.findall(text)), default=0)


def checked_link(link: Any) -> str | None:
    """The canonical text, if it is text in the indices or a function that takes each by itself."""
    if isinstance(link, str):
        is_formula = re.search(r"\bz[0-9]*\b", link)
        rank = max(highest_index(link), 1) if is_formula else 0
    else:
        arguments = (required_arguments(link) or []) if callable(link) else []
        rank = max(len(arguments), highest_index(" ".join(arguments))) if arguments[1:] else 0
    return checked_formula("link", link, index_names(rank)) if rank else None


def traced_link(function: Callable[[Any], Any], rank: int) -> str:
    """The text of a function of z, (rows, rank)."""

    def columns(recording: Recording) -> list[_Columns]:
        return [_Columns(Tracer(variable(name), recording) for name in index_names(rank))]

    def one_value(z: _Columns) -> Any:
        result = function(z)
        return result.T[0] if isinstance(result, _Columns) and len(result.T) == 1 else result

    return printed(trace_on(one_value, columns, Recording))


class _Columns(NDArrayOperatorsMixin):
    """Stands for an array (rows, columns)."""

    def __init__(self, columns: Iterable[Any]) -> None:
        self.T = list(columns)

    def __getitem__(self, place: tuple[Any, Any]) -> Any:
        rows, columns = place
        if rows not in (slice(None), ...):
            raise IndexError("a link treats each row by itself")
        return _Columns(self.T[columns]) if isinstance(columns, slice) else self.T[columns]

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if ufunc is np.matmul:
            return (operands[0] * operands[1]).sum(-1)
        return _Columns(getattr(ufunc, method)(*each, **options) for each in self._zipped(operands))

    def __array_function__(self, function: Any, _: Any, given: Any, options: Any) -> Any:
        if function in (np.sum, np.prod, np.mean):
            return getattr(self, function.__name__)(*given[1:], **options)
        return _Columns(function(*each, **options) for each in self._zipped(given))

    def _zipped(self, operands: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
        return zip(*map(self._columns_of, operands), strict=True)

    def _columns_of(self, operand: Any) -> Any:
        return operand.T if isinstance(operand, _Columns) else np.broadcast_to(operand, len(self.T))

    def sum(self, axis: int) -> Any:
        return self._reduced(operator.add, axis)

    def prod(self, axis: int) -> Any:
        return self._reduced(operator.mul, axis)

    def _reduced(self, operation: Callable[[Any, Any], Any], axis: int) -> Any:
        if axis not in (1, -1):
            raise IndexError("a link treats each row by itself")
        return reduce(operation, (column.astype(float) for column in self.T))

    def mean(self, axis: int) -> Any:
        return self.sum(axis) / len(self.T)
