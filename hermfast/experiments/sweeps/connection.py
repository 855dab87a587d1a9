"""Reaching a Dask scheduler, and never waiting for it or for its workers in silence."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any

from hermfast._core import progress as _progress
from hermfast._core.progress import clock, say

POLL_SECONDS = 0.5
_CONNECT_SECONDS = 10
_NO_WORKERS_SECONDS = 3  # before the first word of it
_NO_ANSWER_SECONDS = 15  # likewise; an answer may need a slow import
_SILENCE_SECONDS = 60  # after which a scheduler counts as lost, though its connection is open
_CLOSE_SECONDS = 2


def import_distributed() -> Any:
    try:
        import distributed
    except ImportError:
        raise ValueError(
            'a cluster needs Dask; run pip install ".[sweep]" in the hermfast folder'
        ) from None
    return distributed


@contextmanager
def client_of(scheduler: Any) -> Iterator[Any]:
    """A Client as it is, or else one for an address or a cluster, which is closed afterwards."""
    distributed = import_distributed()
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    with _without_log("distributed.client"):
        try:
            client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
        except OSError:
            raise OSError(f"no Dask scheduler answers at {scheduler}") from None
        try:
            yield client
        finally:
            with suppress(OSError):  # a lost scheduler cannot be taken leave of
                client.close(timeout=_CLOSE_SECONDS)


@contextmanager
def _without_log(name: str) -> Iterator[None]:
    """Dask's client logs pages of tracebacks about the failures that we report in a line."""

    def drop(_: logging.LogRecord) -> bool:
        return False

    logging.getLogger(name).addFilter(drop)
    try:
        yield
    finally:
        logging.getLogger(name).removeFilter(drop)


class _Wait:
    """Says what is being waited for: soon, and then as often as progress is shown."""

    def __init__(self, what: str, first_seconds: float) -> None:
        self._what = what
        self._began = time.monotonic()
        self._due = first_seconds

    def seconds(self) -> float:
        return time.monotonic() - self._began

    def mention(self) -> None:
        if (seconds := self.seconds()) >= self._due:
            say(f"waiting for {self._what} ({clock(seconds)} so far)")
            self._due = seconds + _progress.LINE_SECONDS


class Connection:
    """A client, used so that no call blocks for long without a word."""

    def __init__(self, client: Any) -> None:
        self.client = client
        if client.status != "running":
            raise OSError("the Dask client is closed, or has lost its scheduler; make a new one")
        self._address = client.scheduler.address
        self._no_workers: _Wait | None = None

    def lost(self) -> OSError:
        return OSError(
            f"the Dask scheduler at {self._address} went away; the finished cells are kept, "
            "so run the sweep again to go on"
        )

    def begin(self, request: Callable[[], Awaitable[Any]]) -> Future[Any]:
        """Make a request on the client's own thread, where Dask's calls do not block."""

        async def answer() -> Any:
            return await request()

        return asyncio.run_coroutine_threadsafe(answer(), self.client.loop.asyncio_loop)

    def ask(self, request: Callable[[], Awaitable[Any]], whom: str) -> Any:
        """The answer to a request, or TimeoutError if none comes for a long time."""
        self._check()
        answer = self.begin(request)
        waiting = _Wait(f"an answer from {whom} at {self._address}", _NO_ANSWER_SECONDS)
        try:
            while not wait([answer], POLL_SECONDS).done:
                self._check()
                if waiting.seconds() > _SILENCE_SECONDS:
                    raise TimeoutError
                waiting.mention()
        finally:
            answer.cancel()
        if answer.exception() is not None:
            raise self.lost()
        return answer.result()

    def workers(self) -> set[str]:
        """Their addresses. Called often, it tells the user while there are none."""
        try:
            addresses = set(self.ask(self.client.nthreads, "the Dask scheduler"))
        except TimeoutError:
            raise self.lost() from None
        if addresses:
            self._no_workers = None
        elif self._no_workers is None:
            wanted = f"a worker to join the Dask scheduler at {self._address}"
            self._no_workers = _Wait(wanted, _NO_WORKERS_SECONDS)
        else:
            self._no_workers.mention()
        return addresses

    def _check(self) -> None:
        if self.client.status != "running":
            raise self.lost()
