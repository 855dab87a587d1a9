"""One wide vector type, for the loops that must live in registers.

A vector is as wide as a *panel*: several machine registers, which LLVM splits for the target.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, overload, register_model

from hermfast_kernels.cpu.intrinsics.pointers import Typed
from hermfast_kernels.jit import inline
from hermfast_kernels.scalar import dither
from hermfast_kernels.types import Pointer


def _panel_bytes() -> int:
    """Wide enough that six rows of accumulators hide the multiply-add latency, and still fit."""
    features = config.CPU_FEATURES
    enabled = (codegen.get_host_cpu_features() if features is None else features).split(",")
    if "+avx512f" in enabled:
        return 128
    return 64 if "+avx" in enabled or "+neon" in enabled else 32


PANEL_BYTES = _panel_bytes()


def panel_width(dtype: Any) -> int:
    """The number of values of ``dtype`` in one vector."""
    return PANEL_BYTES // np.dtype(dtype).itemsize


class VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = PANEL_BYTES * 8 // dtype.bitwidth
        super().__init__(name=f"Vector({self.count} x {dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


@intrinsic
def lanes(_: Any, pointer: Any) -> Typed:
    """The panel width for the pointer's element type, as a compile-time constant."""
    count = VectorType(pointer.dtype).count
    return types.intp(pointer), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def half_lanes(_: Any, pointer: Any) -> Typed:
    """For ``wide_loop`` over a vector's lanes: LLVM refuses more if the body has wider numbers."""
    half = types.IntegerLiteral(VectorType(pointer.dtype).count // 2)
    return half(pointer), lambda context, *_: context.get_constant(types.intp, half.literal_value)


def _vector_address(context: Any, builder: Any, vector: VectorType, args: Any) -> Any:
    element = builder.gep(args[0], [args[1]])
    return builder.bitcast(element, context.get_value_type(vector).as_pointer())


@intrinsic
def load(_: Any, pointer: Any, offset: Any) -> Typed:
    """The vector that starts at ``pointer[offset]``, aligned or not."""
    vector = VectorType(pointer.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_vector_address(context, builder, vector, args), align=1)

    return vector(pointer, types.intp), generate


@intrinsic
def store(_: Any, pointer: Any, offset: Any, value: Any) -> Typed:
    """Write a vector from ``pointer[offset]`` on."""
    vector = VectorType(pointer.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _vector_address(context, builder, vector, args), align=1)
        return context.get_dummy_value()

    return types.none(pointer, types.intp, vector), generate


def shuffle(builder: Any, left: Any, right: Any, order: list[int]) -> Any:
    """Emit the vector of the lanes ``order`` of ``left`` followed by ``right``."""
    indices = ir.Constant(ir.VectorType(cgutils.int32_t, len(order)), order)
    return builder.shuffle_vector(left, right, indices)


def broadcast(builder: Any, value: Any, count: int) -> Any:
    """Emit a vector of ``count`` copies of ``value``."""
    empty = ir.Constant(ir.VectorType(value.type, count), ir.Undefined)
    first = builder.insert_element(empty, value, cgutils.int32_t(0))
    return shuffle(builder, first, empty, [0] * count)


@intrinsic
def splat(_: Any, value: Any) -> Typed:
    """A vector with ``value`` in every lane."""
    vector = VectorType(value)
    return vector(value), lambda _, builder, __, args: broadcast(builder, args[0], vector.count)


@intrinsic
def bit_count(_: Any, word: Any) -> Typed:
    """The number of set bits in an integer."""
    return word(word), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def any_nan(_: Any, vector: Any) -> Typed:
    """Whether any lane is NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.fcmp_unordered("uno", args[0], args[0])
        bits = builder.bitcast(flags, ir.IntType(vector.count))
        return cgutils.is_not_null(builder, bits)

    return types.boolean(vector), generate


@intrinsic
def nonzero_lanes(_: Any, vector: Any) -> Typed:
    """An integer whose bit i is set if lane i is not zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.fcmp_unordered("!=", args[0], args[0].type(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.count)), ir.IntType(64))

    return types.int64(vector), generate


@intrinsic
def all_below(_: Any, vector: Any, limit: Any) -> Typed:
    """Whether every lane is less than its limit, and so not NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.fcmp_unordered(">=", *args)
        return cgutils.is_null(builder, builder.bitcast(flags, ir.IntType(vector.count)))

    return types.boolean(vector, vector), generate


@intrinsic
def at_least(_: Any, vector: Any, floor: Any) -> Typed:
    """The larger of the two in each lane. NaN in ``vector`` stays."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args), args[1], args[0])

    return vector(vector, vector), generate


