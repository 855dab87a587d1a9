"""Compiling, keeping and launching kernels. The only module that imports numba-cuda or CuPy.

Kernels take raw pointers, so their signatures are fixed and can be compiled without a GPU. Each
is right for any number of blocks, since its loops stride over them, and for any number of threads,
unless that is one of its arguments.
"""

import contextlib
import functools
import importlib.metadata
import inspect
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, TypeAlias, TypeVar, cast

import numpy as np

from hermfast_kernels.jit import kept
from hermfast_kernels.notice import announce_compiling, report_no_graph
from hermfast_kernels.types import Array


@contextlib.contextmanager
def _older_numpy() -> Iterator[None]:
    """While numba-cuda 0.30 loads, it uses what NumPy 2.5 has deprecated or removed."""
    lacks_row_stack = not hasattr(np, "row_stack")
    if lacks_row_stack:
        vars(np)["row_stack"] = np.vstack
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            yield
    finally:
        if lacks_row_stack:
            del vars(np)["row_stack"]


with _older_numpy():
    from numba import cuda
    from numba.cuda import types
    from numba.cuda.core import config

    SIMULATED = bool(config.ENABLE_CUDASIM)
    if not SIMULATED:  # it would wait for the first compilation
        importlib.import_module("numba.cuda.np.arrayobj")

xp: Any
if SIMULATED:
    from hermfast_kernels.cuda import simulated

    xp = simulated.ArrayModule()
else:
    import cupy
    from numba.cuda import extending
    from numba.cuda.typing.typeof import typeof

    xp = cupy

THREADS = 256
MAX_BLOCKS = 2048  # enough to fill any current GPU

# A kernel's annotations are its signature. Real is the precision that it is compiled for.
Int: TypeAlias = Any
Fixed: TypeAlias = Any  # an integer that is compiled in, once for each value
Kind: TypeAlias = Any  # a tuple, such as an activation from ``scalar``, compiled in by its type
Reals: TypeAlias = Any
Doubles: TypeAlias = Any
Ints: TypeAlias = Any
Words: TypeAlias = Any
Flags: TypeAlias = Any
_POINTEES = {"Doubles": np.float64, "Ints": np.int64, "Words": np.uint32, "Flags": np.bool_}

Function = TypeVar("Function", bound=Callable[..., Any])

_lock = threading.Lock()


def device(function: Function) -> Function:
    """Mark a helper that kernels inline."""
    options = {} if SIMULATED else {"forceinline": True}
    return cast(Function, cuda.jit(device=True, **options)(function))


def intrinsic(lowering: Callable[..., Any]) -> Any:
    """A helper that is written in LLVM. The simulator has a function of its name."""
    return getattr(simulated, lowering.__name__) if SIMULATED else extending.intrinsic(lowering)


