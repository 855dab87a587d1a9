"""How far a spiked cumulant model is from white noise."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hermfast import hermite
from hermfast._core.checks import integer, number, one_of, real_array
from hermfast._core.quadrature import split_rule
from hermfast.models.densities.normal import white_logpdf
from hermfast.models.densities.planted import law_logpdf
from hermfast.models.inputs.planted import Law
from hermfast.models.inputs.spiked import SpikedCumulant
from hermfast_kernels.types import Array

_MAX_DEGREE = 100


def spiked_law(model: Any) -> Law:
    if not isinstance(model, SpikedCumulant):
        raise TypeError(f"model must be a SpikedCumulant, got {type(model).__name__}")
    return model._law


def likelihood_ratio(model: SpikedCumulant, t: ArrayLike) -> Any:
    """ℓ(t): the density of u·x at t, over that of N(0, 1). The result has the shape of t.

    For ±1 latents, ℓ = √(1 + β) exp(−β (1 + t²) / 2) cosh(√(β (1 + β)) t), with β the snr.

    >>> import hermfast as hf
    >>> likelihood_ratio(hf.SpikedCumulant(2, snr=3), [0.0]).round(6)  # 2 exp(−3/2)
    array([0.44626])
    """
    law = spiked_law(model)
    points = real_array("t", t).astype(float)
    column = points.reshape(-1, 1)
    return np.exp(law_logpdf(law, column) - white_logpdf(column)).reshape(points.shape)[()]


def likelihood_coefficients(model: SpikedCumulant, degree: int) -> Array:
    """L_k = E He_k(u·x) = aᵏ E He_k(g) for k = 0..degree, so that ℓ = Σ L_k He_k / k!.

    >>> import hermfast as hf
    >>> likelihood_coefficients(hf.SpikedCumulant(2, snr=1), 6).round(9)
    array([ 1. ,  0. ,  0. ,  0. , -0.5,  0. ,  2. ])
    """
    law = spiked_law(model)
    degree = integer("degree", degree, 0, _MAX_DEGREE)
    z, weights = split_rule()
    terms = weights[:, None] * hermite.vander(law.latent(z), degree)
    means = terms.sum(axis=0)
    means[np.abs(means) < 1e-13 * np.abs(terms).sum(axis=0)] = 0
    means[1:3] = 0  # the latent has mean 0 and variance 1
    return means * law.strength[0] ** np.arange(degree + 1)


def low_degree_norm(
    model: SpikedCumulant, n: float, degree: int, *, prior: str = "sphere"
) -> float:
    """‖L^{≤degree}‖²: the squared norm of the likelihood ratio of n samples, cut at a degree.

    The spike is unknown, and uniform on the "sphere" or the "hypercube". While the norm stays
    near 1, no polynomial of that degree tells the data from white noise. With q the overlap of
    two spikes and f(t) = Σ L_k² tᵏ / k!, it is Σ_{m≤degree} E[qᵐ] [tᵐ] f(t)ⁿ.

    >>> import hermfast as hf
    >>> round(low_degree_norm(hf.SpikedCumulant(1000, snr=15), 1e6, 4), 3)  # 1 + n κ₄² / (8 d²)
    1.385
    """
    from scipy.special import factorial
    from scipy.stats import binom

    coefficients = likelihood_coefficients(model, degree)
    n = number("n", n, 0)
    dim = model.dim
    orders = np.arange(len(coefficients))
    # t is scaled by 1/√dim, the size of q, so that the terms stay in range.
    f = coefficients**2 / factorial(orders) * float(dim) ** (-orders / 2)
    power = np.ones(len(f))
    for m in orders[1:]:  # Miller's recurrence for the power of a series
        k = orders[1 : m + 1]
        power[m] = ((k * (n + 1) - m) * f[k]) @ power[m - k] / m
    even = orders[::2]
    if one_of("prior", prior, ("sphere", "hypercube")) == "sphere":
        moments = np.cumprod(np.append(1, (even[1:] - 1) * dim / (dim + even[1:] - 2)))
    else:
        reach = int(12 * np.sqrt(dim)) + 1
        heads = np.arange(max(0, dim // 2 - reach), min(dim, dim // 2 + reach) + 1)
        moments = binom.pmf(heads, dim, 0.5) @ ((2 * heads - dim) / np.sqrt(dim))[:, None] ** even
    return float(moments @ power[::2])
