"""Data with the columns of a data set, and no dependence between them."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.backends import Backend, DeviceCache, backend_of
from hermfast._core.samples import host_samples
from hermfast.cumulants.conversions import cumulants_of
from hermfast.io.registry import declare
from hermfast.key import Key
from hermfast.models.narrowing import Narrowing
from hermfast.models.row_sampler import RowSampler
from hermfast_kernels.types import Array


@declare("x")
class Marginals(RowSampler):
    """Each column is drawn, on its own, from the values in that column of x, (rows, dim)."""

    def __init__(self, x: ArrayLike) -> None:
        self.x = np.array(host_samples(x), order="F")  # a column's values lie together
        self.x.flags.writeable = False
        self.dim = self.x.shape[1]
        self._copies = DeviceCache()

    def mean(self) -> Array:
        return self.x.mean(axis=0, dtype=float)

    def cov(self) -> Array:
        return np.diag(self.x.var(axis=0, dtype=float))

    @cached_property
    def _narrowings(self) -> tuple[Narrowing, ...]:
        return (Narrowing.of_values("x", self.x),)

    def _exact_cumulants(self, order: int, direction: Array) -> Array:
        return self._by_column(order, direction).sum(axis=1)

    def _by_column(self, order: int, weights: Array) -> Array:
        """The cumulants of each column times its weight, (order, dim)."""
        centred = (self.x - self.mean()) * weights
        moments = np.array([(centred**n).mean(axis=0) for n in range(order + 1)])
        return np.vstack([weights * self.mean(), cumulants_of(moments)[2:]])

    def _fill_rows(self, x: Array, key: Key, start: int, where: Array) -> None:
        backend = backend_of(x)
        count = len(self.x)
        values = self._copies.get(backend, self.x.dtype, self._columns)
        words = backend.empty(x.shape, np.uint32)
        rows = where if len(where) else slice(None)
        key.fill_words(words, start)
        places = (words[rows].astype(np.int64) * count >> 32) + count * backend.xp.arange(self.dim)
        with np.errstate(over="ignore"):  # the learner reports an infinity with its row
            x[rows] = values[places].astype(x.dtype, copy=False)

    def _columns(self, backend: Backend, dtype: np.dtype) -> Array:
        return backend.kernel_input(self.x.T.reshape(-1), dtype)
