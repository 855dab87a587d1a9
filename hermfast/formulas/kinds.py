"""Formulas as the kernels take them: classes like the built-in ones, with generated methods.

The generated code holds only the names of operations, and none of the user's text. A formula's
numbers are fields of its class, so formulas that differ only in those share their kernels.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import count
from typing import Any

from hermfast.formulas.calculus import derivative, expanded, for_outputs, keeping_nan, simplified
from hermfast.formulas.expression import (
    ONE,
    ZERO,
    Expression,
    apply,
    in_order,
    rewritten,
    substituted,
    variable,
)
from hermfast.formulas.text import parse
from hermfast_kernels.generated import generated_class

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_LITERALS = (0, 1, -1)  # which the compiler must see, to turn comparisons into masks
_KEPT = 256  # formulas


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
        if node.value in _LITERALS:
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


@lru_cache(maxsize=_KEPT)
def activation_kind(value: Expression, slope: Expression, is_sparse: bool) -> Any:
    """From ``simplified`` expressions in h."""
    writer = _Writer()
    results = expanded(keeping_nan(value, variable("h"))), expanded(slope)
    return writer.instance(
        "Activation",
        writer.function("activate(self, h)", ["h"], *results),
        _method("is_often_flat(self)", [f"return {is_sparse}"]),
    )


@lru_cache(maxsize=_KEPT)
def loss_kind(loss: Expression, outputs: int | None) -> Any:
    """From a ``simplified`` expression in f and y. Where it is a vector, the loss is its sum."""
    slope = derivative(loss, "f")
    force = for_outputs(expanded(apply("negative", slope)), outputs)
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
        yield "    y = losses.indicator(k, label)"
        yield from (f"    {line}" for line in writer.statements([term], names, "label"))
        yield f"    {last_statement.format(names[term])}"

    for node in in_order(result):
        if node.operation in ("sum", "largest"):
            name = writer.fresh_name()
            is_sum = node.operation == "sum"
            yield f"{name} = functions.constant(label, {0.0 if is_sum else '-math.inf'})"
            update = f"{name} += {{}}" if is_sum else f"{name} = max({name}, {{}})"
            yield from loop(node.operands[0], update)
            scalars[node] = name
        elif not node.is_vector:
            yield from writer.statements([node], scalars, "label")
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
    """From ``simplified`` expressions in g, w, t and the old states, for the step and new states.

    What depends on t alone is worked out once a step, and in float64.
    """
    g, w = variable("g"), variable("w")
    written = keeping_nan(step, g), *states.values()
    results = [rewritten(expanded(each), _with_shared_reciprocal) for each in written]
    nodes = in_order(*results, stops=_is_shared)
    shared = [node for node in nodes if _is_shared(node) and node.value not in _LITERALS]
    writer = _Writer()
    names = {variable("t"): "t"}
    statements = list(writer.statements(shared, names, "t"))
    numbers = ["-rate", "decay", *(names[node] for node in shared)]
    listed = ", ".join(f"functions.constant(like, {each})" for each in numbers)
    coefficients = ["t = np.float64(step)", *statements, f"return {listed}"]

    known = {node: f"functions.constant(w, coefficients[{i}])" for i, node in enumerate(shared, 2)}
    known |= {variable(name): f"optimisers.moment(moments, {i})" for i, name in enumerate(states)}
    names = {node: writer.fresh_name() for node in known}
    change = [f"{names[node]} = {value}" for node, value in known.items()]
    change.append("g = functions.constant(w, -1.0) * negative_gradient")
    change += ["g = g + coefficients[1] * w"] if has_decay else []
    names |= {g: "g", w: "w"}
    change += writer.statements(results, names, "w")
    for i, node in enumerate(results[1:]):
        change.append(f"optimisers.set_moment(moments, {i}, {names[node]})")
    change.append(f"return coefficients[0] * {names[results[0]]}")
    needs_gradient = not states and not has_decay and substituted(step, g=ZERO) is ZERO
    traits = {
        "is_linear": False,
        "is_isotropic": False,
        "moment_count": len(states),
        "keeps_zeros": needs_gradient,
        "needs_gradient": needs_gradient,
    }
    return writer.instance(
        "Rule",
        *(_method(f"{name}(self)", [f"return {value}"]) for name, value in traits.items()),
        _method("coefficients(self, like, rate, decay, step)", coefficients),
        _method("change(self, coefficients, w, negative_gradient, moments)", change),
    )


def _is_shared(node: Expression) -> bool:
    """By all weights in a step."""
    return node.variables <= {"t"}


def _with_shared_reciprocal(node: Expression) -> Expression:
    if node.operation != "divide" or _is_shared(node) or not _is_shared(node.operands[1]):
        return node
    return apply("multiply", node.operands[0], apply("divide", ONE, node.operands[1]))
