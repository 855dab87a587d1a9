"""One weight's step under each optimiser, as in ``torch.optim``.

The rules take the negative gradient of a batch's loss, so its running means, or *moments*, have the
opposite sign to PyTorch's. ``change`` uses only arithmetic and ``functions.py``, and so also
serves for the CPU's vectors.
"""

import math
from typing import Any, NamedTuple, Protocol, TypeAlias

from hermfast_kernels.jit import inline, method
from hermfast_kernels.scalar.dither import add_step, dither_at
from hermfast_kernels.types import Pointer, Real

Constants: TypeAlias = tuple[Real, ...]

MAX_MOMENTS = 4


class Moments(NamedTuple):
    """Where one weight's moments are. The CPU has such a class for a vector of weights."""

    first: Pointer
    stride: int

    def moment(self, number: int) -> Real:
        return self.first[number * self.stride]

    def set_moment(self, number: int, value: Real) -> None:
        self.first[number * self.stride] = value


@method
def moment(moments: Any, number: int) -> Any:
    return moments.moment(number)


@method
def set_moment(moments: Any, number: int, value: Any) -> None:
    moments.set_moment(number, value)


class StepRule(Protocol):
    def is_linear(self) -> bool:
        """In the gradient, the weight and the moments, which look-ahead blocks rest on."""

    def is_isotropic(self) -> bool:
        """A rotation of the inputs only rotates its steps, which the overlap engine rests on."""

    def moment_count(self) -> int: ...
    def coefficients(self, like: Real, rate: float, decay: float, step: int) -> Constants: ...
    def change(
        self, coefficients: Constants, weight: Any, negative_gradient: Any, moments: Any
    ) -> Any: ...


@method
def moment_count(rule: StepRule) -> int:
    """How many moments it keeps for each weight. They start at zero."""
    return rule.moment_count()


@method
def keeps_zeros(rule: StepRule) -> bool:
    """Whether a zero weight whose gradient is always zero stays zero, as padding must."""
    return True


@method
def needs_gradient(rule: StepRule) -> bool:
    """Whether a gradient of zero is known to change nothing, so that such a step can be skipped."""
    return False


@method
def coefficients(rule: StepRule, like: Real, rate: float, decay: float, step: int) -> Constants:
    """The rule's numbers for a step, counted from 0, in the type of ``like``."""
    return rule.coefficients(like, rate, decay, step)


@method
def change(
    rule: StepRule, coefficients: Constants, weight: Any, negative_gradient: Any, moments: Any
) -> Any:
    """What is to be added to the weight. It also updates the moments."""
    return rule.change(coefficients, weight, negative_gradient, moments)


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
    rule: StepRule, constants: Constants, weight: Any, negative_gradient: Any, moments: Any
) -> Any:
    """The new weight. The change is summed first, so the weight is rounded once."""
    step = change(rule, constants[:-1], weight, negative_gradient, moments)
    return add_step(weight, step, dither_in(constants))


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
        self, coefficients: Constants, weight: Any, negative_gradient: Any, moments: Any
    ) -> Any:
        rate, shrink = coefficients
        return rate * negative_gradient - shrink * weight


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
        self, coefficients: Constants, weight: Any, negative_gradient: Any, moments: Any
    ) -> Any:
        decay, momentum, on_force, on_velocity = coefficients
        force = negative_gradient - decay * weight
        velocity = momentum * moment(moments, 0) + force
        set_moment(moments, 0, velocity)
        return on_force * force + on_velocity * velocity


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
        self, coefficients: Constants, weight: Any, negative_gradient: Any, moments: Any
    ) -> Any:
        first_gain, second_gain, size, eps, decay, shrink = coefficients
        force = negative_gradient - decay * weight
        first = moment(moments, 0)
        second = moment(moments, 1)
        mean = first + first_gain * (force - first)
        mean_square = second + second_gain * (force * force - second)
        set_moment(moments, 0, mean)
        set_moment(moments, 1, mean_square)
        normalised = mean / (math.sqrt(mean_square) + eps)
        return size * normalised - shrink * weight
