"""Naming what differs between two sets of settings."""

from collections.abc import Collection
from typing import Any

_SHOWN = 3


def flattened(node: Any, place: str = "") -> dict[str, Any]:
    """Nested tables and lists as dotted keys, like those of ``--set``."""
    if not isinstance(node, dict | list | tuple):
        return {place: node}
    items = node.items() if isinstance(node, dict) else enumerate(node)
    pieces = (flattened(value, f"{place}.{key}" if place else str(key)) for key, value in items)
    return {key: value for piece in pieces for key, value in piece.items()}


def differences(old: Any, new: Any, ignored: Collection[str] = ()) -> str:
    """Such as "lr was 0.1, and is now 0.2"; empty if nothing differs outside the ignored keys."""
    before, after = flattened(old), flattened(new)

    def shown(values: dict[str, Any], key: str) -> str:
        return repr(values[key]) if key in values else "not set"

    found = [
        f"{key} was {shown(before, key)}, and is now {shown(after, key)}"
        for key in before | after
        if before.get(key) != after.get(key)
        and not any(
            f"{key}.".startswith(f"{other}.") or other.startswith(f"{key}.") for other in ignored
        )
    ]
    more = [f"and {len(found) - _SHOWN} more"] if len(found) > _SHOWN else []
    return "; ".join(found[:_SHOWN] + more)
