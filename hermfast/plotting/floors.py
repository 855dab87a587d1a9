"""Bayes and linear limits, which a result's settings carry and a figure draws under its curves."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hermfast._core.checks import one_of
from hermfast.plotting.phases import loss_name, phases_of, row_settings, with_row_settings
from hermfast.result import Result
from hermfast.theory.bayes_limit import Bayes
from hermfast.theory.linear_limit import BestLinear

_SETTING = "bayes"  # a list of floors, as dicts
_FUNCTIONS = {"bayes": "bayes", "linear": "best_linear"}  # by the argument of ``plot``


class Floor(NamedTuple):
    test: str | None  # None if it is meant for whichever tests there are
    first_step: int
    last_step: int
    loss: float
    error: float | None
    kind: str = "Bayes"  # or "best linear"
    along: tuple[tuple[str, float], ...] = ()  # the loss along each direction

    @classmethod
    def of(
        cls, best: Bayes | BestLinear, test: str | None, first_step: int, last_step: int
    ) -> "Floor":
        is_bayes = isinstance(best, Bayes)
        error = getattr(best, "error", math.nan)
        return cls(
            test,
            first_step,
            last_step,
            best.loss,
            None if math.isnan(error) else error,
            "Bayes" if is_bayes else "best linear",
            tuple(best.along.items()),
        )


def floors_of(result: Result) -> list[Floor]:
    """Those of all its rows, each once."""
    listed = (Floor(**floor) for own in row_settings(result) for floor in own.get(_SETTING, []))
    # A saved file gives tuples back as lists.
    hashable = (floor._replace(along=tuple(dict(floor.along).items())) for floor in listed)
    return list(dict.fromkeys(hashable))


def with_floors(result: Result, given: Mapping[str, Any]) -> Result:
    """From ``plot``'s arguments, by name."""
    floors = [floor for item in given.items() for floor in _checked_floors(result, *item)]
    return with_row_floors(result, [floors] * len(result.replica))


def _checked_floors(result: Result, argument: str, given: Any) -> list[Floor]:
    """Each holds in the phases that trained on its loss."""
    by_test = given if isinstance(given, Mapping) else {None: given}
    floors = []
    for test, best in by_test.items():
        if not isinstance(best, Bayes | BestLinear):
            raise TypeError(
                f"{argument} must be what hermfast.theory.{_FUNCTIONS[argument]} returns, or map "
                f"tests to that, got {best!r}"
            )
        if test is not None:
            one_of("test", test, result.loss)
        phases = [phase for phase in phases_of(result) if phase.loss == best.loss_name]
        if not phases:
            advice = "; give hermfast.theory.bayes that loss" if isinstance(best, Bayes) else ""
            raise ValueError(
                f"{argument} is for the loss {best.loss_name!r}, but the result's is "
                f"{loss_name(result)}{advice}"
            )
        floors += [Floor.of(best, test, phase.first_step, phase.last_step) for phase in phases]
    return floors


def with_row_floors(result: Result, floors: Sequence[Sequence[Floor]]) -> Result:
    """With a list for each row."""
    entries = [{_SETTING: [floor._asdict() for floor in listed]} for listed in floors]
    return with_row_settings(result, entries)
