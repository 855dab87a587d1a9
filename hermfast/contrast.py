"""Contrasts: the functions G whose average along a direction a learner drives to an extreme."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

import numba
import numpy as np
from numpy.polynomial.hermite_e import hermeder, hermeval
from numpy.typing import ArrayLike

from hermfast import hermite
from hermfast._core.backends import Backend
from hermfast._core.checks import one_of, parameter
from hermfast._core.series import trimmed
from hermfast_kernels.scalar import contrasts, sphere
from hermfast_kernels.types import Array

Function: TypeAlias = Callable[[float], float]

_MAX_DEGREE = 64
_KINDS = {
    "logcosh": contrasts.LOGCOSH,
    "gauss": contrasts.GAUSS,
    "relu": contrasts.RELU,
    "erf": contrasts.ERF,
    "tanh": contrasts.TANH,
}

_STEP = 2.0**-10  # of the five-point differences, whose error is then about 1e-12


class Contrast:
    """Your own contrast G, from functions of one float that Numba can compile; for the CPU.

    ``value`` is G(s), ``slope`` is G′(s) and ``curvature`` is G″(s), at s = w·x. A derivative that
    you leave out is taken by finite differences, which is slower. One that you give is checked
    against them.

    >>> import math
    >>> cosine = Contrast(lambda s: math.cos(s), slope=lambda s: -math.sin(s))
    """

    def __init__(
        self, value: Function, slope: Function | None = None, curvature: Function | None = None
    ) -> None:
        self._value = _compiled("value", value)
        self._slope = _derivative("slope", slope, self._value)
        self._curvature = _derivative("curvature", curvature, self._slope)
        # As compiled, since a lambda cannot be pickled.
        pairs = (value, self._value), (slope, self._slope), (curvature, self._curvature)
        self._written = [compiled for given, compiled in pairs if given is not None]
        self._callbacks: dict[np.dtype, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_callbacks": {}}

    def _address(self, dtype: np.dtype) -> int:
        if dtype not in self._callbacks:
            slope = self._slope
            curvature = self._curvature
            pointer = numba.types.CPointer(numba.from_dtype(dtype))

            def both(values: Any, curvatures: Any, count: int) -> None:
                for i in range(count):
                    s = float(values[i])
                    values[i] = slope(s)
                    curvatures[i] = curvature(s)

            signature = numba.void(pointer, pointer, numba.intp)
            self._callbacks.setdefault(dtype, numba.cfunc(signature, error_model="numpy")(both))
        return int(self._callbacks[dtype].address)


ContrastLike: TypeAlias = str | ArrayLike | Contrast | Function


def _compiled(name: str, function: Any) -> Any:
    if not callable(function):
        raise TypeError(f"{name} must be a function of one number, got {function!r}")
    plain = getattr(function, "py_func", function)
    if not hasattr(plain, "__code__"):  # such as np.cos
        plain = lambda s: function(s)  # noqa: E731
    try:
        return numba.njit("float64(float64)", error_model="numpy")(plain)
    except (numba.core.errors.NumbaError, TypeError) as error:
        raise TypeError(
            f"the contrast's {name} must be a function of one float that Numba can compile"
        ) from error


def _derivative(name: str, given: Any, function: Any) -> Any:
    def difference(s: float) -> float:
        near = function(s + _STEP) - function(s - _STEP)
        far = function(s + 2 * _STEP) - function(s - 2 * _STEP)
        return (8 * near - far) / (12 * _STEP)

    if given is None:
        return _compiled(name, difference)
    compiled = _compiled(name, given)
    points = np.linspace(-2.93, 3.11, 23)
    claimed, expected = (np.array(list(map(f, points))) for f in (compiled, difference))
    wrong = ~(np.abs(claimed - expected) <= 1e-5 * np.abs(expected).max() + 1e-9)
    if wrong.sum() > 2:  # a point or two may sit on a kink
        i = int(wrong.argmax())
        raise ValueError(
            f"{name} must be the derivative of the function before it, but gives "
            f"{claimed[i]:g} at {points[i]:g}, where differences give {expected[i]:g}"
        )
    return compiled


class Objective:
    """A checked ``contrast`` argument: ``sign`` times a function that kernels know."""

    def __init__(self, contrast: Any, alpha: float = 1) -> None:
        self.sign = 1
        self.kind = contrasts.SERIES
        self._alpha = alpha
        self._series = np.zeros(1)
        self.described: Any = contrast
        if callable(contrast) or isinstance(contrast, Contrast):
            self._given = contrast if isinstance(contrast, Contrast) else Contrast(contrast)
            self.kind = contrasts.COMPILED
            value = self._given._value
            self.described = f"a function with G(0.3) = {value(0.3):.6g}, G(2) = {value(2.0):.6g}"
        elif not isinstance(contrast, str):
            self._series = parameter("contrast", contrast, (1,), "(degree + 1,)")
            self.described = self._series.tolist()
        else:
            self.sign = -1 if contrast.startswith("-") else 1
            name = contrast.removeprefix("-")
            if match := re.fullmatch(r"he([1-9]\d?)", name):
                self._series = np.eye(int(match[1]) + 1)[-1]
            elif one_of("contrast", name, ["he4", "s4", *_KINDS]) == "s4":
                self._series = np.array([3.0, 0, 6, 0, 1])
            else:
                self.kind = _KINDS[name]
        self._series = trimmed(self._series)
        if self.kind == contrasts.SERIES and not 1 <= len(self._series) - 1 <= _MAX_DEGREE:
            degree = len(self._series) - 1
            raise ValueError(f"contrast must have degree 1 to {_MAX_DEGREE}, got {degree}")

    @property
    def degree(self) -> int | None:
        """None unless it is a polynomial."""
        return len(self._series) - 1 if self.kind == contrasts.SERIES else None

    @property
    def users_functions(self) -> list[Function]:
        return self._given._written if self.kind == contrasts.COMPILED else []

    def value(self, s: Array) -> Array:
        return self.sign * self._functions[0](s)

    def slope(self, s: Array) -> Array:
        return self.sign * self._functions[1](s)

    def moments(self, degree: int) -> Array:
        """G_k = E[G(z) He_k(z)] for k from 0 to ``degree``."""
        from scipy.special import factorial

        if self.degree is None:
            coef = hermite.expand(self.value, degree)
        else:
            coef = self.sign * np.append(self._series, np.zeros(degree))[: degree + 1]
        return coef * factorial(np.arange(degree + 1))

    def for_kernels(self, backend: Backend, dtype: np.dtype) -> sphere.PackedContrast:
        """Without ``sign``."""
        if self.kind == contrasts.COMPILED and not backend.runs_user_functions:
            raise TypeError(
                "a contrast that is your own function runs only on the CPU; on the GPU, pass its "
                "Hermite series, from hermfast.hermite.expand"
            )
        coef = np.array([[self._alpha], [0]])
        if self.degree is not None:
            slope = hermeder(self._series)
            coef = np.array([slope, np.append(hermeder(slope), 0)[: len(slope)]])
        address = self._given._address(dtype) if self.kind == contrasts.COMPILED else 0
        return sphere.PackedContrast(self.kind, backend.kernel_input(coef, dtype), address)

    @cached_property
    def _functions(self) -> tuple[Any, Any]:
        from scipy.special import erf

        series = self._series
        alpha = self._alpha
        if self.kind == contrasts.COMPILED:
            return np.vectorize(self._given._value), np.vectorize(self._given._slope)
        return {
            contrasts.SERIES: (
                lambda s: hermeval(s, series),
                lambda s: hermeval(s, hermeder(series)),
            ),
            contrasts.LOGCOSH: (
                lambda s: (np.logaddexp(alpha * s, -alpha * s) - np.log(2)) / alpha,
                lambda s: np.tanh(alpha * s),
            ),
            contrasts.GAUSS: (lambda s: -np.exp(-s * s / 2), lambda s: s * np.exp(-s * s / 2)),
            contrasts.RELU: (lambda s: np.maximum(s, 0), lambda s: 1.0 * (s > 0)),
            contrasts.ERF: (erf, lambda s: 2 / np.sqrt(np.pi) * np.exp(-s * s)),
            contrasts.TANH: (np.tanh, lambda s: 1 - np.tanh(s) ** 2),
        }[self.kind]
