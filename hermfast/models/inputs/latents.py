"""The non-Gaussian latent of a planted model: a function f of a standard normal."""

from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermeval

from hermfast._core.checks import one_of, parameter
from hermfast._core.quadrature import split_rule
from hermfast._core.series import MAX_SINGLE_DEGREE, trimmed
from hermfast.cumulants.conversions import symmetric_cumulants
from hermfast.cumulants.series import exact
from hermfast_kernels.scalar.latents import HERMITE, LAPLACE, SIGN, UNIFORM
from hermfast_kernels.types import Array

_KINDS = {"sign": SIGN, "uniform": UNIFORM, "laplace": LAPLACE, "gaussian": HERMITE}


class Latent:
    """A name, or Hermite coefficients, which are shifted and scaled to mean 0 and variance 1."""

    def __init__(self, given: Any) -> None:
        self.given = given
        self.coef = np.array([0.0, 1.0])
        if isinstance(given, str):
            self.kind = _KINDS[one_of("latent", given, _KINDS)]
            return
        self.kind = HERMITE
        self.given = parameter("latent", given, (1,), "(degree + 1,)")
        coef = trimmed(self.given)
        if not 2 <= len(coef) <= MAX_SINGLE_DEGREE + 1:
            raise ValueError(
                f"latent must have degree 1 to {MAX_SINGLE_DEGREE}, got {len(coef) - 1}"
            )
        coef = np.append(0, coef[1:] / np.abs(coef[1:]).max())
        self.coef = coef / np.sqrt(exact(coef, 2)[1])

    @property
    def gaussian(self) -> bool:
        return self.kind == HERMITE and len(self.coef) == 2

    @property
    def correlation(self) -> float:
        """E[z f(z)]."""
        z, weights = split_rule()
        return float(self.coef[1] if self.kind == HERMITE else weights @ (z * self(z)))

    def __call__(self, z: Array) -> Array:
        from scipy.special import erf, log_ndtr

        if self.kind == SIGN:
            return np.where(z < 0, -1.0, 1.0)
        if self.kind == LAPLACE:
            return -np.sign(z) * (np.log(2) + log_ndtr(-np.abs(z))) / np.sqrt(2)
        return np.sqrt(3) * erf(z / np.sqrt(2)) if self.kind == UNIFORM else hermeval(z, self.coef)

    def cumulants(self, order: int, linear: float = 0, weight: float = 1) -> Array:
        """Cumulants 1..order of linear · z + weight · f(z)."""
        if self.kind == HERMITE:
            return exact(weight * self.coef + linear * (np.arange(len(self.coef)) == 1), order)
        z, weights = split_rule()
        return symmetric_cumulants(linear * z + weight * self(z), weights, order)  # f is odd
