"""From the ``schedule`` argument to factors on each parameter's rate."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hermfast._core.checks import CannotTrainError, as_list, one_of, real_array
from hermfast._core.tiles import spans
from hermfast.formulas import checked_formula, evaluate
from hermfast.schedules import Schedule
from hermfast_kernels.types import Array, Rates

Factors: TypeAlias = Callable[[Array], ArrayLike]
ScheduleLike: TypeAlias = str | Factors | Mapping[str, str | Factors] | None

_PROBES = 64
_MAX_SEARCHED = 1 << 24  # steps of a user's function, in which to look for a factor above 0
_SEARCHED_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class _Formula:
    text: str

    def __call__(self, steps: Array) -> Array:
        return evaluate(self.text, t=steps)

    def __repr__(self) -> str:
        return self.text


@lru_cache(maxsize=256)
def _formula(text: str) -> _Formula:
    """One object for each text, by which replicas are seen to share it."""
    return _Formula(checked_formula("schedule", text, ["t"]))


def _function(given: Any) -> Factors:
    if not (isinstance(given, str) or callable(given)):
        raise TypeError(
            "schedule must be a formula in t, a function from an array of steps to factors, such "
            f"as hermfast.schedules.cosine(steps), or a mapping of them; got {given!r}"
        )
    return _formula(given) if isinstance(given, str) else given


class Scheduling:
    """A checked schedule. It is false if there is none."""

    def __init__(self, schedule: Any, parameters: Iterable[str]) -> None:
        self._names = list(parameters)
        self._by_parameter = isinstance(schedule, Mapping)
        if self._by_parameter:
            self._functions = {
                one_of("parameter in schedule", name, self._names): _function(given)
                for name, given in schedule.items()
            }
        elif schedule is None:
            self._functions = {}
        else:
            self._functions = dict.fromkeys(self._names, _function(schedule))

    def __bool__(self) -> bool:
        return bool(self._functions)

    @property
    def functions(self) -> list[Factors]:
        return list(self._functions.values())

    def identity(self) -> tuple[tuple[str, int], ...]:
        """Equal for two that hold the very same functions."""
        return tuple((name, id(self._functions.get(name))) for name in self._names)

    def is_built_in(self) -> bool:
        return all(isinstance(function, Schedule) for function in self._functions.values())

    def corners(self) -> list[int]:
        """Steps between which the built-in ones are smooth."""
        return [
            step
            for function in self._functions.values()
            if isinstance(function, Schedule)
            for name in ("at", "start", "warmup", "steps")
            for step in as_list(function.arguments.get(name, []))
        ]

    def text(self) -> str:
        """For settings. A user's function has no text that would tell it from another."""
        texts = {
            name: repr(function) if isinstance(function, Schedule | _Formula) else "a function"
            for name, function in self._functions.items()
        }
        if self._by_parameter:
            return ", ".join(f"{name}: {texts[name]}" for name in self._names if name in texts)
        return next(iter(texts.values()), "")

    def factors(self, steps: Array) -> Array:
        """(steps, parameters); or a single row of ones if there is no schedule."""
        table = np.ones((len(steps) if self else 1, len(self._names)))
        if self._by_parameter:
            for name, function in self._functions.items():
                table[:, self._names.index(name)] = _called(f"schedule[{name!r}]", function, steps)
        elif self:
            table[:] = _called("schedule", self.functions[0], steps)[:, None]
        return table

    def between(self, first: int, last: int) -> Array:
        """``factors`` for the steps from ``first`` up to but without ``last``."""
        return self.factors(np.arange(first, last if self else first))

    def distinct_factors(self, steps: Array) -> tuple[list[Array], list[int]]:
        """The factors that each different function gives, and which of them each parameter has."""
        functions = [self._functions.get(name, np.ones_like) for name in self._names]
        distinct = {id(function): function for function in functions}
        factors = [_called("schedule", function, steps) for function in distinct.values()]
        return factors, [list(distinct).index(id(function)) for function in functions]

    def probed(self, first: int, last: int) -> Array:
        """``factors`` at a few steps that are spread evenly over the same range."""
        count = min(_PROBES, last - first)
        gaps = max(count - 1, 1)
        steps = [first + (last - 1 - first) * i // gaps for i in range(count)]
        return self.factors(np.array(steps, np.int64))

    def check_trains(self, rates: Rates, steps: range) -> None:
        """Refuse a phase in which it turns every rate to 0, as one that ended before does."""
        trained = np.array(rates) > 0
        probed = self.probed(steps.start, steps.stop)  # which refuses a faulty one before any work
        if not (self and steps and trained.any()):
            return
        if probed[:, trained].any():
            return
        if self.is_built_in():
            corners = [step for step in self.corners() if step in steps]
            searched: Iterable[Array] = [np.array(corners, np.int64)]
        elif len(steps) <= _MAX_SEARCHED:
            pieces = spans(steps.start, steps.stop, _SEARCHED_AT_ONCE)
            searched = (np.arange(piece.start, piece.stop) for piece in pieces)
        else:
            return
        if not any(self.factors(piece)[:, trained].any() for piece in searched):
            raise ValueError(
                f"the schedule makes every rate 0 from step {steps.start} to {steps.stop}, so "
                "nothing would be trained. A schedule counts from the start of the first phase: "
                f"to fall over this one, use cosine({steps.stop}, start={steps.start}); "
                "to train nothing, use lr=0"
            )


class StackedSchedules:
    """Those of many replicas, of which each different one is called once."""

    def __init__(self, schedules: Sequence[Scheduling]) -> None:
        different = {schedule.identity(): schedule for schedule in schedules}
        numbers = {identity: number for number, identity in enumerate(different)}
        self._different = list(different.values())
        self.number_of = [numbers[schedule.identity()] for schedule in schedules]

    def between(self, first: int, last: int) -> Array:
        """(different schedules, steps or 1, parameters)."""
        tables = (schedule.between(first, last) for schedule in self._different)
        return np.array(np.broadcast_arrays(*tables))


def _called(name: str, function: Factors, steps: Array) -> Array:
    if not len(steps):
        return np.zeros(0)
    try:
        returned = function(steps.copy())
    except (TypeError, ValueError) as error:
        raise CannotTrainError(
            f"{name} must take a whole array of steps, as with numpy.where in place of if, "
            f"but it raised {type(error).__name__}: {error}"
        ) from error
    factors = real_array(f"what {name} returns", returned).astype(float)
    if factors.shape not in (steps.shape, ()):
        raise CannotTrainError(
            f"{name} must return a factor for each step, as {steps.shape}, got {factors.shape}"
        )
    factors = np.broadcast_to(factors, steps.shape)
    unfit = ~(np.isfinite(factors) & (factors >= 0))
    if unfit.any():
        raise CannotTrainError(
            f"{name} must give finite factors that are not negative, "
            f"got {factors[unfit][0]} at step {steps[unfit][0]}"
        )
    return factors
