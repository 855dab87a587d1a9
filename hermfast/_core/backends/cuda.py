"""The CUDA back end: CuPy arrays and numba-cuda kernels. Importing it loads neither."""

from functools import cached_property
from typing import Any

import numpy as np

from hermfast._core import gpu
from hermfast._core.backends import kernels
from hermfast._core.backends.cpu import CPU
from hermfast._core.backends.protocol import Backend
from hermfast_kernels.types import Array

_WORTH_CHECKING = 1 << 26  # bytes; asking the driver costs more than a small allocation


class Cuda(Backend):
    name = "cuda"
    tile_scale = 256
    uses_host_memory = False
    runs_user_functions = False
    stacks_replicas = True
    dense = None

    @property
    def xp(self) -> Any:
        return gpu.runtime().xp

    @property
    def place(self) -> object:
        return self.name, gpu.runtime().device_id()

    def check_memory(self, what: str, values: int, dtype: Any) -> None:
        size = values * np.dtype(dtype).itemsize
        if size > _WORTH_CHECKING:
            gpu.check_memory(what, size)

    def kernel_input(self, array: Array, dtype: np.dtype) -> Array:
        """The same memory if it is on the device in that layout; otherwise a device copy."""
        if gpu.on_gpu(array) and array.dtype == dtype and array.flags.c_contiguous:
            return array
        self.check_memory(
            f"a copy of an array of shape {array.shape} in {dtype}", array.size, dtype
        )
        if gpu.on_gpu(array):
            return array.astype(dtype, order="C")
        return gpu.runtime().upload(CPU.kernel_input(array, dtype), dtype)

    def assign(self, target: Array, values: Array) -> None:
        if not gpu.on_gpu(values):
            values = self.kernel_input(values, target.dtype)
        target[None][...] = values  # so that one number may come with an axis or without

    def useful_threads(self, threads: int) -> int:
        return 1  # the current stream belongs to the calling thread

    @cached_property
    def finite(self) -> kernels.FiniteKernels:
        from hermfast_kernels.cuda import finite

        return finite

    @cached_property
    def hermite(self) -> kernels.HermiteKernels:
        from hermfast_kernels.cuda import hermite

        return hermite

    @cached_property
    def elementwise(self) -> kernels.ElementwiseKernels:
        from hermfast_kernels.cuda import elementwise

        return elementwise

    @cached_property
    def sampling(self) -> kernels.StackedSamplingKernels:
        from hermfast_kernels.cuda import sampling

        return sampling

    @cached_property
    def shuffle(self) -> kernels.ShuffleKernels:
        from hermfast_kernels.cuda import shuffle

        return shuffle

    @cached_property
    def matmul(self) -> kernels.MatmulKernels:
        from hermfast_kernels.cuda import matmul

        return matmul

    @cached_property
    def planted(self) -> kernels.PlantedKernels:
        from hermfast_kernels.cuda import planted

        return planted

    @cached_property
    def network(self) -> kernels.StackedNetworkKernels:
        from hermfast_kernels.cuda import network

        return network

    @cached_property
    def sgd(self) -> kernels.StackedSgdKernels:
        from hermfast_kernels.cuda import sgd

        return sgd

    @cached_property
    def overlap(self) -> kernels.StackedOverlapKernels:
        from hermfast_kernels.cuda import overlap

        return overlap

    @cached_property
    def ica(self) -> kernels.IcaKernels:
        from hermfast_kernels.cuda import ica

        return ica

    @cached_property
    def chain(self) -> kernels.ChainKernels:
        from hermfast_kernels.cuda import chain

        return chain

    @cached_property
    def sphere(self) -> kernels.StackedSphereKernels:
        from hermfast_kernels.cuda import sphere

        return sphere


CUDA = Cuda()
