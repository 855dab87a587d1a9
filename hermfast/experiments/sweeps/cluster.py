"""Running launches on a Dask distributed cluster, whose workers need not see our disk.

The scheduler unpickles what passes through it, and need not have hermfast. So it gets only
builtins, bytes, and functions that pickle by value.
"""

import copy
import pickle
import queue
import secrets
import warnings
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from hermfast._version import __version__
from hermfast.experiments.settings.inputs import read_contents
from hermfast.experiments.sweeps.connection import (
    POLL_SECONDS,
    Connection,
    client_of,
    import_distributed,
)
from hermfast.experiments.sweeps.work import Finished, Launch, failures

_IN_FLIGHT = (
    4096  # launches, which bounds the scheduler's memory and is more than most clusters' cores
)
_TRIES_ALONE = 2  # since a worker may also die of its time limit
_KILLED = "it killed several workers, perhaps for lack of memory"


def _remote_functions(version: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Nested functions pickle by value, so these must use no global name of this module."""

    def unfitness() -> str:
        """Why this machine cannot run cells, or nothing."""
        import socket

        try:
            import hermfast

            if hermfast.__version__ != version:
                return f"on {socket.gethostname()} has hermfast {hermfast.__version__}"
            import hermfast.experiments.sweeps.work
        except Exception as error:
            return f"on {socket.gethostname()} cannot load hermfast ({error})"
        return ""

    async def examine() -> str:
        import asyncio

        return await asyncio.to_thread(unfitness)  # a slow import must not stop the heartbeat

    def run(launch: bytes, code: bytes, contents: Any) -> bytes | tuple[str, str]:
        """The pickled cells, or else the worker's address and why it cannot run them."""
        import pickle

        from distributed import get_worker

        if problem := unfitness():
            return get_worker().address, problem
        from hermfast.experiments.sweeps.work import run_sent

        return pickle.dumps(run_sent(pickle.loads(launch), code, contents))

    return examine, run


_examine, _run = _remote_functions(__version__)


def _refusal(worker: str, problem: str) -> ValueError:
    problem = " ".join(problem.split())
    return ValueError(
        f"the Dask worker {worker} {problem}; install hermfast {__version__} there, or stop "
        "that worker"
    )


@contextmanager
def connected(scheduler: Any) -> Iterator[Connection]:
    """Refuses a cluster that has a worker without our version of hermfast."""
    with client_of(scheduler) as client:
        connection = Connection(client)
        problems = {}
        # A worker that gives no answer here, or joins later, is examined with each launch.
        with suppress(TimeoutError):
            problems = connection.ask(
                lambda: client.run(_examine, on_error="ignore"), "the workers of the Dask scheduler"
            )
        for worker, problem in sorted(problems.items()):
            if problem:
                raise _refusal(worker, problem)
        yield connection


def run_on_cluster(
    launches: Iterable[Launch], code: bytes, connection: Connection
) -> Generator[tuple[Launch, list[Finished]], None, None]:
    """In the order in which they finish. Dask runs a lost worker's launches again.

    It gives up on a launch after a few deaths, even if that was only queued behind their cause.
    So those are tried again at the end.
    """
    tasks = _Tasks(connection, code)
    suspects: list[Launch] = []
    waiting = iter(launches)
    try:
        for launch in islice(waiting, _IN_FLIGHT):
            tasks.start(launch)
        while tasks.running:
            for launch, cells in tasks.ended():
                if cells is None:
                    suspects.append(launch)
                else:
                    yield launch, cells
                if (following := next(waiting, None)) is not None:
                    tasks.start(following)
        yield from _each_alone(suspects, tasks)
    finally:
        tasks.release()


def _each_alone(suspects: list[Launch], tasks: "_Tasks") -> Iterator[tuple[Launch, list[Finished]]]:
    """Give each launch a worker to itself, so that a death has only one possible cause."""
    waiting = deque(suspects)
    deaths: Counter[str] = Counter()
    while waiting or tasks.running:
        if waiting:
            for worker in tasks.idle_workers()[: len(waiting)]:
                tasks.start(waiting.popleft(), worker)
        for launch, cells in tasks.ended():
            if cells is not None:
                yield launch, cells
                continue
            deaths[launch.name] += 1
            if deaths[launch.name] < _TRIES_ALONE:
                waiting.append(launch)
            else:
                yield launch, failures(launch, _KILLED)


class _Task(NamedTuple):
    launch: Launch
    future: Any  # Dask's
    worker: str | None  # the only one that may run it


class _Tasks:
    """The launches that are on the cluster, each by the future of its result's arrival here."""

    def __init__(self, connection: Connection, code: bytes) -> None:
        self._code = code
        self.running: dict[Future[Any], _Task] = {}
        self._connection = connection
        self._client = connection.client
        self._arrived: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        self._shared: dict[str, Any] = {}  # futures of what many launches need
        self._demand: Any = None

    def start(self, launch: Launch, worker: str | None = None) -> None:
        code = self._share("code", lambda: self._code)
        contents = {
            path: self._share(f"file {path}", partial(read_contents, path))
            for path in launch.inputs
        }
        key = f"hermfast-{secrets.token_hex(4)}-{launch.name}"
        future = self._submit(_run, pickle.dumps(launch), code, contents, key=key, workers=worker)
        arrival = self._connection.begin(future.result)
        self.running[arrival] = _Task(launch, future, worker)
        arrival.add_done_callback(self._arrived.put)

    def ended(self) -> Iterator[tuple[Launch, list[Finished] | None]]:
        """What ends in the next moment. None stands for the death of the launch's workers."""
        try:
            arrival = self._arrived.get(timeout=POLL_SECONDS)
        except queue.Empty:
            yield from ((launch, None) for launch in self._stranded())
            return
        if arrival in self.running:
            yield self._forget(arrival), self._cells(arrival)

    def idle_workers(self) -> list[str]:
        workers = self._connection.workers()
        if not workers and self._demand is None:
            self._demand = self._submit(int)  # an adaptive cluster starts workers only for tasks
        elif workers:
            self._demand = None
        return sorted(workers - {task.worker for task in self.running.values()})

    def release(self) -> None:
        for arrival in list(self.running):
            self._forget(arrival)
        for future in self._shared.values():
            future.release()

    def _stranded(self) -> list[Launch]:
        """Jobs whose only worker has gone, for which Dask would wait for ever."""
        possible = {None, *self._connection.workers()}
        return [
            self._forget(arrival)
            for arrival, task in list(self.running.items())
            if task.worker not in possible and not arrival.done()
        ]

    def _cells(self, arrival: Future[Any]) -> list[Finished] | None:
        try:
            answer = arrival.result()
        except import_distributed().KilledWorker:
            return None
        except CancelledError:
            raise self._connection.lost() from None
        except OSError:
            self._connection.workers()  # raises if the scheduler is the cause
            raise
        if isinstance(answer, bytes):
            return pickle.loads(answer)
        raise _refusal(*answer)

    def _forget(self, arrival: Future[Any]) -> Launch:
        task = self.running.pop(arrival)
        task.future.release()  # which ends the arrival; cancelling it could cancel others' too
        return task.launch

    def _share(self, name: str, read: Callable[[], Any]) -> Any:
        """As a task, which the scheduler can repeat; scattered data die with their worker."""
        if name not in self._shared or self._shared[name].status == "error":
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                self._shared[name] = self._submit(copy.copy, read())
        return self._shared[name]

    def _submit(self, *call: Any, **options: Any) -> Any:
        try:
            return self._client.submit(*call, pure=False, **options)
        except Exception:
            self._connection.workers()  # raises if the scheduler is the cause
            raise
