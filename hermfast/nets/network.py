"""What every network is: a first layer W, and a head with named parameters."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hermfast._core.backends import DEVICES, backend_of, choose_backend
from hermfast._core.checks import float_dtype, integer, number, one_of, real_data
from hermfast._core.gpu import to_host, waits_for_foreign
from hermfast.io.descriptions import Description
from hermfast.models.tasks.classes import Classes
from hermfast.nets.head import Head
from hermfast_kernels.types import Array

# Saved files, checkpoints and measurements hold these next to the parameters.
_RESERVED = {
    "Q", "R", "basis", "coordinates", "frame", "head", "key", "lengths", "moments", "total",
}  # fmt: skip


class Parameters(Mapping[str, Array]):
    """A network's own arrays by name. Each can be assigned, and keeps its shape and dtype."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = arrays

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        return repr(dict(self))

    @waits_for_foreign
    def __setitem__(self, name: str, value: ArrayLike) -> None:
        held = self[one_of("parameter", name, self._arrays)]
        given = real_data(name, value)
        if given.shape not in (held.shape, ()):
            raise ValueError(f"{name} must have shape {held.shape}, got shape {given.shape}")
        backend_of(held).assign(held, given)


class Network(ABC):
    """Its parameters and its head's settings are also attributes, which can be assigned."""

    classes: Classes = None
    steps_taken: int = 0
    _head: Head
    _weights: dict[str, Array]  # "W", which is (width, any), and then the head's parameters

    @property
    @abstractmethod
    def dim(self) -> int:
        """The number of inputs; with several tokens, the length of one."""

    @property
    def width(self) -> int:
        """The number of hidden units."""
        return len(self._weights["W"])

    @property
    def outputs(self) -> int | None:
        """The length of f, or None if it is one number."""
        return self._head.outputs(self._weights)

    @property
    def dtype(self) -> np.dtype:
        """That of the weights, and of all arithmetic."""
        return self._weights["W"].dtype

    @property
    def device(self) -> str:
        """Where the weights are: "cpu" or "cuda"."""
        return backend_of(self._weights["W"]).name

    @property
    def parameters(self) -> Parameters:
        """A mapping from names to the network's own arrays, which can be edited or assigned.

        ``lr``, ``schedule`` and ``weight_decay`` use these names. A number has shape ().

        >>> import hermfast as hf
        >>> net = hf.TwoLayerNet(3, 2)
        >>> {name: values.shape for name, values in net.parameters.items()}
        {'W': (2, 3), 'b': (2,), 'a': (2,), 'c': ()}
        """
        return Parameters(self._weights)

    def copy(self) -> Self:
        """A network with its own copy of the weights."""
        return self.to(self.device)

    def to(self, device: str) -> Self:
        """A copy on "cpu" or "cuda". This network stays where it is."""
        backend = choose_backend(one_of("device", device, DEVICES))
        moved = copy.copy(self)
        moved._weights = {
            name: backend.empty(values.shape, self.dtype) for name, values in self._weights.items()
        }
        for name, values in self._weights.items():
            backend.assign(moved._weights[name], values)
        return moved

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            if name in self.parameters:
                values = self._weights[name]
                return values if values.ndim else float(values)
            if name in vars(self._head):
                return getattr(self._head, name)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_weights", ()):
            self.parameters[name] = value if self._weights[name].ndim else number(name, value)
        elif "_head" in vars(self) and name in vars(self._head):
            head = replace(self._head, **{name: value})
            if head.shapes(self.width, self.outputs) != self._head.shapes(self.width, self.outputs):
                raise ValueError(f"{name} decides the parameters' shapes; build a new network")
            self._head = head
        else:
            super().__setattr__(name, integer(name, value) if name == "steps_taken" else value)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.parameters, *vars(self._head)]

    def _along_inputs(self) -> tuple[str, ...]:
        """The parameters that a rotation of the inputs turns too."""
        return "W", *self._head.along_inputs()

    def _stacked_rows(self) -> Array:
        """All their rows, in float64 on the host."""
        rows = np.vstack([to_host(self._weights[name]) for name in self._along_inputs()])
        return np.ascontiguousarray(rows, float)

    @abstractmethod
    def _cosines(self, directions: Array) -> Array:
        """(width, direction) on the host, for rows that are unit vectors."""

    @abstractmethod
    def _overlaps(self, rows: Array) -> tuple[Array, Array]:
        """M rowsᵀ and M Mᵀ, for the ``_stacked_rows`` M."""

    @abstractmethod
    def _gram(self, cov: Array) -> Array:
        """W cov Wᵀ, for cov as in ``weighted_gram``."""

    @abstractmethod
    def _invariants(self) -> Array:
        """Numbers by which a checkpoint knows the first layer."""

    def _fields(self) -> dict[str, Any]:
        """Its saved form."""
        parameters = {name: getattr(self, name) for name in self.parameters}
        return {**vars(self._head), **parameters, "classes": self.classes}

    def _load(self, kind: type[Head], saved: Mapping[str, Any], dtype: DTypeLike) -> None:
        """The reverse of ``_fields``. The kernels trust shapes, so all are checked."""
        settings = {field.name: _tupled(saved[field.name]) for field in fields(kind)}
        self._check_names(settings)
        self._head = kind(**settings)
        width, columns = saved["W"].shape
        dtype = float_dtype(dtype)
        shapes = self._head.shapes(integer("width", width, 1), self._head.outputs(saved))
        self._check_names(shapes)
        shapes = {"W": (width, columns)} | shapes
        self._weights = {name: np.empty(shape, dtype) for name, shape in shapes.items()}
        for name in shapes:
            Parameters(self._weights)[name] = saved[name]
        self.classes = tuple(saved["classes"]) if saved.get("classes") else None

    def _check_names(self, names: Iterable[str]) -> None:
        for name in names:
            if name in _RESERVED or hasattr(type(self), name):
                raise ValueError(f"every network uses the name {name!r}; give the head another")


def _tupled(setting: Any) -> Any:
    """A saved file gives a tuple back as a list."""
    return tuple(setting) if isinstance(setting, list) else setting


def describe_network(net: Network) -> Description:
    """All that decides its training, except the weights."""
    head = {"head": type(net._head).__name__, **vars(net._head)}
    settings = {"dim": net.dim, "width": net.width, **head}
    settings |= {"outputs": net.outputs, "dtype": net.dtype.name}
    return Description(settings, {"head": "TwoLayerHead", "outputs": None})


def weighted_gram(W: Array, cov: Array) -> Array:
    """W cov Wᵀ, where a vector or a number stands for a diagonal matrix."""
    return np.einsum("ij,kj->ik", np.einsum("ij,jk->ik", W, cov) if cov.ndim == 2 else W * cov, W)


def unit_cosines(W: Array, directions: Array) -> Array:
    """(width, direction), for rows that are unit vectors; 0 for a unit with no weights."""
    lengths = np.maximum(np.linalg.norm(W, axis=1, keepdims=True), np.finfo(float).tiny)
    return np.einsum("ij,kj->ik", W, directions) / lengths  # BLAS would start threads
