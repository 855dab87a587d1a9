"""Showing progress: a bar in a terminal, and elsewhere a plain line now and then, as for a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Protocol, Self

from tqdm import tqdm

LINE_SECONDS = 30.0


class Progress(Protocol):
    n: Any  # how much is done
    total: Any

    def update(self, n: float = 1) -> object: ...
    def __iter__(self) -> Iterator[Any]: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> None: ...


def progress_bar(progress: bool | None, *arguments: Any, **options: Any) -> Progress:
    """Takes ``tqdm``'s arguments. Iterate over it, or enter it and call ``update``.

    Outside a terminal None is silent for a short job, and True always gives a last line.
    """
    if _wanted(progress) and _in_terminal():
        options["miniters"] = 1  # look at the clock on each update, for lack of a monitor
        return _Bar(*arguments, **options)
    return _Tally(progress, *arguments, **options)


@contextmanager
def whole_job(progress: bool | None) -> Iterator[None]:
    """Outside a terminal, one series of lines for all the learners that are called in the block.

    So a job is heard from even if each call is short, or is silent, or shows no progress at all.
    """
    if not _wanted(progress) or _in_terminal():
        yield
        return
    job = _Job()
    token = _current_job.set(job)
    try:
        with _lines(job.line, job.last_line, always_last=bool(progress)):
            yield
    finally:
        _current_job.reset(token)


def say(line: str) -> None:
    """Write a line to stderr at once, above any bar. A log that takes no more stops no job."""
    if sys.stderr is not None:
        with suppress(OSError, ValueError):
            tqdm.write(f"hermfast: {line}\n", file=sys.stderr, end="")
            sys.stderr.flush()


def clock(seconds: float) -> str:
    """As in 01:05, or 2:01:05."""
    return tqdm.format_interval(seconds)


def _wanted(progress: bool | None) -> bool:
    return progress is None or bool(progress)


def _in_terminal() -> bool:
    return hasattr(sys.stderr, "isatty") and sys.stderr.isatty()


class _Bar(tqdm):
    monitor_interval = 0  # tqdm's monitor is a thread that would outlive the call


class _Tally:
    """Counts as a bar does, and tells of it in lines."""

    def __init__(
        self,
        progress: bool | None,
        iterable: Any = None,
        desc: str = "",
        total: float | None = None,
        *,
        initial: float = 0,
        unit: str = "",
        **_looks_of_a_bar: Any,
    ) -> None:
        self.n = initial
        self.total = len(iterable) if total is None else total
        self._progress = progress
        self._iterable = iterable
        self._title = f"{desc} " if desc else ""
        self._initial = initial
        self._unit = unit
        self._began = time.monotonic()
        self._reporting = ExitStack()

    def update(self, n: float = 1) -> None:
        self.n += n

    def __iter__(self) -> Iterator[Any]:
        with self:
            for item in self._iterable:
                yield item
                self.update()

    def __enter__(self) -> Self:
        if (job := _current_job.get()) is not None:
            self._reporting.enter_context(job.following(self))
        elif _wanted(self._progress):
            always_last = bool(self._progress)
            self._reporting.enter_context(_lines(self.line, self.line, always_last=always_last))
        return self

    def __exit__(self, *error: Any) -> None:
        self._reporting.__exit__(*error)

    def line(self) -> str:
        count = self.n  # read once, since other threads add to it
        gone = time.monotonic() - self._began
        finished = count >= self.total
        done = f"{100 if finished else int(100 * count / self.total)}% done"
        if self._unit:
            done += f" ({count} of {self.total} {self._unit}s)"
        if finished:
            left = f"{clock(0)} left"
        elif count > self._initial:
            left = f"{clock(gone * (self.total - count) / (count - self._initial))} left"
        else:
            left = "time left not yet known"
        return f"{self._title}{done}, {clock(gone)} gone, {left}"


class _Job:
    """Calls to learners, whose number is not known beforehand."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._parts = 0
        self._tally: _Tally | None = None

    @contextmanager
    def following(self, tally: _Tally) -> Iterator[None]:
        if self._tally is not None:  # a learner within a part, as in a callback
            yield
            return
        self._parts += 1
        self._tally = tally
        try:
            yield
        finally:
            self._tally = None

    def line(self) -> str:
        running = f"running for {self._gone()}"
        if (tally := self._tally) is not None:
            return f"{running}; part {self._parts}: {tally.line()}"
        return f"{running}; part {self._parts} is done" if self._parts else running

    def last_line(self) -> str:
        return f"100% done, {self._gone()} gone, {clock(0)} left"

    def _gone(self) -> str:
        return clock(time.monotonic() - self._began)


_current_job: ContextVar[_Job | None] = ContextVar("job", default=None)


@contextmanager
def _lines(
    line: Callable[[], str], last_line: Callable[[], str], *, always_last: bool
) -> Iterator[None]:
    """From a thread, so that they come even while the work reports nothing."""
    over = threading.Event()
    spoke = threading.Event()

    def speak() -> None:
        while not over.wait(LINE_SECONDS):
            say(line())
            spoke.set()

    speaker = threading.Thread(target=speak, name="hermfast progress", daemon=True)
    try:
        speaker.start()
        yield
    finally:
        over.set()
        if speaker.is_alive():
            speaker.join()
    if always_last or spoke.is_set():
        say(last_line())
