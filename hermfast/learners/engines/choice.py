"""The ``engine`` argument of ``train``, and what each engine refuses."""

from collections.abc import Sequence
from typing import Any

from hermfast._core.checks import one_of
from hermfast._core.gpu import on_gpu
from hermfast.nets.optimisers import SGD, Optimizer
from hermfast.nets.overlap_net import OverlapNet
from hermfast.nets.two_layer import TwoLayerNet

ENGINES = ("full", "overlap", "ode")


def check_engine(
    engine: Any, nets: Sequence[TwoLayerNet], optimizers: Sequence[Optimizer], device: str | None
) -> None:
    """The tasks are left to the engines, which find out as they reduce them."""
    if one_of("engine", engine, ENGINES) == "full":
        if any(isinstance(net, OverlapNet) for net in nets):
            raise ValueError(
                'engine="full" trains every weight, and an OverlapNet holds only overlaps; '
                'use engine="overlap" or "ode", or a TwoLayerNet'
            )
        return
    for optimizer in optimizers:
        if not isinstance(optimizer, SGD):
            raise ValueError(
                f'engine="{engine}" does not apply to Adam, which scales each coordinate alone, '
                'so that the overlaps do not form a closed system; use SGD, or engine="full"'
            )
        if engine == "ode" and optimizer.momentum:
            raise ValueError(
                'engine="ode" has no momentum, since it follows no velocity; use engine="overlap", '
                "or plain SGD at lr / (1 − momentum), which has the same limit"
            )
    is_on_gpu = any(on_gpu(net._weights["W"]) for net in nets)
    if engine == "ode" and (device == "cuda" or (device is None and is_on_gpu)):
        raise ValueError('engine="ode" does not run on device="cuda"; use device="cpu"')
