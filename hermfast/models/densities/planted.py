"""The density of a planted model's coordinates: a normal, averaged over its latent."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.polynomial.legendre import leggauss

from hermfast._core.tiles import spans, tile_rows
from hermfast.models.densities.normal import NoDensityError, Normal, Whitening, white_logpdf
from hermfast_kernels.scalar.latents import SIGN
from hermfast_kernels.types import Array

if TYPE_CHECKING:
    from hermfast.models.inputs.planted import Law

_REACH = 14  # of the latent's normal, whose density there is exp(−98)
_NODES = 10  # in a panel
_PANEL_LENGTH = 2.0  # how far the centre may move within one, in units of the noise
_MARGIN = 40.0  # a centre this far beyond every point adds nothing
_MAX_PANELS = 1 << 18


def planted_logpdf(law: "Law", basis: Array, x: Array) -> Array:
    """That of white noise, with the law's density in place of its own along the basis."""
    x = x.astype(float, copy=False)
    y = x @ basis.T
    outside = white_logpdf(x - y @ basis) - white_logpdf(np.zeros(len(basis)))
    return outside + law_logpdf(law, y)


def law_logpdf(law: "Law", y: Array) -> Array:
    """At coordinates y, (rows, rank)."""
    from scipy.special import logsumexp

    if not law.strength.any():
        return Normal(law.mean, np.hstack([law.noise, law.loadings]))(y)
    whitening = Whitening(law.conditional_factor)
    points = whitening(y - law.mean)
    centres, log_weights = latent_mixture(law, whitening, points)
    logs = np.empty(len(points))
    for span in spans(0, len(points), tile_rows(centres.size)):
        terms = log_weights + white_logpdf(points[span, None] - centres)
        logs[span] = logsumexp(terms, axis=1)
    return logs - whitening.log_volume


def latent_mixture(law: "Law", whitening: Whitening, points: Array) -> tuple[Array, Array]:
    """Whitened centres and log weights: Gauss's rule, on panels halved until the noise spans them.

    The panels meet at 0, where a sign jumps. The rule is accurate at these whitened points.
    """
    radius = np.fmax.reduce(np.linalg.norm(points, axis=1), initial=0) + _MARGIN
    linear, curved = whitening(np.array([law.loadings[:, 0], law.strength]))
    if law.latent.kind == SIGN and not linear.any():
        return np.array([-curved, curved]), np.log([0.5, 0.5])
    nodes, weights = leggauss(_NODES)
    lefts = np.arange(-_REACH, _REACH, dtype=float)
    width = 1.0
    centres = []
    log_weights = []
    while len(lefts):
        z = lefts[:, None] + width * (nodes + 1) / 2
        path = z[..., None] * linear + law.latent(z)[..., None] * curved
        length = np.linalg.norm(np.diff(path, axis=1), axis=2).sum(axis=1)
        is_near = np.linalg.norm(path, axis=2).min(axis=1) < radius + length
        is_split = is_near & (length > _PANEL_LENGTH)
        centres.append(path[~is_split].reshape(-1, len(linear)))
        logs = np.log(width * weights / 2) + white_logpdf(z[~is_split, :, None])
        log_weights.append(logs.reshape(-1))
        width /= 2
        lefts = np.concatenate([lefts[is_split], lefts[is_split] + width])
        if len(lefts) > _MAX_PANELS:
            raise NoDensityError("its noise is too narrow to integrate over; lower the snr")
    return np.concatenate(centres), np.concatenate(log_weights)
