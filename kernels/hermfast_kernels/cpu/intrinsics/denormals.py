"""Treat denormal numbers as zero inside a kernel: many x86 cores slow down sharply on them."""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hermfast_kernels.cpu.intrinsics.pointers import Typed

_X86 = platform.machine().lower() in ("x86_64", "amd64")
_FLUSH_RESULTS_AND_INPUTS = 0x8040


def _call(builder: Any, name: str, slot: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.sse.{name}")
    builder.call(function, [builder.bitcast(slot, cgutils.voidptr_t)])


def _set_mode(builder: Any, mode: Any) -> None:
    _call(builder, "ldmxcsr", cgutils.alloca_once_value(builder, mode))


@intrinsic
def flush_denormals(_: Any) -> Typed:
    """Start flushing on this thread, and return the mode to give to ``restore_denormals``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        slot = cgutils.alloca_once_value(builder, cgutils.int32_t(0))
        if _X86:
            _call(builder, "stmxcsr", slot)
            flags = cgutils.int32_t(_FLUSH_RESULTS_AND_INPUTS)
            _set_mode(builder, builder.or_(builder.load(slot), flags))
        return builder.load(slot)

    return types.int32(), generate


@intrinsic
def restore_denormals(_: Any, mode: Any) -> Typed:
    """Give the caller its floating-point mode back."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if _X86:
            _set_mode(builder, args[0])
        return context.get_dummy_value()

    return types.none(types.int32), generate
