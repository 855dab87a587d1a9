"""Letting a process that is asked to end save its work first."""

import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class _Terminated(SystemExit):
    """By SIGTERM."""


def is_from_signal(error: SystemExit) -> bool:
    """Whether the process was asked to end, as opposed to some code in it calling ``sys.exit``."""
    handlers = (signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM))
    of_handlers = [getattr(handler, "__code__", None) for handler in handlers]
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return isinstance(error, _Terminated) or any(frame.f_code in of_handlers for frame in frames)


@contextmanager
def sigterm_as_exit() -> Iterator[None]:
    """Unwind on SIGTERM as on Ctrl-C, unless the program has a handler of its own."""

    def exit_once(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # a second one must not cut the saving short
        raise _Terminated(128 + number)

    with _handling(signal.SIGTERM, exit_once, usual=signal.SIG_DFL):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Defer Ctrl-C and SIGTERM until the end of a short block."""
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


@contextmanager
def deferred_interrupt() -> Iterator[None]:
    """Defer a first Ctrl-C until the end of the block. A second one acts at once."""
    pressed: list[int] = []

    def wait(number: int, _: object) -> None:
        pressed.append(number)
        signal.signal(number, signal.default_int_handler)

    with _handling(signal.SIGINT, wait, usual=signal.default_int_handler):
        yield
    if pressed:
        raise KeyboardInterrupt


@contextmanager
def _handling(number: int, handler: Callable[[int, Any], None], usual: Any) -> Iterator[None]:
    """Replace the default handler within the block, unless the program has set its own."""
    ours = _on_main_thread() and signal.getsignal(number) == usual
    if ours:
        signal.signal(number, handler)
    try:
        yield
    finally:
        if ours:
            signal.signal(number, usual)


def _on_main_thread() -> bool:
    """Only it may set handlers, and only it is interrupted."""
    return threading.current_thread() is threading.main_thread()