@intrinsic
def where_positive(_: Any, test: Any, vector: Any) -> Typed:
    """``vector`` in the lanes where ``test`` is above zero, and zero in the others."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = ir.Constant(args[0].type, None)
        return builder.select(builder.fcmp_ordered(">", args[0], zero), args[1], zero)

    return vector(vector, vector), generate


@intrinsic
def root(_: Any, vector: Any) -> Typed:
    """The square root of each lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.sqrt.v{vector.count}f{vector.dtype.bitwidth}"
        kind = ir.FunctionType(args[0].type, [args[0].type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return vector(vector), generate


@intrinsic
def lane_sum(_: Any, vector: Any) -> Typed:
    """The sum of the lanes, added in halves."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total, count = args[0], vector.count
        while count > 1:
            count //= 2
            halves = (list(range(i, i + count)) for i in (0, count))
            total = builder.fadd(*(shuffle(builder, total, total, half) for half in halves))
        return builder.extract_element(total, cgutils.int32_t(0))

    return vector.dtype(vector), generate


@intrinsic
def load_doubles(_: Any, pointer: Any, offset: Any) -> Typed:
    """A vector of float64 from as many float32 or float64."""
    vector = VectorType(types.float64)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = ir.VectorType(context.get_value_type(pointer.dtype), vector.count)
        place = builder.bitcast(builder.gep(args[0], [args[1]]), stored.as_pointer())
        return builder.fpext(builder.load(place, align=1), context.get_value_type(vector))

    return vector(pointer, types.intp), generate


@intrinsic(prefer_literal=True)
def wide_loop(typing: Any, width: Any, body: Any, count: Any, arguments: Any) -> Typed | None:
    """``for i in range(count): body(i, *arguments)``, vectorised ``width`` iterations at a time.

    Left alone, LLVM takes one register's worth, and a long chain of dependent operations then
    waits on its own latency. Several registers' worth run side by side.
    """
    return _loop(typing, width, body, count, arguments)


@intrinsic(prefer_literal=True)
def short_loop(typing: Any, width: Any, body: Any, count: Any, arguments: Any) -> Typed | None:
    """``wide_loop`` for a constant count, with which it would be unrolled and not vectorised."""
    return _loop(typing, width, body, count, arguments, "llvm.loop.unroll.disable")


def _loop(
    typing: Any, width: Any, body: Any, count: Any, arguments: Any, *flags: str
) -> Typed | None:
    if not isinstance(width, types.IntegerLiteral):
        return None
    call = body.get_call_type(typing, (types.intp, *arguments), {})

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rest = cgutils.unpack_tuple(builder, args[3])
        with cgutils.for_range(builder, args[2]) as loop:
            context.get_function(body, call)(builder, [loop.index, *rest])
            latch = builder.block
        module = builder.module
        settings = {"vectorize.width": width.literal_value, "interleave.count": 1}
        hints = [
            module.add_metadata([f"llvm.loop.{name}", cgutils.int32_t(value)])
            for name, value in settings.items()
        ]
        hints += [module.add_metadata([flag]) for flag in flags]
        node = ir.MDValue(module, hints, str(len(module.metadata)))
        node.operands = (node, *hints)  # a loop's metadata starts with itself
        latch.terminator.set_metadata("llvm.loop", node)
        return context.get_dummy_value()

    return types.none(width, body, types.intp, arguments), generate


@infer_global(operator.add)
@infer_global(operator.sub)
@infer_global(operator.mul)
@infer_global(operator.truediv)
class _Arithmetic(AbstractTemplate):
    """A number of the same precision may stand for a vector, so that scalar formulas apply."""

    def generic(self, args: Any, keywords: Any) -> Any:
        vectors = [kind for kind in args if isinstance(kind, VectorType)]
        if len(args) == 2 and vectors and set(args) <= {vectors[0], vectors[0].dtype}:
            return vectors[0](*args)
        return None


def _lower(function: Callable[..., Any], instruction: str) -> None:
    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Float)
    @lower_builtin(function, types.Float, VectorType)
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count = signature.return_type.count
        operands = [
            value if isinstance(kind, VectorType) else broadcast(builder, value, count)
            for kind, value in zip(signature.args, args, strict=True)
        ]
        return getattr(builder, instruction)(*operands, flags=("contract",))


_lower(operator.add, "fadd")
_lower(operator.sub, "fsub")
_lower(operator.mul, "fmul")
_lower(operator.truediv, "fdiv")


@overload(math.sqrt, jit_options={"forceinline": True}, strict=False)
def _sqrt(vector: Any) -> Any:
    return (lambda vector: root(vector)) if isinstance(vector, VectorType) else None


@intrinsic
def _powers_after(_: Any, vector: Any, offset: Any) -> Typed:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = ir.VectorType(cgutils.int32_t, PANEL_BYTES // 4)
        bits = builder.add(
            builder.bitcast(args[0], words), broadcast(builder, args[1], words.count)
        )
        kept = builder.and_(bits, words([dither.SIGN_AND_EXPONENT] * words.count))
        return builder.bitcast(kept, args[0].type)

    return vector(vector, types.int32), generate


@overload(dither.power_after, jit_options={"forceinline": True}, strict=False, target="cpu")
def _power_after(vector: Any, offset: Any) -> Any:
    if not isinstance(vector, VectorType):
        return None
    return lambda vector, offset: _powers_after(vector, offset)


@inline
def copy(target: Pointer, source: Pointer, count: int) -> None:
    """Copy ``count`` values, touching nothing beyond them."""
    whole = count - count % lanes(source)
    for i in range(0, whole, lanes(source)):
        store(target, i, load(source, i))
    for i in range(whole, count):
        target[i] = source[i]
