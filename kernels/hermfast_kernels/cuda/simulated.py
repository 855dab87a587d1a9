"""A stand-in for CuPy under Numba's simulator (NUMBA_ENABLE_CUDASIM=1), for tests and debugging.

Its arrays keep CuPy's rules, so that host code which passes here has not mixed up devices: they
never turn into NumPy arrays by themselves, and never combine with one.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from hermfast_kernels.scalar.philox import low_product  # noqa: F401 (an intrinsic's stand-in)

MEMORY_BYTES = 1 << 30
# Every simulated thread is a Python thread, so launches are cut down to this size.
MAX_BLOCKS, MAX_THREADS = 3, 3

_warp_values: dict[int, Any] = {}
_shared: dict[object, "Pointer"] = {}
_one_kernel = threading.Lock()
_capture = threading.local()  # its ``calls`` are those of the graph that is being captured


def _unwrap(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.ndim > 0:
        raise TypeError("a NumPy array cannot be combined with a device array")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap, value))
    return value._host if isinstance(value, DeviceArray) else value


def _wrap(value: Any) -> Any:
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _on_device(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        with np.errstate(all="ignore"):
            return _wrap(function(*_unwrap(args), **{k: _unwrap(v) for k, v in kwargs.items()}))

    return call


def _poisoned(shape: Any, dtype: Any) -> Any:
    """Filled with NaN or −1, so that reading what was never written shows."""
    host = np.empty(shape, dtype)
    host.reshape(-1).view(np.uint8)[:] = 0xFF
    return host


class Pointer:
    """Device memory as a kernel sees it, with every access checked against its array's bounds."""

    def __init__(self, array: Any, offset: int = 0, is_local: bool = False) -> None:
        self.is_local = is_local  # to one thread
        self._flat = array if array.ndim == 1 else array.reshape(-1)
        self._offset = offset

    @property
    def address(self) -> int:
        return int(self._flat.ctypes.data + self._offset * self._flat.itemsize)

    def __getitem__(self, index: int) -> Any:
        return self._flat[self._checked(index)]

    def __setitem__(self, index: int, value: Any) -> None:
        self._flat[self._checked(index)] = value

    def _checked(self, index: int) -> int:
        place = self._offset + int(index)
        if place < 0:
            raise IndexError(f"index {place} is before the start of the array")
        return place


def address(array: Pointer) -> Pointer:
    return array


def shifted(pointer: Pointer, count: int) -> Pointer:
    return Pointer(pointer._flat, pointer._offset + int(count), pointer.is_local)


def zero_of(pointer: Pointer) -> Any:
    return pointer._flat.dtype.type(0)


