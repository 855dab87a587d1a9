"""Refusing samples that do not fit their dtype, without reading the ordinary ones twice."""

import numpy as np

from hermfast._core.backends import NotFiniteError, backend_of
from hermfast._core.tiles import spans
from hermfast_kernels.types import Array

_HEAD_VALUES = 1 << 12
_HEAD_ROWS = 32  # at least, so that each class shows


def near_overflow(values: Array) -> bool:
    """Whether the first rows reach the square root of the dtype's range. If not, none overflows."""
    if not values.size:
        return False
    head = values[: max(_HEAD_ROWS, _HEAD_VALUES // values[:1].size)]
    limit = float(np.finfo(values.dtype).max) ** 0.5
    return not -limit < float(head.min()) <= float(head.max()) < limit


def refuse_overflow(name: str, values: Array, start: int) -> None:
    """Read all of ``values``, (rows,) or (rows, dim), which begin at row ``start`` of a stream."""
    backend = backend_of(values)
    try:
        for span in spans(0, len(values), backend.tile_rows(values[:1].size or 1)):
            backend.finite_tile(name, values[span], values.dtype, start + span.start)
    except NotFiniteError as error:
        advice = "sample with dtype float64, or " if values.dtype == np.float32 else ""
        raise NotFiniteError(f"{error}; {advice}make the model's scale smaller") from None