class Kernel:
    """A kernel, compiled when first launched with a precision and its Fixed and Kind arguments."""

    def __init__(
        self, function: Callable[..., None], alone: int | None = None, fast_roots: bool = False
    ) -> None:
        self.function = function
        self.name = function.__name__
        parameters = inspect.signature(function).parameters
        self._kinds = {name: parameter.annotation for name, parameter in parameters.items()}
        self.precisions = ("float32", "float64") if "Reals" in self._kinds.values() else (None,)
        self.static = [name for name, kind in self._kinds.items() if kind in ("Fixed", "Kind")]
        self._alone = alone
        self._fast_roots = fast_roots
        kinds = list(self._kinds.values())
        self._real_at = kinds.index("Reals") if "Reals" in kinds else None
        self._loaded: dict[object, Any] = {}

    @classmethod
    def tuned(
        cls, *, alone: int | None = None, fast_roots: bool = False
    ) -> Callable[[Callable[..., None]], Self]:
        """A decorator. A block of ``alone`` threads may take all of a multiprocessor's registers.

        With ``fast_roots``, float32 roots and quotients are within two units in the last place,
        and denormals count as zero. The kernel must leave its arithmetic to its helpers, since its
        own would no longer respect NaN.
        """
        return functools.partial(cls, alone=alone, fast_roots=fast_roots)

    def compile(self, real: str | None, static: Mapping[str, Any]) -> Any:
        """``static`` holds the Fixed and Kind arguments."""
        signature = [_numba_type(kind, real, static.get(n)) for n, kind in self._kinds.items()]
        # Leave registers for two blocks on a multiprocessor; float64 needs them all for one.
        blocks = 1 if self._alone or real == "float64" else 2
        return cuda.jit(
            types.void(*signature),
            launch_bounds=(self._alone or THREADS, blocks),
            fastmath=self._fast_roots,
            lto=False,
        )(self.function)

    def __call__(self, blocks: int, threads: int, *arguments: Any) -> None:
        """Launch with at most this many blocks. A pointer argument is an array, or None."""
        if blocks == 0:
            return
        real = None if self._real_at is None else arguments[self._real_at].dtype
        pairs = zip(self._kinds.values(), arguments, strict=True)
        values = [self._argument(kind, value, real) for kind, value in pairs]
        if SIMULATED:
            count = threads if "threads" in self.static else usable_threads(threads)
            simulated.queue(simulated.launch, cuda, self.function, blocks, count, values)
            return
        gpu = device_id()
        xp.cuda.runtime.setDevice(gpu)  # a new thread has no context, which the driver needs
        named = dict(zip(self._kinds, values, strict=True))
        fixed = [named[n] if self._kinds[n] == "Fixed" else _outline(named[n]) for n in self.static]
        variant = real and real.type.__name__, *fixed
        numbers = _flattened(values)
        if (gpu, variant) not in self._loaded:
            with _lock:
                self._loaded[gpu, variant] = self._load(gpu, variant, named, numbers)
        stream = xp.cuda.get_current_stream().ptr
        self._loaded[gpu, variant].launch(min(blocks, MAX_BLOCKS), threads, stream, numbers)

    def over(self, count: int, *arguments: Any) -> None:
        """Launch with a thread for each of ``count`` items, or as many as fill the GPU."""
        self(-(-count // THREADS), THREADS, *arguments)

    def _argument(self, kind: str, value: Any, real: Any) -> Any:
        if kind in ("Int", "Fixed"):
            return int(value)
        if kind == "Stream":
            return tuple(map(int, value))
        if kind == "Kind":
            return value
        if value is None:
            return 0
        # A raw pointer says nothing of its array, so this is the last place to notice a mistake.
        if value.dtype != _POINTEES.get(kind, real) or not value.flags.c_contiguous:
            raise TypeError(
                f"{self.name} needs contiguous {kind}, got {value.dtype} {value.strides}"
            )
        return value.data.ptr

    def _load(
        self, gpu: int, variant: tuple[Any, ...], static: Mapping[str, Any], numbers: list[Any]
    ) -> Any:
        from hermfast_kernels.cuda.driver import LoadedKernel

        def compiled() -> tuple[bytes, str]:
            announce_compiling()
            (kernel,) = self.compile(variant[0], static).overloads.values()
            return bytes(kernel.library.get_cubin().code), kernel.entry_name

        device = xp.cuda.runtime.getDeviceProperties(gpu)
        compiler = importlib.metadata.version("numba-cuda"), cuda.runtime.get_version()
        driver = xp.cuda.runtime.driverGetVersion()
        key = variant, device["major"], device["minor"], compiler, driver
        cubin, entry = kept(self.function, key, compiled)
        return LoadedKernel(cubin, entry, numbers)


def _numba_type(kind: str, real: str | None, value: Any) -> Any:
    if kind == "Int":
        return types.int64
    if kind == "Stream":
        return types.UniTuple(types.int64, 4)
    if kind == "Fixed":
        return types.IntegerLiteral(int(value))
    if kind == "Kind":
        return typeof(value)
    name = np.dtype(_POINTEES.get(kind, real)).name
    return types.CPointer(types.uint8 if name == "bool" else getattr(types, name))


def _outline(value: Any) -> Any:
    """Equal for values of one Numba type, and quicker to find."""
    return (type(value), *map(_outline, value)) if isinstance(value, tuple) else type(value)


def _flattened(values: Iterable[Any]) -> list[Any]:
    numbers = []
    for value in values:
        numbers += _flattened(value) if isinstance(value, tuple) else [value]
    return numbers


def as_graph(run: Callable[[], None]) -> Callable[[], None]:
    """The same launches, on the same arrays, as one. ``run`` must neither allocate nor compile."""
    try:
        with xp.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                run()
            finally:
                graph = stream.end_capture()
    except RuntimeError as error:
        report_no_graph(str(error))
        return run
    return graph.launch


def usable_threads(threads: int, least: int = 1) -> int:
    """These threads on a GPU. The simulator's are slow, so it takes only a few, or ``least``."""
    return max(least, min(threads, simulated.MAX_THREADS)) if SIMULATED else threads


def device_id() -> int:
    """CuPy's current device."""
    return int(xp.cuda.runtime.getDevice())


def upload(array: Array, dtype: Any) -> Array:
    """A device copy that is complete on return, and so safe to keep and use on any stream."""
    with np.errstate(over="ignore"):
        return xp.asarray(np.ascontiguousarray(array, dtype), blocking=True)
