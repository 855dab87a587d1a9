"""Whether a checkpoint, a run's folder or a sweep's folder belongs to the run at hand."""

import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from hermfast._core.text import shortened
from hermfast.io.descriptions import ArraySketch, Description, leaves

_SHOWN = 3
_ROUNDING = 1e-6  # of computed arrays, which may have been made in float32 on another machine


def mismatch(recorded: Any, current: Any, free: Collection[str] = ()) -> str:
    """Such as "lr was 0.1, and is now 0.2"; empty if the record is of the same run.

    Wherever ``current`` is a ``Description``, a setting that the record lacks counts as having
    had its default. The dotted keys in ``free`` may differ.

    >>> now = Description({"lr": 0.2, "loss": "squared"}, defaults={"loss": "squared"})
    >>> mismatch({"lr": 0.1}, now), mismatch({"lr": 0.1}, now, free=["lr"])
    ('lr was 0.1, and is now 0.2', '')
    """
    return listed(list(_differences(recorded, current, "", free)))


def listed(differences: list[str]) -> str:
    """The first few, for a message."""
    rest = [f"and {len(differences) - _SHOWN} more"] if len(differences) > _SHOWN else []
    return "; ".join(differences[:_SHOWN] + rest)


def alike(recorded: Any, current: Any) -> bool:
    """Whether two arrays are equal, apart from another machine's rounding."""
    if np.shape(recorded) != np.shape(current):
        return False
    scale = np.abs(np.nan_to_num(current, posinf=0, neginf=0)).max(initial=0)
    return np.allclose(recorded, current, rtol=0, atol=_ROUNDING * scale, equal_nan=True)


def _differences(recorded: Any, current: Any, key: str, free: Collection[str]) -> Iterator[str]:
    if key in free:
        return
    if isinstance(current, ArraySketch | np.ndarray):
        if not _same_numbers(recorded, current):
            yield f"it had other {key}"
    elif (pairs := _children(recorded, current)) is not None:
        for name, before, now in pairs:
            yield from _differences(before, now, f"{key}.{name}" if key else str(name), free)
    elif not _same_value(recorded, current) and not _only_free(recorded, current, key, free):
        yield f"{key} was {_shown(recorded)}, and is now {_shown(current)}"


def _children(recorded: Any, current: Any) -> list[tuple[Any, Any, Any]] | None:
    """Each name with its recorded and current value; None unless both are tables or lists."""
    if isinstance(recorded, dict) and isinstance(current, dict):
        defaults = current.defaults if isinstance(current, Description) else {}
        return [
            (name, recorded.get(name, defaults.get(name)), current.get(name))
            for name in recorded | current
        ]
    if isinstance(recorded, list | tuple) and isinstance(current, list | tuple):
        return _children(dict(enumerate(recorded)), dict(enumerate(current)))
    return None


def _only_free(recorded: Any, current: Any, key: str, free: Collection[str]) -> bool:
    """Whether one side lacks a table in which the other has free keys alone."""
    if recorded is not None and current is not None:
        return False
    places = [place for place, _ in leaves(current if recorded is None else recorded, key)]
    beginnings = tuple(f"{name}." for name in free)
    return bool(places) and all(f"{place}.".startswith(beginnings) for place in places)


def _same_numbers(recorded: Any, current: Any) -> bool:
    if not isinstance(current, ArraySketch):
        return alike(recorded, current)
    if not isinstance(recorded, dict) or recorded.get("shape") != current["shape"]:
        return False
    in_both = recorded.keys() & current.keys() & {"values", "relative"}
    return all(alike(recorded[name], current[name]) for name in in_both)


def _same_value(recorded: Any, current: Any) -> bool:
    if isinstance(recorded, float) and isinstance(current, float) and math.isnan(current):
        return math.isnan(recorded)
    return not isinstance(recorded, np.ndarray) and recorded == current


def _shown(value: Any) -> str:
    if value is None:
        return "not set"
    if isinstance(value, dict):
        return f"a {value['type']}" if "type" in value else "a table"
    if isinstance(value, list | tuple | np.ndarray):
        return "a list"
    return repr(shortened(value) if isinstance(value, str) else value)
