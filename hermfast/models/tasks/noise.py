"""The noise that a teacher adds to its labels."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from hermfast._core.checks import number
from hermfast.key import Key
from hermfast.models.base import Model, draws_as
from hermfast.models.inputs.distributions import chances_about, distribution_table, frozen
from hermfast.models.inputs.gaussian import Gaussian
from hermfast.models.inputs.independent import Independent
from hermfast.models.inputs.student_t import StudentT
from hermfast.models.sampling import fill_in_place
from hermfast_kernels.types import Array

_TYPICAL_ROWS = 256
_LEAST_CHANCE = float(np.finfo(float).epsneg)


class NormalNoise:
    """``given`` times a standard normal."""

    def __init__(self, given: float) -> None:
        self.given = given

    def fill(self, out: Array, key: Key, start: int) -> None:
        """``out`` is (rows,), or (rows, outputs)."""
        key.fill_normal(out, start)
        out *= self.given

    @property
    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation."""
        return 0.0, self.given

    def typical(self) -> tuple[float, float]:
        """A centre and a spread, which exist however heavy the tails are."""
        return self.moments

    def from_normals(self, z: Array) -> Array:
        """The values at the same quantiles as these standard normals."""
        return self.given * z

    def sign_chances(self, signal: Array) -> Array:
        """That signal + noise is at most 0, and that it is above 0, as (rows, 2)."""
        from scipy.special import ndtr

        return ndtr(np.outer(signal / self.given, [-1, 1]))


class ModelNoise:
    """The rows of a model with one column. Its methods mean what those of ``NormalNoise`` do."""

    def __init__(self, given: Model) -> None:
        self.given = given

    def fill(self, out: Array, key: Key, start: int) -> None:
        outputs = out.shape[1] if out.ndim > 1 else 1
        fill_in_place(self.given, out.reshape(-1, 1), key, start * outputs)

    @cached_property
    def moments(self) -> tuple[float, float]:
        variance = np.asarray(self.given.cov()).item()
        return np.asarray(self.given.mean()).item(), variance**0.5

    def typical(self) -> tuple[float, float]:
        rows = self.given.sample(_TYPICAL_ROWS, rng=0, dtype=float)
        low, centre, high = np.quantile(rows, [0.16, 0.5, 0.84])
        return centre, (high - low) / 2

    def from_normals(self, z: Array) -> Array:
        from scipy.special import ndtr

        return frozen(self._table()).ppf(np.clip(ndtr(z), _LEAST_CHANCE, 1 - _LEAST_CHANCE))

    def sign_chances(self, signal: Array) -> Array:
        return chances_about(self._table(), -signal)

    def _table(self) -> dict[str, Any]:
        """Its law as one of SciPy's."""
        if draws_as(self.given, Independent):
            return self.given._table
        if draws_as(self.given, StudentT):
            return {"name": "t", "df": self.given.df, "loc": 0}
        if draws_as(self.given, Gaussian) and self.moments[1]:
            mean, deviation = self.moments
            return {"name": "norm", "loc": mean, "scale": deviation}
        raise UnknownNoiseError(
            f"the distribution function of the noise {self.given!r} is not known; it is for a "
            "number, a StudentT, an Independent and a distribution of scipy.stats"
        )


class UnknownNoiseError(NotImplementedError, ValueError):
    """It can only be sampled."""


Noise = NormalNoise | ModelNoise


def checked_noise(given: Any) -> Noise:
    """From a task's argument ``noise``."""
    is_scipys = any(base.__module__.startswith("scipy.stats") for base in type(given).__mro__)
    if is_scipys or isinstance(given, str | Mapping):
        given = Independent(distribution_table("noise", given), 1)
    if not isinstance(given, Model):
        return NormalNoise(number("noise", given, 0))
    if given.dim != 1:
        raise ValueError(
            f"noise must have dim 1, since each label or output draws its own, got {given.dim}"
        )
    return ModelNoise(given)
