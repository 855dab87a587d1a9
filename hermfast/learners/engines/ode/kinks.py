"""Jumps in the slope of an activation or a loss, which averages over points must smooth a little.

Or else the drift would jump whenever a point crossed one. A step is its own square, but a ramp is
not, so in a square each ramp enters once.
"""

from functools import lru_cache, reduce
from itertools import pairwise
from typing import NamedTuple, NoReturn

import numpy as np

from hermfast._core.checks import CannotTrainError
from hermfast.formulas.activations import values_and_slopes
from hermfast.formulas.breaks import beside, breaks_of, degree, scan, switches
from hermfast.formulas.calculus import derivative, for_outputs, values_of
from hermfast.formulas.losses import NamedLoss
from hermfast.formulas.pieces import Pieces
from hermfast_kernels.cpu.statistics.pair_sums import gated_products
from hermfast_kernels.types import Array

_RAMP = 0.1  # half the width over which a kink is smoothed, relative to its argument's spread
_WINDOW = 0.1  # the same for a formula's loss, relative to a typical distance from its kinks
_LEAST_SPREAD = 1e-300
_LEAST_WINDOW = 1e-6  # since a difference of losses is divided by it
_LABELS = 4  # at which a loss is searched for kinks, besides the least and the largest
_SCAN_STEP = 0.01


class Slopes(NamedTuple):
    """σ′ = smooth + Σ_k sizes[k] · gates[k], each (width, points)."""

    total: Array
    smooth: Array | None = None
    sizes: tuple[float, ...] = ()
    gates: tuple[Array, ...] = ()

    def squares(self, backward: Array) -> Array:
        """Σ δ δᵀ over the points, for δ = backward · σ′."""
        if not self.gates:
            delta = backward * self.total
            return delta @ delta.T
        squares = self._gated_squares(backward)
        if self.smooth is None:
            return squares
        half = (backward * self.smooth) @ (backward * (self.total - self.smooth / 2)).T
        return squares + half + half.T

    def _gated_squares(self, backward: Array) -> Array:
        count = len(self.gates)
        if count == 1:
            return self.sizes[0] ** 2 * gated_products(backward, self.gates[0])
        gated = gated_products(np.tile(backward, (count, 1)), np.vstack(self.gates))
        blocks = gated.reshape(count, len(backward), count, len(backward))
        return np.einsum("k,kilj,l->ij", self.sizes, blocks, self.sizes)


def smoothed_slopes(pieces: Pieces, fields: Array, spreads: Array) -> Slopes:
    """Of an activation with kinks, at fields whose standard deviations are (width, 1)."""
    # A ramp must also be short beside the gaps between kinks, and beside a curved part.
    gaps = [right - left for left, right in pairwise(pieces.places.tolist())]
    longest = min([1 if pieces.degree is None else np.inf, *gaps])
    spreads = np.minimum(np.maximum(spreads, _LEAST_SPREAD), longest)
    places, sizes = zip(*pieces.kinks, strict=True)
    gates = tuple(_ramp((fields - t if t else fields) / spreads) for t in places)
    if spreads.min() == _LEAST_SPREAD:  # a field that is always at a kink is on its left
        pairs = zip(gates, places, strict=True)
        gates = tuple(np.where(spreads > _LEAST_SPREAD, gate, fields > t) for gate, t in pairs)
    total = gates[0] if sizes == (1,) else reduce(np.add, map(np.multiply, sizes, gates))
    if not pieces.has_smooth_part:
        return Slopes(total, None, sizes, gates)
    _, smooth = pieces.smooth_part(fields[:, :1] if pieces.degree == 1 else fields)
    return Slopes(total + smooth, smooth, sizes, gates)


def _ramp(argument: Array) -> Array:
    """A step at 0, spread evenly to both sides. It overwrites its argument."""
    x = np.clip(argument, -_RAMP, _RAMP, out=argument)
    x /= _RAMP
    return 0.5 + x * (0.75 - 0.25 * x * x)


