"""The two-layer network."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hermfast._core.checks import integer, number, one_of
from hermfast._core.gpu import waits_for_foreign
from hermfast.formulas import FormulaLike
from hermfast.formulas.activations import ActivationName, activation_kind, checked_activation
from hermfast.key import OWN_SUBSTREAMS, Key, Rng, Role, numbered_key, with_role
from hermfast.nets.full_network import FullNetwork
from hermfast.nets.head import Head
from hermfast.nets.readout import fit_readout
from hermfast.nets.starts import check_start_memory, normal_weights, uniform_weights
from hermfast_kernels.cpu.heads.two_layer import OneOutput, SeveralOutputs
from hermfast_kernels.types import Array, Shape

_SCALE_EXPONENTS = {"mean-field": -1.0, "ntk": -0.5, "torch": 0.0, "committee": 0.0}
_SUBSTREAMS = {name: number for number, name in enumerate("Wbac", OWN_SUBSTREAMS)}
_LATER_LAYERS = OWN_SUBSTREAMS + 6


@dataclass(frozen=True)
class TwoLayerHead(Head):
    """f = scale · a·σ(h + b) + c."""

    activation: ActivationName
    parametrization: str
    scale: float

    unmeasured = ("c",)
    predicts_classes = True

    def __post_init__(self) -> None:
        vars(self).update(
            activation=checked_activation(self.activation),
            parametrization=one_of("parametrization", self.parametrization, _SCALE_EXPONENTS),
            scale=number("scale", self.scale),
        )

    def shapes(self, width: int, outputs: int | None) -> dict[str, Shape]:
        axes = () if outputs is None else (integer("outputs", outputs, 2),)
        return {"b": (width,), "a": (*axes, width), "c": axes}

    def kernel(self, outputs: int | None) -> OneOutput | SeveralOutputs:
        activation = activation_kind(self.activation)
        if outputs is None:
            return OneOutput(activation, self.scale)
        return SeveralOutputs(activation, self.scale, outputs)

    def outputs(self, parameters: Mapping[str, Array]) -> int | None:
        return len(parameters["a"]) if parameters["a"].ndim > 1 else None

    def fixed(self) -> tuple[str, ...]:
        return () if self.parametrization == "torch" else ("c",)

    def biases(self) -> tuple[str, ...]:
        return "b", "c"

    def is_two_layer(self) -> bool:
        return True

    def label(self, width: int) -> dict[str, Any]:
        settings = super().label(width) | {"activation": str(self.activation)}
        if self.scale == default_scale(self.parametrization, width):
            del settings["scale"]  # it would only repeat the width
        return settings


class TwoLayerNet(FullNetwork, head=TwoLayerHead):
    """f(x) = scale · a·σ(W x + b) + c, with W (width, dim), b and a (width,), and a number c.

    With ``outputs`` it has so many f, for classes that are numbered from 0 or for labels that are
    vectors: a is then (outputs, width), and c is (outputs,).

    ``activation`` is "relu", "erf", "scaled-erf" (erf(h/√2)), "tanh", "sigmoid", "softplus",
    "gelu" (h Φ(h)), "linear", "square", or Hermite coefficients up to degree 20. Or it is a
    formula, such as "max(h, 0.1 * h)" or ``lambda h: h * np.tanh(h)``, which it keeps as text.
    ``parametrization`` sets the scale and the start:

    - "mean-field": scale 1/width; W ~ N(0, 1/dim), a ~ N(0, 1), b = 0; c is never trained.
    - "ntk": scale 1/√width; otherwise the same.
    - "torch": scale 1; each layer uniform within ±1/√(its inputs), as ``torch.nn.Linear``.
    - "committee": scale 1; W ~ N(0, 1/dim), a = 1, b = 0; c is never trained.

    With ``device="cuda"`` the weights are CuPy arrays, and start from the same values.
    ``classes`` holds the names of the classes that it was trained on, if they had names.
    ``steps_taken`` counts its updates by the full engine, and decides how float32 rounds the next.

    >>> net = TwoLayerNet(2, 64, parametrization="ntk", rng=0)
    >>> x = np.array([[1.0, 0.0], [-1.0, 0.0]] * 200)
    >>> net.partial_fit(x, x[:, 0], lr=0.1).predict(x[:2]).round(2)
    array([ 1., -1.], dtype=float32)
    """

    b: Any
    a: Any
    c: Any
    activation: ActivationName
    parametrization: str
    scale: float

    def __init__(
        self,
        dim: int,
        width: int,
        *,
        outputs: int | None = None,
        activation: FormulaLike | ArrayLike = "relu",
        parametrization: str = "mean-field",
        dtype: DTypeLike = np.float32,
        device: str = "cpu",
        rng: Rng = None,
    ) -> None:
        width = integer("width", width, 1)
        scale = default_scale(parametrization, width)
        head = TwoLayerHead(checked_activation(activation), parametrization, scale)
        key = Key.from_rng(rng)
        self._draw = partial(initial_weights, head, dim, width, outputs, dtype, device, key)
        super().__init__(head, self._draw(), dtype, device)

    def __repr__(self) -> str:
        outputs = "" if self.outputs is None else f"outputs={self.outputs}, "
        return (
            f"TwoLayerNet({self.dim}, {self.width}, {outputs}activation={self.activation!r}, "
            f"parametrization={self.parametrization!r}, dtype={self.dtype.name!r}, "
            f"device={self.device!r})"
        )

    @waits_for_foreign
    def fit_readout(self, x: ArrayLike, y: ArrayLike, *, ridge: float) -> Self:
        """Set a to minimise mean (f − y)² + ridge · ‖a‖² over x, (rows, dim), and y, (rows,).

        c is fitted too, with no penalty, if the parametrization trains it. With several outputs
        the squared error is summed over them, against y's vectors or one-hot targets. ``ridge=0``
        gives the least ‖a‖ among the best fits.

        The penalty is on a and not on scale · a, so a mean-field network needs a ridge that is
        width² times smaller for the same effect.

        The algebra is in float64 on the CPU, and holds a few times min(rows, width) × width
        numbers. Bad input leaves the weights untouched. y may name classes, as in ``partial_fit``.

        >>> x = np.random.default_rng(0).normal(size=(20, 3))
        >>> net = TwoLayerNet(3, 100, rng=0).fit_readout(x, x[:, 0] ** 2, ridge=0)
        >>> bool(np.allclose(net.predict(x), x[:, 0] ** 2, atol=1e-4))
        True
        """
        rows, targets, classes, _ = self._checked_data(x, y, "squared")
        if not len(rows):
            raise ValueError(f"x must have at least one row, got shape {rows.shape}")
        fit_readout(self, rows, targets, number("ridge", ridge, 0))
        self.classes = classes
        return self


def default_scale(parametrization: str, width: int) -> float:
    return width ** _SCALE_EXPONENTS[one_of("parametrization", parametrization, _SCALE_EXPONENTS)]


def initial_weights(
    head: TwoLayerHead, dim: int, width: int, outputs: int | None, dtype: DTypeLike, device: str,
    rng: Rng,
) -> dict[str, Array]:  # fmt: skip
    """Each parameter has its own stream, so a wider network extends a narrower one."""
    shapes = {"W": (width, integer("dim", dim, 1))} | head.shapes(width, outputs)
    check_start_memory(shapes, dtype, device)
    key = with_role(Key.from_rng(rng), Role.WEIGHTS)
    weights = {}
    for place, (name, shape) in enumerate(shapes.items()):
        if name in _SUBSTREAMS:
            own_key = key.substream(_SUBSTREAMS[name])
        else:
            own_key = numbered_key(key.substream(_LATER_LAYERS), place)
        if name not in head.biases():  # which follow their matrix
            inputs = shape[-1]
        if head.parametrization == "torch":
            weights[name] = uniform_weights(shape, own_key) / np.sqrt(inputs)
        elif name in head.biases():
            weights[name] = np.zeros(shape)
        elif name != "a":
            weights[name] = normal_weights(shape, own_key) / np.sqrt(inputs)
        elif head.parametrization == "committee":
            weights[name] = np.ones(shape)
        else:
            weights[name] = normal_weights(shape, own_key)
    return weights
