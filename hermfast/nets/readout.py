"""Ridge regression on a two-layer network's hidden units, in float64."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from hermfast._core.backends import CPU
from hermfast._core.gpu import to_host
from hermfast._core.limits import check_memory
from hermfast._core.tiles import spans
from hermfast.formulas.activations import values_and_slopes
from hermfast.nets.full_network import FullNetwork
from hermfast.nets.weights import assign_weights
from hermfast_kernels.types import Array

_DOUBLE = np.dtype(np.float64)
_EPSILON = float(np.finfo(float).eps)
_LEAST_BLOCK = 1024  # rows
_LEAST_PENALTY = 1e-9  # of a Gram matrix's trace. With less, its rounding would show in the answer
_TOLERATED = 0.01  # rounding in the fitted network's outputs, as a share of the targets' spread


class _Regression(NamedTuple):
    """The rows [scale · σ(W x + b), targets − c], made a block at a time."""

    net: FullNetwork
    x: Array
    y: Array
    c: Array  # the part of the output bias that is not fitted

    def blocks(self) -> Iterator[Array]:
        net = self.net
        W, b = (to_host(net.parameters[name]).astype(float) for name in "Wb")
        for span in spans(0, len(self.x), max(net.width, _LEAST_BLOCK)):
            x = CPU.finite_tile("x", to_host(self.x[span]), _DOUBLE, span.start)
            y = CPU.finite_tile("y", to_host(self.y[span]), _DOUBLE, span.start)
            targets = y.reshape(len(y), -1)
            if net.outputs is not None and y.ndim == 1:
                targets = targets == np.arange(net.outputs)
            features = net.scale * values_and_slopes(net.activation, x @ W.T + b)[0]
            block = np.hstack([features, targets - self.c])
            if not np.abs(block).max() < 1e150:  # so that squares are finite
                raise ValueError("the hidden units or y are too large to fit; rescale x and y")
            yield block


def fit_readout(net: FullNetwork, x: Array, y: Array, ridge: float) -> None:
    """For checked arguments. The weights change only once all has gone well."""
    rows = len(x)
    width = net.width
    held_rows = min(rows, max(width, _LEAST_BLOCK))
    check_memory(f"a readout of width {width:,} on {rows:,} rows", 64 * held_rows * width)
    fits_c = net.parametrization == "torch"
    fixed_c = np.zeros(1) if fits_c else to_host(net.parameters["c"]).astype(float).reshape(-1)
    regression = _Regression(net, x, y, fixed_c)
    means = np.zeros(width + (net.outputs or 1))
    if fits_c:  # which is not penalised, so centring takes it out of the problem
        means += sum(block.sum(axis=0) for block in regression.blocks()) / rows
    a = _by_gram_matrix(regression, means, rows * ridge) if ridge else None
    if a is None:
        a = _by_singular_values(regression, means, rows * ridge)
    c = fixed_c + means[width:] - means[:width] @ a
    if not max(np.abs(a).max(), np.abs(c).max()) <= np.finfo(net.dtype).max:
        raise ValueError(f"the readout is too large for {net.dtype}; use a larger ridge")
    weights = {"a": a.T.reshape(net.parameters["a"].shape), "c": c}
    _check_rounding(regression, weights, a)
    assign_weights(net, weights)


def _by_gram_matrix(regression: _Regression, means: Array, penalty: float) -> Array | None:
    """a as (width, outputs), by the smaller Gram matrix; None if the penalty is too small."""
    from scipy.linalg import cho_factor, cho_solve

    width = regression.net.width
    centred = (block - means for block in regression.blocks())
    has_few_rows = len(regression.x) < width
    if has_few_rows:
        features, right = np.hsplit(next(centred), [width])
        gram = features @ features.T
    else:
        products = np.zeros((len(means), len(means)))
        for block in centred:
            products += block.T @ block
        gram, right = np.hsplit(products[:width], [width])
    if penalty <= _LEAST_PENALTY * np.trace(gram):
        return None
    gram[np.diag_indices(len(gram))] += penalty
    solution = cho_solve(cho_factor(gram), right)
    return features.T @ solution if has_few_rows else solution


def _by_singular_values(regression: _Regression, means: Array, penalty: float) -> Array:
    """Slower, but with no squared condition number. Directions lost in rounding get nothing."""
    rows = len(regression.x)
    width = regression.net.width
    factor = _compressed(block - means for block in regression.blocks())
    features, targets = np.hsplit(factor, [width])
    left, sizes, right = np.linalg.svd(features, full_matrices=False)
    largest = max(sizes[0], np.sqrt(rows) * np.linalg.norm(means[:width]))
    kept = sizes > _EPSILON * max(rows, width) * largest
    gains = 1 / (sizes[kept] + penalty / sizes[kept])
    return right[kept].T @ (gains[:, None] * (left[:, kept].T @ targets))


def _compressed(blocks: Iterable[Array]) -> Array:
    """A matrix with the same products of columns, and no more rows than columns."""
    held: list[Any] = []
    for block in blocks:
        held = [np.linalg.qr(np.vstack([*held, block]), mode="r")]
    return held[0]


def _check_rounding(regression: _Regression, weights: dict[str, Array], a: Array) -> None:
    """Large numbers that cancel fit well in the algebra, but not in the network's own precision."""
    trial = copy.deepcopy(regression.net)
    assign_weights(trial, weights)
    stride = -(-len(regression.x) // _LEAST_BLOCK)
    some_rows = regression._replace(x=regression.x[::stride], y=regression.y[::stride])
    features, targets = np.hsplit(next(some_rows.blocks()), [trial.width])
    found = to_host(trial.predict(some_rows.x, threads=1)).reshape(targets.shape)
    rounding = np.linalg.norm(found - (features @ a + weights["c"]))
    variation = np.linalg.norm(np.std(targets - targets[0], axis=0)) * np.sqrt(len(targets))
    size = variation or np.linalg.norm(targets + regression.c) or np.inf
    if not rounding <= _TOLERATED * size:
        wider = 'give the network dtype="float64", ' if trial.dtype == np.float32 else ""
        raise ValueError(
            f"rounding in {trial.dtype} would spoil the predictions of this readout, whose weights "
            f"reach {np.abs(a).max():.1g}; use a larger ridge, {wider}or centre and scale x and y"
        )
