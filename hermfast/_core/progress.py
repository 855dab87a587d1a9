"""Showing progress: a bar in a terminal, and elsewhere a plain line now and then, as for a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, Self

from tqdm import tqdm

LINE_SECONDS = 30.0

_job_parts: ContextVar[list["_Counter"] | None] = ContextVar("job parts", default=None)


def progress_bar(progress: bool | None, *arguments: Any, **options: Any) -> "tqdm[Any] | _Counter":
    """Takes ``tqdm``'s arguments. Iterate over it, or enter it and call ``update``.

    Outside a terminal None is silent for a short job, and True always gives a last line.
    """
    if _in_terminal() and (progress is None or progress):
        options["miniters"] = 1  # look at the clock on each update, for lack of a monitor
        return _Bar(*arguments, **options)
    return _Counter(progress, *arguments, **options)


@contextmanager
def whole_job(progress: bool | None) -> Iterator[None]:
    """Outside a terminal, one series of lines for all the learners that are called in the block.

    So a long job writes lines even if each of its calls is short or silent.
    """
    began = time.monotonic()
    parts: list[_Counter] = []

    def line() -> str:
        running = f"running for {tqdm.format_interval(time.monotonic() - began)}"
        return f"{running}; part {len(parts)}: {parts[-1].line()}" if parts else running

    def last_line() -> str:
        return f"100% done, {tqdm.format_interval(time.monotonic() - began)} gone, 00:00 left"

    token = _job_parts.set(parts)
    try:
        with _log_lines(False if _in_terminal() else progress, line, last_line):
            yield
    finally:
        _job_parts.reset(token)


def say(line: str) -> None:
    """Write a line to stderr at once, above any bar. A full or closed log does not stop the job."""
    if sys.stderr is not None:
        with suppress(OSError, ValueError):
            tqdm.write(f"hermfast: {line}\n", file=sys.stderr, end="")
            sys.stderr.flush()


def _in_terminal() -> bool:
    return hasattr(sys.stderr, "isatty") and sys.stderr.isatty()


class _Bar(tqdm):
    monitor_interval = 0  # tqdm's monitor is a thread that would outlive the call


class _Counter:
    """Stands in for a bar in a log. tqdm itself writes nothing between two updates."""

    def __init__(
        self,
        progress: bool | None,
        iterable: Any = None,
        desc: str = "",
        total: float | None = None,
        *,
        initial: float = 0,
        unit: str = "",
        **_bar_options: Any,
    ) -> None:
        self.n = self._initial = initial
        self.total = len(iterable) if total is None else total
        self._iterable = iterable
        self._title = desc
        self._unit = unit
        self._began = time.monotonic()
        self._has_ended = False
        self._lines: AbstractContextManager[None] = nullcontext()
        if (parts := _job_parts.get()) is None:
            self._lines = _log_lines(progress, self.line, self.line)
        elif not parts or parts[-1]._has_ended:  # a learner in a callback is no part of its own
            parts.append(self)

    def update(self, n: float = 1) -> None:
        self.n += n

    def __iter__(self) -> Iterator[Any]:
        with self:
            for item in self._iterable:
                yield item
                self.update()

    def __enter__(self) -> Self:
        self._lines.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._has_ended = True
        self._lines.__exit__(*error)

    def line(self) -> str:
        count = self.n  # read once, since other threads add to it
        done = f"{self._title} {int(100 * count / self.total) if self.total else 100}% done"
        if self._unit:
            done += f" ({count} of {self.total} {self._unit}s)"
        layout = "{elapsed} gone, " + ("{remaining} left" if count < self.total else "00:00 left")
        seconds = time.monotonic() - self._began
        times = tqdm.format_meter(
            count, self.total, seconds, bar_format=layout, initial=self._initial
        )
        return f"{done.strip()}, {times}"


@contextmanager
def _log_lines(
    progress: bool | None, line: Callable[[], str], last_line: Callable[[], str]
) -> Iterator[None]:
    """From a thread, so that they come even while the work reports nothing."""
    if progress is not None and not progress:
        yield
        return
    has_ended = threading.Event()
    has_written = threading.Event()

    def write() -> None:
        while not has_ended.wait(LINE_SECONDS):
            say(line())
            has_written.set()

    writer = threading.Thread(target=write, name="hermfast progress", daemon=True)
    try:
        writer.start()
        yield
    finally:
        has_ended.set()
        if writer.is_alive():
            writer.join()
    if progress or has_written.is_set():
        say(last_line())
