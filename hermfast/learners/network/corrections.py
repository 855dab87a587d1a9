"""The wrong results of version 0.1.0, so that its numbers are never mixed with right ones."""

from collections.abc import Sequence

import numpy as np

from hermfast.learners.network.two_layer import TwoLayerNet
from hermfast_kernels.types import Rates

REVISION = 1  # raised by each release that corrects numbers; records without one have 0

LOST_UPDATES = "rounded away much of each float32 step at this batch size and rate"
ERROR_RULE = "took the error on three or more classes by sign"
MIXTURE_EQUIVALENT = "gave a label with several models no single Gaussian equivalent"

_SMALLEST_SHARE = 8 * float(np.finfo(np.float32).eps)


def lost_updates(net: TwoLayerNet, rates: Rates, batch_size: int) -> bool:
    """Each row's share of a batch's step was added to b and a by itself."""
    if batch_size == 1 or net.dtype != np.float32:
        return False
    shares = (2 * rate * abs(net.scale) / batch_size for rate in rates[1:3])
    return any(0 < share < _SMALLEST_SHARE for share in shares)


def judged_by_sign(labels: Sequence[float] | None) -> bool:
    return labels is not None and len(labels) > 2
