"""The Hermite orders that set how many samples a direction needs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermeval
from numpy.typing import ArrayLike

from hermfast import hermite
from hermfast._core.checks import parameter
from hermfast._core.quadrature import gaussian_average
from hermfast.models.base import Model
from hermfast.theory.likelihood import likelihood_coefficients
from hermfast_kernels.types import Array

Link = str | ArrayLike | Callable[[Any], Any] | Model

_MAX_ORDER = 20


def information_exponent(link: Link) -> int:
    """The least k ≥ 1 with E[y He_k(z)] ≠ 0, for y = link(z). Online SGD needs about d^(k−1) steps.

    ``link`` is Hermite coefficients, or an activation as ``hermite.expand`` takes it. For a
    ``SpikedCumulant`` it is the first order of its likelihood ratio. Orders go up to 20.

    >>> information_exponent([0, 0, 0, 1]), information_exponent("abs")
    (3, 2)
    """
    if isinstance(link, Model):
        return _first(likelihood_coefficients(link, _MAX_ORDER) != 0)  # type: ignore[arg-type]
    if not isinstance(link, str) and not callable(link):
        return _first(parameter("link", link, (1,), "(degree + 1,)") != 0)
    sizes = np.abs(hermite.expand(link, _MAX_ORDER, normalized=True))
    return _first(sizes > 1e-10 * sizes.max())


def generative_exponent(link: Link) -> int:
    """The least k ≥ 1 with E[He_k(z) | y] ≠ 0 (Damian, Pillaud-Vivien, Lee and Bruna, 2024).

    It is the lowest information exponent of any function of y, which a learner that reuses its
    samples can reach. It is at most 2 for polynomials. ``link`` is as in ``information_exponent``.
    For a link, the functions tried are smooth steps across the range of y.

    >>> generative_exponent([0, 0, 0, 1]), generative_exponent([0, 0, 0, 0, 1])
    (1, 2)
    """
    from scipy.special import ndtri

    if isinstance(link, Model):  # against white noise the label is binary, so nothing helps
        return information_exponent(link)
    function: Any = link
    if not isinstance(link, str) and not callable(link):
        function = partial(hermeval, c=parameter("link", link, (1,), "(degree + 1,)"))
    values = hermite.activation_values(function, ndtri(np.linspace(0.001, 0.999, 999)))
    centres = np.quantile(values, np.linspace(0.05, 0.95, 7))
    width = values.std() or 1

    def terms(z: Array) -> Array:
        steps = np.tanh((hermite.activation_values(function, z)[:, None] - centres) / width)
        basis = hermite.vander(z, _MAX_ORDER, normalized=True)
        return (steps[:, :, None] * basis[:, None]).reshape(len(z), -1)

    return _first(np.abs(gaussian_average(terms)).reshape(len(centres), -1).max(axis=0) > 1e-9)


def _first(present: Array) -> int:
    if not present[1:].any():
        raise ValueError(f"the link has no signal at any Hermite order from 1 to {_MAX_ORDER}")
    return int(present[1:].argmax()) + 1
