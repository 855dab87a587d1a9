"""Recognising the runs whose steps version 0.1.0 rounded away."""

import numpy as np

from hermfast.learners.network.two_layer import TwoLayerNet
from hermfast_kernels.types import Rates

_SMALLEST_SHARE = 8 * float(np.finfo(np.float32).eps)


def lost_updates(net: TwoLayerNet, rates: Rates, batch_size: int) -> bool:
    """Each row's share of a batch's step was added to b and a by itself."""
    if batch_size == 1 or net.dtype != np.float32:
        return False
    shares = (2 * rate * abs(net.scale) / batch_size for rate in rates[1:3])
    return any(0 < share < _SMALLEST_SHARE for share in shares)
