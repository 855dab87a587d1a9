"""Choosing between the two back ends."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from hermfast._core import gpu
from hermfast._core.backends.cpu import CPU
from hermfast._core.backends.cuda import CUDA
from hermfast._core.backends.protocol import Backend, NotFiniteError
from hermfast._core.checks import one_of

__all__ = [
    "CPU",
    "CUDA",
    "DEVICES",
    "Backend",
    "DeviceCache",
    "NotFiniteError",
    "backend_of",
    "choose_backend",
]

T = TypeVar("T")

DEVICES = ("cpu", "cuda")


class DeviceCache:
    """What was laid out for each device and dtype. It pickles empty: layouts suit one processor."""

    def __init__(self) -> None:
        self._held: dict[object, Any] = {}

    def get(self, backend: Backend, dtype: np.dtype, build: Callable[[Backend, np.dtype], T]) -> T:
        if (slot := (backend.place, dtype)) not in self._held:
            self._held[slot] = build(backend, dtype)
        return self._held[slot]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return DeviceCache, ()


def choose_backend(device: str | None, *arrays: object) -> Backend:
    """The back end that ``device`` names or, if that is None, the one that the arrays are on."""
    given_on_gpu = any(map(gpu.on_gpu, arrays))
    if device is None:
        device = "cuda" if given_on_gpu else "cpu"
    if one_of("device", device, DEVICES) == "cuda":
        gpu.runtime()  # raises if there is no GPU
        return CUDA
    if given_on_gpu:
        raise ValueError('device must be "cuda" or None for an array on the GPU, got "cpu"')
    return CPU


def backend_of(*arrays: object) -> Backend:
    """The back end that the arrays are on. Every ``fill`` asks, so the CPU's answer is quick."""
    return choose_backend("cuda") if any(map(gpu.on_gpu, arrays)) else CPU
