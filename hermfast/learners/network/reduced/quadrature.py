"""The ODE's general rule: averages over a fixed set of weighted Sobol points."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

import numpy as np

from hermfast._core.activations import values_and_slopes
from hermfast._core.limits import check_memory
from hermfast._core.losses import NamedLoss
from hermfast._core.tiles import spans
from hermfast.learners.network.reduced.averages import Averages, Overlaps
from hermfast.learners.network.reduced.layer import root_of
from hermfast.models.base import Model
from hermfast.models.labelled import Labelled
from hermfast.models.latents import Latent
from hermfast.models.planted import Law, is_planted
from hermfast.models.reduced_task import (
    NoReductionError,
    ReducedTask,
    is_gaussian,
    models_of,
    plain_form,
    sees_inputs,
)
from hermfast_kernels.types import Array

_POINT_BITS = 13  # before the four reflections; the classes of a mixture share that many
_LEAST_POINT_BITS = 10
_WIDENING = 0.7, 0.3  # of the task's normals and of the others, over the root of their number
_ARRAYS = 8  # of a value for each point and unit, that exist at once
# Those arrays stay in cache for a slice of the points, and the allocator reuses their pages.
_SLICE_VALUES = 1 << 15
_LEAST_SLICE = 2048  # points, or a wide network's products would be too thin


class Points(NamedTuple):
    """Samples in few coordinates, which stand for a whole task."""

    x: Array  # (rank + width, points): along the known directions, and then normals for the rest
    y: Array  # (points,)
    weights: Array  # (points,), with a sum of 1
    variances: Array  # (points,): of the rest

    def slices(self, size: int) -> Iterator["Points"]:
        for span in spans(0, len(self.y), size):
            yield Points(self.x[:, span], self.y[span], self.weights[span], self.variances[span])


class PointRule(NamedTuple):
    points: Points
    activation: Any
    scale: float
    loss: NamedLoss

    def averages(self, overlaps: Overlaps) -> Averages:
        root = root_of(overlaps.P)
        size = max(_SLICE_VALUES // len(root), _LEAST_SLICE)
        shares = [self._share(points, overlaps, root) for points in self.points.slices(size)]
        return Averages._make(map(sum, zip(*shares, strict=True)))

    def _share(self, points: Points, overlaps: Overlaps, root: Array) -> Averages:
        """What these points add to the averages."""
        x, y, weights, variances = points
        values, slopes = self._hidden(x, overlaps, root)
        f = self._outputs(overlaps, values)
        descents = np.atleast_2d(self.loss.descents(f, y).T)
        delta = np.dot(self.scale * overlaps.a.T, descents) * slopes
        weighted = delta * weights
        inside, across = np.hsplit(weighted @ x.T, [overlaps.R.shape[1]])
        descents *= weights
        return Averages(
            inside=inside,
            outside=across @ root,
            squares=weighted * variances @ delta.T,
            b=weighted.sum(axis=1),
            a=self.scale * descents @ values.T,
            c=descents.sum(axis=1),
        )

    def predict(self, overlaps: Overlaps) -> Array:
        """f at each point: (points,) or (points, outputs)."""
        values, _ = self._hidden(self.points.x, overlaps, root_of(overlaps.P))
        return self._outputs(overlaps, values)

    def _hidden(self, x: Array, overlaps: Overlaps, root: Array) -> tuple[Array, Array]:
        """The root is the symmetric one, which moves smoothly and favours no unit."""
        fields = np.hstack([overlaps.R, root]) @ x
        fields += overlaps.b[:, None]
        return values_and_slopes(self.activation, fields)

    def _outputs(self, overlaps: Overlaps, values: Array) -> Array:
        f = self.scale * overlaps.a @ values + overlaps.c[:, None]
        return f[0] if self.loss.outputs is None else f.T


def laws_of(reduced: ReducedTask) -> list[Law]:
    """One for each model of its inputs. Raises NoReductionError where there is none."""
    try:
        task = plain_form(reduced.task)
    except NoReductionError:  # it is within a Padded task
        _refuse(reduced.task)
    if isinstance(task, Labelled) and not sees_inputs(task):
        raise NoReductionError("its teacher sees latents that the inputs do not show")
    return list(map(_law, models_of(task)))


def points_of(reduced: ReducedTask, rank: int, width: int) -> Points:
    """The task's directions are the first of ``rank``."""
    task = plain_form(reduced.task)
    laws = laws_of(reduced)
    latents = max(law.latent_count for law in laws)
    noises = (task._outputs or 1) if isinstance(task, Labelled) and task.noise else 0
    others = rank - task.dim + width
    bits = max(_POINT_BITS - (len(laws) - 1).bit_length() // 2, _LEAST_POINT_BITS)
    size = 4 * 2**bits * len(laws) * (rank + width + latents + noises)
    check_memory(f'engine="ode" at width {width:,} and {rank:,} directions', 8 * _ARRAYS * size)
    normals, weights = normal_points(task.dim + latents, noises + others, bits)
    own, latent, noise, rest = np.hsplit(normals, np.cumsum([task.dim, latents, noises]))
    given = np.concatenate([law.at(own, latent) for law in laws])
    if isinstance(task, Labelled):
        drawn = _labels(task, own if task.on == "latents" else given, noise)
    else:
        drawn = np.repeat(task.labels, len(weights))
        weights = np.outer(task.weights / task.weights.sum(), weights).reshape(-1)
    spreads, y = reduced.decoded(drawn)
    x = np.vstack([given.T, np.tile(rest.T, len(laws)) * spreads])
    if not np.isfinite(y).all():
        raise ValueError("the task's y must be finite, and is not at some inputs")
    return Points(np.ascontiguousarray(x), y, weights, spreads**2)


def _labels(task: Labelled, seen: Array, noise: Array) -> Array:
    values = task._teacher._of_tile(np.ascontiguousarray(seen))
    if task.noise:
        values = values + task.noise * noise.reshape(values.shape)
    return task._read_off(values).astype(float)


@lru_cache(maxsize=4)
def normal_points(first: int, second: int, bits: int) -> tuple[Array, Array]:
    """Points, (4 · 2^bits, first + second), and their weights, for independent standard normals.

    Either group of coordinates is also reflected, so that an average which vanishes by symmetry
    does so here, and cannot push a network off a saddle. The points are spread wider than the
    normals, to reach the tails that polynomials weigh, and have the exact covariance.
    """
    from scipy.special import ndtri
    from scipy.stats import qmc

    counts = [first, second]
    widths = np.repeat(1 + np.divide(_WIDENING, np.sqrt(counts)), counts)
    sobol = qmc.Sobol(first + second, seed=0)
    standard = ndtri(sobol.random_base2(bits) + 0.5 / 2**sobol.bits)
    exponents = (standard**2 * (1 - widths**2)).sum(axis=1) / 2
    weights = np.exp(exponents - exponents.max())
    weights /= weights.sum()
    left, right = (_whitened(group, weights) for group in np.hsplit(standard, [first]))
    reflections = [np.hstack([i * left, j * right]) for i in (1, -1) for j in (1, -1)]
    return np.vstack(reflections), np.tile(weights, 4) / 4


def _whitened(points: Array, weights: Array) -> Array:
    if points.shape[1] > math.isqrt(len(points)):  # too few points to tell the covariance
        return points / np.sqrt(weights @ points**2)
    return points @ np.linalg.inv(root_of(points.T * weights @ points))


def _law(model: Model) -> Law:
    if is_planted(model):
        return model._law.embedded(model._basis, model._law.loadings.shape[1])
    if not is_gaussian(model):
        _refuse(model)
    zeros = np.zeros(model.dim)
    return Law(model.mean(), zeros, root_of(model.cov()), zeros[:, None], Latent("sign"))


def _refuse(source: Any) -> NoReturn:
    raise NoReductionError(
        f"there is no rule to average over a {type(source).__name__}, though "
        'engine="overlap" can sample it'
    )
