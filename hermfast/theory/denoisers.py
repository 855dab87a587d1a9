"""The best affine denoiser, and the best of all."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hermfast._core.tiles import spans, tile_rows
from hermfast.models.base import Model, Task, draws_as
from hermfast.models.densities.normal import Whitening, white_logpdf
from hermfast.models.densities.planted import latent_mixture
from hermfast.models.inputs.planted import Law, is_planted
from hermfast.models.moments.covariance import times
from hermfast.models.queries import tokens_of
from hermfast.models.reductions.frames import stacked
from hermfast.models.reductions.pooled import Pool, in_few_coordinates, parts_of
from hermfast.models.reductions.task import ReducedTask, is_gaussian, named_directions
from hermfast.models.tasks.denoising import Denoising
from hermfast.models.tasks.padded import Padded
from hermfast.models.tasks.repeated import unrepeated
from hermfast_kernels.types import Array

_ROUNDING = 1e-14  # of a variance: with less noise, a singular covariance could not be inverted


def denoising_in(task: Task) -> Denoising | None:
    """The task as a ``Denoising``, with any padding inside it."""
    task = unrepeated(task)
    if draws_as(task, Padded):
        return task._denoising
    return task if draws_as(task, Denoising) else None


class Frame(NamedTuple):
    """A denoising task in some orthonormal coordinates: its own, or those of its reduction.

    Rows may have any number of coordinates after those of the basis, if they keep their length.
    """

    task: Denoising
    reduced: ReducedTask  # whose basis is given in these coordinates
    directions: dict[str, Array]  # may be short

    @classmethod
    def of(cls, task: Denoising) -> "Frame":
        reduced = in_few_coordinates(task._clean)._replace(denoising=task)
        return cls(task, reduced, directions_in(task))

    def in_basis(self) -> "Frame":
        """In coordinates that start with those along the basis. They do not suit a mask."""
        named = {name: self.inside(row[None])[0] for name, row in self.directions.items()}
        return Frame(self.task, self.reduced._replace(basis=np.ones(self.rank)), named)

    @property
    def rank(self) -> int:
        return len(self.reduced.basis)

    def inside(self, x: Array) -> Array:
        """The coordinates of rows along the basis."""
        basis = self.reduced.basis
        return times(_resized(x, basis.shape[-1]), basis.T)

    def outward(self, inside: Array, length: int) -> Array:
        """The rows that have these coordinates, and nothing outside the basis."""
        return _resized(times(inside, self.reduced.basis), length)


def directions_in(task: Denoising) -> dict[str, Array]:
    """Those along which its loss has a share; may be short."""
    has_none = tokens_of(task._clean) > 1 or task.target == "hidden"
    return {} if has_none else named_directions(task)


def squares_along(directions: dict[str, Array], errors: Array) -> Array:
    """(rows, direction), for directions that may be short."""
    rows = stacked(np.zeros((0, 0)), *(row[None] for row in directions.values()))
    return (errors[:, : rows.shape[1]] @ rows.T) ** 2


def _resized(rows: Array, length: int) -> Array:
    """Cut, or filled with zeros."""
    missing = length - rows.shape[1]
    return np.pad(rows, ((0, 0), (0, missing))) if missing > 0 else rows[:, :length]


class LinearDenoiser:
    """The affine map of least loss.

    The input is g x + e, where g = signal (1 − mask), and the noise and the mask make an e that is
    uncorrelated with x, with a diagonal covariance. The covariance of x is diagonal too, plus
    Bᵀ A B for the basis B. So Woodbury's identity leaves only a matrix of the basis's rank.

    Its vectors have an entry for each coordinate that the basis reaches, and one for the rest.
    """

    def __init__(self, frame: Frame, pool: Pool) -> None:
        self._frame = frame
        task = frame.task
        length = frame.reduced.basis.shape[-1]
        shown = 1 - task.mask
        self._g = g = task.signal * shown
        self._counts = np.append(np.ones(length), task.dim - length)
        self._mean = frame.outward(pool.mean[None], length + 1)[0]
        diagonal = np.append(np.full(length, pool.outside * (frame.rank < length)), pool.outside)
        A = pool.cov - diagonal[0] * np.eye(frame.rank)
        if g and not (task.noise or task.mask):  # then x is recovered, whatever its covariance
            diagonal[:] = 1
            A[:] = 0
        planted = self._diagonal_of(A)
        squares = diagonal + planted + self._mean**2
        of_e = shown * (task.mask * task.signal**2 * squares + task.noise**2)
        of_e = np.maximum(of_e, _ROUNDING * g**2 * planted)
        of_e[g**2 * diagonal + of_e == 0] = 1  # an input that is always 0
        self._variances = g**2 * diagonal + of_e
        # A gain and an error for each coordinate alone, and how far the basis then moves them.
        if task.target == "noise":
            self._gains = shown * task.noise / self._variances
            self._errors = 1 - shown * task.noise * self._gains
            self._levers = -g * self._gains
        else:
            self._gains = g * diagonal / self._variances
            self._levers = of_e / self._variances
            self._errors = diagonal * self._levers
        basis = frame.reduced.basis
        precision = times(basis / self._variances[:-1], basis.T)
        self._core = np.linalg.solve(np.eye(frame.rank) + g**2 * times(A, precision), A)
        self._core_diagonal = self._diagonal_of(self._core)
        self._own_gains = self._gains + g * self._levers * self._core_diagonal / self._variances

    def _diagonal_of(self, matrix: Array) -> Array:
        """That of Bᵀ matrix B."""
        basis = self._frame.reduced.basis
        if basis.ndim == 1:
            return np.append(np.diagonal(matrix) * basis**2, 0)
        return np.append((matrix @ basis * basis).sum(axis=0), 0)

    @property
    def loss(self) -> float:
        task = self._frame.task
        errors = self._errors + self._levers**2 * self._core_diagonal
        if task.target == "hidden":  # the error of leaving one input out
            errors = task.mask * errors / (1 - self._g * self._own_gains)
        return max(float(self._counts @ errors), 0.0)

    @property
    def along(self) -> dict[str, float]:
        """The mean squared error along each direction."""
        along = {}
        for name, direction in self._frame.directions.items():
            (row,) = _resized(direction[None], len(self._errors))
            (inside,) = self._frame.inside((row * self._levers)[None])
            along[name] = float(row**2 @ self._errors + inside @ self._core @ inside)
        return along

    def __call__(self, x: Array) -> Array:
        """Under the target "hidden", only the outputs at masked inputs mean anything."""
        target = self._frame.task.target
        places = np.minimum(np.arange(x.shape[1]), len(self._mean) - 1)
        centred = x - self._g * self._mean[places]
        inside = self._frame.inside(centred / self._variances[places]) @ self._core
        f = self._gains[places] * centred
        f += self._g * self._levers[places] * self._frame.outward(inside, x.shape[1])
        if target == "hidden":
            own = self._own_gains[places]
            f = (f - own * centred) / (1 - self._g * own)
        return f if target == "noise" else f + self._mean[places]


def is_linear_best(task: Denoising) -> bool:
    """Whether the input says nothing of x, or all of it."""
    return not task.mask and not (task.signal and task.noise)


def has_posterior(frame: Frame) -> bool:
    """Whether ``BayesDenoiser`` applies."""
    task = frame.task
    models = [model for model, _, _ in parts_of(frame.reduced)]
    are_known = bool(models) and all(is_planted(each) or is_gaussian(each) for each in models)
    return are_known and not task.mask and not is_linear_best(task)


def check_bayes(frame: Frame) -> None:
    if frame.task.mask:
        raise ValueError("the best denoiser is not known with a mask; use the linear floor")
    if not (has_posterior(frame) or is_linear_best(frame.task)):
        raise TypeError(
            "the best denoiser is known only for Gaussians, SpikedCumulant, MixedCumulant, and "
            "mixtures of those without bounds; use the linear floor"
        )


class BayesDenoiser:
    """The posterior mean of the label, for a mixture of Gaussian and planted models."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        models, labels, self._shares = zip(*parts_of(frame.reduced), strict=True)
        self._parts = [_Part(model, frame.task) for model in models]
        task = frame.task
        spreads, _ = frame.reduced.decoded(np.array(labels))
        self._variances = (task.signal * spreads) ** 2 + task.noise**2
        shared = task.noise if task.target == "noise" else task.signal * spreads**2
        self._gains = shared / self._variances

    def __call__(self, x: Array) -> Array:
        f = np.empty_like(x)
        for span in spans(0, len(x), tile_rows(x.shape[1] * len(self._parts))):
            f[span] = self._of_tile(x[span])
        return f

    def _of_tile(self, x: Array) -> Array:
        from scipy.special import softmax

        frame = self._frame
        inside = frame.inside(x)
        outside = x - frame.outward(inside, x.shape[1])
        evidence, means = zip(*(part.posterior(inside) for part in self._parts), strict=True)
        # Next to the first part's, so that equal variances add exactly 0 at any dimension.
        ratios = self._variances[0] / self._variances
        squares = (outside**2).sum(axis=1, keepdims=True) / self._variances[0]
        of_outside = ((frame.task.dim - frame.rank) * np.log(ratios) - squares * (ratios - 1)) / 2
        chances = softmax(np.transpose(evidence) + np.log(self._shares) + of_outside, axis=1)
        mean = np.einsum("rk,kri->ri", chances, means)
        return frame.outward(mean, x.shape[1]) + (chances @ self._gains)[:, None] * outside


