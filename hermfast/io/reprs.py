"""An object's description as one short line."""

from typing import Any

import numpy as np

from hermfast._core.gpu import on_gpu
from hermfast.io.arguments import arguments_of
from hermfast.io.registry import declaration_of

_LISTED = 8  # values; a longer array or list is shown by its size


def described_repr(obj: Any) -> str | None:
    """Such as "NLGP(shape=(9,), xi=1, …)". None for an object that has no description."""
    values = arguments_of(obj)
    if values is None:
        declaration = declaration_of(type(obj))
        if declaration is None:
            return None
        shown = {name: getattr(obj, name) for name in declaration.shown} or declaration.fields(obj)
        values = {name: value for name, value in shown.items() if value is not None}
    listed = ", ".join(f"{name}={brief(value)}" for name, value in values.items())
    return f"{type(obj).__name__}({listed})"


def brief(value: Any) -> str:
    if isinstance(value, np.ndarray) or on_gpu(value):
        if value.size <= _LISTED and not on_gpu(value):
            return brief(value.tolist())
        return f"<array of shape {value.shape}>"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return f"{value:g}"
    if not isinstance(value, list | tuple | dict):
        return repr(value)
    if len(value) > _LISTED:
        return f"<{type(value).__name__} of {len(value):,}>"
    if isinstance(value, dict):
        entries = ", ".join(f"{name!r}: {brief(item)}" for name, item in value.items())
        return f"{{{entries}}}"
    items = ", ".join(map(brief, value))
    if isinstance(value, list):
        return f"[{items}]"
    return f"({items},)" if len(value) == 1 else f"({items})"
