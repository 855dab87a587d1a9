"""Probabilists' Hermite polynomials: He_0 = 1, He_1 = x, He_{k+1} = x He_k − k He_{k−1}.

Coefficients follow ``numpy.polynomial.hermite_e``: unnormalised, lowest degree first.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermfast import formulas
from hermfast._core.backends import Backend, choose_backend
from hermfast._core.checks import flag, integer, number, parameter, real_array, real_data
from hermfast._core.gpu import waits_for_foreign
from hermfast._core.limits import MAX_DEGREE, MAX_POINTS, check_memory
from hermfast._core.quadrature import gaussian_average
from hermfast._core.samples import precision_of
from hermfast._core.series import trimmed, working_dtype
from hermfast._core.tiles import tile_rows
from hermfast.formulas.activations import values_and_slopes
from hermfast.formulas.links import highest_index
from hermfast_kernels.scalar.activations import ACTIVATIONS
from hermfast_kernels.types import Array

__all__ = ["evaluate", "expand", "quadrature", "vander"]

_DOUBLE = np.dtype(np.float64)


@waits_for_foreign
def evaluate(x: ArrayLike, coef: ArrayLike, *, device: str | None = None) -> Any:
    """Σ_k coef[k] He_k(x), as ``hermeval``, with a signed infinity where it overflows.

    x has any shape; float32 stays float32 and all else becomes float64. coef is (degree + 1,),
    or (degree + 1, ...) for several series, whose axes then come first in the result.
    ``device="cuda"`` or an argument on the GPU gives a CuPy array.

    >>> evaluate([0.0, 1.0, 2.0], [0, 0, 1])
    array([-1.,  0.,  3.])
    """
    points, dtype = _points(x)
    table = parameter("coef", coef, tuple(range(1, 33)), "(degree + 1, ...)")
    backend = choose_backend(device, points, coef)
    out = backend.empty((table[0].size, points.size), dtype)
    for i, series in enumerate(table.reshape(len(table), -1).T):
        _evaluate_series(backend, out[i], points.reshape(-1), trimmed(series))
    return out.reshape(table.shape[1:] + points.shape)[()]


def _evaluate_series(backend: Backend, out: Array, points: Array, series: Array) -> None:
    dtype = working_dtype(out.dtype, len(series) - 1)
    coef = backend.kernel_input(series, _DOUBLE)

    def fill(span: slice) -> None:
        tile = backend.kernel_input(points[span], dtype)
        values = out[span] if dtype == out.dtype else backend.empty(tile.shape, dtype)
        backend.hermite.evaluate(values, tile, coef)
        if dtype != out.dtype:
            with np.errstate(over="ignore"):
                out[span] = values

    backend.for_each_tile(fill, len(out), tile_rows(1, 16 * len(coef)))


@waits_for_foreign
def vander(
    x: ArrayLike, degree: int, *, normalized: bool = False, device: str | None = None
) -> Array:
    """He_0(x) … He_degree(x) along a new last axis, as ``hermevander``.

    With ``normalized``, the orthonormal He_k / √k!, which stays in range at high degree.
    The dtype and the device are chosen as in ``evaluate``.

    >>> vander([2.0], 3)
    array([[1., 2., 3., 2.]])
    """
    points, dtype = _points(x)
    degree = integer("degree", degree, 0, MAX_POINTS)
    check_memory(f"degree {degree:,}", (degree + 1) * (32 + points.size * dtype.itemsize))
    k = np.arange(degree + 1.0)
    normalized = flag("normalized", normalized)
    gain, drop = (1 / np.sqrt(k + 1), np.sqrt(k / (k + 1))) if normalized else (np.ones_like(k), k)
    backend = choose_backend(device, points)
    gain = backend.kernel_input(gain, _DOUBLE)
    drop = backend.kernel_input(drop, _DOUBLE)
    flat = points.reshape(-1)
    out = backend.empty((points.size, len(k)), dtype)

    def fill(span: slice) -> None:
        backend.hermite.vander(out[span], backend.kernel_input(flat[span], dtype), gain, drop)

    backend.for_each_tile(fill, len(out), tile_rows(len(k)))
    return out.reshape(*(points.shape or (1,)), len(k))


def quadrature(nodes: int) -> tuple[Array, Array]:
    """Gauss nodes z and weights w, each (nodes,), with Σ w f(z) ≈ E f(z) for z ~ N(0, 1).

    Exact for polynomials of degree below 2 · nodes, and finite for any number of nodes.

    >>> z, w = quadrature(3)
    >>> round(float(w @ z**4), 12)
    3.0
    """
    from scipy.special import roots_hermitenorm

    z, weights = roots_hermitenorm(integer("nodes", nodes, 1, MAX_POINTS))
    return z, weights / weights.sum()


def expand(
    activation: str | Callable[[Any], Any],
    degree: int,
    *,
    mean: float = 0,
    std: float = 1,
    normalized: bool = False,
) -> Array:
    """Coefficients, (degree + 1,), of σ(s) ≈ Σ_k c_k He_k((s − mean) / std).

    c_k = E[σ(mean + std z) He_k(z)] / k!. With ``normalized`` they belong to He_k / √k! instead.
    ``activation`` is a function or a formula in h or in z1, kinks and jumps allowed; or "sign",
    "abs" or the name of a ``TwoLayerNet``'s activation.
    A bump narrower than std / 100 can be missed.

    >>> expand("relu", 3).round(4)
    array([0.3989, 0.5   , 0.1995, 0.    ])
    """
    from scipy.special import gammaln

    degree = integer("degree", degree, 0, MAX_DEGREE)
    mean = number("mean", mean)
    std = number("std", std)
    if std <= 0:
        raise ValueError(f"std must be positive, got {std}")

    def terms(z: Array) -> Array:
        return activation_values(activation, mean + std * z)[:, None] * vander(
            z, degree, normalized=True
        )

    coef = gaussian_average(terms)
    if flag("normalized", normalized):
        return coef
    return coef * np.exp(-gammaln(np.arange(degree + 1) + 1) / 2)


def _points(x: ArrayLike) -> tuple[Array, np.dtype]:
    points = real_data("x", x)
    return points, precision_of(points)


def _named_activation(name: str) -> Callable[[Array], Array]:
    others: dict[str, Callable[[Array], Array]] = {"sign": np.sign, "abs": np.abs}
    variable = "z1" if highest_index(str(name)) else "h"  # so that a teacher's link will do
    text = formulas.name_or_formula("activation", name, [*ACTIVATIONS, *others], [variable])
    if text in ACTIVATIONS:
        return lambda s: values_and_slopes(text, s)[0]
    return others.get(text, lambda s: formulas.evaluate(text, **{variable: s}))


def activation_values(activation: str | Callable[[Any], Any], s: Array) -> Array:
    """An activation, as ``expand`` takes it, at a vector of points."""
    function: Any = activation if callable(activation) else _named_activation(activation)
    with np.errstate(all="ignore"):
        try:
            raw = function(s.copy())
        except (TypeError, ValueError):  # written for one number at a time
            raw = [function(point) for point in s.tolist()]
    values = real_array("the activation's result", raw)
    if values.shape not in (s.shape, ()):
        raise ValueError(f"activation must keep its input's shape {s.shape}, got {values.shape}")
    values = np.broadcast_to(values, s.shape)
    if not np.isfinite(values).all():
        bad = np.argmin(np.isfinite(values))
        raise ValueError(f"activation must be finite, got {values[bad]} at {s[bad]:g}")
    return values
