"""Formulas as the kernels take them: classes like the built-in ones, with generated methods.

The generated code holds only the names of operations, and none of the user's text. A formula's
numbers are fields of its class, so formulas that differ only in those share their kernels.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from hermfast.formulas.arrays import Variables, entry_names
from hermfast.formulas.calculus import (
    derivative,
    expanded,
    for_outputs,
    gradient,
    keeping_nan,
    simplified,
    values_of,
)
from hermfast.formulas.expression import (
    ONE,
    ZERO,
    Expression,
    apply,
    in_order,
    rewritten,
    variable,
)
from hermfast.formulas.operations import LIST
from hermfast.formulas.text import parse
from hermfast_kernels.generated import generated_class

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_LITERALS = (0, 1, -1)  # which the compiler must see, to turn comparisons into masks
_KEEPING_PRODUCTS = ("sign", "abs", "sqrt", "multiply")  # φ(a b) = φ(a) φ(b)
_KEPT = 256  # formulas
_MOST_FIELDS = 100  # of a class; further numbers stand in its code, which compiles sooner


class _Writer:
    """Writes the methods of one class."""

    def __init__(self) -> None:
        self._numbers: dict[Expression, int] = {}  # each with its field
        self._fresh_names = (f"v{i}" for i in count())

    def statements(
        self, roots: Iterable[Expression], names: dict[Expression, str], like: str
    ) -> Iterator[str]:
        """Those that give each root a name in ``names``, and the type of the variable ``like``."""
        for node in in_order(*roots, stops=names.__contains__):
            if node not in names:
                value = self._value(node, [names[each] for each in node.operands], like)
                names[node] = self.fresh_name()
                yield f"{names[node]} = {value}"

    def fresh_name(self) -> str:
        return next(self._fresh_names)

    def _value(self, node: Expression, operands: list[str], like: str) -> str:
        has_no_room = len(self._numbers) == _MOST_FIELDS and node not in self._numbers
        if node.value in _LITERALS or (node.is_number and has_no_room):
            return f"functions.constant({like}, {node.value})"
        if node.is_number:
            field = self._numbers.setdefault(node, len(self._numbers))
            return f"functions.constant({like}, self.number{field})"
        if node.operation in _OPERATORS:
            return f" {_OPERATORS[node.operation]} ".join(operands)
        return f"functions.{node.operation}({', '.join(operands)})"

    def function(self, signature: str, variables: Iterable[str], *results: Expression) -> str:
        """A method whose arguments are the formula's variables."""
        names = {variable(name): name for name in variables}
        body = list(self.statements(results, names, next(iter(names.values()))))
        return _method(signature, [*body, f"return {', '.join(names[each] for each in results)}"])

    def instance(self, title: str, *members: str) -> Any:
        cls = generated_class(title, len(self._numbers), "\n".join(members))
        return cls(*(node.value for node in self._numbers))


def _method(signature: str, body: Iterable[str]) -> str:
    return "\n    ".join([f"def {signature}:", *body])


def activation_kind(value: Expression, slope: Expression, is_sparse: bool) -> Any:
    """From ``simplified`` expressions in h."""
    writer = _Writer()
    results = _for_kernels(keeping_nan(value, variable("h"))), _for_kernels(slope)
    return writer.instance(
        "Activation",
        writer.function("activate(self, h)", ["h"], *results),
        _method("is_often_flat(self)", [f"return {is_sparse or None}"]),
    )


@lru_cache(maxsize=_KEPT)
def loss_kind(loss: Expression, outputs: int | None) -> Any:
    """From a ``simplified`` expression in f and y. Where it is a vector, the loss is its sum."""
    slope = derivative(loss, "f")
    force = _for_kernels(for_outputs(expanded(apply("negative", slope)), outputs))
    writer = _Writer()
    if outputs is None:
        method = writer.function("negative_gradient(self, f, y)", ["f", "y"], force)
        return writer.instance("Loss", "labels = losses.AnyNumber()", method)
    body = _over_outputs(writer, force)
    method = _method("to_negative_gradients(self, all_f, outputs, label)", body)
    return writer.instance("Loss", "labels = losses.ClassNumbers()", method)


