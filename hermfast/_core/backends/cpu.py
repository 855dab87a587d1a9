"""The CPU back end: NumPy arrays, Numba kernels, and threads."""

from functools import cached_property
from typing import Any

import numpy as np

from hermfast._core import gpu
from hermfast._core.backends import kernels
from hermfast._core.backends.protocol import Backend
from hermfast._core.limits import check_memory
from hermfast_kernels.types import Array


class Cpu(Backend):
    name = "cpu"
    tile_scale = 1
    uses_host_memory = True
    runs_user_functions = True
    stacks_replicas = False
    xp: Any = np
    place = "cpu"

    def check_memory(self, what: str, values: int, dtype: Any) -> None:
        check_memory(what, values * np.dtype(dtype).itemsize)

    def kernel_input(self, array: Array, dtype: np.dtype) -> Array:
        """Contiguous, aligned, native and read-only, so that a kernel compiles once per dtype."""
        with np.errstate(over="ignore"):
            view = np.require(array, dtype, ["C", "A", "E"]).view()
        view.flags.writeable = False
        return view

    def assign(self, target: Array, values: Array) -> None:
        target[...] = gpu.to_host(values)

    def useful_threads(self, threads: int) -> int:
        return threads

    @cached_property
    def finite(self) -> kernels.FiniteKernels:
        from hermfast_kernels.cpu import finite

        return finite

    @cached_property
    def hermite(self) -> kernels.HermiteKernels:
        from hermfast_kernels.cpu import hermite

        return hermite

    @cached_property
    def elementwise(self) -> kernels.ElementwiseKernels:
        from hermfast_kernels.cpu.heads import elementwise

        return elementwise

    @cached_property
    def sampling(self) -> kernels.SamplingKernels:
        from hermfast_kernels.cpu.sampling import fused as sampling

        return sampling

    @cached_property
    def shuffle(self) -> kernels.ShuffleKernels:
        from hermfast_kernels.cpu.sampling import shuffle

        return shuffle

    @cached_property
    def matmul(self) -> kernels.MatmulKernels:
        from hermfast_kernels.cpu import matmul

        return matmul

    @cached_property
    def planted(self) -> kernels.PlantedKernels:
        from hermfast_kernels.cpu.sampling import planted

        return planted

    @cached_property
    def network(self) -> kernels.NetworkKernels:
        from hermfast_kernels.cpu import network

        return network

    @cached_property
    def sgd(self) -> kernels.SgdKernels:
        from hermfast_kernels.cpu import sgd

        return sgd

    @cached_property
    def ica(self) -> kernels.IcaKernels:
        from hermfast_kernels.cpu.statistics import ica

        return ica

    @cached_property
    def chain(self) -> kernels.ChainKernels:
        from hermfast_kernels.cpu.overlap import chain

        return chain

    @cached_property
    def dense(self) -> kernels.DenseKernels:
        from hermfast_kernels.cpu.sampling import dense

        return dense

    @cached_property
    def sphere(self) -> kernels.SphereKernels:
        from hermfast_kernels.cpu import sphere

        return sphere


CPU = Cpu()
