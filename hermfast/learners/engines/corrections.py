"""Recognising the runs whose steps an earlier version rounded away."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hermfast.learners.records import network_settings
from hermfast.nets.two_layer import SCALE_EXPONENTS, TwoLayerNet
from hermfast_kernels.types import Rates

_SMALLEST_SHARE = 8 * float(np.finfo(np.float32).eps)


def lost_updates(net: TwoLayerNet, rates: Rates, batch_size: int) -> bool:
    """Each row's share of a batch's step was added to b and a by itself."""
    if batch_size == 1 or net.dtype != np.float32:
        return False
    shares = (2 * rate * abs(net.scale) / batch_size for rate in rates[1:3])
    return any(0 < share < _SMALLEST_SHARE for share in shares)


def lost_small_steps(replica: Mapping[str, Any]) -> bool:
    """Version 0.2 rounded each step to nearest. ``replica`` is an entry of a Result's settings."""
    net = network_settings(replica["network"])
    if net.get("dtype") != "float32":
        return False
    is_adaptive = replica.get("optimizer", "").startswith("Adam")
    gain = 1 if is_adaptive else 2 * net["width"] ** SCALE_EXPONENTS[net["parametrization"]]
    return any(0 < gain * replica["lr"][name] < _SMALLEST_SHARE for name in "Wba")
