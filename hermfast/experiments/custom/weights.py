"""An ``init`` table: changes to a network's weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hermfast._core.checks import flag, number, real_array, suggestion
from hermfast._core.gpu import to_host
from hermfast.experiments.custom.catalogue import parameters
from hermfast.experiments.custom.places import at_key
from hermfast.key import Key
from hermfast.nets.two_layer import PARAMETERS, TwoLayerNet

_INIT_KEYS = (*PARAMETERS, "scale")
_CHANGES = ("fresh", "times", "plus")
_FORM = ("outputs", "activation", "parametrization", "dtype")


def check_init(init: Any, key: str) -> None:
    if not isinstance(init, dict):
        raise ValueError(f"{key} must be a table, as in {{ a = 1 }}, got {init!r}")
    for name, value in init.items():
        if name not in _INIT_KEYS:
            raise ValueError(f"unknown key '{key}.{name}'; {suggestion(name, _INIT_KEYS)}")
        if isinstance(value, dict) and not value.keys() & {"type", "file"}:
            for change in value.keys() - set(_CHANGES):
                raise ValueError(
                    f"unknown key '{key}.{name}.{change}'; {suggestion(change, _CHANGES)}"
                )


def change_weights(net: TwoLayerNet, init: Mapping[str, Any], key: Key | None = None) -> None:
    """``init`` holds numbers and arrays. Fresh weights are drawn from ``key``."""
    for name, value in init.items():
        with at_key(f"init.{name}"):
            held = to_host(getattr(net, name))
            if isinstance(value, dict):
                if flag("fresh", value.get("fresh", False)):
                    held = to_host(getattr(_redrawn(net, key), name))
                factor = _fitted(value.get("times", 1), np.shape(held))
                values = held * factor + _fitted(value.get("plus", 0), np.shape(held))
            else:
                values = _fitted(value, np.shape(held))
            if not np.abs(values).max() <= np.finfo(net.dtype).max:
                raise ValueError(f"it must be finite in {net.dtype}")
            setattr(net, name, values if values.ndim else number(name, values))


def _redrawn(net: TwoLayerNet, key: Key | None) -> TwoLayerNet:
    if key is None:
        raise ValueError("fresh is for the init of one of the [[phases]]; here use rng")
    form = {name: getattr(net, name) for name in _FORM if name in parameters(type(net))}
    return type(net)(net.dim, net.width, **form, rng=key)


def _fitted(value: Any, shape: tuple[int, ...]) -> Any:
    """A number for every weight, or for a matrix also one row for all its rows."""
    array = real_array("it", value).astype(float)
    if array.shape not in ((), shape, shape[1:]):
        raise ValueError(f"it must be a number or have shape {shape}, got shape {array.shape}")
    return np.broadcast_to(array, shape)
