"""What is worked out from an expression: a stable form, a derivative, and values on arrays."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from hermfast._core.backends import backend_of
from hermfast.formulas.expression import (
    ONE,
    OUTPUTS,
    VARIABLE,
    ZERO,
    Expression,
    apply,
    in_order,
    number,
    rewritten,
    substituted,
)
from hermfast.formulas.operations import (
    ALL_OPERATIONS,
    COMMUTATIVE,
    COMPARISONS,
    LIST,
    OPERANDS,
    REDUCTIONS,
    STABLE_FORMS,
)
from hermfast.formulas.text import template
from hermfast_kernels.types import Array

Bindings = dict[str, Expression]

_LARGEST_PRODUCT = 64  # powers up to it are multiplied out


@lru_cache(maxsize=1024)
def simplified(root: Expression) -> Expression:
    """The same function, in a form that is safe from needless overflow, and quick."""
    return rewritten(rewritten(root, _stable), _cheap)


def _stable(node: Expression) -> Expression:
    for form, stable in STABLE_FORMS.items():
        for bindings in _matches(template(form), node, {}):
            return substituted(template(stable), **bindings)
    return node


def _matches(form: Expression, node: Expression, bound: Bindings) -> Iterator[Bindings]:
    """Each way to give the form's variables values so that it is this node."""
    if form.operation == VARIABLE:
        is_allowed = form.name != "c" or 0 < node.value < np.inf
        if is_allowed and bound.get(form.name, node) is node:
            yield bound | {form.name: node}
    elif form.is_number:
        yield from [bound] if form is node else []
    elif form.operation == node.operation:
        first, *rest = form.operands
        orders = [node.operands, node.operands[::-1]][: 1 + (node.operation in COMMUTATIVE)]
        for operands in orders:
            for partial in _matches(first, operands[0], bound):
                yield from _matches(rest[0], operands[1], partial) if rest else [partial]


def _cheap(node: Expression) -> Expression:
    """Products in place of whole and half powers."""
    if node.operation != "power" or not node.operands[1].is_number:
        return node
    base = node.operands[0]
    value = node.operands[1].value
    if abs(value) > _LARGEST_PRODUCT or 2 * value != round(2 * value):
        return node
    if value % 1:
        base = apply("sqrt", base)
        value *= 2
    product = ONE
    for digit in f"{int(abs(value)):b}":
        product = apply("multiply", product, product)
        product = apply("multiply", product, base) if digit == "1" else product
    return product if value >= 0 else apply("divide", ONE, product)


def derivative(root: Expression, name: str) -> Expression:
    return gradient(root, [name]).operands[0]


def gradient(root: Expression, names: Sequence[str]) -> Expression:
    """The list of a ``simplified`` expression's derivatives, in one pass back from its result."""
    totals = {root: ONE}
    results = dict.fromkeys(names, ZERO)
    wanted = frozenset(names)
    risks = _Risks()
    for node in reversed(list(in_order(root))):
        if node not in totals or wanted.isdisjoint(node.variables):
            continue
        if not node.operands:
            results[node.name] = totals[node]
            continue
        for operand, slope in zip(
            node.operands, ALL_OPERATIONS[node.operation].slopes, strict=True
        ):
            if not wanted.isdisjoint(operand.variables) and template(slope) is not ZERO:
                term = _chained(template(slope), node, totals[node], risks)
                if node.is_vector and not operand.is_vector:  # which served every output
                    term = (
                        apply("sum", term) if term.is_vector else apply("multiply", OUTPUTS, term)
                    )
                totals[operand] = apply("add", totals.get(operand, ZERO), term)
    return rewritten(apply(LIST, *results.values()), _cheap)


class _Risks:
    """Which sorts of operation can reach a node's value. Each node is looked at once."""

    def __init__(self) -> None:
        self._known: dict[Expression, set[str]] = {}

    def of(self, root: Expression) -> set[str]:
        for node in in_order(root, stops=self._known.__contains__):
            if node not in self._known:
                reaching = () if node.operation in COMPARISONS else node.operands
                self._known[node] = _own_risks(node).union(*map(self._known.__getitem__, reaching))
        return self._known[root]


def _own_risks(node: Expression) -> set[str]:
    if not node.operands:
        return set()
    if _is_singular(node):
        return {"singular"}
    return {"product"} if _is_product(node) else {"where"} & {node.operation}


def _chained(slope: Expression, node: Expression, outer: Expression, risks: _Risks) -> Expression:
    """Zero wherever ``outer`` is, or a branch that ``where`` did not take could leak its NaN."""
    bindings = _operands_of(node) | {"v": node}
    term = substituted(slope, g=outer, **bindings)
    own = risks.of(substituted(slope, g=ONE, **bindings))
    if "singular" in own or ("product" in own and "where" in risks.of(outer)):
        return apply("where", outer, term, ZERO)
    return term


def _operands_of(node: Expression) -> Bindings:
    return dict(zip(OPERANDS, node.operands, strict=False))


def _is_singular(node: Expression) -> bool:
    is_by_number = node.operation == "divide" and node.operands[1].is_number
    return ALL_OPERATIONS[node.operation].is_singular and not is_by_number


def _is_product(node: Expression) -> bool:
    """Such as a high power, which may overflow in a branch that is not taken."""
    return node.operation == "multiply" and not any(each.is_number for each in node.operands)


def keeping_nan(root: Expression, source: Expression) -> Expression:
    """NaN wherever ``source`` is, so that no comparison can hide that training has diverged."""
    nodes = in_order(root, stops=lambda node: node.operation in ("where", *COMPARISONS))
    if source in nodes:
        return root
    return apply("where", apply("equal", source, source), root, source)


@lru_cache(maxsize=1024)  # ``values_of`` asks at every call
def expanded(root: Expression, for_arrays: bool = False) -> Expression:
    """With definitions in place of the operations that the kernels, or else NumPy, do not have."""

    def expand(node: Expression) -> Expression:
        operation = ALL_OPERATIONS.get(node.operation)
        if not (operation and operation.definition) or (for_arrays and operation.on_arrays):
            return node
        definition = expanded(rewritten(template(operation.definition), _cheap), for_arrays)
        return substituted(definition, **_operands_of(node))

    return rewritten(root, expand)


def for_outputs(root: Expression, outputs: int | None) -> Expression:
    """An ``expanded`` expression for so many outputs. One output is its own sum."""
    root = substituted(root, outputs=number(outputs or 1))
    if outputs is not None:
        return root
    return rewritten(root, lambda node: node.operands[0] if node.operation in REDUCTIONS else node)


@np.errstate(all="ignore")
def values_of(root: Expression, variables: Mapping[str, Any]) -> Array:
    """A new array, of the variables' common shape. Sums run over its last axis."""
    xp = backend_of(next(iter(variables.values()))).xp
    arrays = {name: xp.asarray(given) for name, given in variables.items()}
    dtype = np.result_type(np.float32, *(array.dtype for array in arrays.values()))
    values: dict[Expression, Any] = {}
    for node in in_order(root := expanded(root, for_arrays=True)):
        if not node.operands:
            given = node.value if node.is_number else arrays[node.name]
        else:
            on_arrays: Any = ALL_OPERATIONS[node.operation].on_arrays
            given = on_arrays(*(values[each] for each in node.operands))
        values[node] = xp.asarray(given, dtype)
    result = xp.empty(np.broadcast_shapes(*(array.shape for array in arrays.values())), dtype)
    result[...] = values[root]
    return result
