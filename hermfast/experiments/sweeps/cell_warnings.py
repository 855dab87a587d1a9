"""Carrying the warnings of cells from their workers to the user of the sweep."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from hermfast.result import DivergenceWarning


class CellWarning(NamedTuple):
    category: type[Warning]
    message: str


_collected: ContextVar[list[CellWarning] | None] = ContextVar("collected", default=None)


@contextmanager
def diverted() -> Iterator[None]:
    """For the whole process: hand a thread's warnings to its ``collected``, if it has one."""
    show = warnings.showwarning

    def divert(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        warned = _collected.get()
        warning = CellWarning(_known_to_the_driver(category), str(message))
        if warned is None:
            if category is not DivergenceWarning:  # of a cell's own threads; its status tells it
                show(message, category, *where, **more)
        elif warning not in warned:
            warned.append(warning)

    with warnings.catch_warnings(action="always", category=DivergenceWarning):
        warnings.simplefilter("always", append=True)  # a worker may serve several sweeps
        warnings.showwarning = divert
        yield


@contextmanager
def collected() -> Iterator[list[CellWarning]]:
    """This thread's distinct warnings, while they are ``diverted``."""
    warned: list[CellWarning] = []
    token = _collected.set(warned)
    try:
        yield warned
    finally:
        _collected.reset(token)


def _known_to_the_driver(category: type[Warning]) -> type[Warning]:
    """The nearest class that needs no library which only the worker may have."""
    return next(
        base
        for base in category.__mro__
        if issubclass(base, Warning) and base.__module__.split(".")[0] in ("builtins", "hermfast")
    )


class Relay:
    """Gives each distinct warning of a sweep once."""

    def __init__(self, stacklevel: int) -> None:
        """``stacklevel`` is as the caller of ``warn`` would give it to ``warnings.warn``."""
        self._stacklevel = stacklevel + 1
        self._given: set[CellWarning] = set()

    def warn(self, warned: Iterable[CellWarning]) -> None:
        for warning in warned:
            if warning not in self._given:
                self._given.add(warning)
                warnings.warn(warning.message, warning.category, stacklevel=self._stacklevel)
