"""The state of a process while it runs cells, which a Dask worker does on several threads."""

import importlib
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

from hermfast.result import DivergenceWarning


class CellWarning(NamedTuple):
    message: str
    category: type[Warning]


_warned: ContextVar[list[CellWarning] | None] = ContextVar("warned", default=None)
_lock = threading.Lock()
_running = 0
_restore = ExitStack()


@contextmanager
def isolated() -> Iterator[list[CellWarning]]:
    """Collects this thread's distinct warnings, and keeps cells from affecting each other.

    BLAS gets one thread, since its rounding depends on their number, and the working folder is
    restored. The first of the running cells sets these for the process, and the last undoes them.
    """
    global _running
    with _lock:
        if not _running:
            importlib.import_module("scipy.linalg")  # which has a BLAS of its own
            _restore.enter_context(_thread_pools(len(sys.modules)).limit(limits=1, user_api="blas"))
            _restore.enter_context(chdir("."))
            _restore.enter_context(
                warnings.catch_warnings(action="always", category=DivergenceWarning)
            )
            warnings.simplefilter("always", append=True)  # a worker may serve several sweeps
            warnings.showwarning = partial(_collect, warnings.showwarning)
        _running += 1
    warned: list[CellWarning] = []
    token = _warned.set(warned)
    try:
        yield warned
    finally:
        _warned.reset(token)
        with _lock:
            _running -= 1
            if not _running:
                _restore.close()


@lru_cache(1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """It knows only the libraries loaded so far, so it is made anew after more imports."""
    return ThreadpoolController()


def _collect(show: Any, message: Any, category: type[Warning], *where: Any, **more: Any) -> None:
    """As the nearest category that the driver can import. Other threads' warnings are shown."""
    warned = _warned.get()
    if warned is None:
        if category is not DivergenceWarning:  # from a cell's own threads; its status says so
            show(message, category, *where, **more)
        return
    bases = (base for base in category.__mro__ if issubclass(base, Warning))
    known = next(b for b in bases if b.__module__.split(".")[0] in ("builtins", "hermfast"))
    if (warning := CellWarning(str(message), known)) not in warned:
        warned.append(warning)
