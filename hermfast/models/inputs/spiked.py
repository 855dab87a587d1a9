"""The spiked cumulant model of Székely, Bardone, Gerace and Goldt."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import integer, number, unit_vector
from hermfast.io.registry import constructor, declare
from hermfast.key import Rng
from hermfast.models.inputs.latents import Latent
from hermfast.models.inputs.planted import Law, PlantedModel, checked_origin
from hermfast_kernels.types import Array

_SETTINGS = "dim", "snr", "latent"


@constructor
@declare(*_SETTINGS, "spike", shown=_SETTINGS)
class SpikedCumulant(PlantedModel):
    """White data with one non-Gaussian direction: x = S(√snr · g u + z), where S whitens.

    So u·x = a g + √(1 − a²) N(0, 1) with a² = snr / (1 + snr), and the rest is standard normal.
    The latent g has mean 0 and variance 1. ``latent`` is "sign" (±1), "uniform", "laplace",
    "gaussian", or Hermite coefficients, which are standardised. ``spike`` is u, (dim,); it is
    normalised, and by default drawn from ``rng``.

    >>> model = SpikedCumulant(64, snr=15, rng=0)
    >>> model.cumulants(4, model.spike).round(7)
    array([ 0.       ,  1.       ,  0.       , -1.7578125])
    """

    def __init__(
        self,
        dim: int,
        snr: float,
        *,
        latent: str | ArrayLike = "sign",
        spike: ArrayLike | None = None,
        rng: Rng = None,
    ) -> None:
        dim = integer("dim", dim, 1)
        latent_law = Latent(latent)
        self.snr = number("snr", snr, 0)
        self.latent = latent_law.given
        rows = None if spike is None else unit_vector("spike", spike, dim)[None]
        origin = checked_origin("spike", rows, rng, (1, dim))
        noise = 1 / np.sqrt(1 + self.snr)
        one = np.ones(1)
        law = Law(
            0 * one, np.sqrt(self.snr) * noise * one, noise * np.eye(1), 0 * np.eye(1), latent_law
        )
        super().__init__(dim, law, origin, {"spike": one})

    @property
    def spike(self) -> Array:
        """The unit vector u, (dim,)."""
        return self._basis[0]
