"""Rows that are sequences."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from hermfast._core.backends import backend_of
from hermfast._core.checks import agreed_size
from hermfast._core.limits import check_memory
from hermfast.io.registry import constructor, declare
from hermfast.key import OWN_SUBSTREAMS, Key, numbered_key
from hermfast.models.base import Immutable, Model, check_tile
from hermfast.models.densities.normal import Density
from hermfast.models.narrowing import Narrowing, narrowings
from hermfast.models.queries import tokens_of
from hermfast.models.sampling import fill_in_place
from hermfast_kernels.types import Array


@constructor
@declare("models")
class Tokens(Immutable, Model):
    """An independent row of each of the ``models``, side by side: the input of an ``IndexNet``.

    The models share one dimension d. Then ``tokens`` is their number, and ``dim`` is tokens · d.
    ``directions`` are vectors of length d, with "k." before the names of those of token k.

    >>> import hermfast as hf
    >>> pair = Tokens([hf.Gaussian(mean=[1, 0], cov=0), hf.Gaussian(mean=[-1, 0], cov=0)])
    >>> pair.sample(1, rng=0).reshape(2, 2).tolist()
    [[1.0, 0.0], [-1.0, 0.0]]
    """

    def __init__(self, models: Sequence[Model]) -> None:
        if not isinstance(models, Sequence) or not all(isinstance(m, Model) for m in models):
            raise TypeError(f"models must be a list of hermfast.Model, got {models!r}")
        if not models or any(tokens_of(model) > 1 for model in models):
            raise ValueError("models must list one or more models, each of a single token")
        agreed_size("a token's dimension", {f"models[{k}]": m.dim for k, m in enumerate(models)})
        self.models = tuple(models)
        vars(self)["tokens"] = len(models)
        self.dim = len(models) * models[0].dim

    @cached_property
    def directions(self) -> Mapping[str, Array]:
        of_tokens = enumerate(model.directions for model in self.models)
        return {f"{k}.{name}": vector for k, named in of_tokens for name, vector in named.items()}

    def fill(self, x: Array, key: Key, start: int) -> None:
        check_tile(self.dim, x)
        token = backend_of(x).empty((len(x), self.dim // self.tokens), x.dtype)
        sequences = x.reshape(len(x), self.tokens, token.shape[1])
        for k, model in enumerate(self.models):
            fill_in_place(model, token, numbered_key(key.substream(OWN_SUBSTREAMS), k), start)
            sequences[:, k] = token

    def mean(self) -> Array:
        return np.concatenate([model.mean() for model in self.models])

    def cov(self) -> Array:
        from scipy.linalg import block_diag

        check_memory(f"a covariance at dim {self.dim:,}", 16 * self.dim**2)
        return block_diag(*(model.cov() for model in self.models))

    def gaussian_equivalent(self) -> Tokens:
        """That of each token."""
        return Tokens([model.gaussian_equivalent() for model in self.models])

    def equivalent(self, order: int, *, degree: int | None = None) -> Tokens:
        """That of each token."""
        return Tokens([model.equivalent(order, degree=degree) for model in self.models])

    def _exact_cumulants(self, order: int, direction: Array) -> Array:
        pairs = zip(self.models, np.split(direction, self.tokens), strict=True)
        return np.sum([model.cumulants(order, part) for model, part in pairs], axis=0)

    def _density(self) -> Density:
        def density(x: Array) -> Array:
            pairs = zip(self.models, np.hsplit(x, self.tokens), strict=True)
            return np.sum([model.logpdf(token) for model, token in pairs], axis=0)

        return density

    @cached_property
    def _narrowings(self) -> tuple[Narrowing, ...]:
        return narrowings(*self.models)
