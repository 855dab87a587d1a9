"""``learner.optimizer`` and ``learner.schedule``: each a table with a type, or only a name."""

from collections.abc import Callable
from typing import Any

from hermfast._core.checks import integer
from hermfast.experiments.custom import catalogue
from hermfast.experiments.custom.objects import arguments_of
from hermfast.experiments.custom.places import at_key
from hermfast.nets.two_layer import PARAMETERS

_NO_SCHEDULE = "constant"
_FALLING = ("linear", "cosine")  # which by default fall over their phase


def build_optimizer(given: Any) -> Any:
    return None if given is None else _called(given, "learner.optimizer", catalogue.OPTIMIZERS)


def build_schedule(given: Any, steps: range) -> Any:
    """For the phase that takes these steps."""

    def built(table: Any, key: str) -> Any:
        if _lacks_its_end(table):
            with at_key(key):
                start = max(integer("start", table.get("start", 0)), steps.start)
            table = table | {"start": start, "steps": max(steps.stop, steps.start + 1)}
        return _called(table, key, catalogue.RATE_SCHEDULES)

    return _each_schedule(given, built)


def ends_with_its_phase(schedule: Any) -> bool:
    """Whether more steps would change the factors of the earlier ones."""
    found = _each_schedule(schedule, lambda table, key: _lacks_its_end(table))
    return any(found.values()) if isinstance(found, dict) else bool(found)


def with_end(schedule: Any, step: int) -> Any:
    """Ending at this step, unless it says where."""

    def ended(table: Any, key: str) -> Any:
        return table | {"steps": step} if _lacks_its_end(table) else table

    return _each_schedule(schedule, ended) or _NO_SCHEDULE


def _each_schedule(given: Any, change: Callable[[Any, str], Any]) -> Any:
    """``change(table, key)`` of the one schedule, or by parameter; None if there is none."""
    if given is None or given == _NO_SCHEDULE:
        return None
    if not isinstance(given, dict) or not given.keys() <= set(PARAMETERS):
        return change(_as_table(given), "learner.schedule")
    return {
        name: change(_as_table(table), f"learner.schedule.{name}")
        for name, table in given.items()
        if table != _NO_SCHEDULE
    }


def _as_table(given: Any) -> Any:
    return {"type": given} if isinstance(given, str) else given


def _lacks_its_end(table: Any) -> bool:
    if not isinstance(table, dict) or "steps" in table:
        return False
    return str(table.get("type")).removeprefix("schedules.") in _FALLING


def _called(given: Any, key: str, known: catalogue.Names) -> Any:
    table = _as_table(given)
    if not isinstance(table, dict):
        raise ValueError(
            f"{key} must be a table with a type, or a name, got {given!r}; "
            "compare several as variants, or sweep it"
        )
    function = catalogue.look_up(table, key, known)
    catalogue.check_keys(table, key, function)
    with at_key(key):
        return function(**arguments_of(table))
