"""What must hold in a whole process while any of its threads runs a cell."""

import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from functools import lru_cache

from threadpoolctl import ThreadpoolController

from hermfast.experiments.sweeps import cell_warnings


@lru_cache(1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """It knows only the libraries loaded so far, so it is made anew after more imports."""
    return ThreadpoolController()


class ProcessSettings:
    """One BLAS thread, since its bits depend on their number; warnings kept for the driver; and
    a working folder that no cell hands on to the next.

    The first of a worker's threads sets them, and the last restores them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads = 0
        self._undo = ExitStack()

    @contextmanager
    def applied(self) -> Iterator[None]:
        with self._lock:
            if self._threads == 0:
                importlib.import_module("scipy.linalg")  # which has a BLAS of its own
                pools = _thread_pools(len(sys.modules))
                self._undo.enter_context(pools.limit(limits=1, user_api="blas"))
                self._undo.enter_context(chdir("."))
                self._undo.enter_context(cell_warnings.diverted())
            self._threads += 1
        try:
            yield
        finally:
            with self._lock:
                self._threads -= 1
                if self._threads == 0:
                    self._undo.close()
