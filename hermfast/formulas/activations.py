"""From the ``activation`` argument of a network to the kernels' definition of it."""

from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from hermfast._core.backends import backend_of
from hermfast._core.checks import parameter
from hermfast._core.series import MAX_SINGLE_DEGREE
from hermfast.formulas import FormulaError, kinds, name_or_formula
from hermfast.formulas.calculus import derivative, simplified, values_of
from hermfast.formulas.expression import ZERO, Expression, apply, number, variable
from hermfast.formulas.text import parse
from hermfast_kernels.scalar.activations import ACTIVATIONS, Activation, Series
from hermfast_kernels.types import Array

ActivationName: TypeAlias = str | tuple[float, ...]  # a name or a formula; or Hermite coefficients

_USUAL_FIELDS = np.linspace(-4, 4, 100) * (np.pi / 3)  # which miss the round places of kinks
_LEAST_FLAT_SHARE = 0.3  # of those, for which it pays to skip the zeros of a gradient
_TINY = 1e-30  # the field at which a slope's limits at 0 are taken


def checked_activation(activation: Any) -> ActivationName:
    if not isinstance(activation, list | tuple | np.ndarray):
        text = name_or_formula("activation", activation, ACTIVATIONS, ["h"])
        if text not in ACTIVATIONS:
            _formula_kind(text)
        return text
    coef = np.trim_zeros(parameter("activation", activation, (1,), "(degree + 1,)"), "b")
    if not 1 <= len(coef) - 1 <= MAX_SINGLE_DEGREE:
        raise ValueError(
            f"activation must be a Hermite series of degree 1 to {MAX_SINGLE_DEGREE}, "
            f"got degree {max(len(coef) - 1, 0)}"
        )
    return tuple(coef.tolist())


def activation_kind(activation: ActivationName) -> Activation:
    """Of a checked activation."""
    if not isinstance(activation, str):
        return Series.of(activation)
    return ACTIVATIONS[activation] if activation in ACTIVATIONS else _formula_kind(activation)


@lru_cache(maxsize=256)
def _formula_kind(text: str) -> Activation:
    value = simplified(parse(text, ("h",)))
    if not value.variables:
        raise FormulaError(f"activation must depend on h, got {text}")
    slope = _mended_at_zero(derivative(value, "h"))
    _check_finite(text, "value", value)
    is_flat = _check_finite(text, "slope", slope) == 0
    return kinds.activation_kind(value, slope, bool(is_flat.mean() > _LEAST_FLAT_SHARE))


def _mended_at_zero(slope: Expression) -> Expression:
    """A field is exactly 0 where W starts at 0, and in the units that pad a network."""
    left, own, right = values_of(slope, {"h": np.array([-_TINY, 0, _TINY])})
    if not np.isfinite(own):
        return apply("where", variable("h"), slope, ZERO)
    if np.isclose(left, right) and not np.isclose(left, own):  # smooth, but written with abs
        return apply("where", variable("h"), slope, number(left))
    return slope


def _check_finite(text: str, what: str, expression: Expression) -> Array:
    fields = np.append(0, _USUAL_FIELDS)
    values = values_of(expression, {"h": fields})
    if not np.isfinite(values).all():
        field = fields[np.argmin(np.isfinite(values))]
        raise FormulaError(
            f"activation {text} has no finite {what} at h = {field:.3g}; give it one with where, "
            "as in where(h > 0, sqrt(h), 0)"
        )
    return values


def values_and_slopes(
    activation: ActivationName, h: Array, dtype: Any = float
) -> tuple[Array, Array]:
    """σ(h) and σ′(h), by default in float64, for an array of any shape on either device."""
    backend = backend_of(h)
    values = backend.xp.array(h, dtype, order="C")
    slopes = backend.xp.empty_like(values)
    kind = activation_kind(activation)
    backend.elementwise.activate_all(values.reshape(-1), slopes.reshape(-1), kind)
    return values, slopes
