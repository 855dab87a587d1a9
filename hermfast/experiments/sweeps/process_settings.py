"""What must hold in a whole process while any of its threads runs a cell."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

from hermfast.experiments.sweeps import cell_warnings

_thread_pools = cache(ThreadpoolController)


class ProcessSettings:
    """One BLAS thread, since its bits depend on their number, and warnings kept for the driver.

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
                self._undo.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
                self._undo.enter_context(cell_warnings.diverted())
            self._threads += 1
        try:
            yield
        finally:
            with self._lock:
                self._threads -= 1
                if self._threads == 0:
                    self._undo.close()
