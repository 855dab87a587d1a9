"""The functions inside a source: activations, formulas, Hermite series, and the user's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.backends import backend_of
from hermfast._core.checks import DOUBLE, parameter, real_data, suggestion
from hermfast._core.series import trimmed, working_dtype
from hermfast.formulas import FormulaError, checked_formula, evaluate, is_name
from hermfast.formulas.activations import checked_activation, values_and_slopes
from hermfast.formulas.links import highest_index, index_names, traced_link
from hermfast.io.identity import alike
from hermfast.io.registry import RegisteredName, UnknownFunctionError, users_functions
from hermfast_kernels.scalar.activations import ACTIVATIONS
from hermfast_kernels.types import Array

FunctionLike: TypeAlias = str | Callable[[Any], Any] | ArrayLike
_Source = TypeVar("_Source")

_PROBE_ROWS = 64


def _sign(h: Array) -> Array:
    """Never 0, so that inputs are ±1."""
    signs = (h >= 0).astype(h.dtype)
    signs *= 2
    signs -= 1
    return signs


_NOT_FOR_NETWORKS: Mapping[str, Callable[[Array], Array]] = {"sign": _sign, "abs": np.abs}
NAMED = (*ACTIVATIONS, *_NOT_FOR_NETWORKS)


@dataclass(frozen=True, eq=False)
class Named:
    """One of ``NAMED``, or a formula in h, value by value."""

    given: str

    def __call__(self, h: Array) -> Array:
        if self.given in _NOT_FOR_NETWORKS:
            return _NOT_FOR_NETWORKS[self.given](h)
        return values_and_slopes(self.given, h, h.dtype)[0]


@dataclass(frozen=True, eq=False)
class SeriesFunction:
    """Σ_k given[k] He_k, value by value."""

    given: Array

    def __call__(self, h: Array) -> Array:
        backend = backend_of(h)
        coef = trimmed(self.given)
        points = backend.kernel_input(h, working_dtype(h.dtype, len(coef) - 1)).reshape(-1)
        values = backend.empty(points.shape, points.dtype)
        backend.hermite.evaluate(values, points, backend.kernel_input(coef, DOUBLE))
        return values.reshape(h.shape).astype(h.dtype, copy=False)


@dataclass(frozen=True, eq=False)
class Own:
    """A function of the user's, from (rows, columns) to the same or, if it ``reduces``, (rows,)."""

    given: str | Callable[[Any], Any]  # its name, if it is registered
    function: Callable[[Any], Any]
    argument: str
    reduces: bool
    outputs: int | None = None  # if it reduces each row to a vector

    def __call__(self, h: Array) -> Array:
        values = real_data(f"the result of {self.argument}", self.function(h))
        if self.reduces and values.shape == (len(h), 1):
            values = values[:, 0]
        shape = h.shape
        if self.reduces:
            shape = (len(h),) if self.outputs is None else (len(h), self.outputs)
        if values.shape != shape:
            raise ValueError(
                f"{self.argument} must turn an array of shape {h.shape} into one of shape "
                f"{shape}, got shape {values.shape}"
            )
        return values.astype(h.dtype, order="C")


class LinkFormula(Own):
    """A formula in z1, z2, …, whose text is ``given``."""

    @classmethod
    def of(cls, text: str) -> "LinkFormula":
        return cls(text, partial(_of_indices, text), "link", reduces=True)


def _of_indices(text: str, z: Array) -> Array:
    names = index_names(max(highest_index(text), 1))
    return evaluate(text, **{name: z[:, k] for k, name in enumerate(names)})


def checked_function(argument: str, given: Any, *, reduces: bool) -> Named | SeriesFunction | Own:
    """From a name, ours or registered, a formula in h, Hermite coefficients, or a function."""
    registered = users_functions()
    if callable(given):
        name = getattr(given, "__name__", "")
        return Own(
            RegisteredName.of(name) if registered.get(name) is given else given,
            given,
            argument,
            reduces,
        )
    if not isinstance(given, str):
        return SeriesFunction(parameter(argument, given, (1,), "(degree + 1,)"))
    if given in registered:
        return Own(RegisteredName.of(given), registered[given], argument, reduces)
    if given in NAMED:
        return Named(given)
    if is_name(given, ["h"]):
        raise UnknownFunctionError(
            f"unknown {argument} {given!r}; {suggestion(given, [*NAMED, *registered])}. For one of "
            "your own, write a formula, or first import the module that marks it with "
            "@hermfast.register"
        )
    return Named(str(checked_activation(checked_formula(argument, given, ["h"]))))


def with_outputs(link: Own, rank: int) -> Own:
    """The link, with the length of its results if they are vectors."""
    with np.errstate(all="ignore"):
        shape = real_data("the result of link", link.function(_probe_rows(rank)[1:])).shape
    # With one row fewer than the probe, which then refuses a result of shape (rows, rows).
    return replace(link, outputs=shape[1]) if len(shape) == 2 and shape[1] > 1 else link


def probe_of(function: Any, columns: int) -> Array | None:
    """A user's function at fixed points, by which files and checkpoints tell it from others."""
    if type(function) is not Own:
        return None
    return _probed(function, columns)


def _probe_rows(columns: int) -> Array:
    # NumPy promises never to change this stream.
    normals = np.random.RandomState(0).standard_normal((_PROBE_ROWS, columns))
    return normals * np.geomspace(0.25, 4, _PROBE_ROWS)[:, None]


def _probed(function: Callable[[Array], Array], columns: int) -> Array:
    with np.errstate(all="ignore"):
        values = function(_probe_rows(columns)).reshape(-1)
    return np.arcsinh(values)  # so that one large value hides no change in the others


def as_formula(function: Any, columns: int) -> dict[str, Any]:
    """The fields by which a file holds a function that has no name, if it is a formula."""
    if not isinstance(function, Own) or isinstance(function.given, str) or function.outputs:
        return {}
    try:
        if function.reduces:
            traced: Named | Own = LinkFormula.of(traced_link(function.function, columns))
        else:
            traced = Named(str(checked_activation(function.function)))
    except FormulaError:
        return {}
    # It may have looked at more than one row, or at the type of its argument.
    is_same = alike(_probed(function, columns), _probed(traced, columns))
    return {function.argument: traced.given, "probe": None} if is_same else {}


def same_function(source: _Source, argument: str, saved_probe: Array | None) -> _Source:
    """The source that a file describes, unless its function has changed since."""
    if saved_probe is not None and not alike(saved_probe, vars(source)["_probe"]):
        raise UnknownFunctionError(
            f"the registered {argument} {getattr(source, argument)!r} gives other values than when "
            "it was saved; register the version that saved it"
        )
    return source
