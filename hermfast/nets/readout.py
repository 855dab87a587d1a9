"""Ridge regression, as on a two-layer network's hidden units, in float64."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hermfast._core.backends import CPU
from hermfast._core.checks import DOUBLE, integer, real_array
from hermfast._core.gpu import to_host
from hermfast._core.limits import MAX_STEPS, check_memory
from hermfast._core.tiles import spans
from hermfast.formulas.activations import values_and_slopes
from hermfast.nets.full_network import FullNetwork
from hermfast.nets.weights import assign_weights
from hermfast_kernels.types import Array

_EPSILON = float(np.finfo(float).eps)
_LEAST_BLOCK = 1024  # rows
_LEAST_PENALTY = 1e-9  # of a Gram matrix's trace. With less, its rounding would show in the answer
_TOLERATED = 0.01  # rounding in the fitted network's outputs, as a share of the targets' spread


class Regression(NamedTuple):
    """Rows of ``width`` features and their labels, which are made a block at a time."""

    rows_at: Callable[[slice], tuple[Array, Array]]
    rows: int
    width: int
    outputs: int | None
    offset: Any = 0  # the part of the intercept that is not fitted

    def blocks(self) -> Iterator[Array]:
        """[features, targets − offset]. A class number stands for its one-hot vector."""
        for span in spans(0, self.rows, max(self.width, _LEAST_BLOCK)):
            features, y = self.rows_at(span)
            targets = y.reshape(len(y), -1)
            if self.outputs is not None and y.ndim == 1:
                targets = targets == np.arange(self.outputs)
            block = np.hstack([features, targets - self.offset])
            if not np.abs(block).max() < 1e150:  # so that squares are finite
                raise ValueError("the features or y are too large to fit; rescale x and y")
            yield block

    def solve(self, ridge: float, fits_intercept: bool) -> tuple[Array, Array]:
        """The weights, (width, outputs), and the intercept, (outputs,)."""
        means = np.zeros(self.width + (self.outputs or 1))
        if fits_intercept:  # which is not penalised, so centring takes it out of the problem
            means += sum(block.sum(axis=0) for block in self.blocks()) / self.rows
        a = _by_gram_matrix(self, means, self.rows * ridge) if ridge else None
        if a is None:
            a = _by_singular_values(self, means, self.rows * ridge)
        return a, self.offset + means[self.width :] - means[: self.width] @ a


def regression_bytes(rows: int, width: int) -> int:
    return 64 * min(rows, max(width, _LEAST_BLOCK)) * width


def checked_sizes(n: Any) -> Array:
    """Numbers of rows, in the shape of n."""
    given = real_array("n", n)
    if not given.size:
        raise ValueError("n must hold at least one number of rows, got none")
    sizes = [integer("each n", size, 1, MAX_STEPS) for size in given.ravel().tolist()]
    return np.reshape(sizes, given.shape)


def check_interpolation(sizes: Array, rank: int) -> None:
    """For a ridge of 0. On Gaussian rows, the mean test loss goes as 1 / (|n − rank| − 1)."""
    for n in sizes[np.abs(sizes - rank) <= 1]:
        raise ValueError(
            f"a ridge of 0 at n = {n} has an infinite mean test loss, as it has within 1 of n = d, "
            f"and d, the rank of what is fitted, is {rank}; use a ridge above 0, or omit that n"
        )


def hidden_widths(net: FullNetwork) -> Sequence[int]:
    return getattr(net, "widths", [net.width])


def hidden_units(net: FullNetwork, x: Array) -> Array:
    """The last hidden layer at each row of x, without the network's scale."""
    depth = len(hidden_widths(net))
    for layer in ["", *range(2, depth + 1)]:
        W, b = (to_host(net.parameters[f"{name}{layer}"]).astype(float) for name in "Wb")
        x = values_and_slopes(net.activation, x @ W.T + b)[0]
    return x


def _on_hidden_units(net: FullNetwork, x: Array, y: Array, fixed_c: Array) -> Regression:
    def rows_at(span: slice) -> tuple[Array, Array]:
        inputs = CPU.finite_tile("x", to_host(x[span]), DOUBLE, span.start)
        labels = CPU.finite_tile("y", to_host(y[span]), DOUBLE, span.start)
        return net.scale * hidden_units(net, inputs), labels

    return Regression(rows_at, len(x), net.width, net.outputs, fixed_c)


def fit_readout(net: FullNetwork, x: Array, y: Array, ridge: float) -> None:
    """For checked arguments. The weights change only once all has gone well."""
    size = regression_bytes(len(x), net.width)
    check_memory(f"a readout of width {net.width:,} on {len(x):,} rows", size)
    fits_c = net.parametrization == "torch"
    fixed_c = np.zeros(1) if fits_c else to_host(net.parameters["c"]).astype(float).reshape(-1)
    a, c = _on_hidden_units(net, x, y, fixed_c).solve(ridge, fits_c)
    if not max(np.abs(a).max(), np.abs(c).max()) <= np.finfo(net.dtype).max:
        raise ValueError(f"the readout is too large for {net.dtype}; use a larger ridge")
    weights = {"a": a.T.reshape(net.parameters["a"].shape), "c": c}
    stride = -(-len(x) // _LEAST_BLOCK)
    _check_rounding(net, x[::stride], y[::stride], fixed_c, weights, a)
    assign_weights(net, weights)


def _by_gram_matrix(regression: Regression, means: Array, penalty: float) -> Array | None:
    """a as (width, outputs), by the smaller Gram matrix; None if the penalty is too small."""
    from scipy.linalg import cho_factor, cho_solve

    width = regression.width
    centred = (block - means for block in regression.blocks())
    has_few_rows = regression.rows < width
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


def _by_singular_values(regression: Regression, means: Array, penalty: float) -> Array:
    """Slower, but with no squared condition number. Directions lost in rounding get nothing."""
    rows = regression.rows
    width = regression.width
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


def _check_rounding(
    net: FullNetwork, x: Array, y: Array, fixed_c: Array, weights: dict[str, Array], a: Array
) -> None:
    """Large numbers that cancel fit well in the algebra, but not in the network's own precision."""
    trial = copy.deepcopy(net)
    assign_weights(trial, weights)
    (block,) = _on_hidden_units(net, x, y, fixed_c).blocks()
    features, targets = np.hsplit(block, [net.width])
    found = to_host(trial.predict(x, threads=1)).reshape(targets.shape)
    rounding = np.linalg.norm(found - (features @ a + weights["c"]))
    variation = np.linalg.norm(np.std(targets - targets[0], axis=0)) * np.sqrt(len(targets))
    size = variation or np.linalg.norm(targets + fixed_c) or np.inf
    if not rounding <= _TOLERATED * size:
        wider = 'give the network dtype="float64", ' if trial.dtype == np.float32 else ""
        raise ValueError(
            f"rounding in {trial.dtype} would spoil the predictions of this readout, whose weights "
            f"reach {np.abs(a).max():.1g}; use a larger ridge, {wider}or centre and scale x and y"
        )
