"""The ODE's general rule: averages over a fixed set of weighted Sobol points.

Its errors are absolute, so near a saddle they can outweigh the true drift. See ``cross_check``.
"""

import math
from collections.abc import Iterator
from functools import lru_cache, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from hermfast._core.limits import check_memory
from hermfast._core.tiles import spans
from hermfast.formulas.activations import values_and_slopes
from hermfast.formulas.losses import NamedLoss
from hermfast.formulas.pieces import pieces_of
from hermfast.learners.engines.ode.averages import Averages, Overlaps, total
from hermfast.learners.engines.ode.components import laws_of
from hermfast.learners.engines.ode.kinks import (
    Slopes,
    needs_window,
    smoothed_errors,
    smoothed_slopes,
    window_of,
)
from hermfast.learners.engines.ode.rescaling import PointRescaling
from hermfast.models.reductions.task import ReducedTask, plain_form
from hermfast.models.tasks.labelled import Labelled
from hermfast.nets.reduced_layer import root_of
from hermfast_kernels.types import Array

_LEAST_BITS = 7  # of the number of Sobol points, before any reflection or copy
_WIDENING = 0.7, 0.3  # of the task's normals and of the others, over the root of their number
_TAILS = 0.5, 0.2  # which give those two groups heavier tails, by a sinh
_ARRAYS = 8  # of a value for each point and unit, that exist at once
# Those arrays stay in cache for a slice of the points, and the allocator reuses their pages.
_SLICE_VALUES = 1 << 15
_LEAST_SLICE = 2048  # points, or a wide network's products would be too thin