def smoothed_errors(loss: NamedLoss, f: Array, y: Array, window: float) -> tuple[Array, Array]:
    """−∂loss/∂f, (outputs, points), and what stands for it in a square.

    With a ``window`` they are its mean and its root mean square, from f − window to f + window.
    """
    if loss.name == "hinge":
        gate = _ramp(1 - y * f)[None]
        return y * gate, np.sqrt(gate)
    if not window:
        errors = np.atleast_2d(loss.negative_gradients(f, y).T)
        return errors, errors
    mean = (loss.values(f - window, y) - loss.values(f + window, y)) / (2 * window)
    left, right = (loss.negative_gradients(f + side * window, y) for side in (-1, 1))
    if degree(derivative(loss.for_arrays, "f"), "f") == 0:  # a rounded ramp is quicker to solve
        share = np.divide(mean - left, right - left, out=np.zeros(len(f)), where=right != left)
        mean = left + (right - left) * _ramp(_RAMP * (2 * share - 1))
    variance = np.abs((mean - left) * (right - mean))  # of a step between those two
    return mean[None], np.sqrt(mean**2 + variance)[None]


@np.errstate(all="ignore")
def window_of(loss: NamedLoss, f: Array, y: Array, weights: Array) -> float:
    """It shrinks with the residuals, as the distances to a kink at f = y do."""
    weights = weights / weights.sum()
    lengths = []
    for switch in switches(loss.for_arrays, "f"):
        values = values_of(switch, {"f": f, "y": y})
        slope = weights @ np.abs(values_of(derivative(switch, "f"), {"f": f, "y": y}))
        deviation = weights @ np.abs(values - weights @ values)
        typical = np.exp(weights @ np.log(np.abs(values) + deviation / 100))
        lengths.append(min(deviation, typical) / slope)
    return float(np.fmax(_WINDOW * np.fmin.reduce(lengths), _LEAST_WINDOW))


def needs_window(loss: NamedLoss, labels: Array) -> bool:
    """Whether it is a formula whose slope jumps. Raises if a window would not smooth it."""
    if not loss.is_formula:
        return False
    some = {labels.min(), labels.max(), *labels[:_LABELS]}
    at_each = [_has_kink(loss, float(label)) for label in some]  # any of them may raise
    return any(at_each)


@lru_cache(maxsize=256)
def _has_kink(loss: NamedLoss, label: float) -> bool:
    """Along a line of outputs that favours none of them."""
    outputs = np.arange(loss.outputs or 1)
    y = np.array(label) if loss.outputs is None else outputs == label

    def line(t: Array) -> dict[str, Array]:
        return {"f": np.sin(outputs) + t[:, None] * np.cos(outputs), "y": y}

    slope = for_outputs(derivative(loss.for_arrays, "f"), loss.outputs)
    found = breaks_of(loss.for_arrays, slope, "f", line, scan(_SCAN_STEP))
    obstacles = {
        "has no finite slope at some outputs": found.is_steep.any(),
        "has a kink, and the network has several outputs": found.kinks.any() and loss.outputs,
        "has both a kink and a jump": found.kinks.any() and found.jumps.any(),
    }
    for obstacle, holds in obstacles.items():
        if holds:
            _refuse(f"loss {loss.name}", obstacle)
    return bool(found.kinks.any())


def check_activation(pieces: Pieces, is_constant: Array, biases: Array) -> None:
    """For training. ``is_constant`` says which units' fields are their biases alone."""
    name = f"activation {pieces.activation}"
    if pieces.obstacle:
        _refuse(name, pieces.obstacle)
    if pieces.jumps:
        _refuse(name, f"jumps at h = {pieces.jumps[0][0]:.3g}")
    # The averages give a unit that starts on a kink the slope on its left.
    for place, _ in pieces.kinks:
        fields = place - np.array([0, beside(np.array(place))])
        _, (own, left) = values_and_slopes(pieces.activation, fields)
        if (is_constant & (biases == place)).any() and np.sign(own) != np.sign(left):
            _refuse(name, f"has a kink at h = {place:.3g}, on which a unit with W = 0 starts")


def check_rescalable(pieces: Pieces, loss: NamedLoss, labels: Array) -> None:
    """A ramp would change the gradient's norm, and so its factor."""
    has_kink = {
        f"activation {pieces.activation}": pieces.kinks,
        f"loss {loss.name}": loss.name == "hinge" or needs_window(loss, labels),
    }
    if names := [name for name, holds in has_kink.items() if holds]:
        raise CannotTrainError(
            f'engine="ode" takes clip and rescale only without a kink, and the {names[0]} has one; '
            'use engine="overlap"'
        )


def _refuse(name: str, obstacle: str) -> NoReturn:
    raise CannotTrainError(
        f'engine="ode" cannot average over the {name}, since it {obstacle}; use engine="overlap"'
    )
