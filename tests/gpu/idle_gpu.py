"""A GPU that runs nothing, under hermfast's real path: the compiler, the cache and the launches.

Call ``install`` in a new process, with NUMBA_ENABLE_CUDASIM=0. It needs a C compiler. The arrays
are the simulator's, and no kernel ever writes to them.
"""

import contextlib
import ctypes
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from hermfast_kernels.cuda import simulated

STREAM = 77
_OBSERVER = ctypes.CFUNCTYPE(
    None, ctypes.c_char_p, ctypes.c_uint, ctypes.c_uint, ctypes.c_void_p,
    ctypes.POINTER(ctypes.c_void_p),
)  # fmt: skip
_patches = contextlib.ExitStack()


class IdleGpu:
    def __init__(self, library):
        self.library = library

    def watch(self, on_launch):
        """``on_launch(entry, blocks, threads, stream, read)``; read("qf") gives the arguments."""

        def observe(entry, blocks, threads, stream, places):
            def read(kinds):
                slots = (ctypes.string_at(places[i], 8) for i in range(len(kinds)))
                return [struct.unpack_from(*pair)[0] for pair in zip(kinds, slots, strict=True)]

            on_launch(entry.decode(), blocks, threads, stream, read)

        self._observer = _OBSERVER(observe)
        address = ctypes.cast(self._observer, ctypes.c_void_p).value
        ctypes.c_void_p.in_dll(self.library, "on_launch").value = address

    def launch_graph(self):
        pass


def install():
    source = Path(__file__).with_name("idle_driver.c")
    path = Path(_patches.enter_context(tempfile.TemporaryDirectory()), "libcuda.so.1")
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, source], check=True
    )
    gpu = IdleGpu(ctypes.CDLL(str(path)))  # which the bindings then find by its name
    cupy = simulated.ArrayModule()
    cupy.__name__ = "cupy"
    cupy.empty = lambda shape, dtype: simulated.DeviceArray(np.zeros(shape, dtype))  # untouched
    api = cupy.cuda.runtime
    api.setDevice = lambda _: None
    api.driverGetVersion = lambda: 13000
    api.memGetInfo = lambda: (80 << 30, 80 << 30)
    api.getDeviceProperties = lambda _: {"name": b"an idle GPU", "major": 9, "minor": 0}
    stream = SimpleNamespace(ptr=STREAM, synchronize=lambda: None)
    cupy.cuda.get_current_stream = lambda: stream
    simulated.Stream.end_capture = lambda _: SimpleNamespace(launch=gpu.launch_graph)
    simulated.DeviceArray.data = property(
        lambda array: SimpleNamespace(ptr=array._host.__array_interface__["data"][0])
    )
    import numba.cuda  # noqa: F401 (before it could take the stand-in for CuPy)

    sys.modules["cupy"] = cupy
    from hermfast_kernels.cuda import blas
    from scripts.gpu_compile import without_device

    _patches.enter_context(without_device((9, 0)))
    blas._library = lambda: gpu.library
    return gpu


@contextlib.contextmanager
def counting():
    counts = Counter()
    with observing(counts.update):
        yield counts


@contextlib.contextmanager
def observing(on_call):
    """Reports the kinds of each thing that the host asks of a simulated or idle device."""
    from hermfast_kernels.cuda import blas, runtime

    def counted(owner, name, kinds):
        original = getattr(owner, name)

        def call(*arguments, **options):
            on_call(kinds(*arguments, **options))
            return original(*arguments, **options)

        return mock.patch.object(owner, name, call)

    def of_copy(_, array, dtype=None, blocking=False):
        is_upload = not isinstance(array, simulated.DeviceArray)
        return ["upload"] * is_upload + ["wait"] * blocking

    reads = "get", "__bool__", "__int__", "__float__"
    with contextlib.ExitStack() as stack:
        for patch in (
            counted(runtime.Kernel, "__call__", lambda kernel, *_: ["launch", kernel.name]),
            counted(blas, "multiply", lambda *_: ["product"]),
            counted(IdleGpu, "launch_graph", lambda _: ["graph"]),
            counted(simulated.ArrayModule, "asarray", of_copy),
            *(counted(simulated.DeviceArray, name, lambda _: ["wait"]) for name in reads),
        ):
            stack.enter_context(patch)
        yield
