"""Running jobs on a Dask distributed cluster, whose workers need not see our disk."""

import secrets
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from itertools import islice
from typing import Any

from hermfast.experiments.inputs import read_contents
from hermfast.experiments.sweeps.work import Finished, Job, failure, run_job

_IN_FLIGHT = 4096  # jobs, which bounds the scheduler's memory and is more than most clusters' cores


def _distributed() -> Any:
    try:
        import distributed
    except ImportError:
        raise ValueError(
            'a cluster needs Dask; run pip install ".[sweep]" in the hermfast folder'
        ) from None
    return distributed


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """A Client as it is, or else one for an address or a cluster, which is closed afterwards."""
    if isinstance(scheduler, _distributed().Client):
        yield scheduler
        return
    try:
        client = _distributed().Client(scheduler, timeout=10, set_as_default=False)
    except OSError:
        raise OSError(f"no Dask scheduler answers at {scheduler}") from None
    with client:
        yield client


def run_on_cluster(jobs: Iterable[Job], client: Any) -> Iterator[tuple[Job, list[Finished]]]:
    """In the order in which they finish. Dask runs a lost worker's jobs again."""
    dask, waiting, run = _distributed(), iter(jobs), secrets.token_hex(4)
    finishing, running = dask.as_completed(loop=client.loop), {}
    files: dict[str, Any] = {}

    def start(count: int) -> None:
        for job in islice(waiting, count):
            for path in job.inputs.keys() - files.keys():
                # As a task, which the scheduler can repeat; scattered data die with their worker.
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Sending large graph")
                    files[path] = client.submit(_same, read_contents(path), pure=False)
            contents = {path: files[path] for path in job.inputs}
            future = client.submit(_run, _Opaque(job), contents, key=f"hermfast-{run}-{job.name}")
            running[future] = job
            finishing.add(future)

    try:
        start(_IN_FLIGHT)
        for future in finishing:
            job = running.pop(future)
            try:
                found = future.result()
            except CancelledError:
                raise OSError(
                    "the Dask scheduler went away; run the sweep again to go on"
                ) from None
            except dask.KilledWorker:
                problem = "it killed several workers, perhaps for lack of memory"
                found = [failure(document, problem) for document in job.documents]
            except ImportError as error:
                raise ValueError(
                    f"a worker cannot load hermfast ({error}); install it there"
                ) from None
            future.release()
            start(1)
            yield job, found
    finally:
        for future in (*running, *files.values()):
            future.release()


class _Opaque:
    """Keeps Dask from looking for tasks inside a job's settings."""

    def __init__(self, job: Job) -> None:
        self.job = job


def _same(value: Any) -> Any:
    return value


def _run(wrapped: _Opaque, contents: Any) -> list[Finished]:
    return run_job(wrapped.job, contents)
