"""Running launches on a Dask distributed cluster, whose workers need not see our disk.

The scheduler unpickles what passes through it, and need not have hermfast. So it gets only
builtins, bytes, and functions that pickle by value.
"""

import copy
import logging
import pickle
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any

from hermfast._core import progress
from hermfast._version import __version__
from hermfast.experiments.settings.inputs import read_contents
from hermfast.experiments.sweeps.work import Finished, Launch, Results, failures

_MAX_SUBMITTED = 4096  # bounds the scheduler's memory, and is more than most clusters' cores
_TRIES_ALONE = 2  # since a worker may also die of its time limit
_POLL_SECONDS = 0.5
_CONNECT_SECONDS = 10
_CLOSE_SECONDS = 2
_NO_WORKERS_SECONDS = 3  # before the first line about it
_SILENCE_SECONDS = 60  # after which a scheduler counts as lost, though its connection is open


class _LostSchedulerError(OSError):
    """It has ended, or gives no answer."""


def _remote_functions(version: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Nested functions pickle by value, so these must use no global name of this module."""

    def check_worker() -> None:
        import socket

        try:
            import hermfast

            if hermfast.__version__ == version:
                import hermfast.experiments.sweeps.work

                return
            problem = f"has hermfast {hermfast.__version__}"
        except Exception as error:
            problem = f"cannot load hermfast ({' '.join(str(error).split())})"
        raise ValueError(
            f"a Dask worker on {socket.gethostname()} {problem}; install hermfast {version} "
            "there, or stop that worker"
        )

    async def check_in_thread() -> None:
        import asyncio

        await asyncio.to_thread(check_worker)  # a slow import must not stop the worker's heartbeat

    def hermfast_cells(launch: bytes, code: bytes, contents: Any) -> bytes:
        import pickle

        check_worker()
        from hermfast.experiments.sweeps.work import run_sent

        return pickle.dumps(run_sent(pickle.loads(launch), code, contents))

    return check_in_thread, hermfast_cells


_check_worker, _run_launch = _remote_functions(__version__)


@contextmanager
def connected(scheduler: Any, code: bytes) -> Iterator["Cluster"]:
    """Uses a Client as it is, and makes one for an address or a cluster."""
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("a cluster needs Dask; run pip install distributed") from None
    with ExitStack() as stack:
        client = scheduler
        if not isinstance(scheduler, Client):
            # Dask logs pages of tracebacks about the failures that we report in a line.
            log = logging.getLogger("distributed.client")
            stack.callback(setattr, log, "disabled", log.disabled)
            log.disabled = True
            try:
                client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
            except OSError:
                raise OSError(f"no Dask scheduler answers at {scheduler}") from None
            stack.callback(_close, client)
        yield Cluster(client, code)


def _close(client: Any) -> None:
    with suppress(OSError):  # if the scheduler is lost
        client.close(timeout=_CLOSE_SECONDS)


class Cluster:
    """Refuses workers that lack our version of hermfast."""

    def __init__(self, client: Any, code: bytes) -> None:
        if client.status != "running":
            raise OSError("the Dask client is closed, or has lost its scheduler; make a new one")
        self._client = client
        self._code = code
        self._address = client.scheduler.address
        self._executor = client.get_executor(pure=False)
        self._shared: dict[str, Any] = {}  # Dask's futures of what many launches need
        self._alone: dict[Future[Any], str] = {}  # launch → the only worker that may run it
        self._next_line = time.monotonic() + _NO_WORKERS_SECONDS
        answers = {}
        with suppress(OSError):  # a worker that gives no answer is checked with each launch
            answers = client.run(
                _check_worker, on_error="return", callback_timeout=_SILENCE_SECONDS
            )
        for answer in answers.values():
            if isinstance(answer, ValueError):
                raise answer

    def run(self, launches: Iterable[Launch]) -> Results:
        """In the order in which they finish. Dask runs a lost worker's launches again.

        It gives up on a launch after a few deaths, even if that was only queued behind their
        cause. So each of those then gets a worker to itself, where a death has only one cause.
        """
        try:
            lost = yield from self._try(self._submit, launches, _MAX_SUBMITTED)
            for _ in range(_TRIES_ALONE):
                if lost:
                    lost = yield from self._try(self._submit_alone, lost, len(self._idle_workers()))
        except _LostSchedulerError:
            raise
        except Exception:
            self._workers()  # raises if the scheduler is the cause
            raise
        finally:
            with suppress(Exception):  # a lost scheduler has nothing to cancel
                self._executor.shutdown(wait=False)
            self._shared.clear()
        for launch in lost:
            yield launch, failures(launch, "it killed several workers, perhaps for lack of memory")

    def _try(
        self, submit: Callable[[Launch], Future[Any]], launches: Iterable[Launch], limit: int
    ) -> Generator[tuple[Launch, list[Finished]], None, list[Launch]]:
        """Returns the launches whose workers died."""
        from distributed import KilledWorker

        lost = []
        waiting = iter(launches)
        running = {submit(launch): launch for launch in islice(waiting, limit)}
        while running:
            done = wait(running, _POLL_SECONDS, FIRST_COMPLETED).done
            if not done:
                self._workers()
            for future in done:
                launch = running.pop(future)
                if future.cancelled() or isinstance(future.exception(), KilledWorker):
                    lost.append(launch)
                else:
                    yield launch, pickle.loads(future.result())
            running |= {submit(launch): launch for launch in islice(waiting, len(done))}
        return lost

    def _submit(self, launch: Launch, worker: str | None = None) -> Future[Any]:
        code = self._share("code", lambda: self._code)
        files = {p: self._share(f"file {p}", partial(read_contents, p)) for p in launch.inputs}
        return self._executor.submit(_run_launch, pickle.dumps(launch), code, files, workers=worker)

    def _submit_alone(self, launch: Launch) -> Future[Any]:
        worker = min(self._idle_workers())
        future = self._submit(launch, worker)
        self._alone[future] = worker
        return future

    def _share(self, name: str, read: Callable[[], Any]) -> Any:
        """As a task, which the scheduler can repeat; scattered data die with their worker."""
        if name not in self._shared or self._shared[name].status in ("error", "cancelled"):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                self._shared[name] = self._client.submit(copy.copy, read(), pure=False)
        return self._shared[name]

    def _idle_workers(self) -> set[str]:
        """Waits for at least one."""
        while not (idle := self._workers() - set(self._alone.values())):
            self._share("demand", int)  # an adaptive cluster starts workers only for tasks
            time.sleep(_POLL_SECONDS)
        self._shared.pop("demand", None)
        return idle

    def _workers(self) -> set[str]:
        """Their addresses. It is called twice a second while no launch ends."""
        try:
            workers = set(self._client.nthreads(callback_timeout=_SILENCE_SECONDS))
        except Exception:  # of many kinds, by how far the client has got with closing
            raise _LostSchedulerError(
                f"the Dask scheduler at {self._address} was lost; the finished cells are kept, "
                "so run the sweep again to resume it"
            ) from None
        for future, worker in list(self._alone.items()):
            if future.done() or worker not in workers:
                future.cancel()  # or Dask would wait for that worker for ever
                del self._alone[future]
        if workers:
            self._next_line = time.monotonic() + _NO_WORKERS_SECONDS
        elif time.monotonic() >= self._next_line:
            progress.say(f"waiting for a worker to join the Dask scheduler at {self._address}")
            self._next_line = time.monotonic() + progress.LINE_SECONDS
        return workers
