"""An autoencoder with one hidden layer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hermfast._core.checks import flag, integer, number
from hermfast.formulas import FormulaLike
from hermfast.formulas.activations import ActivationName, activation_kind, checked_activation
from hermfast.key import OWN_SUBSTREAMS, Key, Rng, Role, with_role
from hermfast.nets.full_network import FullNetwork
from hermfast.nets.head import Head
from hermfast.nets.starts import check_start_memory, normal_rows
from hermfast_kernels.cpu.heads.autoencoder import Decoder
from hermfast_kernels.types import Array, Shape


@dataclass(frozen=True)
class AutoencoderHead(Head):
    """f = skip · x + scale · Vᵀσ(h + b) + c."""

    activation: ActivationName
    tied: bool
    scale: float

    trained_by_name = ("skip",)

    def __post_init__(self) -> None:
        vars(self).update(
            activation=checked_activation(self.activation),
            tied=flag("tied", self.tied),
            scale=number("scale", self.scale),
        )

    def shapes(self, width: int, outputs: int | None) -> dict[str, Shape]:
        dim = integer("dim", outputs, 1)
        decoder = {} if self.tied else {"V": (width, dim)}
        return {"b": (width,), **decoder, "c": (dim,), "skip": ()}

    def kernel(self, outputs: int | None) -> Decoder:
        return Decoder(activation_kind(self.activation), self.scale, self.tied)

    def outputs(self, parameters: Mapping[str, Array]) -> int:
        return parameters["W"].shape[1]

    def biases(self) -> tuple[str, ...]:
        return "b", "c"

    def along_inputs(self) -> tuple[str, ...]:
        return ("c",) if self.tied else ("V", "c")

    def label(self, width: int) -> dict[str, Any]:
        return super().label(width) | {"activation": str(self.activation)}


class Autoencoder(FullNetwork, head=AutoencoderHead):
    """f(x) = skip · x + scale · Vᵀσ(W x + b) + c, with W and V (width, dim), b (width,), c (dim,).

    Its labels are vectors of length ``dim``, such as those of ``Denoising``. W and V start as
    N(0, 1/dim), b and c at 0, and the number skip at the given value. If it is ``tied``, V is W,
    and not a parameter of its own. The other arguments are as in ``TwoLayerNet``.

    One number for ``lr`` trains W, b, V and c, but not skip, whose gradient is about ``dim`` times
    theirs. To train skip too, name it in a mapping, with a rate that is ``dim`` times smaller.

    >>> import hermfast as hf
    >>> task = hf.Denoising(hf.Gaussian(dim=20), signal=0.8, noise=0.6)
    >>> net = Autoencoder(20, 2, rng=0)
    >>> _ = hf.train(net, task, steps=5000, lr={"V": 0.001, "skip": 0.001 / 20}, rng=0)
    >>> round(net.skip, 1)
    0.8
    """

    b: Any
    c: Any
    skip: Any
    activation: ActivationName
    tied: bool
    scale: float

    def __init__(
        self,
        dim: int,
        width: int,
        *,
        activation: FormulaLike | ArrayLike = "tanh",
        tied: bool = False,
        skip: float = 0,
        scale: float = 1,
        dtype: DTypeLike = np.float32,
        device: str = "cpu",
        rng: Rng = None,
    ) -> None:
        dim = integer("dim", dim, 1)
        width = integer("width", width, 1)
        head = AutoencoderHead(checked_activation(activation), tied, scale)
        shapes = {"W": (width, dim)} | head.shapes(width, dim)
        check_start_memory(shapes, dtype, device)
        key = with_role(Key.from_rng(rng), Role.WEIGHTS)
        start = {"b": np.zeros(width), "c": np.zeros(dim), "skip": np.array(number("skip", skip))}
        drawn = enumerate("W" if head.tied else "WV", OWN_SUBSTREAMS)
        keys = {name: key.substream(substream) for substream, name in drawn}
        self._draw = partial(normal_rows, shapes["W"], keys)
        super().__init__(head, start | self._draw(), dtype, device)

    def __repr__(self) -> str:
        return (
            f"Autoencoder({self.dim}, {self.width}, activation={self.activation!r}, "
            f"tied={self.tied}, scale={self.scale:g}, dtype={self.dtype.name!r})"
        )

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__("W" if name == "V" and self.tied else name)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__("W" if name == "V" and self.tied else name, value)
