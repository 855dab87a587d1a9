"""A replica's state as nested tables of views, from which checkpoints are written and read."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hermfast._core.backends import Backend, backend_of
from hermfast._core.backends.kernels import OptimiserState, PackedNetwork
from hermfast_kernels.types import Shape


def state_views(
    backend: Backend, packed: PackedNetwork, state: OptimiserState, shapes: Mapping[str, Shape]
) -> dict[str, Any]:
    """The parameters; any "moments", as a list of such tables; any "lengths" of spherical rows;
    any "total" of a rescaling.

    They leave out the padding, which differs between processors.
    """
    sizes = list(shapes.values())
    parameters = backend.network.unpack_network(packed, sizes)
    views: dict[str, Any] = dict(zip(shapes, parameters, strict=True))
    if moments := backend.sgd.unpack_moments(state, packed, sizes):
        views["moments"] = [dict(zip(shapes, moment, strict=True)) for moment in moments]
    if state.lengths.size:
        views["lengths"] = state.lengths.reshape(-1)
    if state.total.size:
        views["total"] = state.total.reshape(-1)
    return views


def copied(views: Any) -> Any:
    if isinstance(views, dict):
        return {name: copied(view) for name, view in views.items()}
    return list(map(copied, views)) if isinstance(views, list) else np.array(views)


def fill(views: Any, saved: Any) -> None:
    if isinstance(views, dict | list):
        for place in views if isinstance(views, dict) else range(len(views)):
            fill(views[place], saved[place])
    else:
        backend_of(views).assign(views, saved)
