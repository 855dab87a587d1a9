"""From an argument such as ``lr``, which is one number or a mapping, to a number by parameter."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from hermfast._core.checks import number, one_of
from hermfast.nets.network import Network
from hermfast_kernels.scalar.training import OF_W
from hermfast_kernels.types import Rates

LearningRate: TypeAlias = float | Mapping[str, float]


def by_parameter(argument: str, given: Any, net: Network) -> Rates:
    """In the order of the network's parameters, with 0 for those that are absent or fixed."""
    if isinstance(given, Mapping):
        for name in given:
            one_of(f"parameter in {argument}", name, net._weights)
        values = {name: number(f"{argument}[{name!r}]", given[name], 0) for name in given}
    else:
        values = dict.fromkeys(net._weights, number(argument, given, 0))
    fixed = net._head.fixed()
    return tuple(0.0 if name in fixed else values.get(name, 0.0) for name in net._weights)


def rates(net: Network, lr: Any) -> Rates:
    if isinstance(lr, Mapping) and not lr:
        raise ValueError(f"lr must give a rate for at least one of {', '.join(net._weights)}")
    if not isinstance(lr, Mapping):
        trained = (name for name in net._weights if name not in net._head.trained_by_name)
        lr = dict.fromkeys(trained, number("lr", lr, 0))
    checked = by_parameter("lr", lr, net)
    if checked[OF_W] and not net._head.has_slope():
        raise ValueError(
            f"the head has no slope in h, so it cannot train W; change the head, or give lr as a "
            f"mapping without W: {net!r}"
        )
    return checked


def warn_of_fixed_parameters(nets: Sequence[Network], lrs: Sequence[LearningRate]) -> None:
    """Once, from a public function, if a checked mapping gives a rate that cannot be used."""
    for net, lr in zip(nets, lrs, strict=True):
        for name in net._head.fixed():
            if isinstance(lr, Mapping) and lr.get(name, 0) > 0:
                message = (
                    f"lr gives {name} a rate, but this network's parametrization never trains "
                    f'{name}; leave {name} out of lr, or use parametrization="torch"'
                )
                warnings.warn(message, stacklevel=3)
                return
