"""Finding the GPU, and recognising arrays that live on it. Loads nothing until it must."""

import importlib.metadata
from collections.abc import Callable
from functools import cache, wraps
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from hermfast_kernels.types import Array

P = ParamSpec("P")
T = TypeVar("T")

_DLPACK_CUDA = (2, 13)  # device memory and managed memory
# CUDA runtime error codes
_NO_DRIVER = 35
_NO_DEVICE = 100
_INSTALL = 'run pip install ".[cuda12]" or ".[cuda13]" in the hermfast folder, to suit the driver'


class DeviceError(RuntimeError):
    """CUDA was asked for, and cannot be used."""


def _unavailable(reason: str) -> DeviceError:
    return DeviceError(f'device="cuda" is not available: {reason}')


@cache
def runtime() -> ModuleType:
    """``hermfast_kernels.cuda.runtime``, once a GPU is known to be there."""
    try:
        importlib.metadata.version("numba-cuda")
    except importlib.metadata.PackageNotFoundError:
        raise _unavailable(f"numba-cuda is not installed; {_INSTALL}") from None
    try:
        from hermfast_kernels.cuda import runtime
    except (ImportError, AttributeError) as error:  # the latter if their versions clash
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        problem = "CuPy is not installed" if missing else f"its libraries failed to load ({error})"
        raise _unavailable(f"{problem}; {_INSTALL}") from error
    api = runtime.xp.cuda.runtime
    try:
        count = api.getDeviceCount()
    except api.CUDARuntimeError as error:
        if error.status == _NO_DRIVER and not api.driverGetVersion():
            raise _unavailable("no NVIDIA driver was found") from None
        if error.status == _NO_DRIVER:
            newest = api.driverGetVersion() // 1000
            reason = f"the NVIDIA driver supports only CUDA {newest}; update it, or {_INSTALL}"
            raise _unavailable(reason) from None
        if error.status != _NO_DEVICE:
            raise _unavailable(str(error)) from None
        count = 0
    if count == 0:
        raise _unavailable("the driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES")
    return runtime


def describe() -> str:
    """One line on the GPU, or on why there is none."""
    try:
        cuda = runtime()
    except DeviceError as error:
        return str(error)
    api = cuda.xp.cuda.runtime
    gpu = api.getDeviceProperties(cuda.device_id())
    return (
        f"{gpu['name'].decode()} (sm_{gpu['major']}{gpu['minor']}, device {cuda.device_id()} of "
        f"{api.getDeviceCount()}), {_gib(free_bytes())} free of {_gib(api.memGetInfo()[1])}; "
        f"CuPy {cuda.xp.__version__}, numba-cuda {importlib.metadata.version('numba-cuda')}"
    )


def on_gpu(value: object) -> bool:
    """Whether this is a CUDA array of any library."""
    if isinstance(value, np.ndarray | type):
        return False
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _DLPACK_CUDA
    return hasattr(value, "__cuda_array_interface__")


def as_cupy(name: str, value: Any) -> Array:
    """A CuPy array on the same memory."""
    xp = runtime().xp
    if not isinstance(value, xp.ndarray):
        value = xp.from_dlpack(value) if hasattr(value, "__dlpack__") else xp.asarray(value)
    if value.device.id != runtime().device_id():
        raise ValueError(
            f"{name} must be on the current GPU, {runtime().device_id()}, got GPU "
            f"{value.device.id}; choose that one with cupy.cuda.Device"
        )
    return value


def is_read_only(value: Any) -> bool:
    """Whether a GPU array's library forbids writing to it, which CuPy would not notice."""
    interface = getattr(value, "__cuda_array_interface__", None)
    return interface is not None and interface["data"][1]


def waits_for_foreign(function: Callable[P, T]) -> Callable[P, T]:
    """Finish the queued work before returning, if an argument is another library's GPU array.

    That library knows nothing of our stream, and could free or read the memory too early.
    """

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        result = function(*args, **kwargs)
        given = [*args, *kwargs.values()]
        out = kwargs.get("out")
        if isinstance(out, tuple | list):
            given += out
        if any(on_gpu(value) and not isinstance(value, runtime().xp.ndarray) for value in given):
            runtime().xp.cuda.get_current_stream().synchronize()
        return result

    return call


def to_host(array: Any) -> Array:
    """An explicit copy off the GPU; a host array is returned as it is."""
    return array.get() if on_gpu(array) else array


def free_bytes() -> int:
    xp = runtime().xp
    return int(xp.cuda.runtime.memGetInfo()[0] + xp.get_default_memory_pool().free_bytes())


def check_memory(what: str, size: int) -> None:
    free = free_bytes()
    if size > free:
        raise MemoryError(f"{what} needs {_gib(size)} of GPU memory, and {_gib(free)} are free")


def _gib(size: int) -> str:
    return f"{size / 2**30:,.2f} GiB"
