"""Stacks of matrix products, by cuBLAS's own calls: CuPy refuses to capture its own in a graph."""

import ctypes
import functools
import threading
from typing import Any

import numpy as np

from hermfast_kernels.cuda.runtime import SIMULATED, device_id, xp
from hermfast_kernels.notice import report_no_graph
from hermfast_kernels.types import Array

_LEAST_WORKSPACE, _MOST_WORKSPACE = 1 << 20, 1 << 25  # bytes; NVIDIA advises the latter


def workspace_for(matrices: Array) -> Array:
    """With one of its own, cuBLAS allocates nothing in a graph."""
    return xp.empty(min(max(16 * matrices.nbytes, _LEAST_WORKSPACE), _MOST_WORKSPACE), np.uint8)


@functools.cache
def _library() -> Any:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        raise RuntimeError(f"{name} failed with status {status}")


@functools.cache
def _handle(gpu: int, thread: int) -> ctypes.c_void_p | None:
    handle = ctypes.c_void_p()
    try:
        _call("cublasCreate_v2", ctypes.byref(handle))
    except (OSError, RuntimeError) as error:
        report_no_graph(f"cuBLAS could not be called directly: {error}")
        return None
    return handle


def _matrices(stack: Array) -> tuple[Any, ...]:
    _, rows, columns = stack.shape
    pointer = stack.data.ptr  # type: ignore[attr-defined]
    return ctypes.c_void_p(pointer), columns, ctypes.c_int64(rows * columns)


def multiply(out: Array, left: Array, right: Array, transposes: str, workspace: Array) -> None:
    """out[r] = left[r] right[r], all contiguous. ``transposes`` is "NN", "TN" or "NT"."""
    is_left, is_right = (letter == "T" for letter in transposes)
    handle = None if SIMULATED else _handle(device_id(), threading.get_ident())
    if handle is None:  # CuPy refuses this in a capture, which then falls back too
        factors = left.mT if is_left else left, right.mT if is_right else right
        xp.matmul(*factors, out=out)
        return
    _call("cublasSetStream_v2", handle, ctypes.c_void_p(xp.cuda.get_current_stream().ptr))
    space = ctypes.c_void_p(workspace.data.ptr), ctypes.c_size_t(len(workspace))  # type: ignore[attr-defined]
    _call("cublasSetWorkspace_v2", handle, *space)
    letter, real = ("S", ctypes.c_float) if out.dtype == np.float32 else ("D", ctypes.c_double)
    count, rows, columns = out.shape
    depth = left.shape[1 if is_left else 2]
    # cuBLAS reads each matrix as its transpose, so the factors change places.
    _call(
        f"cublas{letter}gemmStridedBatched", handle, is_right, is_left, columns, rows, depth,
        ctypes.byref(real(1)), *_matrices(right), *_matrices(left), ctypes.byref(real(0)),
        *_matrices(out), count,
    )  # fmt: skip
