"""Compiling and launching kernels. The only module that imports numba-cuda or CuPy.

Kernels take raw pointers, so their signatures are fixed and can be compiled without a GPU. Each
is right for any number of blocks and threads, since all loops stride over them.
"""

import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numba import cuda
from numba.cuda import types
from numba.cuda.core import config

from hermfast_kernels.notice import announce_compiling
from hermfast_kernels.types import Array

SIMULATED = bool(config.ENABLE_CUDASIM)
xp: Any
if SIMULATED:
    from hermfast_kernels.cuda import simulated

    xp = simulated.ArrayModule()
else:
    import cupy

    xp = cupy

THREADS = 256
MAX_BLOCKS = 2048  # enough to fill any current GPU

# A kernel's annotations are its signature. Real is the precision that it is compiled for.
Int: TypeAlias = Any
Reals: TypeAlias = Any
Doubles: TypeAlias = Any
Ints: TypeAlias = Any
Words: TypeAlias = Any
Flags: TypeAlias = Any
_POINTEES = {"Doubles": "float64", "Ints": "int64", "Words": "uint32", "Flags": "bool"}

Function = TypeVar("Function", bound=Callable[..., Any])

_lock = threading.Lock()


def device(function: Function) -> Function:
    """Mark a helper that kernels inline."""
    options = {} if SIMULATED else {"forceinline": True}
    return cast(Function, cuda.jit(device=True, **options)(function))


class Kernel:
    """A kernel, compiled for each precision when first launched."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function, self.name = function, function.__name__
        self._kinds = [p.annotation for p in inspect.signature(function).parameters.values()]
        self.precisions = ("float32", "float64") if "Reals" in self._kinds else (None,)
        self._compiled: dict[tuple[str | None, int], Any] = {}

    def signature(self, real: str | None) -> Any:
        def numba_type(kind: str) -> Any:
            if kind in ("Int", "Stream"):
                return types.int64 if kind == "Int" else types.UniTuple(types.int64, 4)
            name = _POINTEES.get(kind, real)
            return types.CPointer(types.uint8 if name == "bool" else getattr(types, str(name)))

        return types.void(*map(numba_type, self._kinds))

    def compile(self, real: str | None) -> Any:
        # Leave registers for two blocks on a multiprocessor; float64 needs them all for one.
        bounds = THREADS, 1 if real == "float64" else 2
        # Without link-time optimisation, a launch assembles the PTX that the offline check reads.
        return cuda.jit(self.signature(real), launch_bounds=bounds, lto=False)(self.function)

    def __call__(self, blocks: int, threads: int, *arguments: Any) -> None:
        """Launch with at most this many blocks. A pointer argument is an array, or None."""
        if blocks == 0:
            return
        pairs = list(zip(self._kinds, arguments, strict=True))
        real = next((value.dtype.name for kind, value in pairs if kind == "Reals"), None)
        values = [self._argument(kind, value, real) for kind, value in pairs]
        if SIMULATED:
            simulated.launch(cuda, self.function, blocks, threads, values)
            return
        self._configured(real, min(blocks, MAX_BLOCKS), threads)(*values)

    def over(self, count: int, *arguments: Any) -> None:
        """Launch with a thread for each of ``count`` items, or as many as fill the GPU."""
        self(-(-count // THREADS), THREADS, *arguments)

    def _argument(self, kind: str, value: Any, real: str | None) -> Any:
        if kind in ("Int", "Stream"):
            return int(value) if kind == "Int" else tuple(map(int, value))
        if value is None:
            return 0
        # A raw pointer says nothing of its array, so this is the last place to notice a mistake.
        if value.dtype != _POINTEES.get(kind, real) or not value.flags.c_contiguous:
            raise TypeError(
                f"{self.name} needs contiguous {kind}, got {value.dtype} {value.strides}"
            )
        return value.data.ptr

    def _configured(self, real: str | None, blocks: int, threads: int) -> Any:
        stream, key = cuda.external_stream(xp.cuda.get_current_stream().ptr), (real, device_id())
        with _lock:
            if key not in self._compiled:
                announce_compiling()
                self._compiled[key] = self.compile(real)
            # Few blocks are right for a few replicas, so Numba's warning about them is noise.
            warns, config.CUDA_LOW_OCCUPANCY_WARNINGS = config.CUDA_LOW_OCCUPANCY_WARNINGS, 0
            try:
                return self._compiled[key][blocks, threads, stream]
            finally:
                config.CUDA_LOW_OCCUPANCY_WARNINGS = warns


def device_id() -> int:
    """CuPy's current device."""
    return int(xp.cuda.runtime.getDevice())


def upload(array: Array, dtype: Any) -> Array:
    """A device copy that is complete on return, and so safe to keep and use on any stream."""
    with np.errstate(over="ignore"):
        return xp.asarray(np.ascontiguousarray(array, dtype), blocking=True)
