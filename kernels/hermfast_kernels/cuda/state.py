"""What the optimisers of a stack of networks remember, and the strategy of their steps."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from hermfast_kernels.cuda.heads import Form
from hermfast_kernels.cuda.network import NetworkStack, one_network, rounded, unpack_network
from hermfast_kernels.cuda.runtime import xp
from hermfast_kernels.scalar.blocks import CHUNK, block_rows
from hermfast_kernels.scalar.optimisers import Plain, step_constants
from hermfast_kernels.scalar.training import OF_W, Training
from hermfast_kernels.types import Array, Shape


class Strategy(NamedTuple):
    """Replicas can share a launch if they have the same strategy, loss and shape."""

    rule: type
    batch_size: int
    looks_ahead: bool  # W takes the steps of a whole block at once, as on the CPU
    spherical: bool
    rescaling: Any
    rescaling_class: type  # since tuples of equal numbers are equal

    @classmethod
    def of(cls, training: Training) -> Self:
        is_frozen = training.rates[OF_W] == 0
        spherical = training.spherical and not is_frozen
        is_plain = isinstance(training.rule, Plain) and training.decays[OF_W] == 0 and not spherical
        looks_ahead = (is_plain or is_frozen) and 2 * training.batch_size <= CHUNK
        rescaling = training.rescaling
        looks_ahead &= rescaling is None  # whose factor needs each step's whole gradient
        rule = type(training.rule)
        return cls(rule, training.batch_size, looks_ahead, spherical, rescaling, type(rescaling))

    @property
    def block(self) -> int:
        """The rows between two changes of W."""
        return block_rows(self.batch_size) if self.looks_ahead else self.batch_size


@np.errstate(all="ignore")  # of a formula's branch that is not taken
def form_of(net: NetworkStack, training: Training) -> Form:
    constants = step_constants(training.rule, net.W.dtype.type(0), 0.0, 0.0, 0, 0)
    return Form(net.activation, rounded(training.loss, net.W.dtype.type), training.rule, constants)


class State(NamedTuple):
    """All but the weights that one step hands to the next."""

    step: Array  # (1,) int64 on the host: how many have been taken
    matrix_moments: Array  # (replicas, moments, dim, width)
    head_moments: Array  # (replicas, moments, size)
    lengths: Array  # (replicas, width) float64: of W's rows if they are spherical; else width is 0
    total: (
        Array  # (replicas, 1) float64: of the gradients' norm², if they are rescaled; else 0 wide
    )


def fresh_state(net: NetworkStack, training: Training) -> State:
    replicas, dim, width = net.W.shape
    moments = training.rule.moment_count()
    lengths = xp.zeros((replicas, 0))
    if Strategy.of(training).spherical:
        lengths = xp.sqrt(xp.square(net.W, dtype=np.float64).sum(axis=1))
    return State(
        np.zeros(1, np.int64),
        xp.zeros((replicas, moments, dim, width), net.W.dtype),
        xp.zeros((replicas, moments, net.head.shape[1]), net.W.dtype),
        lengths,
        xp.zeros((replicas, int(training.rescaling is not None))),
    )


def map_state(change: Callable[[Array], Array], state: State) -> State:
    """The state with ``change`` applied to each of its device arrays, and its own step."""
    return State(state.step.copy(), *map(change, state[1:]))


def one_state(state: State, replica: int) -> State:
    """A view of one replica's."""
    return map_state(lambda values: values[replica : replica + 1], state)


def unpack_moments(state: State, net: NetworkStack, shapes: Sequence[Shape]) -> list[list[Array]]:
    """For each moment of a stack of one, views as from ``unpack_network``."""
    moments = net._replace(W=state.matrix_moments[0], head=state.head_moments[0])
    return [unpack_network(one_network(moments, m), shapes) for m in range(len(moments.W))]