def _over_outputs(writer: _Writer, result: Expression) -> Iterator[str]:
    """A loop for each sum, and one for the result. Each works out again the vectors it needs."""
    scalars: dict[Expression, str] = {}

    def loop(term: Expression, last_statement: str) -> Iterator[str]:
        names = scalars | {variable("f"): "f", variable("y"): "y"}
        yield "for k in range(outputs):"
        yield "    f = all_f[k]"
        yield "    y = losses.entry(label, k)"
        yield from (f"    {line}" for line in writer.statements([term], names, "like"))
        yield f"    {last_statement.format(names[term])}"

    yield "like = all_f[0]"
    for node in in_order(result):
        if node.operation in ("sum", "largest"):
            name = writer.fresh_name()
            is_sum = node.operation == "sum"
            yield f"{name} = functions.constant(like, {0.0 if is_sum else '-math.inf'})"
            update = f"{name} += {{}}" if is_sum else f"{name} = max({name}, {{}})"
            yield from loop(node.operands[0], update)
            scalars[node] = name
        elif not node.is_vector:
            yield from writer.statements([node], scalars, "like")
    yield from loop(result, "all_f[k] = {}")


@lru_cache(maxsize=_KEPT)
def rescaling_kind(text: str) -> Any:
    """From a checked formula in norm and total."""
    variables = "norm", "total"
    factor = expanded(keeping_nan(simplified(parse(text, variables)), variable("norm")))
    writer = _Writer()
    return writer.instance(
        "Rescaling", writer.function("factor(self, norm, total)", variables, factor)
    )


def rule_kind(step: Expression, states: Mapping[str, Expression], has_decay: bool) -> Any:
    """The step and the new states are ``simplified`` expressions in g, w, t and the old states."""
    written = keeping_nan(step, variable("g")), *states.values()
    results = list(map(_for_kernels, written))
    nodes = in_order(*results, stops=_is_shared)
    shared = [node for node in nodes if _is_shared(node) and node.value not in _LITERALS]
    is_odd_power = not has_decay and _is_odd_power(step)
    traits = {
        "is_linear": False,
        "is_isotropic": False,
        "is_odd_power": is_odd_power,
        "keeps_zeros": is_odd_power,
        "moment_count": len(states),
    }
    writer = _Writer()
    methods = [_method(f"{name}(self)", [f"return {value}"]) for name, value in traits.items()]
    if is_odd_power:
        methods.append(writer.function("odd_power(self, g)", ["g"], results[0]))
    coefficients = _coefficients(writer, shared)
    methods.append(_method("coefficients(self, like, rate, decay, step)", coefficients))
    change = _change(writer, shared, list(states), results, has_decay)
    methods.append(_method("change(self, coefficients, w, negative_gradient, moments)", change))
    return writer.instance("Rule", *methods)


def _coefficients(writer: _Writer, shared: list[Expression]) -> Iterator[str]:
    """What depends on t alone is worked out once a step, and in float64."""
    names = {variable("t"): "t"}
    yield "t = np.float64(step)"
    yield from writer.statements(shared, names, "t")
    values = "-rate", "decay", *(names[node] for node in shared)
    yield f"return {', '.join(f'functions.constant(like, {value})' for value in values)}"


def _change(
    writer: _Writer,
    shared: list[Expression],
    states: list[str],
    results: list[Expression],
    has_decay: bool,
) -> Iterator[str]:
    """``results`` are the step, and then the new states."""
    names = {variable("g"): "g", variable("w"): "w"}
    for i, node in enumerate(shared, 2):
        names[node] = writer.fresh_name()
        yield f"{names[node]} = functions.constant(w, coefficients[{i}])"
    for i, node in enumerate(map(variable, states)):
        names[node] = writer.fresh_name()
        yield f"{names[node]} = optimisers.moment(moments, {i})"
    yield "g = functions.constant(w, -1.0) * negative_gradient"
    if has_decay:
        yield "g = g + coefficients[1] * w"
    yield from writer.statements(results, names, "w")
    for i, node in enumerate(results[1:]):
        yield f"optimisers.set_moment(moments, {i}, {names[node]})"
    yield f"return coefficients[0] * {names[results[0]]}"


