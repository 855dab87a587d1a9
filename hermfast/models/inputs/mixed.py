"""The mixed cumulant model of Bardone and Goldt, and its subspace form."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import flag, integer, number
from hermfast.io.registry import constructor, declare
from hermfast.key import Rng
from hermfast.models.inputs.latents import Latent
from hermfast.models.inputs.planted import Law, PlantedModel, checked_origin
from hermfast_kernels.types import Array

_MAX_RANK = 256
_SETTINGS = (
    "dim",
    "mean_norm",
    "cov_snr",
    "cumulant_snr",
    "correlated",
    "rank",
    "alignment",
    "latent",
)


@constructor
@declare(*_SETTINGS, "basis", shown=_SETTINGS)
class MixedCumulant(PlantedModel):
    """A spike in the mean, in the covariance and in the higher cumulants:

        x = mean_norm · m + √cov_snr Σ_i g_i u_i + S(√cumulant_snr · h v + z).

    The ``rank`` latents g_i are standard normal, and S whitens the last term. h is a ``latent``
    as in ``SpikedCumulant``: independent, or with ``correlated`` a function of g_1, such as its
    sign. m and the u_i are orthonormal, and v = alignment · u_1 + √(1 − alignment²) e for one
    more such vector e; ``alignment=1`` gives the subspace model. ``basis`` has the rows m, u_1,
    …, e, as (rank + 2, dim), and is by default drawn from ``rng``.

    ``directions`` holds "m", then "u" (or "u1", "u2", …), then "v". The papers' task is
    ``Classification(Gaussian(dim=dim), model)``.

    >>> model = MixedCumulant(8, mean_norm=1, cov_snr=5, cumulant_snr=10, correlated=False, rng=0)
    >>> model.cumulants(2, model.directions["u"]).round(9) + 0
    array([0., 6.])
    """

    def __init__(
        self,
        dim: int,
        *,
        mean_norm: float,
        cov_snr: float,
        cumulant_snr: float,
        correlated: bool,
        rank: int = 1,
        alignment: float = 0,
        latent: str | ArrayLike = "sign",
        basis: ArrayLike | None = None,
        rng: Rng = None,
    ) -> None:
        self.rank = rank = integer("rank", rank, 1, _MAX_RANK)
        dim = integer("dim", dim, rank + 2)
        latent_law = Latent(latent)
        self.mean_norm = number("mean_norm", mean_norm, 0)
        self.latent = latent_law.given
        self.cov_snr = number("cov_snr", cov_snr, 0)
        self.cumulant_snr = number("cumulant_snr", cumulant_snr, 0)
        self.correlated = flag("correlated", correlated)
        self.alignment = number("alignment", alignment, 0, 1)
        origin = checked_origin("basis", basis, rng, (rank + 2, dim))
        axes = np.eye(rank + 2)
        m = axes[0]
        u = axes[1:-1]
        v = self.alignment * u[0] + np.sqrt(1 - self.alignment**2) * axes[-1]
        loadings = np.sqrt(self.cov_snr) * np.column_stack([0 * m, *u])
        if self.correlated:
            loadings[:, [0, 1]] = loadings[:, [1, 0]]
        shrink = 1 / np.sqrt(1 + self.cumulant_snr)
        strength = np.sqrt(self.cumulant_snr) * shrink * v
        law = Law(
            self.mean_norm * m, strength, axes - (1 - shrink) * np.outer(v, v), loadings, latent_law
        )
        names = ["u"] if rank == 1 else [f"u{i + 1}" for i in range(rank)]
        super().__init__(dim, law, origin, {"m": m, **dict(zip(names, u, strict=True)), "v": v})

    @property
    def basis(self) -> Array:
        """(rank + 2, dim). Pass it to another model to give that the same directions."""
        return self._basis