class Points(NamedTuple):
    """Samples in few coordinates, which stand for a whole task."""

    x: Array  # (rank + width, points): along the task's directions, and then normals for the rest
    y: Array  # (points,)
    weights: Array  # (points,), with a sum of 1
    variances: Array  # (points,): of the rest
    models: Array  # (points,): which of a mixture's models each is from

    def slices(self) -> Iterator["Points"]:
        for span in spans(0, len(self.y), max(_SLICE_VALUES // len(self.x), _LEAST_SLICE)):
            yield Points._make(values[..., span] for values in self)


class Evaluation(NamedTuple):
    """The network at some points. δ = backward · slopes."""

    values: Array  # (width, points)
    slopes: Slopes
    errors: Array  # (outputs, points): the loss's negative gradient
    backward: Array  # (width, points)
    in_squares: Array  # what stands for ``backward`` in δ δᵀ
    factors: Array | float = 1.0  # (points,): those of any rescaling, which the last three include
    squared_norms: Array | float = 0.0  # (points,): of the gradient before it


class PointRule(NamedTuple):
    points: Points
    activation: Any
    scale: float
    loss: NamedLoss
    rescaling: PointRescaling | None = None
    window: float = 0  # over which a formula's kinks are smoothed; ``with_window`` fits it

    def averages(self, overlaps: Overlaps) -> Averages:
        root, inverse = root_and_inverse(overlaps.P)
        rule = self.with_window(overlaps)
        mean = total(rule._share(points, overlaps, root) for points in self.points.slices())
        return mean._replace(feedback=mean.feedback @ inverse)

    def squares(self, overlaps: Overlaps) -> Array:
        root = root_of(overlaps.P)
        rule = self.with_window(overlaps)
        shares = (self._squares(x, rule.evaluate(x, overlaps, root)) for x in self.points.slices())
        return reduce(np.add, shares)

    def mean_loss(self, overlaps: Overlaps) -> float:
        return float(self.points.weights @ self.loss.values(self.predict(overlaps), self.points.y))

    def predict(self, overlaps: Overlaps) -> Array:
        """f at each point: (points,) or (points, outputs)."""
        root = root_of(overlaps.P)
        fields = (_fields(points, overlaps, root) for points in self.points.slices())
        values = (values_and_slopes(self.activation, h)[0] for h in fields)
        return np.concatenate([self._outputs(overlaps, hidden) for hidden in values])

    def evaluate(self, points: Points, overlaps: Overlaps, root: Array) -> Evaluation:
        """Kinks are smoothed a little."""
        fields = _fields(points, overlaps, root)
        values, exact = values_and_slopes(self.activation, fields)
        slopes = Slopes(exact)
        if (pieces := pieces_of(self.activation)).kinks:
            lengths = np.vecdot(overlaps.R, overlaps.R) + np.abs(overlaps.P.diagonal())
            spreads = np.sqrt(lengths * points.variances.min())[:, None]
            slopes = smoothed_slopes(pieces, fields, spreads)
        f = self._outputs(overlaps, values)
        errors, sizes = smoothed_errors(self.loss, f, points.y, self.window)
        readout = self.scale * overlaps.a.T
        backward = np.dot(readout, errors)
        in_squares = backward if sizes is errors else np.dot(readout, sizes)
        if not self.rescaling:
            return Evaluation(values, slopes, errors, backward, in_squares)
        inside = points.x[: overlaps.R.shape[1]]
        squared_norms = self.rescaling.squared_norms(
            inside, points.variances, backward * slopes.total, errors, self.scale * values
        )
        factors = self.rescaling.factors(squared_norms, overlaps.log_total)
        backward *= factors  # and there is no kink
        return Evaluation(
            values, slopes, factors * errors, backward, backward, factors, squared_norms
        )

    def with_window(self, overlaps: Overlaps) -> "PointRule":
        """All slices of the points share one, or they would lose their symmetries."""
        if not needs_window(self.loss, self.points.y):
            return self
        f = self.predict(overlaps)
        return self._replace(window=window_of(self.loss, f, self.points.y, self.points.weights))

    def _share(self, points: Points, overlaps: Overlaps, root: Array) -> Averages:
        """What these points add to the averages, with the feedback still times the root."""
        network = self.evaluate(points, overlaps, root)
        weighted = network.backward * network.slopes.total * points.weights
        inside, across = np.hsplit(weighted @ points.x.T, [overlaps.R.shape[1]])
        errors = network.errors * points.weights
        return Averages(
            inside=inside,
            feedback=across,
            squares=self._squares(points, network),
            b=weighted.sum(axis=1),
            a=self.scale * errors @ network.values.T,
            c=errors.sum(axis=1),
            squared_norm=np.sum(network.squared_norms * points.weights) if self.rescaling else 0,
        )

    def _squares(self, points: Points, network: Evaluation) -> Array:
        return network.slopes.squares(
            network.in_squares * np.sqrt(points.weights * points.variances)
        )

    def _outputs(self, overlaps: Overlaps, values: Array) -> Array:
        f = self.scale * overlaps.a @ values + overlaps.c[:, None]
        return f[0] if self.loss.outputs is None else f.T


def _fields(points: Points, overlaps: Overlaps, root: Array) -> Array:
    """The root is the symmetric one, which moves smoothly and favours no unit."""
    fields = np.hstack([overlaps.R, root]) @ points.x
    fields += overlaps.b[:, None]
    return fields


def root_and_inverse(gram: Array) -> tuple[Array, Array]:
    """The inverse fades out where the Gram matrix is singular to rounding."""
    eigenvalues, vectors = np.linalg.eigh(gram)
    roots = np.sqrt(np.maximum(eigenvalues, 0))
    inverses = roots / (roots**2 + 1e-12 * roots[-1] ** 2 + 1e-300)
    return vectors * roots @ vectors.T, vectors * inverses @ vectors.T


class Design(NamedTuple):
    """Which set of points to use."""

    bits: int  # there are about 2^bits, and their reflections
    seed: int = 0
    is_cyclic: bool = False  # a shift of the units maps them to themselves


def points_of(reduced: ReducedTask, width: int, design: Design, by_moments: bool = False) -> Points:
    """``by_moments`` replaces the label noise by the normal of its mean and variance."""
    task = plain_form(reduced.task)
    laws = laws_of(reduced)
    latents = max(law.latent_count for law in laws)
    noises = (task._outputs or 1) if isinstance(task, Labelled) and task.noise else 0
    bits = design.bits - (len(laws) - 1).bit_length() // 2
    size = 4 * 2**bits * len(laws) * (task.dim + width + latents + noises)
    check_memory(f'engine="ode" at width {width:,} and {task.dim:,} directions', 8 * _ARRAYS * size)
    counts = task.dim + latents, noises + width
    normals, weights = normal_points(counts, width, design._replace(bits=bits))
    own, latent, noise, rest = np.hsplit(normals, np.cumsum([task.dim, latents, noises]))
    given = np.concatenate([law.at(own, latent) for law in laws])
    if isinstance(task, Labelled):
        drawn = _labels(task, own if task.on == "latents" else given, noise, by_moments)
    else:
        drawn = np.repeat(task.labels, len(weights))
        weights = np.outer(task.weights / task.weights.sum(), weights).reshape(-1)
    spreads, y = reduced.decoded(drawn)
    x = np.vstack([given.T, np.tile(rest.T, len(laws)) * spreads])
    if not np.isfinite(y).all():
        raise ValueError("the task's y must be finite, and is not at some inputs")
    models = np.repeat(np.arange(len(laws)), len(normals))
    return Points(np.ascontiguousarray(x), y, weights, spreads**2, models)


def _labels(task: Labelled, seen: Array, normals: Array, by_moments: bool) -> Array:
    values = task._teacher._of_tile(np.ascontiguousarray(seen))
    if by_moments:
        mean, deviation = task._noise.moments
        values = values + mean + deviation * normals.reshape(values.shape)
    elif task.noise:
        values = values + task._noise.from_normals(normals.reshape(values.shape))
    return task._read_off(values).astype(float)


@lru_cache(maxsize=16)
def normal_points(counts: tuple[int, ...], width: int, design: Design) -> tuple[Array, Array]:
    """Points, (points, Σ counts), and their weights, for one or two groups of standard normals.

    Each group is also reflected, so that an average which vanishes by symmetry does so here. The
    points are spread wider than the normals, to reach the tails that polynomials weigh, and have
    the exact covariance. The last ``width`` coordinates are the units'.
    """
    from scipy.special import ndtri
    from scipy.stats import qmc

    shifts = width if design.is_cyclic else 1
    bits = max(design.bits - shifts.bit_length() + 1, _LEAST_BITS)
    widths = np.repeat(1 + np.divide(_WIDENING[: len(counts)], np.sqrt(counts)), counts)
    tails = np.repeat(_TAILS[: len(counts)], counts)
    sobol = qmc.Sobol(sum(counts), seed=design.seed)
    standard = ndtri(sobol.random_base2(bits) + 0.5 / 2**sobol.bits)
    spread = widths * np.sinh(tails * standard) / tails
    exponents = (np.log(np.cosh(tails * standard)) + (standard**2 - spread**2) / 2).sum(axis=1)
    weights = np.exp(exponents - exponents.max())
    weights /= weights.sum()
    groups = [_whitened(group, weights) for group in np.hsplit(spread, counts[:-1])]
    points = np.vstack(list(map(np.hstack, product(*((group, -group) for group in groups)))))
    units = points[:, -width:]
    points = np.vstack(
        [np.hstack([points[:, :-width], np.roll(units, shift, axis=1)]) for shift in range(shifts)]
    )
    copies = len(points) // len(weights)
    return points, np.tile(weights, copies) / copies


def _whitened(points: Array, weights: Array) -> Array:
    if points.shape[1] > math.isqrt(len(points)):  # too few points to tell the covariance
        return points / np.sqrt(weights @ points**2)
    return points @ np.linalg.inv(root_of(points.T * weights @ points))
