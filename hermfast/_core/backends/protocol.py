"""What every back end offers: an array module, kernels, and a loop over tiles of rows."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from hermfast._core.backends import kernels
from hermfast._core.threads import for_each_tile, thread_count
from hermfast._core.tiles import tile_rows
from hermfast_kernels.types import Array


class NotFiniteError(ValueError):
    """Data hold a NaN or an infinity."""


class Backend(Protocol):
    """A device. Code that serves both asks it what it can do, never what it is called."""

    name: str  # as users write it in ``device=``
    tile_scale: int  # its tiles, as a multiple of ``tile_rows``
    uses_host_memory: bool  # its arrays are NumPy's
    runs_user_functions: bool  # its kernels can call a function that Numba compiled for the user
    stacks_replicas: bool  # one launch trains all replicas; otherwise each is a job for a thread

    @property
    def xp(self) -> Any:
        """NumPy or CuPy."""

    @property
    def place(self) -> object:
        """Equal for two calls if an array made by the first can be used by the second."""

    # Kernel modules. Each is imported when first asked for.
    @property
    def finite(self) -> kernels.FiniteKernels: ...
    @property
    def hermite(self) -> kernels.HermiteKernels: ...
    @property
    def elementwise(self) -> kernels.ElementwiseKernels: ...
    @property
    def sampling(self) -> kernels.SamplingKernels: ...
    @property
    def shuffle(self) -> kernels.ShuffleKernels: ...
    @property
    def matmul(self) -> kernels.MatmulKernels: ...
    @property
    def planted(self) -> kernels.PlantedKernels: ...
    @property
    def network(self) -> kernels.NetworkKernels: ...
    @property
    def sgd(self) -> kernels.SgdKernels: ...
    @property
    def ica(self) -> kernels.IcaKernels: ...
    @property
    def chain(self) -> kernels.ChainKernels: ...
    @property
    def dense(self) -> kernels.DenseKernels | None:
        """None if the device has no kernel that fuses a matrix into the sampler."""

    @abstractmethod
    def check_memory(self, what: str, values: int, dtype: Any) -> None:
        """Raise MemoryError, naming ``what``, if so many values cannot fit."""

    @abstractmethod
    def kernel_input(self, array: Array, dtype: np.dtype) -> Array:
        """The array on this device, contiguous and in ``dtype``; a copy only if it must be."""

    @abstractmethod
    def assign(self, target: Array, values: Array) -> None:
        """Copy values from either device into an array of this one."""

    @abstractmethod
    def useful_threads(self, threads: int) -> int:
        """How many of these threads may call kernels at once."""

    def for_each_tile(
        self, action: Callable[[slice], None], rows: int, tile: int, threads: int | None = None
    ) -> None:
        """Call ``action`` on slices that cover the rows. ``tile`` is a length for the CPU."""
        useful = self.useful_threads(thread_count(threads))
        for_each_tile(action, rows, tile * self.tile_scale, useful)

    def tile_rows(self, dim: int) -> int:
        return self.tile_scale * tile_rows(dim)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        precision = np.dtype(dtype).type.__name__  # a dtype's own text is slow to make
        self.check_memory(f"an array of shape {shape} in {precision}", math.prod(shape), dtype)
        return self.xp.empty(shape, dtype)

    def linear_map(self, x: Array, packed: Array, outputs: int) -> Array:
        """x matrixᵀ as a new array, for a matrix of so many rows from ``matmul.pack``."""
        out = self.empty((len(x), outputs), x.dtype)
        self.matmul.linear_map(out, x, packed)
        return out

    def finite_tile(self, name: str, array: Array, dtype: np.dtype, first_row: int = 0) -> Array:
        """``kernel_input``, refusing NaN and infinity with the row that holds it."""
        tile = self.kernel_input(array, dtype)
        flat = self.finite.first_nonfinite(tile.reshape(-1))
        if flat >= 0:
            index = tuple(map(int, np.unravel_index(flat, tile.shape)))
            column = f", column {index[1]}" if tile.ndim > 1 else ""
            raise NotFiniteError(
                f"{name} must be finite in {dtype}, got {float(array[index])} "
                f"at row {first_row + index[0]}{column}"
            )
        return tile
