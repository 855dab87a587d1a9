"""Principal axes of data, and how many of them are more than rounding."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hermfast._core.gpu import to_host
from hermfast_kernels.types import Array

_EPSILON = float(np.finfo(float).eps)
_STORED = 1e-5  # the rounding of a number that was once float32, or text of six digits
_CANCELLED = 1e-2  # an axis narrower than this, next to its columns, is a relation between them
_NAMED_COLUMNS = 8


class PrincipalAxes(NamedTuple):
    """Widest first, and as many as the data's rank."""

    mean: Array  # (dim,)
    whitening: Array  # (rank, dim): from x − mean to coordinates of variance 1
    colouring: Array  # (rank, dim): each axis times its standard deviation, which maps back


def principal_axes(tiles: Iterable[Array], solver: str) -> PrincipalAxes:
    """In one pass and in float64. "svd" resolves spreads to 1e-15, and the faster "eigh" to 1e-7.

    Each column is judged on its own scale, so the rank does not depend on units.
    """
    count = 0
    origin = None
    summary = None
    for tile in tiles:
        # A column of ones carries the mean. The origin keeps a large offset from cancelling.
        if origin is None:
            origin = tile.mean(axis=0, dtype=float)
            rounding = float(np.finfo(tile.dtype).eps)
            origin = np.where((tile == tile[0]).all(axis=0), tile[0], origin)
        rows = np.concatenate([np.ones_like(tile[:, :1], float), tile - origin], axis=1)
        count += len(rows)
        if solver == "eigh":
            summary = rows.T @ rows + (0 if summary is None else summary)
        else:
            summary = np.linalg.qr(rows if summary is None else np.vstack([summary, rows]), "r")
    table = to_host(summary)
    origin = to_host(origin)
    if not np.isfinite(table).all():
        raise ValueError("the data are too large: their covariance overflows; rescale them")
    shift = table[0, 1:] / table[0, 0]
    rest = table[1:, 1:]
    if solver == "eigh":
        cov = rest / count - np.outer(shift, shift)
        spread = np.sqrt(np.maximum(np.diagonal(cov), 0))
    else:
        spread = np.hypot.reduce(rest, axis=0, initial=0) / np.sqrt(count)
    mean = origin + shift
    # A column carries the rounding of its stored values, and that of the arithmetic here.
    arithmetic = np.sqrt(_EPSILON * len(mean)) if solver == "eigh" else _EPSILON * len(mean)
    noise = rounding * np.hypot(mean, spread) + 4 * arithmetic * spread
    noise[noise == 0] = 1
    if solver == "eigh":
        values, vectors = np.linalg.eigh(cov / np.outer(noise, noise))
        sizes = np.sqrt(np.maximum(values, 0))
        axes = vectors.T
    else:
        _, sizes, axes = np.linalg.svd(rest / noise / np.sqrt(count), full_matrices=False)
    factor = sizes[:, None] * axes * noise
    resolved = sizes > 2
    left, spreads, vectors = np.linalg.svd(factor[resolved], full_matrices=False)
    whitening = vectors / spreads[:, None]
    # Beside far larger columns, a small one is not white unless each is weighed by its noise.
    if not np.abs(factor[resolved] @ whitening.T - left).max(initial=0) < 1e-9 or (
        np.abs(factor[~resolved] @ whitening.T).max(initial=0) > 1e-4
    ):
        whitening = left.T @ (axes[resolved] / sizes[resolved, None]) / noise * (spread > 0)
    signs = np.where(vectors[:, :1] < 0, -1, 1)  # scikit-learn's choice
    return PrincipalAxes(mean, signs * whitening, signs * left.T @ factor[resolved])


class Dependence(NamedTuple):
    """An axis along which the data vary no more than the rounding of a file would make them."""

    axis: int  # the first such, and so the number of usable axes before it
    description: str


def near_dependence(axes: PrincipalAxes) -> Dependence | None:
    """Each column is judged on its own scale, so units and offsets alone make no dependence."""
    spread = np.hypot.reduce(axes.colouring, axis=0, initial=0)
    shares = np.abs(axes.whitening) * spread
    gains = np.linalg.norm(shares, axis=1)
    rounding = np.linalg.norm(axes.whitening * _STORED * np.hypot(axes.mean, spread), axis=1)
    suspects = np.flatnonzero((rounding > 1) & (gains * _CANCELLED > 1))
    if not len(suspects):
        return None
    axis = int(suspects[0])
    columns = np.flatnonzero(shares[axis] > shares[axis].max() / 100).tolist()
    named = ", ".join(map(str, columns[:_NAMED_COLUMNS]))
    if len(columns) > _NAMED_COLUMNS:
        named += f" and {len(columns) - _NAMED_COLUMNS} more"
    return Dependence(
        axis,
        f"columns {named} are nearly linearly dependent: a combination of them has only "
        f"{1 / gains[axis]:.0e} of their spread, as rounding to float32 or to text leaves, "
        "and whitening magnifies it into a component",
    )
