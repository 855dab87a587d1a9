"""Losses whose negative gradient is linear in the outputs and the label."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hermfast.formulas.breaks import degree, switches
from hermfast.formulas.losses import NamedLoss
from hermfast_kernels.scalar.losses import one_hot


class Quadratic(NamedTuple):
    """constant + y_square · |y|² − y_gain · y·f + f_gain · |f|² / 2."""

    constant: float
    y_square: float
    y_gain: float
    f_gain: float


_BUILT_IN = {"squared": Quadratic(0, 1, 2, 2), "correlation": Quadratic(1, 0, 1, 0)}


@lru_cache(maxsize=256)
def quadratic_of(loss: NamedLoss) -> Quadratic | None:
    """None if it has another form."""
    if not loss.is_formula:
        return _BUILT_IN.get(loss.name)
    root = loss.expression
    if degree(root, "f", "y") not in (1, 2) or [*switches(root, "f"), *switches(root, "y")]:
        return None
    # It is a polynomial, so a few points decide.
    normals = np.random.default_rng(0).normal(size=(8, 1 + (loss.outputs or 1)))
    f, y = normals[:, 1:], normals[:, :1]
    labels = y[:, 0] if loss.outputs is None else np.zeros(len(y))
    y = y if loss.outputs is None else one_hot(f, labels)
    terms = [np.ones(len(y)), (y * y).sum(axis=1), -np.vecdot(y, f), np.vecdot(f, f) / 2]
    first = int(loss.outputs is not None)  # a one-hot |y|² is itself a constant
    matrix = np.column_stack(terms[first:])
    values = loss.values(f if first else f[:, 0], labels)
    fit = np.linalg.lstsq(matrix, values)[0]
    if not np.abs(matrix @ fit - values).max() <= 1e-12 * np.abs(values).max():
        return None
    fit[np.abs(fit) < 1e-12 * np.abs(fit).max()] = 0
    return Quadratic(*[0] * first, *(float(f"{each:.12g}") for each in fit))
