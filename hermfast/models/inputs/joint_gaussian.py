"""The Gaussian equivalent of any generator, from its moments."""

from __future__ import annotations

from operator import attrgetter

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import agreed_size, parameter
from hermfast.io.registry import constructor, declare
from hermfast.models.inputs.gaussian import Gaussian, linear_in_latents
from hermfast.models.moments.covariance import checked_covariance, compact, dense, symmetric_root
from hermfast_kernels.types import Array

_ROUNDING = 1e-10  # of a latent's standard deviation, next to the largest


@constructor
@declare(
    "cross_cov",
    computed={
        "cov": attrgetter("_cov"),
        "mean": attrgetter("_mean"),
        "latent_cov": attrgetter("_latents._cov"),
        "latent_mean": attrgetter("_latents._mean"),
    },
    shown=["dim", "latents"],
)
class JointGaussian(Gaussian):
    """Inputs x that are jointly Gaussian with latents z, which a teacher sees with on="latents".

    ``cov`` is Cov(x) and ``cross_cov`` is Cov(x, z), (dim, latents). ``mean``, ``cov`` and those of
    the latents take the forms that ``Gaussian``'s do.

    >>> import hermfast as hf
    >>> inputs = JointGaussian(cov=1, cross_cov=[[0.6], [0.0]])
    >>> task = hf.Labelled(inputs, hf.MultiIndex([1], "linear"), on="latents")
    >>> x, z = task.sample(10**5, rng=0)
    >>> np.abs(z @ x / len(z)).round(1)
    array([0.6, 0. ], dtype=float32)
    """

    def __init__(
        self,
        *,
        cov: ArrayLike,
        cross_cov: ArrayLike,
        mean: ArrayLike = 0,
        latent_cov: ArrayLike = 1,
        latent_mean: ArrayLike = 0,
    ) -> None:
        self.cross_cov = parameter("cross_cov", cross_cov, (2,), "(dim, latents)")
        self.dim, self.latents = self.cross_cov.shape
        self._mean, self._cov = _checked_moments("", mean, cov, self.dim)
        centre, spread = _checked_moments("latent_", latent_mean, latent_cov, self.latents)
        self._latents = Gaussian(mean=centre, cov=spread)
        joint = [[dense(self._cov), self.cross_cov], [self.cross_cov.T, dense(spread)]]
        try:
            checked_covariance("the covariance of x and z together", np.block(joint))
        except ValueError as error:
            raise ValueError(
                f"{error}; if cross_cov was measured, give the latent_cov of the same samples, "
                "as JointGaussian.fit does"
            ) from None
        inverse_root = np.linalg.pinv(dense(symmetric_root(spread)), _ROUNDING, hermitian=True)
        linear = self.cross_cov @ inverse_root
        self._pipeline = linear_in_latents(self._mean, dense(self._cov), linear)

    @staticmethod
    @constructor
    def fit(x: ArrayLike, z: ArrayLike) -> JointGaussian:
        """With the moments of a generator's outputs x, (n, dim), and its latents z, (n, latents).

        >>> z = np.random.default_rng(0).normal(size=(10**5, 2))
        >>> JointGaussian.fit(np.sign(z), z).cross_cov.diagonal().round(1)
        array([0.8, 0.8])
        """
        outputs = parameter("x", x, (2,), "(n, dim)")
        latents = parameter("z", z, (2,), "(n, latents)")
        agreed_size("the number of rows", {"x": len(outputs), "z": len(latents)})
        dim = outputs.shape[1]
        if len(outputs) <= dim + latents.shape[1]:
            raise ValueError(
                f"x must have more rows than dim + latents, {dim + latents.shape[1]:,}, got "
                f"{len(outputs):,}; with so few, x would seem to reveal z"
            )
        joint = np.cov(outputs, latents, rowvar=False)
        return JointGaussian(
            cov=joint[:dim, :dim],
            cross_cov=joint[:dim, dim:],
            mean=outputs.mean(axis=0),
            latent_cov=joint[dim:, dim:],
            latent_mean=latents.mean(axis=0),
        )


def _checked_moments(
    prefix: str, mean: ArrayLike, cov: ArrayLike, size: int
) -> tuple[Array, Array]:
    centre = parameter(f"{prefix}mean", mean, (0, 1), "a vector or a number")
    spread = checked_covariance(f"{prefix}cov", cov)
    sizes: dict[str, int | Array] = {
        "cross_cov": size,
        f"{prefix}mean": centre,
        f"{prefix}cov": spread,
    }
    agreed_size("the number of latents" if prefix else "the dimension", sizes)
    full = compact(spread) if spread.ndim else np.broadcast_to(spread, size)
    return np.broadcast_to(centre, size), full