def load_like(pointer: Pointer, like: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(pointer[k] for k in range(len(like)))


def _check_alignment(pointer: Pointer, index: int) -> None:
    if shifted(pointer, index).address % 16:
        raise ValueError(f"an access of four numbers at index {index} is not aligned")


def load4(pointer: Pointer, index: int) -> tuple[Any, ...]:
    _check_alignment(pointer, index)
    return tuple(pointer[index + k] for k in range(4))


def store4(pointer: Pointer, index: int, values: tuple[Any, ...]) -> None:
    _check_alignment(pointer, index)
    for k in range(4):
        pointer[index + k] = values[k]


class DeviceArray(NDArrayOperatorsMixin):
    device = SimpleNamespace(id=0)

    def __init__(self, host: Any) -> None:
        self._host = host
        self.shape, self.ndim, self.size, self.dtype = host.shape, host.ndim, host.size, host.dtype

    @property
    def data(self) -> Any:
        return SimpleNamespace(ptr=Pointer(self._host))

    @property
    def flags(self) -> Any:
        return SimpleNamespace(c_contiguous=self._host.flags.c_contiguous)

    def get(self) -> Any:
        return self._host.copy()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._host, name)
        return _on_device(value) if callable(value) else _wrap(value)

    def __getitem__(self, index: Any) -> Any:
        return _wrap(self._host[_unwrap(index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        _on_device(self._host.__setitem__)(index, value)

    def __len__(self) -> int:
        return len(self._host)

    def __bool__(self) -> bool:
        return bool(self._host)

    def __int__(self) -> int:
        return int(self._host)

    def __float__(self) -> float:
        return float(self._host)

    def __repr__(self) -> str:
        return f"DeviceArray({self._host})"

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("a device array does not become a NumPy array by itself; call .get()")

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return _on_device(getattr(ufunc, method))(*args, **kwargs)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return _on_device(function)(*args, **kwargs)

    def __dlpack__(self, **options: Any) -> Any:
        return self._host.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, 0


def queue(function: Callable[..., None], *arguments: Any) -> None:
    """Work for the stream: at once, or at each launch of a graph."""
    if (calls := getattr(_capture, "calls", None)) is None:
        function(*arguments)
    else:
        calls.append(partial(function, *arguments))


class Stream(nullcontext[Any]):
    def __init__(self, non_blocking: bool) -> None:
        super().__init__(self)

    def begin_capture(self) -> None:
        _capture.calls = []

    def end_capture(self) -> Any:
        calls = vars(_capture).pop("calls")
        return SimpleNamespace(launch=lambda: [call() for call in calls])


class ArrayModule:
    """The part of the ``cupy`` module that hermfast uses."""

    __version__ = "simulated"
    ndarray = DeviceArray
    cuda = SimpleNamespace(
        Stream=Stream,
        get_current_stream=lambda: SimpleNamespace(synchronize=lambda: None),
        runtime=SimpleNamespace(
            getDevice=lambda: 0,
            getDeviceCount=lambda: 1,
            getDeviceProperties=lambda _: {"name": b"Numba's simulator", "major": 0, "minor": 0},
            memGetInfo=lambda: (MEMORY_BYTES, MEMORY_BYTES),
        ),
    )

    def asarray(self, array: Any, dtype: Any = None, *, blocking: bool = False) -> DeviceArray:
        if isinstance(array, DeviceArray):
            return DeviceArray(np.asarray(array._host, dtype))
        return DeviceArray(np.array(array, dtype))

    def from_dlpack(self, array: Any) -> DeviceArray:
        return DeviceArray(np.from_dlpack(array))

    def empty(self, shape: Any, dtype: Any) -> DeviceArray:
        return DeviceArray(_poisoned(shape, dtype))

    def matmul(self, *factors: Any, out: Any = None) -> Any:
        product = partial(_on_device(np.matmul), *factors, out=out)
        return product() if out is None else queue(product)

    def get_default_memory_pool(self) -> Any:
        return SimpleNamespace(free_bytes=lambda: 0)

    def __getattr__(self, name: str) -> Any:
        return _on_device(getattr(np, name))


class Lane(threading.Thread):
    """One thread of a block, as Numba's simulator expects to find it.

    Its own threads are polled at every barrier, which takes most of a run's time, and they let a
    thread leave while others wait.
    """

    def __init__(self, body: Callable[[], None], block: int, index: int, meeting: "_Meeting"):
        super().__init__(daemon=True)
        self.blockIdx = SimpleNamespace(x=block, y=0, z=0)
        self.threadIdx = SimpleNamespace(x=index, y=0, z=0)
        self.error: Exception | None = None
        self._body = body
        self._meeting = meeting

    def run(self) -> None:
        try:
            with np.errstate(all="ignore"):  # a GPU does not warn
                self._body()
            self._meeting.wait(has_ended=True)
        except threading.BrokenBarrierError:
            pass  # another thread has the error
        except Exception as error:
            self.error = error
            self._meeting.barrier.abort()

    def syncthreads(self) -> None:
        self._meeting.wait(has_ended=False)


class _Meeting:
    """A block's barrier. On a GPU, all threads must reach it or none."""

    def __init__(self, threads: int) -> None:
        self.barrier = threading.Barrier(threads, self._check)
        self._arrivals: set[bool] = set()

    def wait(self, has_ended: bool) -> None:
        self._arrivals.add(has_ended)
        self.barrier.wait()

    def _check(self) -> None:
        if len(self._arrivals) > 1:
            raise RuntimeError("a thread has left the kernel while others wait at a barrier")
        self._arrivals.clear()


def launch(cuda: Any, function: Any, blocks: int, threads: int, arguments: list[Any]) -> None:
    simulator = sys.modules["numba.cuda.simulator.kernel"]
    blocks = min(blocks, MAX_BLOCKS)
    context = simulator.FakeCUDAModule((blocks, 1, 1), (threads, 1, 1), 0)
    context.shared.array = _shared_array
    context.local.array = _local_array
    body = partial(cuda.jit(device=True)(function), *arguments)
    with _one_kernel, simulator._push_kernel_context(context):
        _shared.clear()
        for block in range(blocks):
            meeting = _Meeting(threads)
            lanes = [Lane(body, block, index, meeting) for index in range(threads)]
            for lane in lanes:
                lane.start()
            for lane in lanes:
                lane.join()
            if errors := [lane.error for lane in lanes if lane.error]:
                raise errors[0]


def _local_array(size: int, dtype: Any) -> Pointer:
    return Pointer(_poisoned(size, dtype), is_local=True)


def _shared_array(size: int, dtype: Any, alignment: int | None = None) -> Pointer:
    """One array for each block and line of code, misaligned unless it asks for an alignment.

    The simulator's own can hand two threads of a block different arrays, if they ask at once.
    """
    caller, thread = sys._getframe(1), cast(Any, threading.current_thread())
    place = caller.f_code, caller.f_lineno, thread.blockIdx.x
    memory = _poisoned(size, dtype) if alignment else _poisoned(size + 1, dtype)[1:]
    return _shared.setdefault(place, Pointer(memory))


def warp_sum(cuda: Any, value: Any) -> Any:
    """What the shuffles give on a GPU. Every thread of the block must call it."""
    thread = cuda.threadIdx.x
    _warp_values[thread] = value
    cuda.syncthreads()
    first = thread - thread % 32
    total = sum(_warp_values[lane] for lane in range(first, min(first + 32, cuda.blockDim.x)))
    cuda.syncthreads()
    return total
