"""Integers through which threads signal to each other, inside a kernel."""

import os
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hermfast_kernels.cpu.intrinsics.pointers import Typed

_YIELD = "SwitchToThread" if os.name == "nt" else "sched_yield"


@intrinsic
def acquire(_: Any, pointer: Any) -> Typed:
    """Read an int64. All that came before the ``release`` of that value is then visible too."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(args[0], "acquire", 8)

    return types.int64(pointer), generate


@intrinsic
def release(_: Any, pointer: Any, value: Any) -> Typed:
    """Write an int64, after all earlier writes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store_atomic(args[1], args[0], "release", 8)
        return context.get_dummy_value()

    return types.none(pointer, types.int64), generate


@intrinsic
def replace(_: Any, pointer: Any, old: Any, new: Any) -> Typed:
    """Write ``new`` if the int64 is ``old``. Of threads that try at once, one gets True."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(*args, "seq_cst"), 1)

    return types.boolean(pointer, types.int64, types.int64), generate


@intrinsic
def yield_thread(_: Any) -> Typed:
    """Offer this core to another thread."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(cgutils.int32_t, [])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, _YIELD), [])

    return types.int32(), generate
