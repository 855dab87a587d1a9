"""From the ``loss`` argument to the kernels' definition of it, and the labels that fit it."""

from typing import Any, NamedTuple

import numpy as np

from hermfast._core.checks import CannotTrainError
from hermfast.formulas import FormulaError, kinds, name_or_formula
from hermfast.formulas.calculus import derivative, expanded, for_outputs, simplified, values_of
from hermfast.formulas.expression import ZERO, Expression, apply
from hermfast.formulas.text import parse
from hermfast_kernels.cpu.heads import elementwise
from hermfast_kernels.scalar.losses import (
    OF_ONE_OUTPUT,
    OF_SEVERAL_OUTPUTS,
    AnyNumber,
    Loss,
    one_hot,
)
from hermfast_kernels.types import Array

LOSSES = tuple(OF_ONE_OUTPUT | OF_SEVERAL_OUTPUTS)
_VARIABLES = ("f", "y")


class NamedLoss(NamedTuple):
    name: str  # or a formula in f and y
    outputs: int | None = None
    label_dim: int | None = None  # if the labels are vectors

    @property
    def is_formula(self) -> bool:
        return self.name not in LOSSES

    @property
    def kind(self) -> Loss:
        if self.is_formula:
            return kinds.loss_kind(self.expression, self.outputs)
        return (OF_ONE_OUTPUT if self.outputs is None else OF_SEVERAL_OUTPUTS)[self.name]

    @property
    def expression(self) -> Expression:
        return simplified(parse(self.name, _VARIABLES, True))

    @property
    def for_arrays(self) -> Expression:
        """A formula as ``values_of`` takes it. With one output, no sum is left in it."""
        return for_outputs(expanded(self.expression, for_arrays=True), self.outputs)

    @property
    def takes_any_label(self) -> bool:
        return self.label_dim is not None or isinstance(self.kind.labels, AnyNumber)

    def values(self, f: Array, y: Array) -> Array:
        """Each row's loss, in float64 on the device of f, which may end in an axis of outputs."""
        f = f.astype(np.float64)
        if not self.is_formula:
            return self.kind.values(f, y)
        if self.outputs is None:
            return values_of(self.for_arrays, {"f": f, "y": y})
        return values_of(apply("sum", self.for_arrays), {"f": f, "y": one_hot(f, y)})[..., 0]

    def negative_gradients(self, f: Array, y: Array) -> Array:
        """−∂loss/∂f in float64, for NumPy's f, (rows,) or (rows, outputs), and y, (rows,)."""
        out = np.array(f, float, order="C")
        if self.outputs is None:
            elementwise.negative_gradients_of_one_output(out, np.array(y, float), self.kind)
        else:
            elementwise.negative_gradients_of_several_outputs(out, np.array(y, float), self.kind)
        return out

    def check_labels(self, owner: str, y: Array) -> None:
        if self.takes_any_label:
            return
        labels = self.kind.labels
        fits = labels.accepts(y, self.outputs or 1)
        if fits.all():
            return
        label = float(y[~fits][0])
        network = "" if self.outputs is None else f" with {self.outputs} outputs"
        message = (
            f"loss={self.name!r}{network} needs {labels.text(self.outputs or 1)}, "
            f"but {owner} has the label {label:g}"
        )
        if self.outputs is not None and label == -1:
            message += (
                "; number two classes 0 and 1, as in Mixture([negative, positive], [0, 1]), "
                'or use one output and loss="logistic"'
            )
        raise CannotTrainError(message)


SQUARED = NamedLoss("squared")


def checked_loss(
    loss: Any, outputs: int | None, label_dim: int | None = None, owner: str = "y"
) -> NamedLoss:
    """For a network with so many outputs, and the labels of ``owner``."""
    name = name_or_formula("loss", loss, LOSSES, _VARIABLES, has_sums=True)
    named = NamedLoss(name, outputs, label_dim)
    _check_label_shape(named, owner)
    if name not in LOSSES:
        if derivative(named.expression, "f") is ZERO:
            raise FormulaError(f"loss {name} has no slope in the output f, so it trains nothing")
        return named
    if outputs is None and name not in OF_ONE_OUTPUT:
        raise ValueError(
            f"loss={name!r} needs a network with an output for each class: give it outputs=, "
            'or for the labels ±1 use loss="logistic"'
        )
    if outputs is not None and name not in OF_SEVERAL_OUTPUTS:
        raise ValueError(
            f"loss={name!r} is for one output, and the network has outputs={outputs}; "
            f"use {' or '.join(map(repr, OF_SEVERAL_OUTPUTS))}"
        )
    return named


def _check_label_shape(loss: NamedLoss, owner: str) -> None:
    name, outputs, label_dim = loss
    needed = 2 * outputs if name == "masked" and outputs else outputs
    if label_dim == needed or (label_dim is None and name != "masked"):
        return
    advice = ""
    if name == "masked":
        advice = (
            '; loss="masked" needs a target and then a mask, as from Denoising(target="hidden")'
        )
    elif label_dim == 1:
        advice = "; use y[:, 0]"
    elif outputs is None:
        advice = f"; give the network outputs={label_dim}, or for Denoising use an Autoencoder"
    elif label_dim == 2 * outputs:
        advice = '; for the labels of Denoising(target="hidden"), use loss="masked"'
    raise ValueError(
        f"{owner} has labels of shape {shape_text(label_dim)}, and the network has outputs of "
        f"shape {shape_text(outputs)}{advice}"
    )


def shape_text(columns: int | None) -> str:
    return "(rows,)" if columns is None else f"(rows, {columns})"
