"""Classes that have names, and the numbers that stand for them as labels."""

from typing import Any, TypeAlias

import numpy as np

from hermfast._core.checks import as_list
from hermfast._core.gpu import on_gpu
from hermfast_kernels.types import Array

Classes: TypeAlias = tuple[str, ...] | None  # None where the labels were given as numbers

_ROWS_PER_CLASS = 10


def class_numbers(count: int) -> Array:
    """−1 and +1 for two classes, and 0, 1, … for more."""
    return np.array([-1, 1] if count == 2 else range(count), np.float32)


def numbered(name: str, labels: Any, classes: Any = None) -> tuple[Any, Classes]:
    """Labels as numbers, and the names behind them: ``classes``, or else those found, sorted."""
    known = _checked_classes(classes)
    text = _as_text(name, labels)
    if text is None:
        return labels, known
    if text.ndim > 1:
        raise ValueError(f"{name} must have shape (rows,) to name classes, got shape {text.shape}")
    present, places = np.unique(text, return_inverse=True)
    if known is None:
        known = tuple(present.tolist())
    if len(known) < 2:
        raise ValueError(
            f"{name} names only {list(known)}; list every class in classes= or net.classes"
        )
    if unknown := sorted(set(present.tolist()) - set(known)):
        raise ValueError(f"{name} holds {unknown[0]!r}, which is not among the classes {known}")
    numbers = dict(zip(known, class_numbers(len(known)), strict=True))
    return np.array([numbers[word] for word in present.tolist()])[places], known


def check_same_classes(named: dict[str, Classes]) -> None:
    """All that have names must agree, since different lists would be numbered differently."""
    given = [(owner, classes) for owner, classes in named.items() if classes is not None]
    for owner, classes in given[1:]:
        if classes != given[0][1]:
            raise ValueError(
                f"{given[0][0]} has the classes {given[0][1]}, and {owner} has {classes}, so their "
                "labels are numbered differently; build both with the same classes"
            )


def _checked_classes(classes: Any) -> Classes:
    if classes is None:
        return None
    names = as_list(classes)
    if not all(isinstance(name, str) for name in names) or len(set(names)) != len(names):
        raise ValueError(f"classes must list different names, got {classes!r}")
    return tuple(map(str, names))


def _as_text(name: str, labels: Any) -> Array | None:
    """None for labels that hold no text."""
    if on_gpu(labels) or np.ma.is_masked(labels):
        return None
    # As objects, or NumPy would turn a NaN among names into a class "nan".
    array = np.asarray(labels, object if isinstance(labels, list | tuple) else None)
    if array.dtype.kind not in "OSUT":
        return None
    items = array.reshape(-1).tolist()
    is_text = [isinstance(item, str | bytes) for item in items]
    if not any(is_text):
        return None
    if not all(is_text):
        row = is_text.index(False)
        raise ValueError(f"{name} must name a class in every row, got {items[row]!r} at row {row}")
    words = [item.decode() if isinstance(item, bytes) else item for item in items]
    return np.array(words, str).reshape(array.shape)


def classes_among(labels: Array) -> Array | None:
    """The distinct labels, if they can only be classes.

    That is two of them, or all whole numbers, or a few that recur and share their sign.
    """
    low, high = labels.min(), labels.max()
    if low < high and ((labels == low) | (labels == high)).all():
        return np.array([low, high])
    # From there on every float of that precision is whole, which then says nothing.
    if max(-low, high) < 2 ** np.finfo(labels.dtype).nmant and (labels == np.rint(labels)).all():
        return np.unique(labels)
    if low < 0 < high:
        return None
    distinct = np.unique(labels)
    return distinct if len(distinct) * _ROWS_PER_CLASS <= len(labels) else None
