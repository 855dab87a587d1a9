"""From the ``schedule`` argument to factors on each parameter's rate."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import one_of, real_array
from hermfast._core.losses import UnfitError
from hermfast.learners.network.weights import PARAMETERS
from hermfast.schedules import Schedule
from hermfast_kernels.types import Array

Factors: TypeAlias = Callable[[Array], ArrayLike]
ScheduleLike: TypeAlias = Factors | Mapping[str, Factors] | None

_PROBES = 64


class Scheduling:
    """A checked schedule. It is false if there is none."""

    def __init__(self, schedule: Any = None) -> None:
        self._by_parameter = isinstance(schedule, Mapping)
        if self._by_parameter:
            self._functions = {
                one_of("parameter in schedule", name, PARAMETERS): function
                for name, function in schedule.items()
            }
        else:
            self._functions = {} if schedule is None else dict.fromkeys(PARAMETERS, schedule)
        if not all(map(callable, self._functions.values())):
            raise TypeError(
                "schedule must be a function from an array of steps to factors, such as "
                f"hermfast.schedules.cosine(steps), or a mapping of them; got {schedule!r}"
            )

    def __bool__(self) -> bool:
        return bool(self._functions)

    @property
    def functions(self) -> list[Factors]:
        return list(self._functions.values())

    def identity(self) -> tuple[tuple[str, int], ...]:
        """Equal for two that hold the very same functions."""
        return tuple((name, id(function)) for name, function in self._functions.items())

    def text(self) -> str:
        """For settings. A user's function has no text that would tell it from another."""
        texts = {
            name: repr(function) if isinstance(function, Schedule) else "a function"
            for name, function in self._functions.items()
        }
        if self._by_parameter:
            return ", ".join(f"{name}: {texts[name]}" for name in PARAMETERS if name in texts)
        return texts.get("W", "")

    def factors(self, steps: Array) -> Array:
        """(steps, 4), for W, b, a and c; or a single row of ones if there is no schedule."""
        table = np.ones((len(steps) if self else 1, len(PARAMETERS)))
        if self._by_parameter:
            for name, function in self._functions.items():
                table[:, PARAMETERS.index(name)] = _called(f"schedule[{name!r}]", function, steps)
        elif self:
            table[:] = _called("schedule", self._functions["W"], steps)[:, None]
        return table

    def between(self, first: int, last: int) -> Array:
        """``factors`` for the steps from ``first`` up to but without ``last``."""
        return self.factors(np.arange(first, last if self else first))

    def probed(self, first: int, last: int) -> Array:
        """``factors`` at a few steps that are spread evenly over the same range."""
        count = min(_PROBES, last - first)
        gaps = max(count - 1, 1)
        steps = [first + (last - 1 - first) * i // gaps for i in range(count)]
        return self.factors(np.array(steps, np.int64))


class StackedSchedules:
    """Those of many replicas, of which each different one is called once."""

    def __init__(self, schedules: Sequence[Scheduling]) -> None:
        different = {schedule.identity(): schedule for schedule in schedules}
        numbers = {identity: number for number, identity in enumerate(different)}
        self._different = list(different.values())
        self.number_of = [numbers[schedule.identity()] for schedule in schedules]

    def between(self, first: int, last: int) -> Array:
        """(different schedules, steps or 1, 4)."""
        tables = (schedule.between(first, last) for schedule in self._different)
        return np.array(np.broadcast_arrays(*tables))


def _called(name: str, function: Factors, steps: Array) -> Array:
    if not len(steps):
        return np.zeros(0)
    try:
        returned = function(steps.copy())
    except (TypeError, ValueError) as error:
        raise UnfitError(
            f"{name} must take a whole array of steps, as with numpy.where in place of if, "
            f"but it raised {type(error).__name__}: {error}"
        ) from error
    factors = real_array(f"what {name} returns", returned).astype(float)
    if factors.shape not in (steps.shape, ()):
        raise UnfitError(
            f"{name} must return a factor for each step, as {steps.shape}, got {factors.shape}"
        )
    factors = np.broadcast_to(factors, steps.shape)
    unfit = ~(np.isfinite(factors) & (factors >= 0))
    if unfit.any():
        raise UnfitError(
            f"{name} must give finite factors that are not negative, "
            f"got {factors[unfit][0]} at step {steps[unfit][0]}"
        )
    return factors