class _Part:
    """One model, as normals of one covariance whose centre moves with the latent, if it has one.

    It works along the eigenvectors of that covariance.
    """

    def __init__(self, model: Model, task: Denoising) -> None:
        self._task = task
        self._mean = model.mean()
        law = None
        if is_planted(model) and model._law.strength.any():
            law = model._law.embedded(model._basis)
            factor = law.conditional_factor
        eigenvalues, self._axes = np.linalg.eigh(factor @ factor.T if law else model.cov())
        self._variances = np.maximum(eigenvalues, 0)
        self._spreads = np.sqrt(task.signal**2 * self._variances + task.noise**2)
        self._law: Law | None = None
        if law:
            turn = task.signal * self._axes.T
            self._law = replace(law, strength=turn @ law.strength, loadings=turn @ law.loadings)

    def posterior(self, x: Array) -> tuple[Array, Array]:
        """The log density of each noisy row, and the mean of its label."""
        task = self._task
        points = (x - task.signal * self._mean) @ self._axes / self._spreads
        logs, centres = self._centres(points)
        rest = (points - centres) / self._spreads
        logs -= np.log(self._spreads).sum()
        if task.target == "noise":
            return logs, task.noise * rest @ self._axes.T
        clean = centres * self._spreads / task.signal + task.signal * self._variances * rest
        return logs, self._mean + clean @ self._axes.T

    def _centres(self, points: Array) -> tuple[Array, Array]:
        """The log density of whitened points, and the mean of the centre that each came from."""
        logs = white_logpdf(points)
        means = np.zeros_like(points)
        if self._law is None:
            return logs, means
        centres, log_weights = latent_mixture(self._law, Whitening(self._spreads), points)
        log_weights = log_weights - (centres**2).sum(axis=1) / 2
        for span in spans(0, len(points), tile_rows(len(centres))):
            terms = log_weights + points[span] @ centres.T
            largest = terms.max(axis=1, keepdims=True)
            weights = np.exp(terms - largest)
            totals = weights.sum(axis=1, keepdims=True)
            logs[span] += (largest + np.log(totals))[:, 0]
            means[span] = weights @ centres / totals
        return logs, means
