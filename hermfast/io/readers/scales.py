"""Bringing columns in different units to one scale."""

import numpy as np

from hermfast._core.samples import host_samples
from hermfast_kernels.types import Array


def column_units(samples: Array) -> tuple[Array, Array]:
    """Each column's mean and spread, (dim,) in float64, under which a constant one becomes 0."""
    rows = host_samples(samples.reshape(len(samples), -1))
    shifted = rows - rows[0].astype(float)  # so that a constant column has no spread at all
    largest = np.maximum(shifted.max(axis=0), -shifted.min(axis=0))
    varies = largest > 0
    shifted /= np.where(varies, largest, 1)  # or squares could overflow, or vanish
    offset = rows[0] + largest * shifted.mean(axis=0)
    return offset, np.where(varies, largest * shifted.std(axis=0), 1)
