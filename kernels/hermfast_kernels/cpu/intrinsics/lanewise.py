"""The operations of formulas on whole vectors, for the steps of a user's rule."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from hermfast_kernels.cpu.intrinsics.pointers import Typed
from hermfast_kernels.cpu.intrinsics.simd import (
    VectorType,
    broadcast,
    half_lanes,
    lanes,
    load,
    short_loop,
    splat,
)
from hermfast_kernels.jit import inline
from hermfast_kernels.scalar import functions
from hermfast_kernels.types import Pointer, Vector


@intrinsic
def first_lanes(_: Any, vector: Any, count: Any) -> Typed:
    """The vector with zeros from lane ``count`` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = ir.VectorType(cgutils.int32_t, vector.count)(list(range(vector.count)))
        end = broadcast(builder, builder.trunc(args[1], cgutils.int32_t), vector.count)
        return builder.select(builder.icmp_signed("<", places, end), args[0], args[0].type(None))

    return vector(vector, types.int64), generate


def _on_vectors(function: Callable[..., Any], implementation: Callable[..., Any]) -> None:
    def choose(first: Any, *_: Any) -> Any:
        return implementation if isinstance(first, VectorType) else None

    overload(function, jit_options={"forceinline": True}, strict=False, target="cpu")(choose)


def _comparison(operator: str) -> Callable[[Vector, Vector], Vector]:
    @intrinsic
    def compare(_: Any, x: Any, y: Any) -> Typed:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            one, zero = (args[0].type([value] * x.count) for value in (1.0, 0.0))
            return builder.select(builder.fcmp_ordered(operator, *args), one, zero)

        return x(x, x), generate

    return lambda x, y: compare(x, y)


@intrinsic
def _where(_: Any, condition: Any, x: Any, y: Any) -> Typed:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_unordered("!=", args[0], args[0].type(None)), *args[1:])

    return x(x, x, x), generate


@intrinsic
def _on_stack(_: Any, vector: Any) -> Typed:
    """A pointer to a copy of its lanes, which the compiler removes wherever it can."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = cgutils.alloca_once(builder, args[0].type)
        builder.store(args[0], place)
        return builder.bitcast(place, context.get_value_type(signature.return_type))

    return types.CPointer(vector.dtype)(vector), generate


def _lane_by_lane(function: Callable[[Any], Any]) -> Callable[[Vector], Vector]:
    """As a loop, which the compiler turns back into vector instructions."""

    @inline
    def one_lane(i: int, values: Pointer) -> None:
        values[i] = function(values[i])

    def all_lanes(x: Vector) -> Vector:
        values = _on_stack(x)
        short_loop(half_lanes(values), one_lane, lanes(values), (values,))
        return load(values, 0)

    return all_lanes


def _constant(like: Vector, value: float) -> Vector:
    return splat(functions.constant(_on_stack(like)[0], value))


def _abs(x: Vector) -> Vector:
    negative = functions.constant(x, -1.0) * x
    return functions.where(functions.less(x, negative), negative, x)


_on_vectors(functions.constant, _constant)
_on_vectors(functions.less, _comparison("<"))
_on_vectors(functions.less_equal, _comparison("<="))
_on_vectors(functions.equal, _comparison("=="))
_on_vectors(functions.where, lambda condition, x, y: _where(condition, x, y))
_on_vectors(functions.abs, _abs)
for _function in (
    *(functions.exp, functions.expm1, functions.log, functions.log1p, functions.minus_one_to),
    *(functions.sin, functions.cos, functions.tanh, functions.erf),
    *(functions.sigmoid, functions.softplus),
):
    _on_vectors(_function, _lane_by_lane(_function))
