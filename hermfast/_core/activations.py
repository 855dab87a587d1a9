"""From the ``activation`` argument of a network to the kernels' definition of it."""

from typing import Any, TypeAlias

import numpy as np

from hermfast._core.backends import backend_of
from hermfast._core.checks import one_of, parameter
from hermfast._core.series import MAX_SINGLE_DEGREE
from hermfast_kernels.scalar.activations import ACTIVATIONS, Activation, Series
from hermfast_kernels.types import Array

ActivationName: TypeAlias = str | tuple[float, ...]  # or else its Hermite coefficients


def checked_activation(activation: Any) -> ActivationName:
    if not isinstance(activation, list | tuple | np.ndarray):
        return one_of("activation", activation, ACTIVATIONS)
    coef = np.trim_zeros(parameter("activation", activation, (1,), "(degree + 1,)"), "b")
    if not 1 <= len(coef) - 1 <= MAX_SINGLE_DEGREE:
        raise ValueError(
            f"activation must be a Hermite series of degree 1 to {MAX_SINGLE_DEGREE}, "
            f"got degree {max(len(coef) - 1, 0)}"
        )
    return tuple(coef.tolist())


def activation_kind(activation: Any) -> Activation:
    checked = checked_activation(activation)
    return ACTIVATIONS[checked] if isinstance(checked, str) else Series.of(checked)


def values_and_slopes(activation: Any, h: Array, dtype: Any = float) -> tuple[Array, Array]:
    """σ(h) and σ′(h), by default in float64, for an array of any shape on either device."""
    backend = backend_of(h)
    values = backend.xp.array(h, dtype, order="C")
    slopes = backend.xp.empty_like(values)
    kind = activation_kind(activation)
    backend.elementwise.activate_all(values.reshape(-1), slopes.reshape(-1), kind)
    return values, slopes
