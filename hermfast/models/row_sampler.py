"""The base of hermfast's own models."""

from __future__ import annotations

from abc import abstractmethod

from hermfast._core.checks import check_output, check_same_device
from hermfast.key import ALL_ROWS, Key
from hermfast.models.base import Immutable, Model, check_tile
from hermfast_kernels.types import Array


class RowSampler(Immutable, Model):
    """One of our own models, whose kernels can skip rows. It cannot be changed once built."""

    @abstractmethod
    def _fill_rows(self, x: Array, key: Key, start: int, where: Array) -> None:
        """Fill the rows of x flagged in ``where``, or all of them if that is empty."""

    def fill(self, x: Array, key: Key, start: int) -> None:
        check_tile(self.dim, x)
        self._fill_rows(x, key, start, ALL_ROWS)

    def fill_where(self, x: Array, key: Key, start: int, where: Array) -> None:
        if type(self).fill is not RowSampler.fill:  # a subclass with other rows
            super().fill_where(x, key, start, where)
            return
        check_tile(self.dim, x)
        check_output("where", where, ("bool",), (len(x),))
        check_same_device(x=x, where=where)
        self._fill_rows(x, key, start, where)
