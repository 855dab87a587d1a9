"""Loading machine code and launching it, by the driver's own calls.

numba-cuda's launch takes 0.1 ms and more, most of it to convert the arguments.
"""

import ctypes
import struct
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver

# Each argument has a slot of eight bytes. A narrower integer is the low bytes of a wide one.
_SLOTS = {float: "d", np.float64: "d", np.float32: "f4x"}


def _checked(what: str, result: tuple[Any, ...]) -> Any:
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"the CUDA driver could not {what}: {result[0].name}")
    return result[-1]


class LoadedKernel:
    """In the current context, for numbers of the types of ``example``."""

    def __init__(self, cubin: bytes, entry: str, example: Sequence[Any]) -> None:
        module = _checked("load a kernel", driver.cuModuleLoadData(cubin))
        self._function = _checked(
            "find a kernel", driver.cuModuleGetFunction(module, entry.encode())
        )
        self._layout = struct.Struct("<" + "".join(_SLOTS.get(type(x), "q") for x in example))
        self._slots = (ctypes.c_int64 * len(example))()
        first = ctypes.addressof(self._slots)
        self._places = (ctypes.c_void_p * len(example))(*range(first, first + self._layout.size, 8))
        self._lock = threading.Lock()

    def launch(self, blocks: int, threads: int, stream: int, numbers: Sequence[Any]) -> None:
        places = ctypes.addressof(self._places)
        with self._lock:  # until the driver has copied the slots
            self._layout.pack_into(self._slots, 0, *numbers)
            result = driver.cuLaunchKernel(
                self._function, blocks, 1, 1, threads, 1, 1, 0, stream, places, 0
            )
        _checked("launch a kernel", result)
