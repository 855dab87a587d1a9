"""A phase's ``readout`` table: ridge regression on the next rows of a replica's stream."""

from typing import Annotated

from pydantic import Field

from hermfast._core.limits import check_memory
from hermfast.experiments.runner import Run
from hermfast.experiments.settings.schema import Count, Table
from hermfast.key import Key
from hermfast.models.tasks.dataset import FixedRows
from hermfast.models.tasks.repeated import unrepeated
from hermfast.nets.two_layer import TwoLayerNet


class Readout(Table):
    """``samples`` may be left out for a Dataset or a FixedSet, which is then used whole."""

    ridge: Annotated[float, Field(ge=0)]
    samples: Count | None = None

    def rows(self, run: Run) -> int:
        """How many it is fitted to. It refuses a readout that cannot be fitted."""
        if not isinstance(run.net, TwoLayerNet):
            raise ValueError(f"a readout needs a TwoLayerNet, got {type(run.net).__name__}")
        data = unrepeated(run.task)
        if isinstance(data, FixedRows):
            if (self.samples or 0) > len(data):
                kind = type(data).__name__
                raise ValueError(f"readout.samples must be at most the {kind}'s {len(data)} rows")
            return self.samples or len(data)
        if self.samples is None:
            raise ValueError(
                "the key 'readout.samples' is missing; only a Dataset or a FixedSet is used whole"
            )
        size = self.samples * data.dim * run.net.dtype.itemsize
        check_memory(f"readout.samples {self.samples:,} at dim {data.dim:,}", size)
        return self.samples

    def fit(self, run: Run, key: Key, first_row: int) -> None:
        data = unrepeated(run.task)
        rows = self.rows(run)
        if isinstance(data, FixedRows) and first_row % len(data) + rows > len(data):
            first_row += -first_row % len(data)  # a new epoch, so that no row comes twice
        net = run.net
        x, y = data.sample(rows, rng=key, start=first_row, dtype=net.dtype, device=net.device)
        net.fit_readout(x, y, ridge=self.ridge)
