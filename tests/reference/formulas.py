"""Seeded random formulas as text, and plain versions of a few fixed ones."""

import numpy as np
from scipy import special

# Each keeps its operand within its domain.
UNARY = [
    *(f"{name}({{}})" for name in ("abs", "sign", "tanh", "sin", "cos", "erf")),
    *(f"{name}({{}})" for name in ("sigmoid", "softplus")),
    *(f"{name}(2 * tanh({{}}))" for name in ("exp", "expm1", "cosh", "sinh")),
    *(f"{name}(0.3 + abs({{}}))" for name in ("sqrt", "log", "log1p")),
    *("-({})", "({}) ** 2", "({}) ** 3", "(1 + abs({})) ** -1.5", "(0.2 + abs({})) ** 0.7"),
    *("log(1 + exp(sin({})))", "log(cosh(tanh({})))", "1.5 ** sin({})"),
]
BINARY = [
    *("({}) + ({})", "({}) - ({})", "({}) * ({})", "({}) / (1.5 + cos({}))"),
    *("max({}, 0.01 + {})", "min({}, 0.01 + {})", "(1 + abs({})) ** sin({})"),
    *("({}) / (2 + exp(sin({})))", "log(exp(sin({})) + exp(cos({})))"),
]
TERNARY = [f"where({{}} {sign} 0.123, {{}}, {{}})" for sign in ("<", "<=", ">", ">=")]

NUMPY = {
    **{name: getattr(np, name) for name in ("abs", "sign", "tanh", "sin", "cos", "exp", "expm1")},
    **{name: getattr(np, name) for name in ("cosh", "sinh", "sqrt", "log", "log1p", "where")},
    "max": np.maximum,
    "min": np.minimum,
    "erf": special.erf,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
}


def random_formula(rng, variables, depth=3):
    if depth == 0:
        return f"({rng.normal():.2f} * {rng.choice(variables)} + {rng.normal():.2f})"
    form = str(rng.choice([UNARY, BINARY, TERNARY][rng.choice(3, p=[0.5, 0.4, 0.1])]))
    parts = (random_formula(rng, variables, depth - 1) for _ in range(form.count("{}")))
    return form.format(*parts)


def as_function(text, variables, functions=NUMPY):
    return eval(f"lambda {', '.join(variables)}: {text}", dict(functions))


LEAKY = "max(h, 0.1 * h)"
SILU = "h / (1 + exp(-h))"
HUBER = "where(abs(f - y) <= 1, (f - y) ** 2, 2 * abs(f - y) - 1)"
LOG_COSH = "log(cosh(f - y))"

# Each with its slope.
ACTIVATIONS = {
    LEAKY: (lambda h: np.where(h > 0, h, h / 10), lambda h: np.where(h > 0, 1, 0.1)),
    SILU: (
        lambda h: h * special.expit(h),
        lambda h: special.expit(h) * (1 + h * special.expit(-h)),
    ),
}
LOSSES = {
    HUBER: (lambda f, y: 2 * special.huber(1, f - y), lambda f, y: 2 * np.clip(f - y, -1, 1)),
    LOG_COSH: (lambda f, y: np.logaddexp(f - y, y - f) - np.log(2), lambda f, y: np.tanh(f - y)),
}
