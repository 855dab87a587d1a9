"""Running launches on this machine's cores."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import loky
from loky.process_executor import BrokenProcessPool

from hermfast.experiments.sweeps.work import Finished, Launch, Results, failures, run_sent

_KILLED = "its process was killed, perhaps for lack of memory"
_GRACE_SECONDS = 5  # for an orphaned worker to save its checkpoint
_WATCH_SECONDS = 0.2


class _Worker:
    """A pool of one, so that a cell that kills its process takes no other with it."""

    def __init__(self, threads: int) -> None:
        # Not by process id: loky replaces a process that has grown, and the new one gets this pipe.
        self._listening, self._telling = multiprocessing.Pipe(duplex=False)
        self.pool = loky.ProcessPoolExecutor(
            1,
            initializer=_serve,
            initargs=(os.getpid(), self._listening),
            env={"HERMFAST_THREADS": str(threads)},  # or a swept function would take every core
        )

    def interrupt(self) -> None:
        self._telling.send_bytes(b"stop")

    def close(self) -> None:
        self.pool.shutdown()
        self._listening.close()
        self._telling.close()


def _serve(driver: int, interruption: Any) -> None:
    """Leave Ctrl-C to the driver, stop the cell when it says so, and do not outlive it."""

    def watch() -> None:
        while os.getppid() == driver and not interruption.poll(_WATCH_SECONDS):
            pass
        os.kill(os.getpid(), signal.SIGTERM)
        while os.getppid() == driver:
            time.sleep(_WATCH_SECONDS)
        time.sleep(_GRACE_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a stopping driver hands down that it ignores it
    threading.Thread(target=watch, daemon=True).start()


def run_on_processes(
    code: bytes, workers: int, threads: int, launches: Iterable[Launch]
) -> Results:
    """In the order in which they finish."""
    waiting = iter(launches)
    pool = [_Worker(threads) for _ in range(workers)]
    running: dict[Future[list[Finished]], tuple[int, Launch]] = {}

    def start(slot: int) -> None:
        if (launch := next(waiting, None)) is not None:
            running[pool[slot].pool.submit(run_sent, launch, code)] = slot, launch

    try:
        for slot in range(workers):
            start(slot)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, launch = running.pop(future)
                try:
                    cells = future.result()
                except BrokenProcessPool:
                    cells = failures(launch, _KILLED)
                    pool[slot].close()
                    pool[slot] = _Worker(threads)
                start(slot)  # first, so that the worker does not wait for the disk
                yield launch, cells
    finally:
        for slot, _ in running.values():
            pool[slot].interrupt()
        for worker in pool:
            worker.close()
