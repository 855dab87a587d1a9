"""Raw pointers, which cost no bounds checks, reference counts or allocation."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Typed = tuple[Any, Callable[..., Any]]  # an intrinsic's signature and code generator

_ALIGNMENT = 128  # the widest vector of any target


@intrinsic
def address(_: Any, array: Any) -> Typed:
    """A pointer to the first element. It does not keep the array alive: see ``keep_alive``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def keep_alive(_: Any, arrays: Any) -> Typed:
    """Count as a use, since Numba frees a local array after its last one."""
    return types.none(arrays), lambda context, *_: context.get_dummy_value()


@intrinsic
def shifted(_: Any, pointer: Any, offset: Any) -> Typed:
    """``pointer + offset``, in elements."""
    return pointer(pointer, types.intp), lambda _, builder, __, args: builder.gep(args[0], args[1:])


@intrinsic(prefer_literal=True)
def on_stack(_: Any, like: Any, count: Any) -> Typed | None:
    """Space for a constant ``count`` of what ``like`` points to, until the caller returns."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_data_type(like.dtype)
        with builder.goto_entry_block():
            buffer = builder.alloca(ir.ArrayType(element, count.literal_value))
        buffer.align = _ALIGNMENT
        return builder.bitcast(buffer, element.as_pointer())

    return like(like, count), generate


@intrinsic
def prefetch(_: Any, pointer: Any) -> Typed:
    """Start fetching the cache line, in order to write it. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        write, every_level, data = (cgutils.int32_t(n) for n in (1, 3, 1))
        place = builder.bitcast(args[0], cgutils.voidptr_t)
        builder.call(function, [place, write, every_level, data])
        return context.get_dummy_value()

    return types.none(pointer), generate


@intrinsic
def is_null(_: Any, pointer: Any) -> Typed:
    return types.boolean(pointer), lambda _, builder, __, args: cgutils.is_null(builder, args[0])


@intrinsic
def pointer_to(_: Any, pointer: Any, element: Any) -> Typed:
    """The same address, as a pointer to another NumPy scalar type."""
    result = types.CPointer(element.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(pointer, element), generate


def by_reference(value: Any) -> Any:
    """A function by which compiled code gets this tuple, with its arrays where they lie.

    Numba would freeze a captured array into a read-only copy. The caller must keep them alive.
    """

    def build(context: Any, builder: Any, kind: Any, item: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            parts = [build(context, builder, *pair) for pair in zip(kind, item, strict=True)]
            return context.make_tuple(builder, kind, parts)
        if not isinstance(kind, types.Array):
            return context.get_constant(kind, item)
        array = context.make_array(kind)(context, builder)
        shape, strides = (
            [context.get_constant(types.intp, n) for n in sizes]
            for sizes in (item.shape, item.strides)
        )
        data = context.get_constant(types.uintp, item.ctypes.data).inttoptr(array.data.type)
        size = context.get_constant(types.intp, item.itemsize)
        context.populate_array(
            array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None
        )
        return array._getvalue()

    @intrinsic
    def get(_: Any) -> Typed:
        kind = numba.typeof(value)
        return kind(), lambda context, builder, *_: build(context, builder, kind, value)

    return get
