"""The one table of what a formula can do, itself written in formulas.

An operation's operands are x, y and z. In its slopes v is its value, and g the derivative of the
whole formula with respect to that value.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

OPERANDS = ("x", "y", "z")


class Operation(NamedTuple):
    """With no ``definition`` it is a function of the kernels', which has the same name."""

    slopes: tuple[str, ...]  # for each operand, g times the derivative
    on_arrays: Callable[..., Any] | None = None
    definition: str = ""
    is_singular: bool = False  # finite operands can give it an infinite value, or NaN


def _special(name: str) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        from scipy import special

        return getattr(special, name)(x)

    return function


def _over_outputs(reduction: Callable[..., Any]) -> Callable[[Any], Any]:
    return lambda x: reduction(x, axis=-1, keepdims=True)


_FLAT = ("0", "0")

OPERATIONS = {
    "add": Operation(("g", "g"), np.add),
    "subtract": Operation(("g", "-g"), np.subtract),
    "multiply": Operation(("g * y", "g * x"), np.multiply),
    "divide": Operation(("g / y", "-g * v / y"), np.divide, is_singular=True),
    "negative": Operation(("-g",), np.negative, "-1 * x"),
    "power": Operation(
        ("g * (y * x ** (y - 1))", "g * where(x == 0, 0, v * log(x))"),
        np.power,
        "where(y == 0, 1, exp(y * log(abs(x))) * where(x < 0, minus_one_to(y), 1))",
        is_singular=True,
    ),
    "less": Operation(_FLAT, np.less),
    "less_equal": Operation(_FLAT, np.less_equal),
    "greater": Operation(_FLAT, np.greater, "y < x"),
    "greater_equal": Operation(_FLAT, np.greater_equal, "y <= x"),
    "equal": Operation(_FLAT, np.equal),
    "not_equal": Operation(_FLAT, np.not_equal, "where(x == y, 0, 1)"),
    "where": Operation(("0", "where(x, g, 0)", "where(x, 0, g)"), np.where),
    # At a tie the slope is y's, so that max(h, 0) is ReLU. Like NumPy's, both keep a NaN.
    "max": Operation(
        ("where(x > y, g, 0)", "where(x > y, 0, g)"),
        np.maximum,
        "where(x <= y, y, where(y == y, x, y))",
    ),
    "min": Operation(
        ("where(x < y, g, 0)", "where(x < y, 0, g)"),
        np.minimum,
        "where(x >= y, y, where(y == y, x, y))",
    ),
    "abs": Operation(("where(x > 0, g, where(x < 0, -g, 0))",), np.abs),
    "sign": Operation(("0",), np.sign, "where(x > 0, 1, where(x < 0, -1, x))"),
    "sqrt": Operation(("g * 0.5 / v",), np.sqrt, is_singular=True),
    "exp": Operation(("g * v",), np.exp, is_singular=True),
    "expm1": Operation(("g * exp(x)",), np.expm1, is_singular=True),
    # A logarithm that is NaN must not train on as if all were well.
    "log": Operation(("g / where(x < 0, 0 / 0, x)",), np.log, is_singular=True),
    "log1p": Operation(("g / where(x < -1, 0 / 0, 1 + x)",), np.log1p, is_singular=True),
    "sin": Operation(("g * cos(x)",), np.sin),
    "cos": Operation(("-g * sin(x)",), np.cos),
    "sinh": Operation(("g * cosh(x)",), np.sinh, "(expm1(x) - expm1(-x)) / 2", is_singular=True),
    "cosh": Operation(("g * sinh(x)",), np.cosh, "(exp(x) + exp(-x)) / 2", is_singular=True),
    "tanh": Operation(("g * (1 - v * v)",), np.tanh),
    "erf": Operation(("g * (2 / sqrt(pi) * bell(x))",), _special("erf")),
    "sigmoid": Operation(("g * (v * sigmoid(-x))",), _special("expit")),
    "softplus": Operation(("g * sigmoid(x)",), lambda x: np.logaddexp(0, x)),
    "sum": Operation(("g",), _over_outputs(np.sum)),
    "mean": Operation(("g / outputs",), None, "sum(x) / outputs"),
}

# These arise only from slopes, definitions and rewriting, so users need not know them.
_INNER = {
    "bell": Operation(("g * (-2 * x * v)",), lambda x: np.exp(-x * x)),
    "minus_one_to": Operation(("0",), lambda x: np.power(-1.0, x), is_singular=True),
    "held": Operation(("0",), None, "x"),  # as a constant, for a shift that changes no result
    "largest": Operation(("0",), _over_outputs(np.max)),
    "logcosh": Operation(
        ("g * tanh(x)",),
        None,
        "where(abs(x) < 20, log1p(2 * sinh(x / 2) ** 2), abs(x) - log(2))",
    ),
    "logsumexp": Operation(("g * exp(x - v)",), None, "largest(x) + log(sum(exp(x - largest(x))))"),
}
LIST = "list"  # of any number of results, so that the parts that they share are treated once
ALL_OPERATIONS = OPERATIONS | _INNER | {LIST: Operation(())}

REDUCTIONS = ("sum", "mean", "largest", "logsumexp")  # over a network's outputs
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
COMMUTATIVE = ("add", "multiply", "max", "min")

# Other names, mostly NumPy's, which are replaced as a formula is read.
SHORTHANDS = {
    "relu": "max(x, 0)",
    "gelu": "x * (1 + erf(x / sqrt(2))) / 2",
    "clip": "min(max(x, y), z)",
    "maximum": "max(x, y)",
    "minimum": "min(x, y)",
    "absolute": "abs(x)",
    "square": "x ** 2",
    "reciprocal": "1 / x",
    "exp2": "2 ** x",
    "log2": "log(x) / log(2)",
    "log10": "log(x) / log(10)",
    "logaddexp": "log(exp(x) + exp(y))",
    "heaviside": "where(x == 0, y, x > 0)",
    "expit": "sigmoid(x)",
    "ndtr": "(1 + erf(x / sqrt(2))) / 2",
    "positive": "x",
    "logical_and": "where(x, y, 0)",
    "logical_or": "where(x, 1, y)",
    "logical_not": "x == 0",
}

# The left sides overflow long before their values do. c stands for a number above 0.
STABLE_FORMS = {
    "log(c + exp(x))": "log(c) + softplus(x - log(c))",
    "log(exp(x) + exp(y))": "where(x > y, x + softplus(y - x), y + softplus(x - y))",
    "log1p(exp(x))": "softplus(x)",
    "log(sigmoid(x))": "-softplus(-x)",
    "log(1 - sigmoid(x))": "-softplus(x)",
    "log(cosh(x))": "logcosh(x)",
    "exp(x) / (c + exp(x))": "sigmoid(x - log(c))",
    "(exp(x) - 1) / (exp(x) + 1)": "tanh(x / 2)",
    "(exp(x) - exp(-x)) / (exp(x) + exp(-x))": "tanh(x)",
    "y / (c + exp(x))": "y * sigmoid(log(c) - x) / c",
    "log(sum(exp(x)))": "logsumexp(x)",
    "exp(x) / sum(exp(x))": "exp(x - logsumexp(x))",
    "log(exp(x))": "x",
}
