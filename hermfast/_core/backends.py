"""The two back ends behind one face: an array module, kernels, and a way to cover rows."""

import importlib
import math
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numpy as np

from hermfast._core import gpu as _gpu
from hermfast._core.checks import one_of
from hermfast._core.limits import check_memory
from hermfast._core.threads import for_each_tile
from hermfast._core.tiles import spans
from hermfast_kernels.types import Array

T = TypeVar("T")

DEVICES = ("cpu", "cuda")
_WORTH_CHECKING = 1 << 26  # bytes; asking the driver costs more than a small allocation


class NotFiniteError(ValueError):
    """Data hold a NaN or an infinity."""


class Backend:
    """The CPU. ``kernels("sampling")`` is its module of that name in ``hermfast_kernels``."""

    name = "cpu"
    xp: Any = np
    tile_scale = 1  # its tiles, as a multiple of ``tile_rows``

    @property
    def place(self) -> object:
        """Equal for two calls if an array made by the first can be used by the second."""
        return self.name

    def kernels(self, module: str) -> Any:
        return _kernel_module(self.name, module)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        self.check_room(f"an array of shape {shape} in {np.dtype(dtype)}", math.prod(shape), dtype)
        return self.xp.empty(shape, dtype)

    def check_room(self, what: str, values: int, dtype: Any) -> None:
        """Refuse what cannot fit."""
        check_memory(what, values * np.dtype(dtype).itemsize)

    def kernel_input(self, array: Array, dtype: np.dtype) -> Array:
        """Contiguous, aligned, native and read-only, so that a kernel compiles once per dtype."""
        with np.errstate(over="ignore"):
            view = np.require(array, dtype, ["C", "A", "E"]).view()
        view.flags.writeable = False
        return view

    def finite_tile(self, name: str, array: Array, dtype: np.dtype, first_row: int = 0) -> Array:
        """``kernel_input``, refusing NaN and infinity with the row that holds it."""
        tile = self.kernel_input(array, dtype)
        flat = self.kernels("finite").first_nonfinite(tile.reshape(-1))
        if flat >= 0:
            index = tuple(map(int, np.unravel_index(flat, tile.shape)))
            column = f", column {index[1]}" if tile.ndim > 1 else ""
            raise NotFiniteError(
                f"{name} must be finite in {dtype}, got {float(array[index])} "
                f"at row {first_row + index[0]}{column}"
            )
        return tile

    def for_each_tile(
        self, action: Callable[[slice], None], rows: int, tile: int, threads: int | None = None
    ) -> None:
        for_each_tile(action, rows, tile, threads)


class _Cuda(Backend):
    name = "cuda"
    tile_scale = 256

    def __init__(self) -> None:
        self.xp = _gpu.runtime().xp

    @property
    def place(self) -> object:
        return self.name, _gpu.runtime().device_id()

    def check_room(self, what: str, values: int, dtype: Any) -> None:
        if (size := values * np.dtype(dtype).itemsize) > _WORTH_CHECKING:
            _gpu.check_room(what, size)

    def kernel_input(self, array: Array, dtype: np.dtype) -> Array:
        """The same memory if it is on the device and fit to use; otherwise a device copy."""
        if _gpu.on_gpu(array) and array.dtype == dtype and array.flags.c_contiguous:
            return array
        self.check_room(f"a copy of an array of shape {array.shape} in {dtype}", array.size, dtype)
        if _gpu.on_gpu(array):
            return array.astype(dtype, order="C")
        return _gpu.runtime().upload(CPU.kernel_input(array, dtype), dtype)

    def for_each_tile(
        self, action: Callable[[slice], None], rows: int, tile: int, threads: int | None = None
    ) -> None:
        # In this thread, since the current stream belongs to it.
        for span in spans(0, rows, tile * self.tile_scale):
            action(span)


CPU = Backend()


class DeviceCache:
    """What was laid out for each device and dtype. It pickles empty: layouts suit one processor."""

    def __init__(self) -> None:
        self._held: dict[object, Any] = {}

    def get(self, on: Backend, dtype: np.dtype, build: Callable[[Backend, np.dtype], T]) -> T:
        if (slot := (on.place, dtype)) not in self._held:
            self._held[slot] = build(on, dtype)
        return self._held[slot]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return DeviceCache, ()


def backend(device: str | None, *arrays: object) -> Backend:
    """The back end that ``device`` names or, if that is None, the one that the arrays are on."""
    given_on_gpu = any(map(_gpu.on_gpu, arrays))
    if device is None:
        device = "cuda" if given_on_gpu else "cpu"
    if one_of("device", device, DEVICES) == "cuda":
        return _Cuda()
    if given_on_gpu:
        raise ValueError('device must be "cuda" or None for an array on the GPU, got "cpu"')
    return CPU


def backend_of(*arrays: object) -> Backend:
    return backend(None, *arrays)


@cache
def _kernel_module(device: str, module: str) -> Any:
    return importlib.import_module(f"hermfast_kernels.{device}.{module}")
