"""From the ``lr`` argument to a rate for each parameter."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from hermfast._core.checks import number, one_of
from hermfast.nets.weights import PARAMETERS, Network
from hermfast_kernels.types import Rates

LearningRate: TypeAlias = float | Mapping[str, float]


def rates(net: Network, lr: Any) -> Rates:
    """The learning rates of W, b, a and c."""
    if isinstance(lr, Mapping):
        if not lr:
            raise ValueError("lr must give a rate for at least one of W, b, a and c, got none")
        for name in lr:
            one_of("parameter in lr", name, PARAMETERS)
        W, b, a, c = (number(f"lr[{name!r}]", lr.get(name, 0), 0) for name in PARAMETERS)
    else:
        W = b = a = c = number("lr", lr, 0)
    return W, b, a, c if net.parametrization == "torch" else 0.0


def warn_of_absent_c(nets: Sequence[Network], lrs: Sequence[LearningRate]) -> None:
    """Once, from a public function, if a checked mapping gives a rate to a c that stays fixed."""
    for net, lr in zip(nets, lrs, strict=True):
        if isinstance(lr, Mapping) and lr.get("c", 0) > 0 and net.parametrization != "torch":
            message = (
                f"lr gives c a rate, but this {net.parametrization} network has no c to train; "
                'leave c out of lr, or use parametrization="torch"'
            )
            warnings.warn(message, stacklevel=3)
            return
