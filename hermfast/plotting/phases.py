"""What a result's settings say about each stretch of its training."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from hermfast.result import Result


class PhaseSpan(NamedTuple):
    first_step: int
    last_step: int
    first_sample: int
    loss: str


def row_settings(result: Result) -> Iterator[dict[str, Any]]:
    """For each row: the shared settings, with those in which it differs from other rows."""
    for own in result.settings.get("replicas") or [{}]:
        yield result.settings | own


def with_row_settings(result: Result, entries: list[dict[str, Any]]) -> Result:
    """With one of these added to each row's."""
    rows = result.settings.get("replicas", [{}] * len(entries))
    replicas = [own | entry for own, entry in zip(rows, entries, strict=True)]
    return replace(result, settings=result.settings | {"replicas": replicas})


def is_theory(result: Result) -> bool:
    return all(settings.get("engine") == "ode" for settings in row_settings(result))


def phases_of(result: Result) -> list[PhaseSpan]:
    """Those of all its rows, each once."""
    phases = (
        PhaseSpan(
            phase.get("first_step", 0),
            phase.get("steps", result.steps[-1]),
            phase.get("first_row", 0),
            phase.get("loss", "squared"),
        )
        for settings in row_settings(result)
        for phase in settings.get("phases", [settings])
    )
    return list(dict.fromkeys(phases))


def loss_name(result: Result) -> str:
    """Such as "squared", "hinge or logistic" for variants, or "hinge, then squared" for phases."""
    by_start: dict[int, dict[str, None]] = {}
    for phase in phases_of(result):
        by_start.setdefault(phase.first_step, {})[phase.loss] = None
    names = (" or ".join(losses) for losses in by_start.values())
    return ", then ".join(name for name, _ in groupby(names))
