"""A formula as a graph, in which equal parts are one node.

It keeps floating-point arithmetic as it was written. Computer algebra would cancel h − h and 0 · h,
and so hide a NaN, and would order terms differently from one version to the next.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np

from hermfast.formulas.operations import ALL_OPERATIONS, COMMUTATIVE, COMPARISONS, REDUCTIONS

NUMBER, VARIABLE = "number", "variable"


class FormulaError(ValueError):
    """A formula that cannot be read or used."""


@dataclass(frozen=True, eq=False, repr=False)
class Expression:
    """Make one with ``number``, ``variable`` or ``apply``."""

    operation: str
    operands: tuple["Expression", ...] = ()
    value: float = math.nan  # of a number
    name: str = ""  # of a variable
    variables: frozenset[str] = frozenset()  # on which it depends
    is_vector: bool = False  # it has a value for each of a network's outputs
    is_condition: bool = False  # it is always 0 or 1

    @property
    def is_number(self) -> bool:
        return self.operation == NUMBER


_nodes: WeakValueDictionary[object, Expression] = WeakValueDictionary()


def number(value: float) -> Expression:
    value = float(value) + 0.0  # which leaves one zero
    node = Expression(NUMBER, value=value, is_condition=value in (0, 1))
    return _nodes.setdefault((NUMBER, value.hex()), node)


def variable(name: str, is_vector: bool = True) -> Expression:
    node = Expression(VARIABLE, name=name, variables=frozenset([name]), is_vector=is_vector)
    return _nodes.setdefault((VARIABLE, name, is_vector), node)


ZERO, ONE = number(0), number(1)
OUTPUTS = variable("outputs", is_vector=False)  # their number


def apply(operation: str, *operands: Expression) -> Expression:
    """The operation on these operands, with numbers worked out and exact identities left out."""
    on_arrays = ALL_OPERATIONS[operation].on_arrays
    if on_arrays and operation not in REDUCTIONS and all(each.is_number for each in operands):
        with np.errstate(all="ignore"):
            return number(on_arrays(*(np.float64(each.value) for each in operands)))
    if operation in ("max", "min") and operands[0].is_number:  # whose slope wins a tie
        operands = operands[::-1]
    if (shorter := _identity(operation, operands)) is not None:
        return shorter
    chooses_conditions = operation == "where" and all(each.is_condition for each in operands[1:])
    node = Expression(
        operation,
        operands,
        variables=frozenset().union(*(each.variables for each in operands)),
        is_vector=operation not in REDUCTIONS and any(each.is_vector for each in operands),
        is_condition=operation in COMPARISONS or chooses_conditions,
    )
    return _nodes.setdefault((operation, *map(id, operands)), node)


def _identity(operation: str, operands: tuple[Expression, ...]) -> Expression | None:
    first, last = operands[0], operands[-1]
    neutral = {"add": ZERO, "subtract": ZERO, "multiply": ONE, "divide": ONE, "power": ONE}
    if last is neutral.get(operation):
        return first
    if first is neutral.get(operation) and operation in COMMUTATIVE:
        return last
    if operation == "subtract" and first is ZERO:
        return apply("negative", last)
    if operation == "negative" and first.operation == "negative":
        return first.operands[0]
    if operation == "not_equal" and first.is_condition and last is ZERO:
        return first
    if operation == "where" and first.is_number:
        return operands[1] if first.value else last
    if operation in REDUCTIONS and not first.is_vector:
        return first
    return None


def in_order(
    *roots: Expression, stops: Callable[[Expression], bool] = lambda _: False
) -> Iterator[Expression]:
    """Each node once, after its operands. It looks no further than a node at which it ``stops``."""
    seen: set[Expression] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack += [] if stops(node) else [(each, False) for each in reversed(node.operands)]


def rewritten(root: Expression, change: Callable[[Expression], Expression]) -> Expression:
    """With ``change`` applied to each node, from the leaves up."""
    return _rebuilt(root, change, {})


def substituted(root: Expression, /, **values: Expression) -> Expression:
    """With these variables replaced, all at once."""
    return _rebuilt(root, lambda node: node, values)


def _rebuilt(
    root: Expression, change: Callable[[Expression], Expression], values: dict[str, Expression]
) -> Expression:
    new: dict[Expression, Expression] = {}
    for node in in_order(root):
        operands = [new[each] for each in node.operands]
        rebuilt = apply(node.operation, *operands) if operands else values.get(node.name, node)
        new[node] = change(rebuilt)
    return new[root]