@lru_cache(maxsize=_KEPT)
def head_kind(head: Expression, variables: Variables) -> Any:
    """From an expression, or a list of them, in the entries of h and of the parameters."""
    outputs = _for_kernels(simplified(_as_list(head))).operands
    tokens, _ = variables[0][1]
    writer = _Writer()
    forward = _head_outputs(writer, outputs, variables, {})
    backpropagate = _backpropagate(writer, outputs, head_slopes(head, variables), variables)
    return writer.instance(
        "Head",
        _method("tokens(self)", [f"return {tokens}"]),
        _method("scratch_size(self, net)", [f"return {len(outputs)}"]),
        _method("forward(self, net, h, f, scratch)", forward),
        _method("backpropagate(self, net, h, y, update)", backpropagate),
    )


@lru_cache(maxsize=_KEPT)
def head_slopes(head: Expression, variables: Variables) -> Mapping[str, Expression]:
    """−∂loss/∂ each entry of the variables, in terms of the force −∂loss/∂f on each output."""
    total = ZERO
    for k, output in enumerate(simplified(_as_list(head)).operands):
        total = apply("add", total, apply("multiply", _force(k), output))
    names = [name for each in variables for name in entry_names(*each)]
    return dict(zip(names, _for_kernels(gradient(total, names)).operands, strict=True))


def _as_list(head: Expression) -> Expression:
    return head if head.operation == LIST else apply(LIST, head)


def _force(output: int) -> Expression:
    return variable(f"force {output}")


def _places(variables: Variables) -> Iterator[tuple[str, int, str]]:
    """Each entry's name, its variable's number, and the code of its index. h's number is 0."""
    for number, (name, shape) in enumerate(variables):
        columns = shape[-1] if shape else 1
        for place, entry in enumerate(entry_names(name, shape)):
            row, column = divmod(place, columns)
            yield entry, number, f"{row} * stride{number} + {column}" if row else str(column)


def _head_outputs(
    writer: _Writer, outputs: Sequence[Expression], variables: Variables,
    names: dict[Expression, str],
) -> Iterator[str]:  # fmt: skip
    """It reads every field and parameter first, since the steps then overwrite them."""
    yield "like = h[0]"
    yield "start0, stride0 = h, len(net.W)"
    for number in range(1, len(variables)):
        yield f"start{number} = packed.parameter(net, {number})"
        yield f"stride{number} = packed.row_stride(net, net.columns[{number}])"
    for entry, number, index in _places(variables):
        names[variable(entry)] = writer.fresh_name()
        yield f"{names[variable(entry)]} = start{number}[{index}]"
    yield from writer.statements(outputs, names, "like")
    for k, output in enumerate(outputs):
        yield f"f[{k}] = {names[output]}"


def _backpropagate(
    writer: _Writer, outputs: Sequence[Expression], slopes: Mapping[str, Expression],
    variables: Variables,
) -> Iterator[str]:  # fmt: skip
    names: dict[Expression, str] = {}
    yield "f = update.scratch"
    yield from _head_outputs(writer, outputs, variables, names)
    yield f"if not protocol.to_forces(update, f, {len(outputs)}, y):"
    yield "    return False"
    names |= {_force(k): f"f[{k}]" for k in range(len(outputs))}
    yield from writer.statements(slopes.values(), names, "like")
    yield "rate = functions.constant(like, update.rates[0])"
    for entry, number, index in _places(variables):
        slope = names[slopes[entry]]
        if number:
            yield f"protocol.add_to_parameter(update, net, {number}, {index}, {slope})"
        else:
            yield f"h[{index}] = rate * {slope}"
    yield "return True"


def _is_odd_power(step: Expression) -> bool:
    """Whether it is sign(g) |g|^p, however that is written."""
    for node in in_order(step):
        factors = node.operands
        if node.operation == "power" and factors[1].is_number:
            factors = factors[:1]
        elif factors and node.operation not in _KEEPING_PRODUCTS:
            return False
        if any(factor.is_number for factor in factors):
            return False
    ends = np.array([-1.0, 0.0, 1.0])
    return step.variables == {"g"} and np.array_equal(values_of(step, {"g": ends}), ends)


def _is_shared(node: Expression) -> bool:
    """By all weights and units in a step."""
    return node.variables <= {"t"}


def _for_kernels(root: Expression) -> Expression:
    return rewritten(expanded(root), _with_shared_reciprocal)


def _with_shared_reciprocal(node: Expression) -> Expression:
    """A product is several times faster than a quotient. Those in t alone stay exact."""
    if node.operation != "divide" or _is_shared(node) or not _is_shared(node.operands[1]):
        return node
    return apply("multiply", node.operands[0], apply("divide", ONE, node.operands[1]))
