"""The ODE's unknowns, and their mean change in a step.

W is measured in the coordinates that whiten the inputs, in which the fields' covariance is its
Gram matrix. SGD then moves each eigendirection at a rate in proportion to its eigenvalue. A *shell*
is a set of them whose eigenvalues are so near that they share one rate. White inputs are one shell.
"""

from typing import Any, NamedTuple

import numpy as np

from hermfast.learners.engines.ode.averages import NO_TOTAL, Averages, Overlaps
from hermfast_kernels.scalar.training import OF_W, Training
from hermfast_kernels.types import Array


class OdeState(NamedTuple):
    """W in each shell, and then the rest of ``Overlaps``."""

    R: Array  # (shell, width, rank): in a frame that spans the task's rows within the shell
    P: Array  # (shell, width, width): the Gram matrix of the rest
    others: Array  # (shell, width, any): along further directions, which P includes
    b: Array
    a: Array
    c: Array
    log_total: Array = NO_TOTAL  # the total itself would dwarf the rest


class Sums(NamedTuple):
    """Over the shells, which feel each other only through these."""

    R: Array  # (width, rank): W times the rows of all parts
    Q: Array  # (part, width, width): the fields' covariance, before any spread
    lengths: Array  # (width,): of the rows of W itself, squared


class Part(NamedTuple):
    """A ``GaussianPart`` in the shells. All the classes of white inputs are one part."""

    share: float
    columns: slice  # its rows, among those of all parts
    varying: int
    lengths: Array  # of those rows, in the inputs' own coordinates
    variances: Array  # (shell,): of its inputs, whitened
    noise: Array  # (shell,): the sum of its eigenvalues, each times the pooled one

    def overlaps(self, sums: Sums, Q: Array, state: OdeState) -> Overlaps:
        R = sums.R[:, self.columns]
        varying = R[:, : self.varying]
        P = (Q + Q.T) / 2 - varying @ varying.T
        return Overlaps(R, P, state.b, state.a, state.c, state.log_total)


class Shells(NamedTuple):
    eigenvalues: Array  # (shell,): of the covariance, pooled over the parts
    loadings: Array  # (shell, rank, rank): the rows of all parts, in each shell's frame
    parts: list[Part]

    @classmethod
    def white(cls, dim: int, rank: int) -> "Shells":
        one = np.ones(1)
        return cls(
            one, np.eye(rank)[None], [Part(1, slice(rank), rank, np.ones(rank), one, dim * one)]
        )

    def strengths(self) -> Array:
        """What the inputs multiply each of ``rates_of`` by, at most."""
        noise = sum(part.share * part.noise.sum() for part in self.parts)
        return np.array([max(map(self.largest_eigenvalue, self.parts)), 1, 1, 1, noise])

    def largest_eigenvalue(self, part: Part) -> float:
        return float((self.eigenvalues * part.variances).max())

    def trace(self, part: Part) -> float:
        return float((part.noise / self.eigenvalues).sum())

    def terms(self, state: OdeState) -> Sums:
        """Each shell's, along a first axis."""
        grams = state.R @ state.R.mT + state.P
        variances = np.array([part.variances for part in self.parts]).T
        return Sums(
            state.R @ self.loadings.mT,
            variances[:, :, None, None] * grams[:, None],
            grams.diagonal(axis1=1, axis2=2) / self.eigenvalues[:, None],
        )

    def sums(self, state: OdeState) -> Sums:
        return Sums._make(map(np.add.reduce, self.terms(state)))

    def overlaps(self, state: OdeState, sums: Sums | None = None) -> list[Overlaps]:
        sums = sums or self.sums(state)
        return [part.overlaps(sums, Q, state) for part, Q in zip(self.parts, sums.Q, strict=True)]

    def velocity(
        self, state: OdeState, sums: Sums, means: list[Averages], rates: Array, training: Training
    ) -> OdeState:
        """The mean change in a step, to first order in each of the five rates."""
        lr_w, lr_b, lr_a, lr_c, noise_rate = rates.tolist()
        decay_w, decay_b, decay_a, decay_c = training.decays
        shrink = np.full(len(state.b), lr_w * decay_w)
        if training.spherical:
            shrink = self._lengthening(state, sums, means, rates) / sums.lengths
        dR = -shrink[:, None] * state.R
        growth = -np.diag(shrink)  # of W along any direction but the task's
        noise: Any = 0
        db: Any = 0
        da: Any = 0
        dc: Any = 0
        squared_norm = 0.0
        for part, mean in zip(self.parts, means, strict=True):
            speeds = part.share * lr_w * self.eigenvalues[:, None, None]
            variances = part.variances[:, None, None]
            loadings = self.loadings[:, part.columns]
            seen = sums.R[:, part.columns][:, : part.varying] @ loadings[:, : part.varying]
            unseen = variances * state.R - seen  # by the task's fields
            dR += speeds * (mean.inside @ loadings + mean.feedback @ unseen)
            growth = growth + speeds * variances * mean.feedback
            noise += part.share * noise_rate * part.noise[:, None, None] * mean.squares
            db += part.share * mean.b
            da += part.share * mean.a
            dc += part.share * mean.c
            squared_norm += part.share * mean.squared_norm
        half = growth @ state.P
        return OdeState(
            R=dR,
            P=half + half.mT + noise,
            others=growth @ state.others,
            b=lr_b * (db - decay_b * state.b),
            a=lr_a * (da - decay_a * state.a),
            c=lr_c * (dc - decay_c * state.c),
            log_total=squared_norm * np.exp(-state.log_total),
        )

    def _lengthening(
        self, state: OdeState, sums: Sums, means: list[Averages], rates: Array
    ) -> Array:
        """Half of what the gradient adds to each of ``sums.lengths``."""
        lengthening = np.zeros(len(state.b))
        for part, mean, seen in zip(self.parts, means, self.overlaps(state, sums), strict=True):
            drift = np.vecdot(seen.R, mean.inside) + np.vecdot(mean.feedback, seen.P)
            noise = self.trace(part) * mean.squares.diagonal() / 2
            lengthening += part.share * (rates[OF_W] * drift + rates[-1] * noise)
        return lengthening


def rates_of(training: Training) -> Array:
    """Five rates: of W, b, a and c, and that of the samples' noise, which is lr² / batch_size."""
    return np.array([*training.rates, training.rates[OF_W] ** 2 / training.batch_size])
