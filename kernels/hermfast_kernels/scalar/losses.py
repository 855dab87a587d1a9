"""Losses of a network's output f for a label y, each as a NamedTuple.

Training needs only the negative gradient, −∂loss/∂f, which is compiled. ``values`` takes whole
NumPy or CuPy arrays. With several outputs y is a vector, or a class number, which stands for its
one-hot vector.
"""

from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from hermfast_kernels.jit import compiled_for_vectors, inline, method
from hermfast_kernels.scalar.activations import sigmoid
from hermfast_kernels.scalar.elementary import exp_nonpositive
from hermfast_kernels.types import Array, Label, Pointer, Real


class AnyNumber(NamedTuple):
    def accepts(self, y: Any, outputs: int) -> Any:
        return y == y

    def text(self, outputs: int) -> str:
        return "real labels"


class Signs(NamedTuple):
    def accepts(self, y: Any, outputs: int) -> Any:
        return (y == 1) | (y == -1)

    def text(self, outputs: int) -> str:
        return "the labels −1 and +1"


class ClassNumbers(NamedTuple):
    def accepts(self, y: Any, outputs: int) -> Any:
        return (y >= 0) & (y < outputs) & (y == np.floor(y))

    def text(self, outputs: int) -> str:
        return f"the class numbers 0 to {outputs - 1}"


Labels: TypeAlias = AnyNumber | Signs | ClassNumbers


@method
def accepts(labels: Labels, y: Any, outputs: int) -> Any:
    """Whether a label, or each in an array, is of this sort."""
    return labels.accepts(y, outputs)


class Loss(Protocol):
    @property
    def labels(self) -> Labels:
        """Those for which it is meant."""

    def values(self, f: Array, y: Array) -> Array:
        """The loss of each row. With several outputs, f has them along a last axis."""


@method
def negative_gradient(loss: Any, f: Real, y: Real) -> Real:
    """−∂loss/∂f, for a loss of one output."""
    return loss.negative_gradient(f, y)


@method
def to_negative_gradients(loss: Any, f: Pointer, outputs: int, y: Label) -> None:
    """Replace each f[k] by −∂loss/∂f[k]. A loss of several outputs has a method of this name."""
    f[0] = negative_gradient(loss, f[0], y)


@inline
def is_in_range(f: Real, y: Real) -> bool:
    """False once training has diverged. It is one rule for all, as a hinge stays 0 at infinity."""
    return (y - f) * (y - f) < type(f)(np.inf)


class Squared(NamedTuple):
    """(f − y)²."""

    @property
    def labels(self) -> Labels:
        return AnyNumber()

    def values(self, f: Array, y: Array) -> Array:
        return (f - y) ** 2

    def negative_gradient(self, f: Real, y: Real) -> Real:
        return type(f)(2) * (y - f)


class Logistic(NamedTuple):
    """log(1 + exp(−y f))."""

    @property
    def labels(self) -> Labels:
        return Signs()

    def values(self, f: Array, y: Array) -> Array:
        return np.logaddexp(0, -y * f)

    def negative_gradient(self, f: Real, y: Real) -> Real:
        return y * sigmoid(-y * f)[0]


class Hinge(NamedTuple):
    """max(0, 1 − y f), whose slope is taken as 0 at the kink."""

    @property
    def labels(self) -> Labels:
        return Signs()

    def values(self, f: Array, y: Array) -> Array:
        return np.maximum(0, 1 - y * f)

    def negative_gradient(self, f: Real, y: Real) -> Real:
        real = type(f)
        return y if y * f < real(1) else real(0)


class Correlation(NamedTuple):
    """1 − y f."""

    @property
    def labels(self) -> Labels:
        return AnyNumber()

    def values(self, f: Array, y: Array) -> Array:
        return 1 - y * f

    def negative_gradient(self, f: Real, y: Real) -> Real:
        return y


class SummedSquares(NamedTuple):
    """Σ_k (f[k] − y[k])²."""

    @property
    def labels(self) -> Labels:
        return ClassNumbers()

    def values(self, f: Array, y: Array) -> Array:
        return Squared().values(f, one_hot(f, y)).sum(axis=-1)

    def to_negative_gradients(self, f: Pointer, outputs: int, y: Label) -> None:
        for k in range(outputs):
            f[k] = negative_gradient(Squared(), f[k], entry(y, k))


class CrossEntropy(NamedTuple):
    """−Σ_k y[k] log softmax(f)[k]."""

    @property
    def labels(self) -> Labels:
        return ClassNumbers()

    def values(self, f: Array, y: Array) -> Array:
        shifted = f - f.max(axis=-1, keepdims=True)
        logs = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
        return -(logs * one_hot(f, y)).sum(axis=-1)

    def to_negative_gradients(self, f: Pointer, outputs: int, y: Label) -> None:
        largest = f[0]
        for k in range(outputs):
            largest = max(largest, f[k])
        total = mass = type(largest)(0)
        for k in range(outputs):
            f[k] = exp_nonpositive(f[k] - largest)
            total += f[k]
            mass += entry(y, k)
        for k in range(outputs):
            f[k] = entry(y, k) - mass * (f[k] / total)


class Masked(NamedTuple):
    """Σ_k m[k] (f[k] − t[k])², where the label is the target t followed by the mask m."""

    @property
    def labels(self) -> Labels:
        return AnyNumber()

    def values(self, f: Array, y: Array) -> Array:
        outputs = f.shape[-1]
        return (y[..., outputs:] * Squared().values(f, y[..., :outputs])).sum(axis=-1)

    def to_negative_gradients(self, f: Pointer, outputs: int, y: Label) -> None:
        for k in range(outputs):
            f[k] = y[outputs + k] * negative_gradient(Squared(), f[k], y[k])


@compiled_for_vectors(lambda y, k: y[k])
def entry(y: Label, k: int) -> Real:
    """Of a label as a vector."""
    real = type(y)
    return real(1) if real(k) == y else real(0)


@compiled_for_vectors(lambda y, like: type(like)(0))
def number_in(y: Label, like: Real) -> Real:
    """What ``is_in_range`` compares an output with."""
    return y


def one_hot(f: Array, y: Array) -> Array:
    """Labels as vectors, if they are not so already."""
    return y if y.ndim == f.ndim else y[..., None] == np.arange(f.shape[-1], like=f)


OF_ONE_OUTPUT: dict[str, Loss] = {
    "squared": Squared(),
    "logistic": Logistic(),
    "hinge": Hinge(),
    "correlation": Correlation(),
}
OF_SEVERAL_OUTPUTS: dict[str, Loss] = {
    "squared": SummedSquares(),
    "cross-entropy": CrossEntropy(),
    "masked": Masked(),
}
