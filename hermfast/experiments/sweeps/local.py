"""Running jobs on this machine's cores."""

import os
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress

import loky
from loky.process_executor import BrokenProcessPool

from hermfast.experiments.sweeps.work import Finished, Job, failure, run_job

_KILLED = "its process was killed, perhaps for lack of memory"
_GRACE_SECONDS = 5  # for an orphaned worker to save its checkpoint


class _Worker:
    """A pool of one, so that a cell that kills its process takes no other with it."""

    def __init__(self) -> None:
        self.pool = loky.ProcessPoolExecutor(1, initializer=_serve, initargs=(os.getpid(),))
        self._pid = self.pool.submit(os.getpid)

    def interrupt(self) -> None:
        with suppress(ProcessLookupError, BrokenProcessPool):
            os.kill(self._pid.result(), signal.SIGTERM)


def _serve(driver: int) -> None:
    """Leave Ctrl-C to the driver, and do not outlive it."""

    def watch() -> None:
        while os.getppid() == driver:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_GRACE_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def run_locally(jobs: Iterable[Job], workers: int) -> Iterator[tuple[Job, list[Finished]]]:
    """In the order in which they finish. One worker is this process itself."""
    if workers == 1:
        yield from ((job, run_job(job)) for job in jobs)
        return
    waiting, pool = iter(jobs), [_Worker() for _ in range(workers)]
    running: dict[Future[list[Finished]], tuple[int, Job]] = {}

    def start(slot: int) -> None:
        if (job := next(waiting, None)) is not None:
            running[pool[slot].pool.submit(run_job, job)] = slot, job

    try:
        for slot in range(workers):
            start(slot)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, job = running.pop(future)
                try:
                    found = future.result()
                except BrokenProcessPool:
                    found, pool[slot] = [failure(own, _KILLED) for own in job.documents], _Worker()
                start(slot)  # first, so that the worker does not wait for the disk
                yield job, found
    finally:
        for slot, _ in running.values():
            pool[slot].interrupt()
        for worker in pool:
            worker.pool.shutdown()
