"""Bringing what an earlier version recorded into today's form."""

from typing import Any


def without_repeats_default(settings: Any) -> Any:
    """Version 0.2 wrote out a ``Repeated``'s default batch_size, 1, which is now left unset."""
    if isinstance(settings, list):
        return list(map(without_repeats_default, settings))
    if not isinstance(settings, dict):
        return settings
    table = {name: without_repeats_default(value) for name, value in settings.items()}
    if table.get("type") == "Repeated" and table.get("batch_size") == 1:
        del table["batch_size"]
    return table


def with_module_settings(state: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Version 0.2 kept a PyTorch module's state dict alone, so today's settings stand in."""
    no_objects = {"type": "dict", "keys": [], "values": []}
    return {"first_settings": settings, "settings": settings, "objects": no_objects} | state
