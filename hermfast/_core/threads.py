"""Sharing jobs among threads. No pool outlives a call, so forking and nesting are safe."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from hermfast._core.checks import integer
from hermfast._core.tiles import spans

Job = Iterator[int]  # does a short piece of work per item, and yields its size

_TURN_SECONDS = 0.02
_OPEN_JOBS_PER_THREAD = 4
_TILES_PER_THREAD = 4  # less work than this does not repay starting a thread


def thread_count(threads: int | None = None) -> int:
    """``threads``, else the HERMFAST_THREADS variable, else the cores this process may use.

    A container's quota counts.
    """
    if threads is not None:
        return integer("threads", threads, 1)
    setting = os.environ.get("HERMFAST_THREADS", "").strip()
    if setting:
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"HERMFAST_THREADS must be a positive integer, got {setting!r}")
        return int(setting)
    if hasattr(os, "sched_getaffinity"):  # which may be narrowed while the process runs
        return min(len(os.sched_getaffinity(0)), _allowed_cores())
    return _allowed_cores()


@cache
def _allowed_cores() -> int:
    import loky

    return loky.cpu_count()


def run_jobs(
    jobs: Iterable[Job], threads: int, on_work: Callable[[int], object] = lambda _: None
) -> None:
    """Run jobs to their end on the calling thread and ``threads - 1`` others.

    Jobs take turns, so five equal ones keep two threads busy to the end. Only a few are open at
    once, which bounds their memory. An exception, Ctrl-C included, stops every thread.
    """
    waiting = deque(jobs)
    threads = min(threads, len(waiting))
    ready: deque[Job] = deque()
    lock = threading.Lock()
    failures: list[BaseException] = []

    def next_job(unfinished: Job | None, work: int) -> Job | None:
        with lock:
            on_work(work)
            if unfinished is not None:
                ready.append(unfinished)
            # The last jobs are opened together, so that none is left to run alone.
            limit = _OPEN_JOBS_PER_THREAD * threads
            while waiting and (len(ready) < limit or len(waiting) < limit):
                ready.append(waiting.popleft())
            return ready.popleft() if ready and not failures else None

    def serve() -> None:
        try:
            job = next_job(None, 0)
            while job is not None:
                job = next_job(*_take_turn(job))
        except BaseException as failure:
            failures.append(failure)

    helpers = [threading.Thread(target=serve, daemon=True) for _ in range(threads - 1)]
    try:
        for helper in helpers:
            helper.start()
        serve()
        for helper in helpers:
            helper.join()
    except BaseException as failure:
        failures.append(failure)
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
    if failures:
        raise failures[0]


def _take_turn(job: Job) -> tuple[Job | None, int]:
    """Run a job for one turn. Returns it if it is unfinished, and the work done."""
    deadline = time.perf_counter() + _TURN_SECONDS
    work = 0
    for size in job:
        work += size
        if time.perf_counter() > deadline:
            return job, work
    return None, work


def shared(job_of: Callable[[slice], Job], rows: int, tile: int, threads: int) -> Job:
    """The job for range(rows), with each piece of it divided among the threads."""
    if threads == 1:
        yield from job_of(slice(0, rows))
        return
    part = tile * _TILES_PER_THREAD
    for piece in spans(0, rows, threads * part):
        size = piece.stop - piece.start
        parts = spans(piece.start, piece.stop, max(tile, -(-size // threads)))
        run_jobs(map(job_of, parts), threads)
        yield size


def for_each_tile(action: Callable[[slice], None], rows: int, tile: int, threads: int) -> None:
    """Call ``action`` on slices that cover range(rows), on several threads if there are many."""
    count = min(threads, rows // (tile * _TILES_PER_THREAD))
    if count <= 1:  # setting up a job would take as long as a GPU's launch
        for span in spans(0, rows, tile):
            action(span)
        return

    def job(part: int) -> Job:
        for span in spans(rows * part // count, rows * (part + 1) // count, tile):
            action(span)
            yield span.stop - span.start

    run_jobs(map(job, range(count)), count)
