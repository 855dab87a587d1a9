"""One weight's step under each optimiser, as in ``torch.optim``.

The rules take the negative gradient of a batch's loss, so its running means, or *moments*, have the
opposite sign to PyTorch's. ``change`` uses only arithmetic and ``math.sqrt``, and so also
serves for the CPU's vectors.
"""

import math
from typing import Any, NamedTuple, Protocol, TypeAlias

from hermfast_kernels.jit import inline, method
from hermfast_kernels.scalar.dither import add_step, dither_at
from hermfast_kernels.types import Real

Constants: TypeAlias = tuple[Real, ...]
Stepped: TypeAlias = tuple[Any, Any, Any]  # a weight or its change, and its two moments


class StepRule(Protocol):
    def is_linear(self) -> bool:
        """In the gradient, the weight and the moments, which look-ahead blocks rest on."""

    def is_isotropic(self) -> bool:
        """A rotation of the inputs only rotates its steps, which the overlap engine rests on."""

    def moment_count(self) -> int: ...
    def coefficients(self, like: Real, rate: float, decay: float, step: int) -> Constants: ...
    def change(
        self, coefficients: Constants, weight: Any, negative_gradient: Any, first: Any, second: Any
    ) -> Stepped: ...


@method
def moment_count(rule: StepRule) -> int:
    """How many of the two moments it keeps for each weight. They start at zero."""
    return rule.moment_count()


@method
def coefficients(rule: StepRule, like: Real, rate: float, decay: float, step: int) -> Constants:
    """The rule's numbers for a step, counted from 0, in the type of ``like``."""
    return rule.coefficients(like, rate, decay, step)


@method
def change(
    rule: StepRule,
    coefficients: Constants,
    weight: Any,
    negative_gradient: Any,
    first: Any,
    second: Any,
) -> Stepped:
    """What is to be added to the weight, and the new moments."""
    return rule.change(coefficients, weight, negative_gradient, first, second)


@inline
def step_constants(
    rule: StepRule, like: Real, rate: float, decay: float, step: int, steps_before: int
) -> Constants:
    """What all weights of a parameter share in a step: the rule's coefficients, and a dither."""
    dither = dither_at(steps_before + step, like)
    return coefficients(rule, like, rate, decay, step) + (dither,)  # noqa: RUF005 (Numba has no *)


@inline
def dither_in(constants: Constants) -> Real:
    return constants[-1]


@inline
def take_step(
    rule: StepRule,
    constants: Constants,
    weight: Any,
    negative_gradient: Any,
    first: Any,
    second: Any,
) -> Stepped:
    """The new weight and moments. The change is summed first, so the weight is rounded once."""
    step, first, second = change(rule, constants[:-1], weight, negative_gradient, first, second)
    return add_step(weight, step, dither_in(constants)), first, second


class Plain(NamedTuple):
    def is_linear(self) -> bool:
        return True

    def is_isotropic(self) -> bool:
        return True

    def moment_count(self) -> int:
        return 0

    def coefficients(self, like: Real, rate: float, decay: float, step: int) -> Constants:
        real = type(like)
        return real(rate), real(rate * decay)

    def change(
        self, coefficients: Constants, weight: Any, negative_gradient: Any, first: Any, second: Any
    ) -> Stepped:
        rate, shrink = coefficients
        return rate * negative_gradient - shrink * weight, first, second


class Momentum(NamedTuple):
    momentum: float
    nesterov: bool

    def is_linear(self) -> bool:
        return True

    def is_isotropic(self) -> bool:
        return True

    def moment_count(self) -> int:
        return 1

    def coefficients(self, like: Real, rate: float, decay: float, step: int) -> Constants:
        real = type(like)
        on_force = rate if self.nesterov else 0.0
        on_velocity = rate * self.momentum if self.nesterov else rate
        return real(decay), real(self.momentum), real(on_force), real(on_velocity)

    def change(
        self, coefficients: Constants, weight: Any, negative_gradient: Any, first: Any, second: Any
    ) -> Stepped:
        decay, momentum, on_force, on_velocity = coefficients
        force = negative_gradient - decay * weight
        velocity = momentum * first + force
        return on_force * force + on_velocity * velocity, velocity, second


class Adaptive(NamedTuple):
    """Adam, or AdamW if the decay is ``decoupled``."""

    beta1: float
    beta2: float
    eps: float
    decoupled: bool

    def is_linear(self) -> bool:
        return False

    def is_isotropic(self) -> bool:
        return False

    def moment_count(self) -> int:
        return 2

    def coefficients(self, like: Real, rate: float, decay: float, step: int) -> Constants:
        real = type(like)
        # Both corrections for the moments' start at zero go into the step's size and eps.
        root = math.sqrt(1 - self.beta2 ** (step + 1.0))
        size = rate * root / (1 - self.beta1 ** (step + 1.0))
        in_force = 0.0 if self.decoupled else decay
        shrink = rate * decay if self.decoupled else 0.0
        gains = real(1 - self.beta1), real(1 - self.beta2)
        return gains[0], gains[1], real(size), real(self.eps * root), real(in_force), real(shrink)

    def change(
        self, coefficients: Constants, weight: Any, negative_gradient: Any, first: Any, second: Any
    ) -> Stepped:
        first_gain, second_gain, size, eps, decay, shrink = coefficients
        force = negative_gradient - decay * weight
        mean = first + first_gain * (force - first)
        mean_square = second + second_gain * (force * force - second)
        normalised = mean / (math.sqrt(mean_square) + eps)
        return size * normalised - shrink * weight, mean, mean_square
