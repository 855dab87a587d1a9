"""A fully connected network with any number of hidden layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hermfast._core.checks import as_list, integer
from hermfast.formulas import FormulaLike
from hermfast.formulas.activations import ActivationName, checked_activation
from hermfast.key import Key, Rng
from hermfast.nets.full_network import FullNetwork
from hermfast.nets.two_layer import TwoLayerHead, default_scale, initial_weights
from hermfast_kernels.cpu.heads.mlp import Layers
from hermfast_kernels.types import Shape

MAX_DEPTH = 32  # hidden layers; each depth has kernels of its own


@dataclass(frozen=True)
class MLPHead(TwoLayerHead):
    """Dense layers, and then the head of a two-layer network."""

    widths: tuple[int, ...]

    def shapes(self, width: int, outputs: int | None) -> dict[str, Shape]:
        if width != self.widths[0]:
            raise ValueError(f"widths must start with the {width} rows of W, got {self.widths}")
        shapes: dict[str, Shape] = {"b": (width,)}
        for layer, (before, units) in enumerate(pairwise(self.widths), 2):
            shapes |= {f"W{layer}": (units, before), f"b{layer}": (units,)}
        readout = super().shapes(self.widths[-1], outputs)
        return shapes | {"a": readout["a"], "c": readout["c"]}

    def kernel(self, outputs: int | None) -> Any:
        readout = super().kernel(outputs)
        return readout if self.is_two_layer() else Layers(readout)

    def biases(self) -> tuple[str, ...]:
        return *super().biases(), *(f"b{layer}" for layer in range(2, len(self.widths) + 1))

    def is_two_layer(self) -> bool:
        return len(self.widths) == 1

    def label(self, width: int) -> dict[str, Any]:
        return super().label(self.widths[-1]) | {"widths": str(list(self.widths))}


class MLP(FullNetwork, head=MLPHead):
    """f(x) = scale · a·σ(… σ(W2 σ(W x + b) + b2) …) + c, with hidden layers of these ``widths``.

    W is (widths[0], dim), W2 is (widths[1], widths[0]), b2 is (widths[1],), and so on, up to 32
    layers. The other arguments are those of ``TwoLayerNet``, which is the MLP of one hidden layer.
    ``parametrization`` sets the scale from the last width, and starts each matrix as it starts W:
    N(0, 1/its inputs), or for "torch" as in ``torch.nn.Linear``. ``lr`` can give each its own rate.

    >>> import hermfast as hf
    >>> net = MLP(8, [32, 16], parametrization="torch", rng=0)
    >>> {name: values.shape for name, values in net.parameters.items()}
    {'W': (32, 8), 'b': (32,), 'W2': (16, 32), 'b2': (16,), 'a': (16,), 'c': ()}
    >>> result = hf.train(net, hf.Teacher(8, [[0, 1]], rng=0), steps=3000, lr=0.01, rng=0)
    >>> bool(result.loss["test"][0, -1] < 0.01)
    True
    """

    activation: ActivationName
    parametrization: str
    scale: float
    widths: tuple[int, ...]

    def __init__(
        self,
        dim: int,
        widths: Sequence[int] | int,
        *,
        outputs: int | None = None,
        activation: FormulaLike | ArrayLike = "relu",
        parametrization: str = "mean-field",
        dtype: DTypeLike = np.float32,
        device: str = "cpu",
        rng: Rng = None,
    ) -> None:
        integer("the number of widths", len(as_list(widths)), 1, MAX_DEPTH)
        units = tuple(integer("each of widths", width, 1) for width in as_list(widths))
        scale = default_scale(parametrization, units[-1])
        head = MLPHead(checked_activation(activation), parametrization, scale, units)
        key = Key.from_rng(rng)
        self._draw = partial(initial_weights, head, dim, units[0], outputs, dtype, device, key)
        super().__init__(head, self._draw(), dtype, device)

    def __repr__(self) -> str:
        outputs = "" if self.outputs is None else f"outputs={self.outputs}, "
        return (
            f"MLP({self.dim}, {list(self.widths)}, {outputs}activation={self.activation!r}, "
            f"parametrization={self.parametrization!r}, dtype={self.dtype.name!r})"
        )
