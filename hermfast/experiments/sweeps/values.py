"""The values on a sweep's axes, and which of them are one point."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

_DIGITS = 14  # numbers that agree in these differ only by how they were computed


def label(value: Any) -> Any:
    """A value as one entry of a table."""
    return value if isinstance(value, str | int | float) else json.dumps(whole_numbers(value))


def plain(value: Any) -> Any:
    """With NumPy's types and paths as TOML would give them."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):  # NumPy's or pandas'
        return value.tolist()
    if isinstance(value, Sequence) and not isinstance(value, str):
        return list(map(plain, value))
    if isinstance(value, str | int | float | None):
        return value
    if hasattr(value, "__fspath__"):
        return str(value)
    raise TypeError(
        f"settings must be numbers, strings, lists and dicts, got {type(value).__name__}; "
        "for one of hermfast's models, save it and give its path as data.file. A swept function "
        "can make such an object itself, or hold it in a closure"
    )


def unboxed(value: Any) -> Any:
    """With NumPy's numbers as Python's, which cannot overflow."""
    if type(value) is dict:
        return {key: unboxed(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(unboxed, value))
    return value.item() if isinstance(value, np.generic) else value


def form_of(value: Any) -> str:
    """What ``plain`` may lose, such as "tuple of (number, str)" or "ndarray of float16"."""
    kind = type(value).__name__
    if hasattr(value, "dtype"):
        return f"{kind} of {value.dtype}"
    if isinstance(value, str) or not isinstance(value, Mapping | Sequence):
        return "number" if isinstance(value, int | float) else kind
    items = map(value.get, sorted(value)) if isinstance(value, Mapping) else value
    return f"{kind} of ({', '.join(dict.fromkeys(map(form_of, items)))})"


def whole_numbers(node: Any) -> Any:
    """1.0 and 1 are one setting."""
    if isinstance(node, dict):
        return {key: whole_numbers(value) for key, value in node.items()}
    if isinstance(node, list):
        return list(map(whole_numbers, node))
    return int(node) if isinstance(node, float) and node.is_integer() else node


def point_of(value: Any) -> Any:
    """Equal for values that are one point of an axis, such as 0.3 and 3 * 0.1."""
    entry = label(value)
    is_fraction = isinstance(entry, float) and not entry.is_integer()
    return float(f"{entry:.{_DIGITS}g}") if is_fraction else entry


def on_axis(key: str, values: Iterable[Any], known: Sequence[Any]) -> list[Any]:
    """``values``, of which one that is a known number but for rounding becomes that number."""
    exact = set(map(label, known))
    points = {point_of(value): value for value in known}
    placed = []
    for value in values:
        setting = plain(value)
        first = points.setdefault(point_of(setting), setting)
        if _kind(first) != _kind(setting):
            raise ValueError(
                f"{key} cannot take both {first!r} and {setting!r}, which the sweep's tables would "
                "not tell apart; use values of one type"
            )
        is_rounded = label(setting) not in exact and first != setting
        placed.append(first if is_rounded and isinstance(first, int | float) else value)
    return placed


def _kind(value: Any) -> tuple[bool, bool]:
    return isinstance(value, bool), isinstance(value, str)
