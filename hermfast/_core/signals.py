"""Letting a process that is asked to end save its work first."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def sigterm_as_exit() -> Iterator[None]:
    """Unwind on SIGTERM as on Ctrl-C, unless the program has a handler of its own."""

    def leave(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # a second one must not cut the saving short
        raise SystemExit(128 + number)

    ours = _on_main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM until the end of a short block."""
    received: list[int] = []
    earlier = {}
    for number in (signal.SIGINT, signal.SIGTERM):
        # None is a handler from outside Python, which could not be put back.
        if _on_main_thread() and signal.getsignal(number) is not None:
            earlier[number] = signal.signal(number, lambda caught, _: received.append(caught))
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        for caught in received:
            signal.raise_signal(caught)


def _on_main_thread() -> bool:
    """Only it may set handlers, and only it is interrupted."""
    return threading.current_thread() is threading.main_thread()
