"""Skewness and kurtosis of data and of a model, which means and covariances do not show."""

from typing import NamedTuple

import numpy as np

from hermfast._core.text import aligned
from hermfast._core.tiles import spans, tile_rows
from hermfast.cli.reading import column_title
from hermfast.cumulants import Accumulator
from hermfast.models.base import Model
from hermfast_kernels.types import Array

SHOWN_COLUMNS = 12
LEAST_ROWS = 4  # for a kurtosis
_MOST_SAMPLES = 1_000_000
_LEAST_SAMPLES = 20_000
_SAMPLED_VALUES = 20_000_000  # wide models get fewer samples


class Tails(NamedTuple):
    """Each is (dim,)."""

    skewness: Array
    model_skewness: Array
    kurtosis: Array
    model_kurtosis: Array

    def shown(self) -> list[int]:
        """All columns in their order if they are few, or else the worst, the worst first."""
        if len(self.skewness) <= SHOWN_COLUMNS:
            return list(range(len(self.skewness)))
        # In a Gaussian sample, kurtosis varies twice as much as skewness.
        misfit = np.hypot(
            self.skewness - self.model_skewness, (self.kurtosis - self.model_kurtosis) / 2
        )
        return np.argsort(-misfit, kind="stable")[:SHOWN_COLUMNS].tolist()  # NaN, a constant, last

    def table(self, names: list[str] | None) -> str:
        shown = self.shown()
        header = "column", "skewness", "of samples", "kurtosis", "of samples"
        lines = [(column_title(names, j) or str(j), *(part[j] for part in self)) for j in shown]
        text = aligned([header, *lines])
        rest = np.delete(np.array(self), shown, axis=1)
        if not rest.size:
            return text
        skewness_error, kurtosis_error = np.nan_to_num(np.abs(rest[::2] - rest[1::2])).max(axis=1)
        return (
            f"{text}\nThese are the {len(shown)} worst-fitted of {len(self.skewness):,} columns. "
            f"In the rest, skewness is off by at most {skewness_error:.2g}, "
            f"and kurtosis by {kurtosis_error:.2g}"
        )


def compare_tails(model: Model, x: Array) -> Tails:
    real = Accumulator(errors=False).update(x)
    fake = Accumulator(errors=False)
    count = min(_MOST_SAMPLES, max(_LEAST_SAMPLES, _SAMPLED_VALUES // model.dim))
    for span in spans(0, count, 16 * tile_rows(model.dim)):
        fake.update(model.sample(span.stop - span.start, rng=0, start=span.start, dtype=float))
    return Tails(real.skewness(), fake.skewness(), real.kurtosis(), fake.kurtosis())
